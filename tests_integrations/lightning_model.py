"""A small model that logs metrics and remembers what it gave them."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import xpmetrics as xm
from tests_integrations.support import OFFSET, make_data
from xpmetrics.integrations.lightning import LightningMetric


class Regressor(lightning.LightningModule):
    def __init__(self, metrics, offset=OFFSET):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(3, 1)
        self.offset = offset
        self.train_r2 = LightningMetric(xm.r2_score)
        self.metrics = torch.nn.ModuleDict({key: LightningMetric(m) for key, m in metrics.items()})
        self.trained, self.step_scores, self.validated = [], [], []

    def forward(self, x):
        return self.offset + self.linear(x)[:, 0]

    def on_train_epoch_start(self):
        self.trained, self.step_scores = [], []
        self.validated.append([])

    def training_step(self, batch):
        x, y, _ = batch
        y_pred = self(x)
        self.train_r2(preds=y_pred, target=y)
        self.log("train_r2", self.train_r2, on_step=True, on_epoch=True)
        self.trained.append((y, y_pred.detach()))
        return xm.mean_squared_error(y, y_pred)

    def on_train_batch_end(self, *_):
        self.step_scores.append(self.trainer.callback_metrics["train_r2_step"].item())

    def validation_step(self, batch):
        x, y, weights = batch
        y_pred = self(x)
        for key, metric in self.metrics.items():
            metric.update(preds=y_pred, target=y, sample_weight=weights)
            self.log(f"val_{key}", metric)
        if not self.trainer.sanity_checking:
            self.validated[-1].append((y, y_pred, weights))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.02)


def tensors(**options):
    return [torch.from_numpy(array) for array in make_data(**options)]


def loader(*columns):
    return DataLoader(TensorDataset(*columns), batch_size=32)


def make_trainer(folder, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        default_root_dir=folder, accelerator="cpu", max_epochs=3, **quiet, **options
    )

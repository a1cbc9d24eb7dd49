"""A small model that logs metrics and remembers what it gave them."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import xpmetrics as xm
from tests.integrations.support import OFFSET, make_data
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


class Scripted(lightning.LightningModule):
    """Takes its predictions from the batch, and leaves the use of its metrics to `step`."""

    def __init__(self, metrics, step=None, epoch_end=None):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))
        self.metrics = torch.nn.ModuleDict(metrics)
        self.step, self.epoch_end = step or log_batch, epoch_end

    def training_step(self, batch):
        self.step(self, "fit", *batch)
        return 0 * self.unused

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.loader_index = dataloader_idx
        self.step(self, "val", *batch)

    test_step = validation_step

    def on_validation_epoch_end(self):
        if self.epoch_end:
            self.epoch_end(self)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


def log_batch(model, key, y, y_pred, **arrays):
    model.metrics[key].update(preds=y_pred, target=y, **arrays)
    model.log(key, model.metrics[key], on_step=False, on_epoch=True)


def r2_for_each_stage(**options):
    return {key: LightningMetric(xm.r2_score, **options) for key in ("fit", "val")}


def tensors(**options):
    return [torch.from_numpy(array) for array in make_data(**options)]


def loader(*columns, batch_size=32, **options):
    return DataLoader(TensorDataset(*columns), batch_size, **options)


def make_trainer(folder, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        default_root_dir=folder, accelerator="cpu", **{"max_epochs": 3, **quiet, **options}
    )

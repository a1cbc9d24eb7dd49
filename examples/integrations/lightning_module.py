"""Log the R² of each validation epoch in Lightning."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import xpmetrics as xm
from xpmetrics.integrations.lightning import LightningMetric, LightningMetrics


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 1)
        self.r2 = LightningMetric(xm.r2_score)

        self.metrics = LightningMetrics(["r2", "mae"], prefix="test_")

    def test_step(self, batch):  # logs test_r2 and test_mae
        x, y = batch
        self.metrics.update(preds=self(x), target=y)
        self.log_dict(self.metrics)

    def validation_step(self, batch):
        x, y = batch
        self.r2.update(preds=self(x), target=y)
        self.log("val_r2", self.r2)

    def forward(self, x):
        return 10_000 + self.linear(x)[:, 0]

    def training_step(self, batch):
        x, y = batch
        return xm.mean_squared_error(y, self(x))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


torch.manual_seed(0)
x = torch.randn(500, 3)
y = 10_000 + x @ torch.tensor([1, -2, 0.5]) + torch.randn(500)
training = DataLoader(TensorDataset(x[:400], y[:400]), batch_size=64)
validation = DataLoader(TensorDataset(x[400:], y[400:]), batch_size=32)

model = Regressor()
trainer = lightning.Trainer(max_epochs=3, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(model, training, validation)
score = trainer.callback_metrics["val_r2"]
print(f"R² {score:.4f}")
(test_scores,) = trainer.test(model, validation)

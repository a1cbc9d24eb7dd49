"""A small model and a Trainer for it."""

import torch
from transformers import Trainer, TrainingArguments

import xpmetrics as xm
from tests.integrations.support import OFFSET


def make_trainer(model, rows, compute_metrics, folder, collate=None, **options):
    sizes = {"per_device_train_batch_size": 32, "per_device_eval_batch_size": 32}
    arguments = TrainingArguments(
        folder, use_cpu=True, learning_rate=0.02, disable_tqdm=True, **sizes, **options
    )
    return Trainer(model, arguments, collate, rows, rows, compute_metrics=compute_metrics)


class Stepwise(torch.nn.Linear):
    def forward(self, x, labels):
        y_pred = OFFSET + super().forward(x)
        loss = xm.mean_squared_error(labels, y_pred, mask=labels != -100, axis=None)
        return {"loss": loss, "logits": y_pred}

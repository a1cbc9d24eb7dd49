"""Evaluate a tiny BERT regressor with the Hugging Face Trainer."""

import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

import xpmetrics as xm
from xpmetrics.integrations.transformers import ComputeMetrics

torch.manual_seed(0)
x = torch.randint(1, 10, (500, 4))
y = 10_000 + x.float().mean(1) - 5
rows = [{"input_ids": tokens, "labels": label} for tokens, label in zip(x, y, strict=True)]

sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
config = BertConfig(vocab_size=10, num_attention_heads=1, num_labels=1, **sizes)
model = BertForSequenceClassification(config)
torch.nn.init.constant_(model.classifier.bias, 10_000)

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder, learning_rate=0.01, per_device_train_batch_size=16, batch_eval_metrics=True
    )
    compute_metrics = ComputeMetrics({"r2": xm.r2_score, "mae": xm.mean_absolute_error})
    trainer = Trainer(model, arguments, train_dataset=rows[:400], compute_metrics=compute_metrics)
    trainer.train()
    score = trainer.evaluate(rows[400:])["eval_r2"]
print(f"R² {score:.4f}")

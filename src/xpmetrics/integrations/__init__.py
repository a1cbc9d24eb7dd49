"""Adapters for training frameworks. Import the module of yours: this package loads none.

| Module | Adapter |
|---|---|
| `lightning` | `LightningMetrics` and `LightningMetric`, each a `torchmetrics.Metric` |
| `keras` | `KerasMetric` |
| `flax` | `FlaxMetric`, for NNX |
| `transformers` | `ComputeMetrics`, for the Trainer |
| `sklearn` | `scorer` |
"""

"""Regression metrics for NumPy, PyTorch, JAX and any other array API library."""

from xpmetrics._evaluate import evaluate
from xpmetrics._metrics.errors import (
    mean_absolute_error,
    mean_squared_error,
    root_mean_squared_error,
)
from xpmetrics._metrics.r2 import adjusted_r2_score, explained_variance_score, r2_score
from xpmetrics._metrics.sum_of_squares import SumOfSquares, sum_of_squares
from xpmetrics._streaming.accumulator import Accumulator
from xpmetrics._streaming.metric_set import MetricSet

__version__ = "0.1.0"

__all__ = [
    "Accumulator",
    "MetricSet",
    "SumOfSquares",
    "adjusted_r2_score",
    "evaluate",
    "explained_variance_score",
    "mean_absolute_error",
    "mean_squared_error",
    "r2_score",
    "root_mean_squared_error",
    "sum_of_squares",
]

# Pickles record where a name lives, and only this place is promised to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__

"""Pictures of predictions and scores, with Matplotlib. Each takes `ax=` and returns its axes."""

from xpmetrics.plot._predictions import fit, predicted_vs_actual, residuals
from xpmetrics.plot._scores import scores

__all__ = ["fit", "predicted_vs_actual", "residuals", "scores"]

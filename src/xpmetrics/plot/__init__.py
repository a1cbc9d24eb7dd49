"""Pictures of predictions and scores, with Matplotlib. Each takes `ax=` and returns its axes."""

from xpmetrics.plot._calibration import calibration, rank_histogram
from xpmetrics.plot._predictions import fit, predicted_vs_actual, residuals
from xpmetrics.plot._scores import scores

__all__ = ["calibration", "fit", "predicted_vs_actual", "rank_histogram", "residuals", "scores"]

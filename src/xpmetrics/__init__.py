"""Regression metrics for NumPy, PyTorch, JAX and any other array API library."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from xpmetrics import statistics as statistics
from xpmetrics._calls.evaluate import evaluate
from xpmetrics._calls.evaluate_frame import evaluate_frame
from xpmetrics._calls.flatten import flatten_scores
from xpmetrics._calls.fuse import fuse
from xpmetrics._calls.metric import Metric, metric
from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.formulas import mean_of
from xpmetrics._inference.bootstrap import Interval, bootstrap
from xpmetrics._inference.compare import Comparison, compare
from xpmetrics._inference.nested import NestedComparison, compare_nested
from xpmetrics._inference.press import predicted_r2_score
from xpmetrics._inference.shares import R2Shares, r2_shares
from xpmetrics._inference.summary import RegressionSummary, regression_summary
from xpmetrics._metrics.correlations import (
    anomaly_correlation,
    concordance_correlation,
    cosine_similarity,
    kendall_tau,
    kling_gupta_efficiency,
    pearson_correlation,
    spearman_correlation,
)
from xpmetrics._metrics.deviances import (
    d2_tweedie_score,
    mean_gamma_deviance,
    mean_poisson_deviance,
    mean_tweedie_deviance,
)
from xpmetrics._metrics.ensembles import crps_ensemble, rank_histogram, spread_skill_ratio
from xpmetrics._metrics.errors import (
    max_error,
    mean_absolute_error,
    mean_error,
    mean_squared_error,
    median_absolute_error,
    minkowski_distance,
    root_mean_squared_error,
)
from xpmetrics._metrics.losses import (
    d2_absolute_error_score,
    d2_pinball_score,
    huber_loss,
    log_cosh_loss,
    mean_pinball_loss,
)
from xpmetrics._metrics.percentages import (
    mean_absolute_percentage_error,
    mean_squared_log_error,
    root_mean_squared_log_error,
    symmetric_mean_absolute_percentage_error,
)
from xpmetrics._metrics.probabilistic import (
    crps_gaussian,
    gaussian_negative_log_likelihood,
    interval_coverage,
    interval_score,
)
from xpmetrics._metrics.quantiles import (
    mean_quantile_loss,
    quantile_coverage,
    scaled_quantile_loss,
    weighted_interval_score,
    weighted_quantile_loss,
)
from xpmetrics._metrics.r2 import (
    adjusted_r2_score,
    explained_variance_score,
    nash_sutcliffe_efficiency,
    r2_score,
)
from xpmetrics._metrics.relative import (
    mean_absolute_scaled_error,
    normalized_root_mean_squared_error,
    relative_absolute_error,
    relative_bias,
    relative_squared_error,
    root_mean_squared_scaled_error,
    weighted_absolute_percentage_error,
)
from xpmetrics._metrics.skill import skill_score
from xpmetrics._metrics.sum_of_squares import SumOfSquares, sum_of_squares
from xpmetrics._streaming.accumulator import Accumulator
from xpmetrics._streaming.metric_set import MetricSet

__version__ = "0.1.0"

__all__ = [
    "Accumulator",
    "Comparison",
    "Definition",
    "Interval",
    "Metric",
    "MetricSet",
    "NestedComparison",
    "R2Shares",
    "RegressionSummary",
    "SumOfSquares",
    "adjusted_r2_score",
    "anomaly_correlation",
    "bootstrap",
    "compare",
    "compare_nested",
    "concordance_correlation",
    "cosine_similarity",
    "crps_ensemble",
    "crps_gaussian",
    "d2_absolute_error_score",
    "d2_pinball_score",
    "d2_tweedie_score",
    "evaluate",
    "evaluate_frame",
    "explained_variance_score",
    "flatten_scores",
    "fuse",
    "gaussian_negative_log_likelihood",
    "huber_loss",
    "interval_coverage",
    "interval_score",
    "kendall_tau",
    "kling_gupta_efficiency",
    "log_cosh_loss",
    "max_error",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_absolute_scaled_error",
    "mean_error",
    "mean_gamma_deviance",
    "mean_of",
    "mean_pinball_loss",
    "mean_poisson_deviance",
    "mean_quantile_loss",
    "mean_squared_error",
    "mean_squared_log_error",
    "mean_tweedie_deviance",
    "median_absolute_error",
    "metric",
    "minkowski_distance",
    "nash_sutcliffe_efficiency",
    "normalized_root_mean_squared_error",
    "pearson_correlation",
    "predicted_r2_score",
    "quantile_coverage",
    "r2_score",
    "r2_shares",
    "rank_histogram",
    "regression_summary",
    "relative_absolute_error",
    "relative_bias",
    "relative_squared_error",
    "root_mean_squared_error",
    "root_mean_squared_log_error",
    "root_mean_squared_scaled_error",
    "scaled_quantile_loss",
    "skill_score",
    "spearman_correlation",
    "spread_skill_ratio",
    "sum_of_squares",
    "symmetric_mean_absolute_percentage_error",
    "weighted_absolute_percentage_error",
    "weighted_interval_score",
    "weighted_quantile_loss",
]

# Pickles record where a name lives, and only this place is promised to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__


if TYPE_CHECKING:
    from xpmetrics import plot as plot
else:

    def __getattr__(name: str) -> ModuleType:
        if name == "plot":  # on first use, since it loads Matplotlib
            return import_module("xpmetrics.plot")
        raise AttributeError(f"module 'xpmetrics' has no attribute {name!r}")

"""A row for each metric, in families that take the same data. A row puts it under every law."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import xpmetrics as xm
from tests.support.catalogue import ALL_METRICS, tolerance
from tests.support.exact import Exact

SERIES = np.float32([3, 1, 4, 1, 5, 9, 2.5])
LEVELS = (0.125, 0.75)


def _relative(exact, expected):
    return abs(expected)


def _score(exact, expected):
    return max(abs(expected), 1)


def _cancellation(exact, values):
    mean = abs(exact.mean(values))
    return float(exact.mean(map(abs, values)) / mean) if mean else np.inf


def _over_mean(exact, expected):
    return abs(expected) * _cancellation(exact, exact.y)


def _over_means(exact, expected):
    factor = _cancellation(exact, exact.y) + _cancellation(exact, exact.p)
    return _score(exact, expected) * factor


def _errors_over_mean(exact, expected):
    mean = abs(exact.mean(exact.y))
    return _over_mean(exact, expected) + float(exact.mae() / mean) if mean else np.inf


def _over_error_of_mean(exact, expected):
    """The members' errors cancel in their mean."""
    return abs(expected) * max(abs(expected), 1)


class Row(NamedTuple):
    function: Callable
    exact: Callable
    options: dict
    # What the accuracy rule measures errors against.
    scale: Callable

    @property
    def key(self):
        spelled = [f"{name}={value}" for name, value in self.options.items() if name != "y_train"]
        return " ".join([self.function.__name__, *spelled])

    def bound(self, outputs=()):
        options = dict(self.options)
        if "y_train" in options:
            options["y_train"] = np.tile(SERIES.reshape(-1, *[1] * len(outputs)), (1, *outputs))
        return partial(self.function, **options)

    def check(self, found, exact, dtype, or_nan=False):
        expected, found = float(self.exact(exact, **self.options)), np.asarray(found).item()
        # Results round to their dtype, which may mean to 0 or inf.
        with np.errstate(over="ignore"):
            stored = np.dtype(dtype).type(expected)
        limit = tolerance(dtype) * self.scale(exact, expected) + float(np.finfo(dtype).tiny)
        assert (
            (np.isfinite(expected) and abs(found - expected) <= limit)
            or found == stored
            or (np.isnan(found) and (or_nan or np.isnan(expected)))
            # A ratio to a mean of exactly 0 has no digit to keep.
            or (self.scale in (_over_mean, _over_means, _errors_over_mean) and not exact.b[0])
        ), (self.key, found, expected)


def row(function, exact, scale=_relative, **options):
    return Row(function, exact, options, scale)


class Family(NamedTuple):
    name: str
    rows: list
    # Turns a truth and a prediction of any sign into data for these metrics.
    prepare: Callable = lambda y_true, y_pred: (y_true, y_pred)
    # Whether it is long to compile and mostly plain sums of terms, so that it is `thorough`.
    is_secondary: bool = False

    def metrics(self, outputs=()):
        return {row.key: row.bound(outputs) for row in self.rows}

    def evaluate(self, y_true, y_pred, *, axis=0, **keywords):
        axes = axis if isinstance(axis, tuple) else (axis,)
        outputs = tuple([size for i, size in enumerate(y_true.shape) if i not in axes])
        return xm.evaluate(self.metrics(outputs), y_true, y_pred, axis=axis, **keywords)

    def check(self, found, y_true, y_pred, weight=None, dtype=None, or_nan=False):
        """Compare with exact arithmetic; 2-D data must have been scored per output."""
        dtype = dtype or y_true.dtype
        if y_true.ndim == 1:
            exact = Exact(y_true, y_pred, weight)
            for row in self.rows:
                row.check(found[row.key], exact, dtype, or_nan)
            return
        for i in range(y_true.shape[1]):
            scores = {key: values[i] for key, values in found.items()}
            own = None if weight is None else np.broadcast_to(weight, y_true.shape)[:, i]
            self.check(scores, y_true[:, i], y_pred[:, i], own, dtype, or_nan)


def _positive(y_true, y_pred):
    least = np.abs(y_true).max() / 64 or 1
    return tuple((np.abs(a) + np.array(least).astype(a.dtype)) for a in (y_true, y_pred))


def _intervals(y_true, y_pred):
    return y_true, np.sort(np.stack([y_pred, np.roll(y_pred, 1, axis=0)], axis=-1))


nrmse = xm.normalized_root_mean_squared_error
ERRORS = Family(
    "errors",
    [
        row(xm.mean_error, Exact.mean_error, lambda exact, _: float(exact.mae())),
        row(xm.max_error, Exact.max_error),
        row(xm.minkowski_distance, Exact.minkowski, p=1),
        row(xm.minkowski_distance, Exact.minkowski, p=7.5),
        row(xm.huber_loss, Exact.huber, delta=0.5),
        row(xm.log_cosh_loss, Exact.log_cosh),
        row(xm.mean_pinball_loss, Exact.pinball, alpha=0.875),
        row(xm.mean_absolute_percentage_error, Exact.mape),
        row(xm.symmetric_mean_absolute_percentage_error, Exact.smape),
        row(xm.crps_gaussian, Exact.crps_gaussian, std=0.75),
        row(xm.gaussian_negative_log_likelihood, Exact.gaussian_nll, std=0.75),
        row(xm.mean_absolute_scaled_error, Exact.mase, y_train=SERIES, season_length=1),
        row(xm.root_mean_squared_scaled_error, Exact.rmsse, y_train=SERIES, season_length=2),
    ],
    is_secondary=True,
)
RATIOS = Family(
    "ratios",
    [
        row(xm.weighted_absolute_percentage_error, Exact.wape),
        row(nrmse, Exact.nrmse, _over_mean, normalization="mean"),
        *[row(nrmse, Exact.nrmse, normalization=kind) for kind in ("range", "std", "l2")],
        row(xm.relative_bias, Exact.relative_bias, _errors_over_mean),
        row(xm.anomaly_correlation, Exact.anomaly_correlation, _score, climatology=0.75),
        row(xm.relative_squared_error, Exact.rse),
        row(xm.nash_sutcliffe_efficiency, Exact.nse, _score),
        row(xm.pearson_correlation, Exact.pearson, _score),
        row(xm.cosine_similarity, Exact.cosine, _score),
        row(xm.concordance_correlation, Exact.concordance, _score),
        row(xm.kling_gupta_efficiency, Exact.kge, _over_means),
        row(xm.kling_gupta_efficiency, Exact.kge, _over_means, method="2012"),
    ],
)
ORDERS = Family(
    "orders",
    [
        row(xm.median_absolute_error, Exact.median_error),
        row(xm.d2_pinball_score, Exact.d2_pinball, _score, alpha=0.875),
        row(xm.d2_absolute_error_score, Exact.d2_pinball, _score),
        row(xm.relative_absolute_error, Exact.rae),
        row(xm.spearman_correlation, Exact.spearman, _score),
        row(xm.kendall_tau, Exact.kendall, _score),
    ],
)
POSITIVE = Family(
    "positive",
    [
        row(xm.mean_squared_log_error, Exact.msle),
        row(xm.root_mean_squared_log_error, Exact.rmsle),
        row(xm.mean_poisson_deviance, partial(Exact.tweedie, power=1)),
        row(xm.mean_gamma_deviance, partial(Exact.tweedie, power=2)),
        *[row(xm.mean_tweedie_deviance, Exact.tweedie, power=power) for power in (-0.5, 1.5, 3)],
        *[row(xm.d2_tweedie_score, Exact.d2_tweedie, _score, power=power) for power in (1, 3)],
    ],
    _positive,
    is_secondary=True,
)
MEMBERS = Family(
    "members",
    [
        row(xm.crps_ensemble, Exact.crps_ensemble),
        row(xm.crps_ensemble, Exact.crps_ensemble, fair=True),
        row(xm.spread_skill_ratio, Exact.spread_skill, _over_error_of_mean),
        row(xm.mean_quantile_loss, Exact.quantile_loss, levels=LEVELS),
        row(xm.weighted_quantile_loss, Exact.weighted_quantile_loss, levels=LEVELS),
        row(xm.scaled_quantile_loss, Exact.scaled_quantile_loss, levels=LEVELS, y_train=SERIES),
        row(xm.interval_coverage, Exact.coverage),
        row(xm.interval_score, Exact.interval_score, alpha=0.125),
    ],
    _intervals,
)
# These need more members or give several numbers, and have their laws in test_forecasts.py.
WITHOUT_ROWS = {"quantile_coverage", "rank_histogram", "weighted_interval_score"}
FAMILIES = [ERRORS, RATIOS, ORDERS, POSITIVE, MEMBERS]


def _three_members(y_true, y_pred):
    return y_true, np.stack([np.roll(y_pred, shift, axis=0) for shift in range(3)], axis=-1)


_THREE_LEVELS = {"levels": (0.125, 0.5, 0.875)}
# Each metric that a kernel computes, with the options of its last row, and what makes its data.
FIXED_SIZE = {
    **{name: (function, ERRORS.prepare) for name, function in ALL_METRICS.items()},
    **{
        row.function.__name__: (row.bound(), family.prepare)
        for family in FAMILIES
        for row in family.rows
        if family is not ORDERS
    },
    **{
        name: (partial(getattr(xm, name), **_THREE_LEVELS), _three_members)
        for name in ("quantile_coverage", "weighted_interval_score")
    },
    "rank_histogram": (xm.rank_histogram, _three_members),
}

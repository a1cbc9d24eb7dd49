"""The analysis of variance of a least-squares fit, with its F test and information criteria."""

from functools import partial
from math import log, pi
from typing import NamedTuple

import numpy as np

from xpmetrics._calls.call import Call
from xpmetrics._calls.evaluate import score_call
from xpmetrics._calls.metric import metric
from xpmetrics._calls.metric_lists import bind
from xpmetrics._calls.one_shot import collect
from xpmetrics._definitions.definition import Definition, Tally
from xpmetrics._inference import f_tests, report
from xpmetrics._inference.delivery import ResultConverter, on_host
from xpmetrics._inputs.labels import column_names
from xpmetrics._inputs.options import flag
from xpmetrics._metrics.errors import mean_error
from xpmetrics._metrics.r2 import adjusted_r2_score, r2_score
from xpmetrics._metrics.sum_of_squares import SumOfSquares, sum_of_squares
from xpmetrics._statistics.sums import LogWeights
from xpmetrics._typing import Array, ArrayLike, Axis, Namespace, NanPolicy, Score
from xpmetrics.statistics import PREDICTION_ABOUT_ZERO

# A count is split into a high and a low digit in this base, as float32 would round a large one.
_BASE = 2.0**20


class AnovaRow(NamedTuple):
    source: str
    degrees_of_freedom: Score
    sum_of_squares: Score
    mean_square: Score


class Anova(NamedTuple):
    regression: AnovaRow
    residual: AnovaRow
    total: AnovaRow


class RegressionSummary(NamedTuple):
    """The result of `regression_summary`. Printing it, or a notebook, shows the tables."""

    r2: Score
    adjusted_r2: Score
    f_statistic: Score
    p_value: Score
    residual_std: Score
    log_likelihood: Score
    aic: Score
    bic: Score
    anova: Anova
    cross: Score
    n_samples: Score
    note: str  # why there is no F test, or empty
    names: tuple[str, ...]  # of the outputs, if there are any

    def __repr__(self) -> str:
        return report.as_text(self)

    def _repr_html_(self) -> str:
        return report.as_html(self)


class _Sizes(NamedTuple):
    high_count: Array
    low_count: Array
    mean_weight: Array
    mean_log_weight: Array
    prediction_norm: Array


def _sizes(xp: Namespace, tally: Tally, log_weights: Array, squares: Array) -> _Sizes:
    count, high = tally.count, xp.floor(tally.count / _BASE)
    divisor = xp.where(count > 0, count, 1.0)
    means = tally.weight / divisor, log_weights / divisor
    return _Sizes(high, count - high * _BASE, *means, xp.sqrt(squares))


@metric(direction=None)
def _sizes_of_fit() -> Definition:
    return Definition(_sizes, [LogWeights().named("log_weights"), PREDICTION_ABOUT_ZERO])


def regression_summary(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_predictors: int,
    intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    nan_policy: NanPolicy = "propagate",
) -> RegressionSummary:
    """Return the statistics of a least-squares fit to these samples, for each output.

    The fields are `r2`, `adjusted_r2`, `f_statistic`, `p_value`, `residual_std`, `log_likelihood`,
    `aic`, `bic`, `anova`, `n_samples` and `cross`, which is as in `sum_of_squares`.
    They equal those of statsmodels' OLS and WLS. If the predictions are not such a fit, the F test
    is NaN and `note` says why. It needs SciPy.

    Parameters
    ----------
    y_true, y_pred, mask, axis, nan_policy
        As in `r2_score`.
    n_predictors : int
        The number of independent columns that were fitted, not counting the intercept.
    intercept : bool, default True
        False is for a fit through the origin, whose sums of squares are uncentred.
    sample_weight : array, optional
        The weights of the fit: inverse variances, not repeats. Samples of weight 0 are absent.

    Examples
    --------
    >>> found = xm.regression_summary([1, 3, 2, 4], [1.3, 2.1, 2.9, 3.7], n_predictors=1)
    >>> print(f"F = {found.f_statistic:.3f}, p = {found.p_value:.1f}")
    F = 3.556, p = 0.2
    """
    tail_of_f = f_tests.tail_of_f()
    baseline = None if flag("intercept", intercept) else 0
    metrics = {
        "sums": partial(sum_of_squares, baseline=baseline),
        "r2": partial(r2_score, baseline=baseline),
        "adjusted": partial(adjusted_r2_score, n_predictors=n_predictors, intercept=intercept),
        "bias": mean_error,
        "sizes": _sizes_of_fit,
    }
    # Unlike `evaluate`, this loads series and DataArrays that are backed by Dask.
    call = Call(bind(metrics), collect(y_true, y_pred, sample_weight, mask), axis, "raw_values")
    found = score_call(nan_policy, None, call)
    like = found["sums"].total
    sums, sizes = SumOfSquares(*map(on_host, found["sums"])), _Sizes(*map(on_host, found["sizes"]))
    r2, adjusted, bias = (
        on_host(found[key]).reshape(sums.total.shape) for key in list(metrics)[1:4]
    )

    with np.errstate(all="ignore"):
        count = sizes.high_count * _BASE + sizes.low_count
        k, fitted = np.full_like(count, n_predictors), n_predictors + intercept
        freedom = np.where(count >= fitted, count - fitted, np.nan)
        penalized = np.where(count >= fitted, fitted, np.nan)
        rows = [
            AnovaRow(source, df, squares, squares / np.where(df > 0, df, np.nan))
            for source, df, squares in (
                ("regression", k, sums.regression),
                ("residual", freedom, sums.residual),
                ("total", count - intercept, sums.total),
            )
        ]
        is_float32_or_less = any(
            [f_tests.holds_float32_or_less("y_pred", each) for each in (y_pred, like)]
        )
        bias_norm = np.abs(bias) * np.sqrt(count * sizes.mean_weight) if intercept else 0.0
        fit = f_tests.Fit(sums, bias_norm, sizes.prediction_norm)
        is_no_fit = f_tests.is_no_fit(np, fit, count, is_float32_or_less)
        reasons = {
            f_tests.NO_SPREAD: sums.total == 0,
            "there is no predictor, or no degree of freedom left": (k == 0) | (count <= fitted),
            f_tests.no_fit_reason("the predictions are", intercept): is_no_fit,
        }
        applies = ~np.logical_or.reduce(list(reasons.values()))
        f_statistic = np.where(applies, rows[0].mean_square / rows[1].mean_square, np.nan)
        likelihood = (
            count / 2 * (sizes.mean_log_weight - np.log(sums.residual / count) - log(2 * pi) - 1)
        )
        statistics = (
            *(r2, adjusted, f_statistic, tail_of_f(k, freedom, f_statistic)),
            *(np.sqrt(rows[1].mean_square), likelihood),
            *(2 * penalized - 2 * likelihood, penalized * np.log(count) - 2 * likelihood),
        )

    deliver = ResultConverter(like)
    return RegressionSummary._make(
        [
            *map(deliver, statistics),
            Anova(*[AnovaRow(row.source, *map(deliver, row[1:])) for row in rows]),
            *(deliver(sums.cross), deliver(count)),
            f_tests.note([text for text, holds in reasons.items() if np.any(holds)]),
            column_names(y_true if axis in ("auto", 0) else None, count.shape),
        ]
    )

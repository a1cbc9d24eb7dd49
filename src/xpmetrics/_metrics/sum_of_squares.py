"""The split of the total sum of squares."""

from typing import NamedTuple

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, Tally
from xpmetrics._inputs.names import BASELINE
from xpmetrics._statistics.sums import SquaredSum
from xpmetrics._statistics.terms import Column, about
from xpmetrics._typing import Array, ArrayLike, Namespace, Score
from xpmetrics.statistics import (
    ERROR,
    PREDICTION_ABOUT_ZERO,
    PREDICTION_SPREAD,
    SQUARED_ERROR,
    TARGET_ABOUT_ZERO,
    TARGET_SPREAD,
)

TARGET_ABOUT_BASELINE = SquaredSum(about("y_true", BASELINE)).named("target_about_baseline")
_PREDICTION_ABOUT_BASELINE = SquaredSum(about("y_pred", BASELINE)).named(
    "prediction_about_baseline"
)


class SumOfSquares(NamedTuple):
    """The result of `sum_of_squares`, in which total = regression + residual + cross."""

    total: Score
    regression: Score
    residual: Score
    cross: Score


def sums_about_baseline(
    xp: Namespace, tally: Tally, total: Array, regression: Array, residual: Array
) -> SumOfSquares:
    sums = (total, regression, residual, total - regression - residual)
    # A NaN in y or p makes all four sums NaN, not only those that read it.
    has_nan = xp.isnan(total) | xp.isnan(residual)
    return SumOfSquares(*[xp.where(has_nan, xp.nan, part) for part in sums])


def sums_about_mean(
    xp: Namespace, tally: Tally, total: Array, spread: Array, residual: Array, error: Array
) -> SumOfSquares:
    # Σw(p - ȳ)² = Σw(p - p̄)² + Σw·(ȳ - p̄)², and ȳ - p̄ is the mean error.
    return sums_about_baseline(xp, tally, total, spread + error * (error / tally.weight), residual)


@built_in
@metric(direction=None, per_sample=["baseline"], multioutput="raw_values")
def sum_of_squares(*, baseline: ArrayLike | None = None) -> Definition:
    """Return the sums of squares of each output: scalars for one-dimensional input.

    The fields are `total` Σw(y - ȳ)², `regression` Σw(p - ȳ)², `residual` Σw(y - p)² and
    `cross` 2Σw(y - p)(p - ȳ). The last three add up to the first, and `cross` is 0 for least
    squares with an intercept.

    {common}
    baseline : array or 0, optional
        Takes the place of ȳ, as in `r2_score`.

    Notes
    -----
    The fields are spelled out because "SSR" is the regression sum in some texts and the residual
    sum in others, statsmodels among them.

    Examples
    --------
    >>> xm.sum_of_squares([0, 1, 2, 3], [0, 1, 2, 4])
    SumOfSquares(total=5.0, regression=9.0, residual=1.0, cross=-5.0)
    """
    if baseline is None:
        statistics = [TARGET_SPREAD, PREDICTION_SPREAD, SQUARED_ERROR, ERROR]
    elif isinstance(baseline, Column):
        statistics = [TARGET_ABOUT_BASELINE, _PREDICTION_ABOUT_BASELINE, SQUARED_ERROR]
    else:
        statistics = [TARGET_ABOUT_ZERO, PREDICTION_ABOUT_ZERO, SQUARED_ERROR]
    formula = sums_about_mean if baseline is None else sums_about_baseline
    return Definition(formula, statistics, variance_weighted=True, propagates_nan=True)

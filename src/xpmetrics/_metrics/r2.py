"""Scores of the form 1 - unexplained / total."""

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, Tally
from xpmetrics._definitions.formulas import explained, unexplained
from xpmetrics._inputs.options import flag, whole_number
from xpmetrics._metrics.sum_of_squares import TARGET_ABOUT_BASELINE
from xpmetrics._statistics.summary import Statistic
from xpmetrics._statistics.terms import Column
from xpmetrics._typing import Array, ArrayLike, Namespace
from xpmetrics.statistics import ERROR_SPREAD, SQUARED_ERROR, TARGET_ABOUT_ZERO, TARGET_SPREAD


def _share(total: Statistic, residual: Statistic, force_finite: bool, fewest: int) -> Definition:
    options = (flag("force_finite", force_finite), fewest)
    return Definition(
        explained, [total, residual], options, variance_weighted=True, propagates_nan=True
    )


def _adjusted(
    xp: Namespace,
    tally: Tally,
    total: Array,
    residual: Array,
    force_finite: bool,
    n_predictors: int,
    intercept: bool,
) -> Array:
    total_freedom = tally.count - float(intercept)
    freedom = total_freedom - float(n_predictors)
    penalty = total_freedom / xp.where(freedom > 0, freedom, 1.0)
    adjusted = 1 - unexplained(xp, tally, total, residual, force_finite) * penalty
    return xp.where(freedom > 0, adjusted, xp.nan)


@built_in
@metric(direction="higher", per_sample=["baseline"])
def r2_score(*, force_finite: bool = True, baseline: ArrayLike | None = None) -> Definition:
    """Return R², the coefficient of determination: 1 - Σw(y - p)² / Σw(y - ȳ)².

    1 is perfect, 0 is as good as predicting the mean, and there is no lower bound. Fewer than
    two counted samples give NaN, unless `baseline` is given.

    {common}
    force_finite : bool, default True
        A constant target scores 1 if predicted perfectly and 0 otherwise. With False it scores
        NaN and -inf.
    baseline : array or 0, optional
        Takes the place of ȳ: the training mean for out-of-sample R², 0 for uncentred R², or a
        reference forecast for a skill score. It has the outputs' shape or the data's rank.

    Notes
    -----
    The truth comes first, as in scikit-learn; torchmetrics and torcheval take the prediction
    first.

    Examples
    --------
    >>> round(xm.r2_score([3, -0.5, 2, 7], [2.5, 0.0, 2, 8]), 6)
    0.948608
    >>> xm.r2_score([1, 2, 3], [3, 2, 1])
    -3.0
    >>> xm.r2_score([0.1] * 7, [0.2] * 7)
    0.0
    >>> xm.r2_score([1, 3], [2, 3], baseline=1)
    0.75
    """
    if baseline is None:
        return _share(TARGET_SPREAD, SQUARED_ERROR, force_finite, fewest=2)
    total = TARGET_ABOUT_BASELINE if isinstance(baseline, Column) else TARGET_ABOUT_ZERO
    return _share(total, SQUARED_ERROR, force_finite, fewest=1)


@built_in
@metric(direction="higher")
def adjusted_r2_score(
    *, n_predictors: int, intercept: bool = True, force_finite: bool = True
) -> Definition:
    """Return R² adjusted for the k predictors of a fit: 1 - (1 - R²)(n - 1)/(n - k - 1).

    It is never above R², and NaN when no degree of freedom is left. n counts the samples present
    in each output, whatever their weights.

    {common}
    n_predictors : int
        k, not counting the intercept.
    intercept : bool, default True
        False is for a fit through the origin: R² is uncentred and the factor is n/(n - k).
    force_finite : bool, default True
        As in `r2_score`.

    Notes
    -----
    This equals `rsquared_adj` in statsmodels, except that its WLS also counts rows of weight 0.
    torchmetrics returns plain R² when no degree of freedom is left.

    Examples
    --------
    >>> round(xm.adjusted_r2_score([0, 1, 2, 3], [0, 1, 2, 4], n_predictors=1), 6)
    0.7
    >>> xm.adjusted_r2_score([0, 1, 2, 3], [0, 1, 2, 4], n_predictors=3)
    nan
    """
    n_predictors = whole_number("n_predictors", n_predictors, 0, "the number of features")
    options = (flag("force_finite", force_finite), n_predictors, flag("intercept", intercept))
    statistics = [TARGET_SPREAD if intercept else TARGET_ABOUT_ZERO, SQUARED_ERROR]
    return Definition(_adjusted, statistics, options, variance_weighted=True, propagates_nan=True)


@built_in
@metric(direction="higher")
def explained_variance_score(*, force_finite: bool = True) -> Definition:
    """Return the explained variance, 1 - Var(y - p) / Var(y): 1 at best, with no lower bound.

    It is R² with any constant bias of the predictions forgiven.

    {common}
    force_finite : bool, default True
        A constant target scores 1 if the error is constant too and 0 otherwise. With False it
        scores NaN and -inf.

    Notes
    -----
    As in scikit-learn, a single sample is a constant target with a constant error.

    Examples
    --------
    >>> xm.explained_variance_score([1, 2, 3], [11, 12, 13])
    1.0
    """
    return _share(TARGET_SPREAD, ERROR_SPREAD, force_finite, fewest=1)


@built_in
@metric(direction="higher")
def nash_sutcliffe_efficiency() -> Definition:
    """Return the Nash-Sutcliffe efficiency, 1 - Σw(y - p)² / Σw(y - ȳ)²: at most 1.

    This is hydrology's name for R². A constant target scores -inf, or NaN if predicted perfectly.

    {common}

    Notes
    -----
    `scores` takes the prediction first, and leaves the weights out of ȳ.

    Examples
    --------
    >>> xm.nash_sutcliffe_efficiency([0, 1, 2, 3], [0, 1, 2, 4])
    0.8
    """
    return _share(TARGET_SPREAD, SQUARED_ERROR, force_finite=False, fewest=2)

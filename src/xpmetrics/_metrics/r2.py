"""Scores of the form 1 - unexplained / total."""

from numbers import Integral

from xpmetrics._definition import Definition, Tally, flag, metric
from xpmetrics._metrics.statistics import (
    ERROR_SPREAD,
    SQUARED_ERROR,
    TARGET_ABOUT_BASELINE,
    TARGET_ABOUT_ZERO,
    TARGET_SPREAD,
    is_plain_zero,
)
from xpmetrics._one_shot import score
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, Namespace, NanPolicy, Score


def _unexplained(
    xp: Namespace, tally: Tally, total: Array, residual: Array, force_finite: bool
) -> Array:
    constant = total == 0
    total = xp.where(total < xp.inf, tally.resolved(total), xp.nan)
    if force_finite:
        if_constant = xp.where(residual > 0, 1.0, residual)
    else:
        if_constant = xp.where(residual > 0, xp.inf, xp.full_like(residual, xp.nan))
    return xp.where(constant, if_constant, tally.divide(residual, xp.where(constant, 1.0, total)))


def _explained(
    xp: Namespace, tally: Tally, total: Array, residual: Array, force_finite: bool, fewest: int
) -> Array:
    explained = 1 - _unexplained(xp, tally, total, residual, force_finite)
    return xp.where(tally.count >= fewest, explained, xp.nan)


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
    adjusted = 1 - _unexplained(xp, tally, total, residual, force_finite) * penalty
    return xp.where(freedom > 0, adjusted, xp.nan)


@metric(direction="higher")
def r2_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = "uniform_average",
    nan_policy: NanPolicy = "propagate",
    force_finite: bool = True,
    baseline: ArrayLike | None = None,
) -> Score:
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
    total: Statistic
    if baseline is None:
        total, fewest = TARGET_SPREAD, 2
    elif is_plain_zero(baseline):
        total, fewest, baseline = TARGET_ABOUT_ZERO, 1, None
    else:
        total, fewest = TARGET_ABOUT_BASELINE, 1
    options = (flag("force_finite", force_finite), fewest)
    definition = Definition(_explained, (total, SQUARED_ERROR), options, uses_spread=True)
    return score(
        definition, y_true, y_pred, sample_weight, mask, axis, multioutput, nan_policy, baseline
    )


@metric(direction="higher")
def adjusted_r2_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_predictors: int,
    intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = "uniform_average",
    nan_policy: NanPolicy = "propagate",
    force_finite: bool = True,
) -> Score:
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
    if isinstance(n_predictors, bool) or not isinstance(n_predictors, Integral):
        raise TypeError(
            f"n_predictors must be an int, but is {n_predictors!r}. Pass the number of features, "
            "such as `X.shape[1]`; under `jax.jit`, make it a static argument."
        )
    if n_predictors < 0:
        raise ValueError(f"n_predictors is {n_predictors}. Pass the number of features: 0 or more.")
    options = (flag("force_finite", force_finite), int(n_predictors), flag("intercept", intercept))
    total = TARGET_SPREAD if intercept else TARGET_ABOUT_ZERO
    definition = Definition(_adjusted, (total, SQUARED_ERROR), options, uses_spread=True)
    return score(definition, y_true, y_pred, sample_weight, mask, axis, multioutput, nan_policy)


@metric(direction="higher")
def explained_variance_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = "uniform_average",
    nan_policy: NanPolicy = "propagate",
    force_finite: bool = True,
) -> Score:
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
    options = (flag("force_finite", force_finite), 1)
    definition = Definition(_explained, (TARGET_SPREAD, ERROR_SPREAD), options, uses_spread=True)
    return score(definition, y_true, y_pred, sample_weight, mask, axis, multioutput, nan_policy)

"""Means of the error e = y_true - y_pred."""

from xpmetrics._definition import Definition, Tally, metric
from xpmetrics._metrics.statistics import ABSOLUTE_ERROR, SQUARED_ERROR
from xpmetrics._one_shot import score
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, Namespace, NanPolicy, Score


def _mean(xp: Namespace, tally: Tally, total: Array) -> Array:
    return tally.mean(total)


def _root_mean(xp: Namespace, tally: Tally, total: Array) -> Array:
    perfect = total == 0  # where the slope of a root is infinite
    mean = xp.where(perfect, 1.0, tally.divide(tally.resolved(total), tally.weight))
    overflowed = (mean == xp.inf) & (total < xp.inf)
    return xp.where(perfect, 0.0, xp.where(overflowed, xp.nan, xp.sqrt(mean)))


@metric(direction="lower")
def mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = "uniform_average",
    nan_policy: NanPolicy = "propagate",
) -> Score:
    """Return the mean squared error, Σw(y - p)² / Σw: 0 at best, with no upper bound.

    {common}

    Notes
    -----
    Unlike `torch.nn.functional.mse_loss`, this pairs shapes `(n,)` and `(n, 1)` row with row
    rather than broadcasting them. Integers never wrap and half precision does not overflow.

    Examples
    --------
    >>> xm.mean_squared_error([3, -0.5, 2, 7], [2.5, 0.0, 2, 8])
    0.375
    """
    definition = Definition(_mean, (SQUARED_ERROR,))
    return score(definition, y_true, y_pred, sample_weight, mask, axis, multioutput, nan_policy)


@metric(direction="lower")
def root_mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = "uniform_average",
    nan_policy: NanPolicy = "propagate",
) -> Score:
    """Return the root of the mean squared error, in the units of the target: 0 at best.

    {common}

    Notes
    -----
    With several outputs the roots are averaged, as in scikit-learn. Pass `axis=None` for the
    root of the pooled mean. The gradient at zero error is 0.

    Examples
    --------
    >>> y_true, y_pred = [[0, 0], [0, 0]], [[1, 7], [1, 7]]
    >>> xm.root_mean_squared_error(y_true, y_pred)
    4.0
    >>> xm.root_mean_squared_error(y_true, y_pred, axis=None)
    5.0
    """
    definition = Definition(_root_mean, (SQUARED_ERROR,))
    return score(definition, y_true, y_pred, sample_weight, mask, axis, multioutput, nan_policy)


@metric(direction="lower")
def mean_absolute_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = "uniform_average",
    nan_policy: NanPolicy = "propagate",
) -> Score:
    """Return the mean absolute error, Σw|y - p| / Σw, in the units of the target: 0 at best.

    {common}

    Examples
    --------
    >>> xm.mean_absolute_error([3, -0.5, 2, 7], [2.5, 0.0, 2, 8])
    0.5
    """
    definition = Definition(_mean, (ABSOLUTE_ERROR,))
    return score(definition, y_true, y_pred, sample_weight, mask, axis, multioutput, nan_policy)

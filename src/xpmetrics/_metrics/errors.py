"""The size of the error e = y_true - y_pred, in the units of the target."""

from math import inf

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, Tally, mean
from xpmetrics._definitions.formulas import itself, root_mean
from xpmetrics._inputs.options import number
from xpmetrics._statistics.extremes import Norm
from xpmetrics._statistics.quantiles import Quantile
from xpmetrics._statistics.terms import absolute_error, error
from xpmetrics._typing import Array, Namespace
from xpmetrics.statistics import ABSOLUTE_ERROR, ERROR, LARGEST_ERROR, SQUARED_ERROR

_MEDIAN_ERROR = Quantile(absolute_error, 0.5).named("median_error").of_errors()


@built_in
@metric(direction="lower")
def mean_squared_error() -> Definition:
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
    return Definition(mean, [SQUARED_ERROR], propagates_nan=True)


@built_in
@metric(direction="lower")
def root_mean_squared_error() -> Definition:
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
    return Definition(root_mean, [SQUARED_ERROR], propagates_nan=True)


@built_in
@metric(direction="lower")
def mean_absolute_error() -> Definition:
    """Return the mean absolute error, Σw|y - p| / Σw, in the units of the target: 0 at best.

    {common}

    Notes
    -----
    This is `l1_loss` in PyTorch, which broadcasts `(n,)` against `(n, 1)` rather than pairing rows.

    Examples
    --------
    >>> xm.mean_absolute_error([3, -0.5, 2, 7], [2.5, 0.0, 2, 8])
    0.5
    """
    return Definition(mean, [ABSOLUTE_ERROR], propagates_nan=True)


def _bias(xp: Namespace, tally: Tally, total: Array) -> Array:
    return 0.0 - tally.divide(total, tally.weight)


@built_in
@metric(direction=None)
def mean_error() -> Definition:
    """Return the bias, Σw(p - y) / Σw: any real number, positive if the model predicts too high.

    {common}

    Notes
    -----
    The sign is that of `scores` and of forecast verification. Texts on time series often use the
    opposite one.

    Examples
    --------
    >>> xm.mean_error([1, 2, 3, 4], [2, 2, 2, 6])
    0.5
    """
    return Definition(_bias, [ERROR], propagates_nan=True)


@built_in
@metric(direction="lower", multioutput="pooled")
def max_error() -> Definition:
    """Return the largest absolute error, max |y - p|: 0 at best, with no upper bound.

    {common}

    Notes
    -----
    Weights only say which samples count. Several outputs give the largest error of any, unless
    `multioutput` says otherwise. scikit-learn refuses them, and lets unsigned integers wrap.

    Examples
    --------
    >>> xm.max_error([[3, 2], [7, 1]], [[4, 2], [7, 4]])
    3.0
    """
    return Definition(itself, [LARGEST_ERROR], propagates_nan=True)


@built_in
@metric(direction="lower")
def median_absolute_error() -> Definition:
    """Return the median of |y - p|: 0 at best, with no upper bound. It needs all the samples.

    {common}

    Notes
    -----
    Weights count as repeats. Where they split evenly the two middle errors are averaged, as in
    scikit-learn and NumPy; `torch.median` takes the lower one.

    Examples
    --------
    >>> xm.median_absolute_error([0, 0, 0, 0], [1, 2, 4, 90])
    3.0
    >>> xm.median_absolute_error([0, 0, 0, 0], [1, 2, 4, 90], sample_weight=[1, 1, 2, 1])
    4.0
    """
    return Definition(itself, [_MEDIAN_ERROR], propagates_nan=True)


@built_in
@metric(direction="lower", multioutput="pooled")
def minkowski_distance(*, p: float) -> Definition:
    """Return the Minkowski distance of order p, (Σw|e|^p)^(1/p): 0 at best, with no upper bound.

    {common}
    p : float
        The order, 1 or more. `math.inf` gives the largest error.

    Notes
    -----
    This is a sum, not a mean, so it grows with the number of samples. Several outputs are pooled
    into one distance, as in torchmetrics, unless `multioutput` says otherwise. Weights are as in
    SciPy, but no power overflows, whatever the order.

    Examples
    --------
    >>> xm.minkowski_distance([0, 0], [3, 4], p=2)
    5.0
    """
    order = number("p", p, 1, inf, "[]")
    norm = LARGEST_ERROR if order == inf else Norm(error, order).named("norm", order).of_errors()
    return Definition(itself, [norm], propagates_nan=True)

"""Errors measured against the size of each sample."""

from sys import float_info

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, mean
from xpmetrics._definitions.formulas import root_mean
from xpmetrics._statistics.sums import SquaredSum
from xpmetrics._statistics.terms import Domain, Elementwise, magnitude
from xpmetrics._typing import Array, Namespace
from xpmetrics.statistics import sum_of

_EPSILON = float_info.epsilon


def _percentage(xp: Namespace, y: Array, p: Array, e: Array) -> Array:
    return xp.abs(e) / xp.clip(xp.abs(y), _EPSILON, None)


def _symmetric_percentage(xp: Namespace, y: Array, p: Array, e: Array) -> Array:
    size = 0.5 * xp.abs(y) + 0.5 * xp.abs(p)  # their sum might overflow
    return xp.abs(e) / xp.where(size == 0, 1.0, size)


def _log_error(xp: Namespace, y: Array, p: Array, e: Array) -> Array:
    # Subtracting two logarithms would cancel where y is near p.
    return xp.log1p(magnitude(xp, e) / (1 + xp.where(e < 0, y, p)))


_LOG_DOMAINS = tuple(
    Domain(name, lambda values: values <= -1, "Logarithmic errors need values above -1.")
    for name in ("y_true", "y_pred")
)
_SQUARED_LOG_ERROR = (
    SquaredSum(Elementwise(_log_error, ()), _LOG_DOMAINS).named("squared_log_error").of_errors()
)


@built_in
@metric(direction="lower")
def mean_absolute_percentage_error() -> Definition:
    """Return the mean of |y - p| / |y|, as a fraction: 0 at best, with no upper bound.

    {common}

    Notes
    -----
    As in scikit-learn, |y| counts as at least 2.2e-16, so a missed target of 0 gives a huge value.
    torchmetrics' floor is 1.17e-6.

    Examples
    --------
    >>> xm.mean_absolute_percentage_error([2, 4], [3, 3])
    0.375
    """
    return Definition(mean, [sum_of(_percentage).named("percentage_error")], propagates_nan=True)


@built_in
@metric(direction="lower")
def symmetric_mean_absolute_percentage_error() -> Definition:
    """Return the mean of 2|y - p| / (|y| + |p|): from 0, which is best, to 2.

    A sample whose y and p are both 0 adds 0.

    {common}

    Notes
    -----
    This equals torchmetrics' but for its floor of 1.17e-6 under the divisor. utilsforecast leaves
    out the factor 2.

    Examples
    --------
    >>> xm.symmetric_mean_absolute_percentage_error([0, 1], [0, 3])
    0.5
    """
    total = sum_of(_symmetric_percentage).named("symmetric_percentage_error")
    return Definition(mean, [total], propagates_nan=True)


@built_in
@metric(direction="lower")
def mean_squared_log_error() -> Definition:
    """Return the mean of (log(1 + y) - log(1 + p))²: 0 at best, with no upper bound.

    y and p must be above -1.

    {common}

    Notes
    -----
    This equals scikit-learn's and torchmetrics', which lose digits where y is near p.

    Examples
    --------
    >>> round(xm.mean_squared_log_error([3, 5, 2.5, 7], [2.5, 5, 4, 8]), 6)
    0.03973
    """
    return Definition(mean, [_SQUARED_LOG_ERROR], propagates_nan=True)


@built_in
@metric(direction="lower")
def root_mean_squared_log_error() -> Definition:
    """Return the root of the mean of (log(1 + y) - log(1 + p))²: 0 at best.

    y and p must be above -1.

    {common}

    Notes
    -----
    With several outputs the roots are averaged, as in scikit-learn.

    Examples
    --------
    >>> round(xm.root_mean_squared_log_error([3, 5, 2.5, 7], [2.5, 5, 4, 8]), 6)
    0.199324
    """
    return Definition(root_mean, [_SQUARED_LOG_ERROR], propagates_nan=True)

"""Scores of predicted distributions: normal distributions and intervals."""

from math import log, pi, sqrt

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, mean
from xpmetrics._inputs.options import number
from xpmetrics._statistics.summary import Statistic
from xpmetrics._statistics.terms import Domain, magnitude
from xpmetrics._typing import Array, ArrayLike, Namespace
from xpmetrics.statistics import sum_of

_POSITIVE_STD = (Domain("std", lambda std: std <= 0, "A standard deviation must be above 0."),)
_ORDERED_ENDS = (
    Domain(
        "y_pred",
        lambda ends: ends[..., :1] > ends[..., 1:],
        "That lower end is above its upper end. Order the last axis as (lower, upper), and sort "
        "it if predicted quantiles cross.",
    ),
)
# The array API has no erf. This Chebyshev fit of 2·exp(z²/2)·(φ(z) - z·Φ(-z)) on [0, 7.5], as a
# polynomial in (6 - z) / (6 + z), keeps the CRPS within 1e-13 for every z.
_NORMAL_TAIL = (
    *(3.446295543878751e-05, -0.00016779663053178662, 2.768361844412264e-05),
    *(8.56948254629042e-05, 0.0021752209001762507, 0.007868092200491408),
    *(0.02096281835924792, 0.04418576390489101, 0.07750826915892077),
    *(0.1152940383460749, 0.14592933825884463, 0.15506530590286),
    *(0.13204013779039508, 0.07634274230267658, 0.020532788909488457),
)


def _normal_crps(xp: Namespace, y: Array, p: Array, e: Array, std: Array) -> Array:
    size = magnitude(xp, e)
    z = xp.clip(size / std, None, 12.0)
    step = (6 - z) / (6 + z)
    tail = _NORMAL_TAIL[0]
    for coefficient in _NORMAL_TAIL[1:]:
        tail = tail * step + coefficient
    return size + std * (tail * xp.exp(-0.5 * z * z) - 1 / sqrt(pi))


def _normal_surprise(xp: Namespace, y: Array, p: Array, e: Array, std: Array) -> Array:
    z = e / std
    return 0.5 * z * z + (xp.log(std) + log(2 * pi) / 2)


def _covered(xp: Namespace, y: Array, p: Array, e: Array) -> Array:
    return xp.logical_not((e[..., 0] < 0) | (e[..., 1] > 0))  # so inf is within [0, inf]


def _winkler(xp: Namespace, y: Array, p: Array, e: Array, alpha: float) -> Array:
    from_lower, from_upper = e[..., 0], e[..., 1]
    miss = xp.clip(xp.maximum(-from_lower, from_upper), 0.0, None)
    return (from_lower - from_upper) + (2 / alpha) * miss


def _of_normal(total: Statistic, std: ArrayLike) -> Definition:
    if std is None:
        raise TypeError("std is None. Pass the predicted standard deviations.")
    return Definition(mean, [total], propagates_nan=True)


@built_in
@metric(direction="lower", per_sample=["std"])
def crps_gaussian(*, std: ArrayLike) -> Definition:
    """Return the mean CRPS of normal distributions about y_pred: above 0, in the units of y.

    With z = (y - p) / std, a sample's is std·(z(2Φ(z) - 1) + 2φ(z) - 1/√π).

    {common}
    std : array or float
        The predicted standard deviations, above 0: a number, one for each output, or an array of
        the data's rank.

    Notes
    -----
    This is the closed form of what `crps_cdf` in `scores` integrates numerically.

    Examples
    --------
    >>> round(xm.crps_gaussian([0, 1], [0, 0], std=1), 6)
    0.418068
    """
    return _of_normal(sum_of(_normal_crps, std, domains=_POSITIVE_STD).named("normal_crps"), std)


@built_in
@metric(direction="lower", per_sample=["std"])
def gaussian_negative_log_likelihood(*, std: ArrayLike) -> Definition:
    """Return the mean of log(2π·std²) / 2 + (y - p)² / (2·std²): any real number, lower is better.

    {common}
    std : array or float
        The predicted standard deviations, as in `crps_gaussian`.

    Notes
    -----
    This is the mean of `-scipy.stats.norm.logpdf`. PyTorch's `gaussian_nll_loss` takes variances,
    keeps them above 1e-6, and by default leaves out the constant.

    Examples
    --------
    >>> round(xm.gaussian_negative_log_likelihood([0, 1], [0, 0], std=1), 6)
    1.168939
    """
    total = sum_of(_normal_surprise, std, domains=_POSITIVE_STD).named("normal_surprise")
    return _of_normal(total, std)


@built_in
@metric(direction=None)
def interval_coverage() -> Definition:
    """Return the share of samples with lower ≤ y ≤ upper: from 0 to 1, best at the nominal level.

    y_pred has the shape of y_true and one more axis, last, that holds (lower, upper).

    {common}

    Notes
    -----
    Both ends count as inside, as in utilsforecast. A lower end above its upper end is invalid.

    Examples
    --------
    >>> xm.interval_coverage([1, 5], [[1, 2], [2, 4]])
    0.5
    """
    return Definition(
        mean, [sum_of(_covered, domains=_ORDERED_ENDS).named("covered")], members=(2, 2)
    )


@built_in
@metric(direction="lower")
def interval_score(*, alpha: float) -> Definition:
    """Return Winkler's score: the mean width, plus 2 / alpha times the distance of y outside.

    It is 0 at best, in the units of y. y_pred has the shape of y_true and one more axis, last, that
    holds (lower, upper).

    {common}
    alpha : float
        The share of samples meant to fall outside: 0.1 for a 90% interval.

    Notes
    -----
    `scores` takes `interval_range`, which is 1 - alpha. A lower end above its upper end is invalid.

    Examples
    --------
    >>> xm.interval_score([1, 5], [[0, 2], [2, 4]], alpha=0.1)
    12.0
    """
    alpha = number("alpha", alpha, 0, 1)
    total = sum_of(_winkler, alpha, domains=_ORDERED_ENDS).named("interval_score", alpha)
    return Definition(mean, [total], members=(2, 2), propagates_nan=True)

"""The steps that many formulas share, each with finite gradients."""

from collections.abc import Callable, Sequence
from typing import Any

from xpmetrics._definitions.definition import Definition, Tally, mean
from xpmetrics._statistics.terms import Domain
from xpmetrics._typing import Array, Namespace
from xpmetrics.statistics import sum_of


def mean_of(
    term: Callable[..., Array], *arguments: Any, domains: Sequence[Domain] = ()
) -> Definition:
    """Return the definition of a weighted mean of `term(xp, y, p, e, *arguments)`.

    Parameters
    ----------
    term : callable
        A pure, elementwise function of the truth y, the prediction p and the error e = y - p,
        written with the array API namespace `xp`.
    *arguments
        Constants, or the stand-ins for the metric's per-sample keywords.
    domains : sequence of `xpmetrics.statistics.Domain`, optional
        Values that the metric must refuse.

    Examples
    --------
    >>> @xm.metric(direction="higher", per_sample=["tolerance"])
    ... def hit_rate(*, tolerance):
    ...     return xm.mean_of(lambda xp, y, p, e, limit: xp.abs(e) <= limit, tolerance)
    >>> hit_rate([1, 2, 3, 4], [1, 3, 4, 9], tolerance=[0, 0, 1, 5])
    0.75
    """
    return Definition(mean, [sum_of(term, *arguments, domains=domains)])


def itself(xp: Namespace, tally: Tally, value: Array) -> Array:
    return value


def root(xp: Namespace, square: Array) -> Array:
    zero = square == 0  # where the slope of a root is infinite
    return xp.where(zero, 0.0, xp.sqrt(xp.where(zero, 1.0, square)))


def root_mean(xp: Namespace, tally: Tally, total: Array) -> Array:
    perfect = total == 0
    square = xp.where(perfect, 1.0, tally.divide(tally.resolved(total), tally.weight))
    overflowed = (square == xp.inf) & (total < xp.inf)
    return xp.where(perfect, 0.0, xp.where(overflowed, xp.nan, xp.sqrt(square)))


def ratio(xp: Namespace, tally: Tally, error: Array, scale: Array) -> Array:
    """Divide two amounts of 0 or more. A scale of 0 gives inf, or NaN if the error is 0 too."""
    none = scale == 0
    if_none = xp.where(error > 0, xp.inf, xp.full_like(error, xp.nan))
    divisor = xp.where(none, 1.0, xp.where(scale < xp.inf, scale, xp.nan))
    return xp.where(none, if_none, tally.divide(error, divisor))


def unexplained(
    xp: Namespace, tally: Tally, total: Array, residual: Array, force_finite: bool
) -> Array:
    if not force_finite or tally.is_resample:
        return ratio(xp, tally, residual, tally.resolved(total))
    constant = total == 0
    total = xp.where(total < xp.inf, tally.resolved(total), xp.nan)
    if_constant = xp.where(residual > 0, 1.0, residual)
    return xp.where(constant, if_constant, tally.divide(residual, xp.where(constant, 1.0, total)))


def explained(
    xp: Namespace, tally: Tally, total: Array, residual: Array, force_finite: bool, fewest: int
) -> Array:
    """Return 1 - residual / total, or NaN for fewer than `fewest` samples."""
    share = 1 - unexplained(xp, tally, total, residual, force_finite)
    return xp.where(tally.count >= fewest, share, xp.nan)


def correlation(xp: Namespace, tally: Tally, both: Array, first: Array, second: Array) -> Array:
    """Return both / √(first · second), or NaN if either of these is 0."""
    varies = (first > 0) & (second > 0) & (first < xp.inf) & (second < xp.inf)
    first, second = xp.where(varies, first, 1.0), xp.where(varies, second, 1.0)
    # In this order nothing overflows, and equal sums give exactly 1.
    found = tally.divide(both, first) * tally.divide(xp.sqrt(first), xp.sqrt(second))
    return xp.where(varies, within_one(xp, found), xp.nan)


def within_one(xp: Namespace, values: Array) -> Array:
    return xp.where(values > 1, 1.0, xp.where(values < -1, -1.0, values))

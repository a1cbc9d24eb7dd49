"""Scores of ensembles, whose members lie on the last axis of y_pred in no particular order.

In the terms, `counted` is 1 for each member that counts, or None if all of them do.
"""

from functools import partial
from typing import cast

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, Tally, each_mean, mean
from xpmetrics._definitions.formulas import ratio, root_mean
from xpmetrics._inputs.names import COUNTED_MEMBERS
from xpmetrics._inputs.options import flag, whole_number
from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.sums import SquaredSum, Sum
from xpmetrics._statistics.terms import Column, of_members
from xpmetrics._typing import Array, Namespace
from xpmetrics.statistics import sum_of


def _size(xp: Namespace, p: Array, counted: Array | None) -> Array:
    return p.shape[-1] if counted is None else xp.sum(counted, axis=-1)


def _total(xp: Namespace, values: Array, counted: Array | None) -> Array:
    return xp.sum(values if counted is None else xp.where(counted != 0, values, 0.0), axis=-1)


def _crps(xp: Namespace, y: Array, p: Array, e: Array, fair: bool, counted: Array | None) -> Array:
    # The CRPS is a sum of pinball losses of the sorted members. None is negative, so nothing
    # cancels.
    members = _size(xp, p, counted)
    above = xp.arange(e.shape[-1], dtype=e.dtype, device=getattr(e, "device", None))
    if counted is None:
        e, size = xp.sort(e, axis=-1, stable=False), members
    else:
        e, size = (
            xp.sort(xp.where(counted != 0, e, xp.inf), axis=-1, stable=False),
            members[..., None],
        )
        e = xp.where(above < size, e, 0.0)
    below = (size - 1 - above) + (0.0 if fair else 0.5)
    losses = xp.maximum(e * below, e * (below - (size - int(fair))))
    return xp.sum(losses, axis=-1) * (2 / (members * (members - int(fair))))


def _error_of_mean(xp: Namespace, y: Array, p: Array, e: Array, counted: Array | None) -> Array:
    return _total(xp, e, counted) / _size(xp, p, counted)


def _variance(xp: Namespace, y: Array, p: Array, e: Array, counted: Array | None) -> Array:
    """Return the members' variance, times (m + 1) / m."""
    members = _size(xp, p, counted)
    # The members and their errors have the same variance. The smaller of them give it more
    # accurately.
    errors_are_smaller = _total(xp, xp.abs(e), counted) < _total(xp, xp.abs(p), counted)
    values = xp.where(errors_are_smaller[..., None], e, p)
    for _ in range(2):  # the second time takes out the rounding of the first mean
        values = values - (_total(xp, values, counted) / members)[..., None]
    return _total(xp, values * values, counted) * ((members + 1) / (members * (members - 1)))


def _spread_over_skill(xp: Namespace, tally: Tally, variances: Array, squares: Array) -> Array:
    return ratio(xp, tally, root_mean(xp, tally, variances), root_mean(xp, tally, squares))


def _rank_edge(
    is_upper: bool, xp: Namespace, y: Array, p: Array, e: Array, counted: Array | None
) -> Array:
    """Return where the ranks that y may take begin or end, from 0 to m + 1."""
    is_below = xp.logical_not(e < 0) if is_upper else e > 0
    edge = _total(xp, xp.astype(is_below, e.dtype), counted) + int(is_upper)
    return edge if counted is None else edge * (p.shape[-1] + 1) / (_size(xp, p, counted) + 1)


_RANK_EDGES = [of_members(partial(_rank_edge, is_upper)) for is_upper in (False, True)]


def _share_of_rank(rank: int, batch: Batch) -> Array:
    xp = batch.xp
    if "ranks" not in batch.shared:
        low, high = [edge(batch) for edge in _RANK_EDGES]
        batch.shared["ranks"] = low, high, 1 / xp.where(high > low, high - low, 1.0)
    low, high, share = cast("tuple[Array, Array, Array]", batch.shared["ranks"])
    overlap = xp.where(high < rank + 1, high, rank + 1.0) - xp.where(low > rank, low, rank + 0.0)
    return xp.where(overlap > 0, overlap, 0.0) * share


@built_in
@metric(direction="lower")
def crps_ensemble(*, fair: bool = False) -> Definition:
    """Return the mean CRPS of ensembles, E|X - y| - E|X - X'| / 2: 0 at best, in the units of y.

    y_pred has the shape of y_true and one more axis, last, for the m members X. Under
    nan_policy="omit", a NaN member is left out and its sample stays.

    {common}
    fair : bool, default False
        Averages |X - X'| over distinct members, so that small ensembles score no worse on average.

    Notes
    -----
    These are the methods "ecdf" and "fair" of `scores`.

    Examples
    --------
    >>> xm.crps_ensemble([1], [[0, 2]]), xm.crps_ensemble([1], [[0, 2]], fair=True)
    (0.5, 0.0)
    """
    fair = flag("fair", fair)
    fewest = 2 if fair else 1
    total = sum_of(_crps, fair, Column(COUNTED_MEMBERS)).named("ensemble_crps", fair)
    return Definition(
        mean, [total.of_ensemble(fewest)], members=(fewest, None), propagates_nan=True
    )


@built_in
@metric(direction=None)
def spread_skill_ratio() -> Definition:
    """Return the spread of ensembles over the RMSE of their mean: 1 if they are calibrated.

    The spread is the root of (m + 1) / m times the mean variance of the m members, with m - 1 as
    its divisor. Below 1, the ensembles are overconfident. y_pred is as in `crps_ensemble`.

    {common}

    Notes
    -----
    This is the ratio of Fortin and others (2014). The mean of the standard deviations, which some
    libraries take as the spread, is too small even for a calibrated ensemble.

    Examples
    --------
    >>> round(xm.spread_skill_ratio([3], [[0, 2]]), 6)
    0.866025
    """
    statistics = [
        Sum(of_members(_variance)).named("ensemble_variance"),
        SquaredSum(of_members(_error_of_mean)).named("squared_error_of_ensemble_mean"),
    ]
    statistics = [each.of_errors().of_ensemble(2) for each in statistics]
    return Definition(_spread_over_skill, statistics, members=(2, None), propagates_nan=True)


@built_in
@metric(direction=None)
def rank_histogram(*, n_members: int | None = None) -> Definition:
    """Return the share of samples at each of the m + 1 ranks among the members, on a last axis.

    The first rank is below every member. The shares of calibrated ensembles are equal. A value that
    ties with members is shared evenly among the ranks that it could take. y_pred is as in
    `crps_ensemble`.

    {common}
    n_members : int, optional
        m. Streams need it, because it sets the size of their state.

    Notes
    -----
    This equals `rank_histogram` in `scores`, which drops a sample with a NaN member. Here such a
    sample's fewer ranks are stretched over all m + 1.

    Examples
    --------
    >>> xm.rank_histogram([0, 2, 3, 9], [[1, 3]] * 4)
    array([0.25 , 0.375, 0.375])
    """
    if n_members is None:
        raise TypeError("rank_histogram needs `n_members` in a stream, for the size of its state")
    members = whole_number("n_members", n_members, 1, "the number of members")
    shares = [
        Sum(partial(_share_of_rank, rank)).named("rank", rank, members).of_errors().of_ensemble(1)
        for rank in range(members + 1)
    ]
    definition = Definition(each_mean, shares, members=(members, members))
    return definition.along("rank", range(1, members + 2))

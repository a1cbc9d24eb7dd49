"""Scores of quantile forecasts, which lie on the last axis of y_pred and may cross."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, Tally, each_mean, mean
from xpmetrics._definitions.formulas import ratio
from xpmetrics._inputs.names import TRAIN_GROUPS, TRAINING
from xpmetrics._inputs.options import numbers
from xpmetrics._metrics.losses import mean_pinball_of_members
from xpmetrics._metrics.relative import MEAN_ABSOLUTE, against_naive
from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.pairs import difference, map_parts
from xpmetrics._statistics.summary import Statistic
from xpmetrics._statistics.sums import Sum
from xpmetrics._typing import Array, ArrayLike, Namespace
from xpmetrics.statistics import ABSOLUTE_TARGET, sum_of

Levels = Sequence[float] | ArrayLike
# Levels that were rounded to float32 still pair up.
_SYMMETRY_TOLERANCE = 1e-6


def _checked(levels: Levels) -> tuple[float, ...]:
    return numbers("levels", levels, 0, 1, "[]")


def _of_loss(formula: Any, levels: tuple[float, ...], *others: Statistic) -> Definition:
    loss = sum_of(mean_pinball_of_members, levels).named("quantile_loss", *levels)
    members = (len(levels), len(levels))
    return Definition(formula, [loss, *others], members=members, propagates_nan=True)


def _twice_the_mean(xp: Namespace, tally: Tally, loss: Array) -> Array:
    return 2 * tally.mean(loss)


def _twice_over_target(xp: Namespace, tally: Tally, loss: Array, target: Array) -> Array:
    return 2 * ratio(xp, tally, loss, tally.resolved(target))


def _is_at_or_below(member: int, batch: Batch) -> Array:
    quantile = map_parts(lambda part: part[..., member], batch.columns["y_pred"])
    error = difference(batch.columns["y_true"], quantile)
    return batch.apply(lambda xp, e: xp.logical_not(e > 0), error)  # true also if both are inf


@built_in
@metric(direction="lower")
def mean_quantile_loss(*, levels: Levels) -> Definition:
    """Return the pinball loss, averaged over the levels: 0 at best, in the units of y.

    y_pred has the shape of y_true and one more axis, last, with a quantile for each level.

    {common}
    levels : list, tuple or array
        The level of each quantile, from 0 to 1.

    Notes
    -----
    This is `mqloss` in utilsforecast. With many evenly spaced levels, it nears half the CRPS.

    Examples
    --------
    >>> xm.mean_quantile_loss([2], [[0, 3]], levels=[0.25, 0.75])
    0.375
    """
    return _of_loss(mean, _checked(levels))


@built_in
@metric(direction="lower")
def weighted_quantile_loss(*, levels: Levels) -> Definition:
    """Return twice `mean_quantile_loss` over the mean of |y|: 0 at best, as a fraction.

    A target that is all 0 gives inf, or NaN if predicted perfectly.

    {common}
    levels : list, tuple or array
        As in `mean_quantile_loss`.

    Notes
    -----
    This is `mean_wQuantileLoss` in GluonTS, which pools all series as `axis=None` does here.

    Examples
    --------
    >>> xm.weighted_quantile_loss([3], [[1, 4]], levels=[0.25, 0.75])
    0.25
    """
    return _of_loss(_twice_over_target, _checked(levels), ABSOLUTE_TARGET)


@built_in
@metric(direction="lower", per_sample=[TRAINING, TRAIN_GROUPS])
def scaled_quantile_loss(
    *,
    levels: Levels,
    y_train: ArrayLike,
    season_length: int = 1,
    train_groups: ArrayLike | None = None,
) -> Definition:
    """Return `mean_quantile_loss` over the MAE of repeating the value one season back: 0 at best.

    {common}
    levels : list, tuple or array
        As in `mean_quantile_loss`.
    y_train : array
        The training series, as in `mean_absolute_scaled_error`.
    season_length : int, default 1
        The number of steps in a season.
    train_groups : array or "shared", optional
        As in `mean_absolute_scaled_error`.

    Notes
    -----
    This is `scaled_mqloss` in utilsforecast.

    Examples
    --------
    >>> xm.scaled_quantile_loss([2], [[0, 3]], levels=[0.25, 0.75], y_train=[1, 4, 7])
    0.125
    """
    levels = _checked(levels)
    definition = against_naive(_of_loss(mean, levels), MEAN_ABSOLUTE, y_train, season_length)
    definition.levels = levels
    return definition


@built_in
@metric(direction="lower")
def weighted_interval_score(*, levels: Levels) -> Definition:
    """Return the weighted interval score, twice `mean_quantile_loss`: 0 at best, in the units of y.

    {common}
    levels : list, tuple or array
        0.5, and pairs of levels that are symmetric about it, in any order.

    Notes
    -----
    This is the score of Bracher and others (2021) with their usual weights: 1/2 for the median and
    alpha / 2 for each interval. scoringrules takes the median and the intervals apart.

    Examples
    --------
    >>> xm.weighted_interval_score([2], [[0, 2, 3]], levels=[0.25, 0.5, 0.75])
    0.5
    """
    levels = _checked(levels)
    pairs = zip(sorted(levels), sorted(levels, reverse=True), strict=True)
    if len(levels) % 2 == 0 or any([abs(a + b - 1) > _SYMMETRY_TOLERANCE for a, b in pairs]):
        raise ValueError(
            f"levels is {levels}, but must hold 0.5 and pairs that are symmetric about it, such "
            "as (0.1, 0.5, 0.9). `mean_quantile_loss` takes any levels."
        )
    return _of_loss(_twice_the_mean, levels)


@built_in
@metric(direction=None)
def quantile_coverage(*, levels: Levels) -> Definition:
    """Return the share of samples with y ≤ each quantile, on a last axis: best at its level.

    {common}
    levels : list, tuple or array
        As in `mean_quantile_loss`.

    Notes
    -----
    A value that equals a quantile counts as covered. `calibration` in utilsforecast is this score
    for one level.

    Examples
    --------
    >>> xm.quantile_coverage([0, 1, 2, 9], [[0, 3]] * 4, levels=[0.25, 0.75])
    array([0.25, 0.75])
    """
    levels = _checked(levels)
    covered = [
        Sum(partial(_is_at_or_below, i)).named("at_or_below", i).of_errors().allowing_members()
        for i in range(len(levels))
    ]
    definition = Definition(each_mean, covered, members=(len(levels), len(levels)))
    return definition.along("quantile", levels)

"""Quantiles and deviations from them, which need all the samples at once."""

from collections.abc import Callable
from math import ceil, floor
from sys import float_info

from xpmetrics._statistics.batch import Batch, Term
from xpmetrics._statistics.moments import centre_column
from xpmetrics._statistics.pairs import Pair, difference, map_parts
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array


class Quantile(Statistic):
    """A quantile of a term, with weights as repeats: NumPy's `averaged_inverted_cdf`."""

    def __init__(self, term: Term, level: float) -> None:
        self.term = term
        self.level = level
        self.is_extreme = level in (0, 1)

    def summarize(self, batch: Batch) -> Array:
        values = batch.values_of(self.term)
        return batch.nan_if_any(batch.xp.isnan(values)) + _quantile(batch, values, self.level)


class DeviationFromQuantile(Statistic):
    """Σ w·loss(xp, y - q, level), where q is the target's quantile at that level."""

    def __init__(self, loss: Callable[..., Array], level: float) -> None:
        self.loss = loss
        self.level = level

    def summarize(self, batch: Batch) -> Array:
        values = batch.columns["y_true"]
        if isinstance(values, Pair):
            values = batch.deviation("y_true", centre_column(batch, "y_true").anchor)
        # Any value between the two neighbours gives the same sum, and this one is exact.
        centre = _quantile(batch, values, self.level, averaged=False)
        error = values - batch.per_output(centre)
        return batch.sum_of_small_terms(lambda batch: batch.apply(self.loss, error, self.level))


class DeviationFromMean(Statistic):
    """Σ w·|y - ȳ|."""

    def summarize(self, batch: Batch) -> Array:
        anchor, offset, _ = centre_column(batch, "y_true")
        return batch.sum_of_magnitudes(
            lambda batch: batch.deviation("y_true", anchor) - batch.per_output(offset)
        )


def _quantile(batch: Batch, values: Array, level: float, averaged: bool = True) -> Array:
    rows = batch.to_rows(values)
    if batch.weight is None and level == 0.5:
        lower, upper = batch.ordering().middle(rows)
    elif batch.weight is None and not batch.ordering().is_ragged:
        lower, upper = batch.ordering().select(rows, *_positions(rows.shape[1], level))
    else:
        lower, upper = _weighted_neighbours(batch, rows, level)
    lower, upper = batch.from_rows(lower), batch.from_rows(upper)
    return lower / 2 + upper / 2 if averaged else lower


def _positions(length: int, level: float) -> tuple[int, int]:
    # A level such as 0.1 means a tenth, not the float nearest to that.
    target, slack = level * length, float_info.epsilon * length
    return max(ceil(target - slack) - 1, 0), min(floor(target + slack), length - 1)


def _weighted_neighbours(batch: Batch, rows: Array, level: float) -> tuple[Array, Array]:
    """Return the first value whose running weight reaches the level, and the first to pass it."""
    xp, ordering = batch.xp, batch.ordering()
    order = ordering.argsort(rows)
    rows = ordering.take(rows, order)
    weight = ordering.take(batch.weight_rows(), order)
    through, total = ordering.running_share(weight)
    excess = difference(through, map_parts(lambda part: part * level, total))

    # Weights such as 0.1, 0.2 and 0.3 should balance although their floats do not, so allow some
    # slack. Much less is needed for the median of weights given as float32, since they and half
    # their total are exact. The slack stays below the smallest weight, so that no sample is
    # skipped.
    rounding = float(xp.finfo(ordering.dtype).eps)
    if level == 0.5 and ordering.dtype == xp.float32 and not batch.has_rounded_weights:
        rounding = 4 * rounding**2
    counted = weight > 0

    def least(values: Array, among: Array) -> Array:
        return -ordering.maximum(xp.where(counted & among, -values, -xp.inf))

    slack = xp.minimum(total.high * rounding, ordering.per_row(least(weight, counted)) / 4)
    last = ordering.maximum(xp.where(counted, rows, -xp.inf))
    lower, upper = least(rows, excess >= -slack), least(rows, excess > slack)
    # Nothing passes the level 1, and in a row without samples nothing reaches any.
    found = [xp.where(end < xp.inf, end, last) for end in (lower, upper)]
    empty = ordering.maximum(weight) <= 0
    return xp.where(empty, 0.0, found[0]), xp.where(empty, 0.0, found[1])

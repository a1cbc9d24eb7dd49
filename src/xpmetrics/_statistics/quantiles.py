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

    def summarize(self, batch: Batch) -> Array:
        values = self.term(batch)
        return batch.mark(batch.xp.isnan(values)) + _quantile(batch, values, self.level)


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
        return batch.in_range(batch.sum(lambda batch: batch.apply(self.loss, error, self.level)))


class DeviationFromMean(Statistic):
    """Σ w·|y - ȳ|."""

    def summarize(self, batch: Batch) -> Array:
        anchor, offset, _ = centre_column(batch, "y_true")
        return batch.sum_of_magnitudes(
            lambda batch: batch.deviation("y_true", anchor) - batch.per_output(offset)
        )


def _quantile(batch: Batch, values: Array, level: float, averaged: bool = True) -> Array:
    rows = batch.to_rows(values)
    if batch.weight is None:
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
    weight = ordering.take(xp.astype(batch.to_rows(batch.weight), ordering.dtype), order)
    totals = ordering.running_total(weight)
    through = map_parts(lambda part: part[:, 1:], totals)
    excess = difference(through, map_parts(lambda part: part[:, -1:] * level, totals))

    # Weights such as 0.1, 0.2 and 0.3 balance though their floats do not. Only a half of the
    # total is exact, and no slack may hide a sample.
    epsilon = float(xp.finfo(ordering.dtype).eps)
    rounding = max(float_info.epsilon, 4 * epsilon**2) if level == 0.5 else epsilon
    counted = weight > 0
    lightest = xp.min(xp.where(counted, weight, xp.inf), axis=-1, keepdims=True)
    slack = xp.minimum(totals.high[:, -1:] * rounding, lightest / 4)

    last = xp.max(xp.where(counted, rows, -xp.inf), axis=-1, keepdims=True)
    lower = xp.min(xp.where(counted & (excess >= -slack), rows, last), axis=-1)
    return lower, xp.min(xp.where(counted & (excess > slack), rows, last), axis=-1)

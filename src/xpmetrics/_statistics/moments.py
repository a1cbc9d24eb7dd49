"""Sums of squares about the mean, without cancellation at any offset.

Samples are measured from an anchor near their mean. Subtracting nearby floats is exact, so a
constant column gives exactly zero, and the mean is kept as the anchor plus a small offset.
"""

from typing import NamedTuple, cast

from xpmetrics._statistics.batch import Batch, Term
from xpmetrics._statistics.pairs import Number, Pair, add, difference, map_parts, negative, rounded
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array, Namespace


class Moments(NamedTuple):
    mean: Pair
    squares: Number


class _Centred(NamedTuple):
    anchor: Number
    offset: Array  # mean - anchor
    squares: Array  # about the mean


class Spread(Statistic):
    """Σ w·(x - x̄)² of one column."""

    def __init__(self, name: str, column: str) -> None:
        super().__init__(name)
        self.column = column

    def empty(self, zero: Pair) -> Moments:
        return Moments(zero, zero)

    def summarize(self, batch: Batch) -> Moments:
        anchor, offset, squares = self._centre(batch)
        mean = add(batch.xp, anchor, offset) if isinstance(anchor, Pair) else Pair(anchor, offset)
        return Moments(mean, squares)

    def merge(
        self, xp: Namespace, a: Moments, b: Moments, weight_a: Array, weight_b: Array
    ) -> Moments:
        """Apply the pairwise update of Chan, Golub and LeVeque."""
        weight = weight_a + weight_b
        weight = xp.where(weight > 0, weight, 1.0)
        gap = difference(b.mean, a.mean)
        # Stepping from the heavier mean keeps its digits, and is exact if the other is empty.
        from_a = weight_a >= weight_b
        lighter = xp.where(from_a, weight_b, weight_a)
        start = Pair(
            xp.where(from_a, a.mean.high, b.mean.high), xp.where(from_a, a.mean.low, b.mean.low)
        )
        mean = add(xp, start, xp.where(from_a, gap, -gap) * (lighter / weight))

        between = (gap * (lighter * (1 - lighter / weight))) * gap
        # As in a batch, zero must mean constant and infinity must not come from overflow.
        underflow = (between == 0) & (gap != 0) & (lighter > 0)
        between = xp.where(underflow, float(xp.finfo(gap.dtype).smallest_normal), between)
        between = xp.where(xp.isfinite(between), between, xp.nan)
        return Moments(mean, add(xp, add(xp, a.squares, b.squares), between))

    def value(self, state: Moments) -> Array:
        return rounded(state.squares)

    def _centre(self, batch: Batch) -> _Centred:
        return _centre_column(batch, self.column)


class SpreadOfDifference(Spread):
    """Σ w·(d - d̄)² of the difference d between two columns."""

    def __init__(self, name: str, column: str, subtracted: str) -> None:
        super().__init__(name, column)
        self.subtracted = subtracted

    def _centre(self, batch: Batch) -> _Centred:
        # Centring each side first keeps a large bias from rounding the differences.
        left = _centre_column(batch, self.column).anchor
        right = _centre_column(batch, self.subtracted).anchor

        def term(batch: Batch) -> Array:
            return batch.deviation(self.column, left) - batch.deviation(self.subtracted, right)

        return _measure(batch, add(batch.xp, left, negative(right)), term)


def _centre_column(batch: Batch, name: str) -> _Centred:
    if name in batch.shared:
        return cast("_Centred", batch.shared[name])

    def about(anchor: Number) -> _Centred:
        return _measure(batch, anchor, _deviation(name, anchor))

    def is_far(found: _Centred) -> Array:
        return found.offset * batch.divisor * found.offset > batch.reach * found.squares

    pivot = batch.pivot(name)
    if batch.can_branch:
        centred = batch.refine(
            about(pivot), is_far, lambda found: about(_moved(batch, found.anchor, found.offset))
        )
    elif batch.roomy:
        # The pivot can cost a factor n in precision, which float64 has to spare.
        centred = about(pivot)
    else:
        centred = about(_moved(batch, pivot, batch.sum(_deviation(name, pivot)) / batch.divisor))
    batch.shared[name] = centred
    return centred


def _deviation(name: str, anchor: Number) -> Term:
    return lambda batch: batch.deviation(name, anchor)


def _moved(batch: Batch, anchor: Number, step: Array) -> Number:
    if isinstance(anchor, Pair):
        return map_parts(batch.anchor_at, add(batch.xp, anchor, step))
    return batch.anchor_at(anchor + step)


def _measure(batch: Batch, anchor: Number, deviation: Term) -> _Centred:
    total, squares = batch.sum_and_sum_of_squares(deviation)
    offset = total / batch.divisor
    # Rounding can leave a spread of nothing just below zero.
    return _Centred(anchor, offset, abs(squares - total * offset))

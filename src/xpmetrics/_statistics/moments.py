"""Sums of squares about the mean, without cancellation at any offset.

Samples are measured from an anchor near their mean. Subtracting nearby floats is exact, so a
constant column gives exactly zero, and the mean is kept as the anchor plus a small offset.
"""

from typing import NamedTuple, cast

from xpmetrics._statistics.batch import Batch, Centred, Term
from xpmetrics._statistics.pairs import (
    Addends,
    Number,
    Pair,
    add,
    add_to_low_part,
    choose,
    difference,
    negative,
    rounded,
)
from xpmetrics._statistics.summary import Mergeable, Weights
from xpmetrics._typing import Array, Namespace

_NO_MEAN = Pair(0.0, 0.0)


class Moments(NamedTuple):
    mean: Number
    squares: Number


def merge_means(xp: Namespace, a: Pair, b: Pair, weights: Weights) -> tuple[Addends, Array]:
    """Return the common mean, and the gap from the first to the second."""
    shares, gap = weights.shares(), difference(b, a)
    # Stepping from the heavier mean keeps its digits, and is exact if the other is empty.
    return Addends(choose(xp, shares.is_a_heavier, a, b), gap * shares.step), gap


class Spread(Mergeable):
    """Σ w·(x - x̄)² of one column."""

    def __init__(self, column: str) -> None:
        self.column = column

    def empty(self, zero: Pair) -> Moments:
        return Moments(zero, zero)

    def summarize(self, batch: Batch) -> Moments:
        centred = self._centre(batch)
        return Moments(centred.mean(batch.xp), centred.squares)

    def merge(self, xp: Namespace, a: Moments, b: Moments, weights: Weights) -> Moments:
        """Apply the pairwise update of Chan, Golub and LeVeque."""
        mean, gap = merge_means(xp, a.mean, b.mean, weights)
        harmonic = weights.shares().harmonic
        between = (gap * harmonic) * gap
        # As in a batch, a sum of 0 must mean a constant column, and an overflow must give NaN.
        underflow = (between == 0) & (gap != 0) & (harmonic > 0)
        between = xp.where(underflow, float(xp.finfo(gap.dtype).smallest_normal), between)
        between = xp.where(xp.isfinite(between), between, xp.nan)
        return Moments(mean, Addends(a.squares, add_to_low_part(b.squares, between)))

    def contribution(self, batch: Batch, whole: Moments) -> Moments:
        return Moments(_NO_MEAN, batch.sum_of_squares(lambda b: self._about(b, whole.mean)))

    def _about(self, batch: Batch, mean: Pair) -> Array:
        return batch.deviation(self.column, mean)

    def value(self, xp: Namespace, state: Moments) -> Array:
        return rounded(state.squares)

    def _centre(self, batch: Batch) -> Centred:
        return centre_column(batch, self.column)


class SpreadOfDifference(Spread):
    """Σ w·(d - d̄)² of the difference d between two columns."""

    def __init__(self, column: str, subtracted: str) -> None:
        super().__init__(column)
        self.subtracted = subtracted

    def _about(self, batch: Batch, mean: Pair) -> Array:
        return difference(batch.difference(self.column, self.subtracted), mean)

    def _centre(self, batch: Batch) -> Centred:
        # Centring each side first keeps a large bias from rounding the differences.
        left = centre_column(batch, self.column).anchor
        right = centre_column(batch, self.subtracted).anchor

        def term(batch: Batch) -> Array:
            return batch.deviation(self.column, left) - batch.deviation(self.subtracted, right)

        return _measure(batch, add(batch.xp, left, negative(right)), term)


class CoMoments(NamedTuple):
    target_mean: Number
    prediction_mean: Number
    products: Number


class CoSpread(Mergeable):
    """Σ w·(y - ȳ)(p - p̄)."""

    def empty(self, zero: Pair) -> CoMoments:
        return CoMoments(zero, zero, zero)

    def summarize(self, batch: Batch) -> CoMoments:
        y, p = centre_column(batch, "y_true"), centre_column(batch, "y_pred")
        products = batch.sum_of_products(
            batch.deviation("y_true", y.anchor), batch.deviation("y_pred", p.anchor)
        )
        products = products - (y.offset * batch.divisor) * p.offset
        return CoMoments(y.mean(batch.xp), p.mean(batch.xp), products)

    def merge(self, xp: Namespace, a: CoMoments, b: CoMoments, weights: Weights) -> CoMoments:
        y, y_gap = merge_means(xp, a.target_mean, b.target_mean, weights)
        p, p_gap = merge_means(xp, a.prediction_mean, b.prediction_mean, weights)
        between = (y_gap * weights.shares().harmonic) * p_gap
        return CoMoments(y, p, Addends(a.products, add_to_low_part(b.products, between)))

    def contribution(self, batch: Batch, whole: CoMoments) -> CoMoments:
        y, p = batch.deviation("y_true", whole[0]), batch.deviation("y_pred", whole[1])
        return CoMoments(_NO_MEAN, _NO_MEAN, batch.sum_of_products(y, p))

    def value(self, xp: Namespace, state: CoMoments) -> Array:
        return rounded(state.products)


def centre_column(batch: Batch, name: str) -> Centred:
    if name not in batch.shared:
        batch.shared[name] = batch.centre(
            name, lambda anchor: _measure(batch, anchor, lambda b: b.deviation(name, anchor))
        )
    return cast("Centred", batch.shared[name])


def _measure(batch: Batch, anchor: Number, deviation: Term) -> Centred:
    total, squares = batch.sum_and_sum_of_squares(deviation)
    offset = total / batch.divisor
    # Rounding can make a sum of squares that should be 0 slightly negative.
    return Centred(anchor, offset, abs(squares - total * offset))

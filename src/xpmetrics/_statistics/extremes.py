"""Statistics built on a maximum: the maximum itself, the range and the scaled p-norm."""

from typing import NamedTuple

from xpmetrics._statistics.batch import Batch, Term
from xpmetrics._statistics.pairs import (
    Addends,
    Number,
    Pair,
    choose,
    difference,
    high,
    map_parts,
    negative,
    rounded,
)
from xpmetrics._statistics.summary import Mergeable, Weights
from xpmetrics._statistics.terms import magnitude
from xpmetrics._typing import Array, Namespace


def largest(batch: Batch, number: Number) -> Number:
    """Return the largest counted value of each output, or 0 if none counts."""
    xp = batch.xp
    top = batch.maximum(high(number))
    if not isinstance(number, Pair):
        return top
    at_top = number.high == batch.per_output(top)
    return Pair(top, batch.maximum(xp.where(at_top, number.low, -xp.inf)))


def _larger(xp: Namespace, a: Pair, b: Number, weights: Weights) -> Pair:
    b_wins = (difference(b, a) > 0) | (high(b) > a.high) | xp.isnan(high(b))
    from_b = (weights.a == 0) | ((weights.b > 0) & b_wins & xp.logical_not(xp.isnan(a.high)))
    return choose(xp, from_b, b, a)


class Maximum(Mergeable):
    """The largest value of a term, whatever the weights."""

    can_pool = True
    is_extreme = True

    def __init__(self, term: Term) -> None:
        self.term = term

    def empty(self, zero: Pair) -> Pair:
        return zero

    def summarize(self, batch: Batch) -> Number:
        return batch.maximum(self.term(batch))

    def merge(self, xp: Namespace, a: Number, b: Number, weights: Weights) -> Pair:
        return _larger(xp, _as_pair(xp, a), b, weights)

    def pool(self, xp: Namespace, values: Array, counted: Array) -> Array:
        return _max_or_nan(xp, xp.where(counted, values, -xp.inf))


class SharedValue(Maximum):
    """The one value that all the samples of an output have in a column."""

    can_pool = is_extreme = False

    def contribution(self, batch: Batch, whole: Pair) -> Number:
        return 0.0  # a call whose shared value needs a gradient is not compiled


class Ends(NamedTuple):
    highest: Number
    negated_lowest: Number


class Range(Mergeable):
    """max x - min x of one column."""

    is_extreme = True

    def __init__(self, column: str) -> None:
        self.column = column

    def empty(self, zero: Pair) -> Ends:
        return Ends(zero, zero)

    def summarize(self, batch: Batch) -> Ends:
        column = batch.columns[self.column]
        return Ends(largest(batch, column), largest(batch, negative(column)))

    def merge(self, xp: Namespace, a: Ends, b: Ends, weights: Weights) -> Ends:
        ends = zip(a, b, strict=True)
        return Ends(*[_larger(xp, _as_pair(xp, i), j, weights) for i, j in ends])

    def value(self, xp: Namespace, state: Ends) -> Array:
        return difference(state.highest, negative(state.negated_lowest))


class ScaledPowers(NamedTuple):
    peak: Number  # max |t|
    powers: Number  # Σ w·(|t| / peak)^order


class Norm(Mergeable):
    """(Σ w·|t|^order)^(1/order), in units of the largest term so that no power overflows."""

    can_pool = True

    def __init__(self, term: Term, order: float) -> None:
        self.term = term
        self.order = order

    def empty(self, zero: Pair) -> ScaledPowers:
        return ScaledPowers(zero, zero)

    def summarize(self, batch: Batch) -> ScaledPowers:
        magnitudes = self._magnitudes(batch)
        peak = batch.anchor_at(batch.maximum(magnitudes))
        return ScaledPowers(peak, self._powers(batch, magnitudes, peak))

    def contribution(self, batch: Batch, whole: ScaledPowers) -> ScaledPowers:
        return ScaledPowers(0.0, self._powers(batch, self._magnitudes(batch), rounded(whole.peak)))

    def _magnitudes(self, batch: Batch) -> Array:
        values = self.term(batch)
        return magnitude(batch.xp, values) if self.order > 1 else batch.xp.abs(values)

    def _powers(self, batch: Batch, magnitudes: Array, peak: Array) -> Array:
        scaled = magnitudes / batch.per_output(_unit(batch.xp, peak))
        return batch.sum(lambda batch: batch.apply(_power, scaled, self.order))

    def merge(
        self, xp: Namespace, a: ScaledPowers, b: ScaledPowers, weights: Weights
    ) -> ScaledPowers:
        peak = xp.maximum(rounded(a.peak), rounded(b.peak))

        def rescaled(state: ScaledPowers) -> Number:
            own = rounded(state.peak)
            factor = xp.where(own == peak, 1.0, (own / _unit(xp, peak)) ** self.order)
            return map_parts(lambda part: part * factor, state.powers)

        return ScaledPowers(_as_pair(xp, peak), Addends(rescaled(a), rescaled(b)))

    def value(self, xp: Namespace, state: ScaledPowers) -> Array:
        peak, powers = rounded(state.peak), rounded(state.powers)
        # The slope of a root at 0 is infinite.
        return peak * xp.where((peak > 0) & (peak < xp.inf), powers, 1.0) ** (1 / self.order)

    def pool(self, xp: Namespace, values: Array, counted: Array) -> Array:
        peak = _max_or_nan(xp, values)
        powers = (values / _unit(xp, peak)[..., None]) ** self.order
        return self.value(xp, ScaledPowers(peak, xp.sum(powers, axis=-1)))


def _max_or_nan(xp: Namespace, values: Array) -> Array:
    return xp.where(xp.any(xp.isnan(values), axis=-1), xp.nan, xp.max(values, axis=-1))


def _power(xp: Namespace, values: Array, order: float) -> Array:
    if order not in (3, 4):  # libraries know the powers 1 and 2
        return values**order
    square = values * values
    return square * (values if order == 3 else square)


def _unit(xp: Namespace, peak: Array) -> Array:
    return xp.where((peak > 0) & (peak < xp.inf), peak, 1.0)


def _as_pair(xp: Namespace, number: Number) -> Pair:
    return number if isinstance(number, Pair) else Pair(number, xp.zeros_like(number))

"""Weighted sums of a per-sample term."""

from xpmetrics._statistics.batch import Batch, Term
from xpmetrics._statistics.pairs import Number, Pair, add, rounded
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array, Namespace


class Sum(Statistic):
    """Σ w·t."""

    def __init__(self, name: str, term: Term) -> None:
        super().__init__(name)
        self.term = term

    def empty(self, zero: Pair) -> Pair:
        return zero

    def summarize(self, batch: Batch) -> Number:
        return batch.sum(self.term)

    def merge(self, xp: Namespace, a: Number, b: Number, weight_a: Array, weight_b: Array) -> Pair:
        return add(xp, a, b)

    def value(self, state: Number) -> Array:
        return rounded(state)


class AbsoluteSum(Sum):
    """Σ w·|t|."""

    def summarize(self, batch: Batch) -> Number:
        return batch.sum_of_magnitudes(self.term)


class SquaredSum(Sum):
    """Σ w·t²."""

    def summarize(self, batch: Batch) -> Number:
        return batch.sum_of_squares(self.term)

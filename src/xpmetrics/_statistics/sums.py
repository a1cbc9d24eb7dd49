"""Weighted sums of a per-sample term."""

from collections.abc import Callable

from xpmetrics._statistics.batch import Batch, Term
from xpmetrics._statistics.pairs import Addends, Number, Pair, rounded
from xpmetrics._statistics.summary import Mergeable, Weights
from xpmetrics._statistics.terms import Domain
from xpmetrics._typing import Array, Namespace


class Additive(Mergeable):
    """A statistic whose states add up."""

    can_pool = True

    def empty(self, zero: Pair) -> Pair:
        return zero

    def merge(self, xp: Namespace, a: Number, b: Number, weights: Weights) -> Addends:
        return Addends(a, b)

    def contribution(self, batch: Batch, whole: Pair) -> Number:
        return self.summarize(batch)

    def pool(self, xp: Namespace, values: Array, counted: Array) -> Array:
        return xp.sum(values, axis=-1)


class Sum(Additive):
    """Σ w·t, or NaN if a sample is outside a domain."""

    def __init__(self, term: Term, domains: tuple[Domain, ...] = ()) -> None:
        self.term = term
        self.domains = domains

    def summarize(self, batch: Batch) -> Number:
        total = self._total(batch)
        for domain in self.domains:
            total = total + batch.nan_if_any(
                domain.is_invalid(rounded(batch.columns[domain.column]))
            )
        return total

    def _total(self, batch: Batch) -> Array:
        return batch.sum_of_small_terms(self.term)


class AbsoluteSum(Sum):
    """Σ w·|t|."""

    def _total(self, batch: Batch) -> Array:
        return batch.sum_of_magnitudes(self.term)


class SquaredSum(Sum):
    """Σ w·t²."""

    def _total(self, batch: Batch) -> Array:
        return batch.sum_of_squares(self.term)


class ProductSum(Additive):
    """Σ w·y·p."""

    def summarize(self, batch: Batch) -> Number:
        y_true, y_pred = rounded(batch.columns["y_true"]), rounded(batch.columns["y_pred"])
        return batch.sum_of_products(y_true, y_pred)


class LogWeights(Additive):
    """Σ log w."""

    def summarize(self, batch: Batch) -> Number:
        return batch.sum_of_log_weights()


class Mark(Additive):
    """NaN if a counted value of any column meets a test, and otherwise 0."""

    def __init__(self, test: Callable[[Namespace, Array], Array]) -> None:
        self.test = test

    def summarize(self, batch: Batch) -> Number:
        marks = [batch.nan_if_any(self.test(batch.xp, rounded(c))) for c in batch.columns.values()]
        return sum(marks[1:], marks[0])


ANY_NAN = Mark(lambda xp, values: xp.isnan(values)).named("any_nan")
NON_FINITE = Mark(lambda xp, values: xp.logical_not(xp.isfinite(values))).named("non_finite")

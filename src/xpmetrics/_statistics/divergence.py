"""The deviance of the targets from their own mean, in fixed size."""

from collections.abc import Callable
from typing import NamedTuple

from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.moments import centre_column, merge_means
from xpmetrics._statistics.pairs import Addends, Number, Pair, add, rounded
from xpmetrics._statistics.summary import Mergeable, Weights
from xpmetrics._typing import Array, Namespace


class AboutMean(NamedTuple):
    mean: Pair
    deviance: Number


class Divergence(Mergeable):
    """Σ w·d(y, ȳ) for a Bregman divergence, given as d(xp, y, m, y - m, option).

    For these, moving from a part's mean to the common one adds W·d(part's mean, common mean).
    """

    def __init__(self, divergence: Callable[..., Array], option: float) -> None:
        self.divergence = divergence
        self.option = option

    def empty(self, zero: Pair) -> AboutMean:
        return AboutMean(zero, zero)

    def summarize(self, batch: Batch) -> AboutMean:
        centred = centre_column(batch, "y_true")
        mean = centred.mean(batch.xp)
        return AboutMean(mean, self._about(batch, mean, centred.anchor, centred.offset))

    def contribution(self, batch: Batch, whole: AboutMean) -> AboutMean:
        return AboutMean(Pair(0.0, 0.0), self._about(batch, whole.mean, *whole.mean))

    def _about(self, batch: Batch, mean: Pair, anchor: Number, offset: Array) -> Array:
        def term(batch: Batch) -> Array:
            y_true, centre = rounded(batch.columns["y_true"]), batch.per_output(rounded(mean))
            error = batch.deviation("y_true", anchor) - batch.per_output(offset)
            y_true, error = batch.fill_absent(y_true, centre), batch.fill_absent(error, 0.0)
            return batch.apply(self.divergence, y_true, centre, error, self.option)

        return batch.sum_of_small_terms(term)

    def merge(self, xp: Namespace, a: AboutMean, b: AboutMean, weights: Weights) -> AboutMean:
        addends, gap = merge_means(xp, a.mean, b.mean, weights)
        mean, deviance = add(xp, addends.a, addends.b), b.deviance
        for part, weight, other in ((a, weights.a, -weights.b), (b, weights.b, weights.a)):
            error = gap * (other / weights.shares().total)
            step = self.divergence(xp, rounded(part.mean), rounded(mean), error, self.option)
            deviance = add(xp, deviance, weight * xp.where(weight > 0, step, 0.0))
        return AboutMean(mean, Addends(a.deviance, deviance))

    def value(self, xp: Namespace, state: AboutMean) -> Array:
        return rounded(state.deviance)

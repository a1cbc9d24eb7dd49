"""The samples that statistics read, and the few reductions they are built from."""

from collections.abc import Callable
from math import prod
from typing import TypeAlias, TypeVar

from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.pairs import Number, difference, high, map_parts
from xpmetrics._typing import Array, Namespace

# One value per sample.
Term: TypeAlias = Callable[["Batch"], Array]
# Gives the values of a term, kept or computed afresh as suits the engine.
Source: TypeAlias = Callable[[], Array]
State = TypeVar("State")

# The longest run added in one `sum`, which the standard lets a library do in sequence.
_RUN = 32


class Batch:
    """Screened samples, reduced with the array API standard alone.

    Engines subclass this to reduce faster. Every reduction is weighted and has the outputs' shape.
    """

    # Whether `refine` is available, so that a statistic may guess and then check.
    can_branch = False
    # If so, how far an anchor may lie from the mean: the squared distance, in variances.
    reach = 2.0
    # Whether float32 data is held in float64, where no square can leave the range.
    roomy = False
    # Keeping only the last difference lets neighbours share it without holding many arrays.
    _last_difference: tuple[str, Array] = ("", None)

    def __init__(
        self,
        xp: Namespace,
        columns: dict[str, Number],
        weight: Array | None,
        layout: Layout,
        roomy: bool,
    ) -> None:
        self.xp = xp
        self.columns = columns
        self.weight = weight
        self.layout = layout
        self.roomy = roomy
        self.shared: dict[str, object] = {}
        if weight is None:
            length = prod([layout.shape[i] for i in layout.axes])
            self.count = self.total_weight = self.divisor = self._full(length)
        else:
            self.count = self._add_up(xp.astype(weight != 0, weight.dtype))
            self._weigh(xp, self._add_up(weight))

    def difference(self, left: str, right: str) -> Array:
        """Subtract one column from another."""
        if self._last_difference[0] != (key := f"{left} - {right}"):
            self._last_difference = (key, self._subtract(self.columns[left], self.columns[right]))
        return self._last_difference[1]

    def deviation(self, name: str, anchor: Number) -> Array:
        """Subtract one value per output from a column."""
        if self.layout.outputs:
            shape = self.layout.per_output
            anchor = map_parts(lambda part: self.xp.reshape(part, shape), anchor)
        return self._subtract(self.columns[name], anchor)

    def pivot(self, name: str) -> Number:
        """Return a sample of the greatest weight: at most √n deviations from the mean."""
        return map_parts(self._heaviest, self.columns[name])

    def anchor_at(self, value: Array) -> Array:
        """Turn a value into a constant that can be subtracted from the columns."""
        return value

    def refine(
        self, guess: State, is_poor: Callable[[State], Array], improve: Callable[[State], State]
    ) -> State:
        """Improve a guess, but only if it is poor for some output."""
        raise NotImplementedError

    def sum(self, term: Term) -> Array:
        return self._sum(term(self))

    def sum_of_magnitudes(self, term: Term) -> Array:
        values = self._source(term)
        return self._checked(self._sum(self._abs(values())), values)

    def sum_of_squares(self, term: Term) -> Array:
        return self._sum_of_squares(self._source(term))

    def sum_and_sum_of_squares(self, term: Term) -> tuple[Array, Array]:
        values = self._source(term)
        return self._sum(values()), self._sum_of_squares(values)

    def _weigh(self, xp: Namespace, total: Array) -> None:
        self.total_weight = xp.where(xp.isfinite(total), total, xp.nan)
        self.divisor = xp.where(total > 0, total, 1.0)

    def _source(self, term: Term) -> Source:
        values = term(self)
        return lambda: values

    def _sum_of_squares(self, source: Source) -> Array:
        values = source()
        weighted = values if self.weight is None else self.weight * values
        return self._checked(self._dot(weighted, values), source)

    def _sum(self, values: Array) -> Array:
        return self._add_up(values) if self.weight is None else self._dot(self.weight, values)

    def _checked(self, total: Array, values: Source) -> Array:
        return total if self.roomy else total + self._range_mark(total, values)

    def _range_mark(self, total: Array, values: Source) -> Array:
        """Return what to add to a sum so that it is 0 or infinite only if a term says so.

        An overflow becomes NaN. An underflow becomes the smallest float, which later samples
        may outweigh and which `Tally.resolved` otherwise refuses.
        """
        xp = self.xp
        magnitudes = xp.abs(values())
        if self.weight is not None:
            magnitudes = xp.where(self.weight != 0, magnitudes, 0.0)
        peak = xp.max(magnitudes, axis=self.layout.axes)
        smallest = float(xp.finfo(total.dtype).smallest_normal)
        mark = xp.where((total == 0) & (peak > 0), smallest, xp.zeros_like(total))
        return xp.where(xp.isinf(total) & xp.isfinite(peak), xp.nan, mark)

    def _abs(self, values: Array) -> Array:
        return self.xp.abs(values)

    def _subtract(self, a: Number, b: Number) -> Array:
        return difference(a, b)

    def _heaviest(self, values: Array) -> Array:
        xp, axes = self.xp, self.layout.axes
        if self.weight is None:
            return self.anchor_at(self._any_sample(values))
        heaviest = self.weight == xp.max(self.weight, axis=axes, keepdims=True)
        return self.anchor_at(xp.max(xp.where(heaviest, values, -xp.inf), axis=axes))

    def _any_sample(self, values: Array) -> Array:
        axes = self.layout.axes
        return values[tuple([0 if i in axes else slice(None) for i in range(values.ndim)])]

    def _full(self, value: int) -> Array:
        return self.xp.full_like(self._any_sample(high(self.columns["y_true"])), value)

    def _dot(self, a: Array, b: Array) -> Array:
        return self._add_up(a * b)

    def _add_up(self, values: Array) -> Array:
        xp = self.xp
        for axis in reversed(self.layout.axes):
            values = xp.moveaxis(values, axis, 0)
            while (length := values.shape[0]) > _RUN:
                whole = length - length % _RUN
                runs = xp.reshape(values[:whole, ...], (whole // _RUN, _RUN, *values.shape[1:]))
                sums = [xp.sum(runs, axis=1)]
                if whole < length:
                    sums.append(xp.sum(values[whole:, ...], axis=0, keepdims=True))
                values = xp.concat(sums)
            values = xp.sum(values, axis=0)
        return values

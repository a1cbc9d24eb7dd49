"""The samples that statistics read, and the few reductions they are built from."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.ordering import Ordering
from xpmetrics._statistics.pairs import Number, Pair, add, difference, high, map_parts
from xpmetrics._statistics.screening import any_member
from xpmetrics._statistics.trees import tree_sum
from xpmetrics._typing import Array, Namespace, Shape

# A function that gives one value for each sample of a batch.
type Term = Callable[["Batch"], Array]
# Returns the values of a term. An engine decides whether they are stored or computed each time.
type LazyValues = Callable[[], Array]


class Centred(NamedTuple):
    """A column's mean and sum of squares, measured from an anchor: a value near the mean."""

    anchor: Number
    offset: Array  # mean - anchor
    squares: Array  # about the mean

    def mean(self, xp: Namespace) -> Pair:
        anchor, offset = self.anchor, self.offset
        return add(xp, anchor, offset) if isinstance(anchor, Pair) else Pair(anchor, offset)


class Batch:
    """Screened samples, reduced with the array API standard alone.

    Screening has set the weight and the values of each absent sample to zero. Every reduction is
    weighted and has the outputs' shape. Engines subclass this to reduce faster.
    """

    ordering_type = Ordering
    # Whether float32 data is held in float64, where no square can overflow or underflow.
    is_upcast_to_float64 = False
    # Whether the weights were rounded when they were converted for this library.
    has_rounded_weights = False
    # Consecutive statistics often need the same difference. Caching only one limits the memory.
    _last_difference: tuple[str, Array] = ("", None)

    def __init__(
        self,
        xp: Namespace,
        columns: dict[str, Number],
        weight: Array | None,
        layout: Layout,
        is_upcast_to_float64: bool,
    ) -> None:
        self.xp = xp
        self.columns: Mapping[str, Number] = columns
        self.weight = weight
        self.layout = layout
        self.is_upcast_to_float64 = is_upcast_to_float64
        self.shared: dict[str, object] = {}
        if weight is None:
            length = prod([layout.shape[i] for i in layout.axes])
            self.count = self.total_weight = self.divisor = self._full(length)
        else:
            self.count = self._add_up(xp.astype(weight != 0, weight.dtype))
            self._set_total_weight(xp, self._add_up(weight))

    def difference(self, left: str, right: str) -> Array:
        """Subtract one column from another."""
        if self._last_difference[0] != (key := f"{left} - {right}"):
            self._last_difference = (key, self._subtract(self.columns[left], self.columns[right]))
        return self._last_difference[1]

    def deviation(self, name: str, anchor: Number) -> Array:
        """Subtract one value per output from a column."""
        return self._subtract(self.columns[name], map_parts(self.per_output, anchor))

    def per_output(self, value: Array) -> Array:
        """Make one value for each output broadcast against the columns."""
        return self.xp.reshape(value, self.layout.per_output) if self.layout.outputs else value

    def has_members(self) -> bool:
        return bool(high(self.columns["y_pred"]).ndim > high(self.columns["y_true"]).ndim)

    def apply(self, function: Callable[..., Array], *operands: Any) -> Array:
        """Return `function(xp, *operands)`: a float for each sample, and 0 for absent ones."""
        xp, like = self.xp, high(self.columns["y_true"])
        values = xp.astype(check_term(function(xp, *operands), like.shape), like.dtype, copy=False)
        return self.fill_absent(values, 0.0)

    def fill_absent(self, values: Array, fill: Array) -> Array:
        """Put `fill` at the absent samples, so that their values reach no sum and no gradient."""
        return values if self.weight is None else self.xp.where(self.weight != 0, values, fill)

    def nan_if_any(self, condition: Array) -> Array:
        """Return NaN for the outputs in which a counted sample meets the condition, else 0."""
        xp = self.xp
        condition = any_member(xp, condition, high(self.columns["y_true"]).ndim)
        if self.weight is not None:
            condition = condition & (self.weight != 0)
        return xp.where(self._any(condition), xp.nan, xp.zeros_like(self.count))

    def maximum(self, values: Array) -> Array:
        """Return the largest counted value, or 0 if none counts."""
        xp = self.xp
        if self.weight is None:
            return self._max(values) + xp.zeros_like(self.count)
        return xp.where(self.count > 0, self._max(xp.where(self.weight != 0, values, -xp.inf)), 0.0)

    def ordering(self) -> Ordering:
        return self.ordering_type(self.xp, self.count.dtype, getattr(self.count, "device", None))

    def to_rows(self, values: Array) -> Array:
        """Lay the samples of each output in a row."""
        axes = self.layout.axes
        order = (*[i for i in range(values.ndim) if i not in axes], *axes)
        return self.xp.reshape(self.xp.permute_dims(values, order), (prod(self.layout.outputs), -1))

    def weight_rows(self) -> Array:
        """Return the weights in rows, scaled by powers of two so that the largest are near 1."""
        xp, ordering = self.xp, self.ordering()
        weight = xp.ones_like(high(self.columns["y_true"])) if self.weight is None else self.weight
        weight = xp.astype(self.to_rows(weight), ordering.dtype)
        heaviest = self.constant(ordering.maximum(weight))
        unit = (xp.nextafter(heaviest, 2 * heaviest) - heaviest) / float(xp.finfo(weight.dtype).eps)
        return weight / ordering.per_row(
            xp.where(unit > 0, unit, xp.where(heaviest > 0, heaviest, 1.0))
        )

    def from_rows(self, values: Array) -> Array:
        """Give one value for each row the outputs' shape."""
        return self.xp.reshape(values, self.layout.outputs)

    def pivot(self, name: str) -> Number:
        """Return a first guess at a column's mean: the value of a sample of the greatest weight.

        Such a sample is at most √n standard deviations from the mean.
        """
        return map_parts(self._heaviest_sample, self.columns[name])

    def anchor_at(self, value: Array) -> Array:
        """Turn a value into a constant that can be subtracted from the columns."""
        return self.constant(value)

    def constant(self, value: Array) -> Array:
        """Return the value as a constant, through which no gradient flows."""
        return value

    def centre(self, name: str, about: Callable[[Number], Centred]) -> Centred:
        """Choose an anchor near the mean of a column, and return `about(anchor)`."""
        pivot = self.pivot(name)
        if self.is_upcast_to_float64:
            # Using the pivot as the anchor may lose a factor of n in precision. That is harmless
            # for float32 data held in float64, and saves a pass.
            return about(pivot)
        return about(self.near_mean(name, pivot))

    def near_mean(self, name: str, anchor: Number) -> Number:
        step = self.sum(lambda batch: batch.deviation(name, anchor)) / self.divisor
        return self.moved(anchor, step)

    def moved(self, anchor: Number, step: Array) -> Number:
        if isinstance(anchor, Pair):
            return map_parts(self.anchor_at, add(self.xp, anchor, step))
        return self.anchor_at(anchor + step)

    def values_of(self, term: Term) -> Array:
        """Evaluate a term. This may run in blocks, so the term must read only its argument."""
        return term(self)

    def sum(self, term: Term) -> Array:
        return self._sum(term(self))

    def sum_of_small_terms(self, term: Term) -> Array:
        """Return the sum of a term, guarded against tiny weights that underflow every product."""
        values = self._lazy_values(term)
        total = self._sum(values())
        if self.weight is None or self.is_upcast_to_float64:
            return total
        is_minute = self.total_weight < self.count * float(self.xp.finfo(total.dtype).eps)
        return total + self._range_correction(
            self.xp.where(is_minute & (total == 0), total, 1.0), values
        )

    def sum_of_magnitudes(self, term: Term) -> Array:
        values = self._lazy_values(term)
        return self._range_checked(self._sum(self.xp.abs(values())), values)

    def sum_of_squares(self, term: Term) -> Array:
        return self._sum_of_squares(self._lazy_values(term))

    def sum_and_sum_of_squares(self, term: Term) -> tuple[Array, Array]:
        values = self._lazy_values(term)
        return self._sum(values()), self._sum_of_squares(values)

    def sum_of_log_weights(self) -> Array:
        if self.weight is None:
            return self.count * 0
        return self._add_up(self.xp.log(self.xp.where(self.weight > 0, self.weight, 1.0)))

    def sum_of_products(self, a: Array, b: Array) -> Array:
        return self._dot(self._weighted(a), b)

    def _set_total_weight(self, xp: Namespace, total: Array) -> None:
        self.total_weight = xp.where(xp.isfinite(total), total, xp.nan)
        self.divisor = xp.where(total > 0, total, 1.0)

    def _lazy_values(self, term: Term) -> LazyValues:
        values = term(self)
        return lambda: values

    def _sum_of_squares(self, source: LazyValues) -> Array:
        values = source()
        return self._range_checked(self._dot(self._weighted(values), values), source)

    def _weighted(self, values: Array) -> Array:
        return values if self.weight is None else self.weight * values

    def _sum(self, values: Array) -> Array:
        return self._add_up(values) if self.weight is None else self._dot(self.weight, values)

    def _range_checked(self, total: Array, values: LazyValues) -> Array:
        return total if self.is_upcast_to_float64 else total + self._range_correction(total, values)

    def _range_correction(self, total: Array, values: LazyValues) -> Array:
        """Return what to add to a sum so that overflow and underflow cannot pass for a result.

        A sum that overflowed becomes NaN. One that underflowed to 0 becomes the smallest normal
        float. Later samples may outweigh that, and otherwise `Tally.resolved` turns it into NaN.
        """
        xp = self.xp
        magnitudes = xp.abs(values())
        if self.weight is not None:
            magnitudes = xp.where(self.weight != 0, magnitudes, 0.0)
        peak = self._max_if_out_of_range(total, magnitudes)
        smallest = float(xp.finfo(total.dtype).smallest_normal)
        mark = xp.where((total == 0) & (peak > 0), smallest, xp.zeros_like(total))
        return xp.where(xp.isinf(total) & xp.isfinite(peak), xp.nan, mark)

    def _max_if_out_of_range(self, total: Array, magnitudes: Array) -> Array:
        """Return the maximum. An engine may skip this unless the total is 0 or infinite."""
        return self._fast_max(magnitudes)

    def _any(self, condition: Array) -> Array:
        return self.xp.any(condition, axis=self.layout.axes)

    def _max(self, values: Array) -> Array:
        return self._fast_max(values)

    def _fast_max(self, values: Array) -> Array:
        """Return the maximum. Unlike `_max`, this may lose a NaN."""
        return self.xp.max(values, axis=self.layout.axes)

    def _subtract(self, a: Number, b: Number) -> Array:
        return difference(a, b)

    def _heaviest_sample(self, values: Array) -> Array:
        xp, axes = self.xp, self.layout.axes
        if self.weight is None:
            return self.anchor_at(self._any_sample(values))
        heaviest = self.weight == xp.max(self.weight, axis=axes, keepdims=True)
        return self.anchor_at(xp.max(xp.where(heaviest, values, -xp.inf), axis=axes))

    def _any_sample(self, values: Array) -> Array:
        axes = self.layout.axes
        return values[(*[0 if i in axes else slice(None) for i in range(values.ndim)], ...)]

    def _full(self, value: int) -> Array:
        return self.xp.full_like(self._any_sample(high(self.columns["y_true"])), value)

    def _dot(self, a: Array, b: Array) -> Array:
        return self._add_up(a * b)

    def _add_up(self, values: Array) -> Array:
        for axis in reversed(self.layout.axes):
            values = tree_sum(self.xp, values, axis)
        return values


def check_term(values: Array, shape: Shape) -> Array:
    found = tuple(getattr(values, "shape", ()))
    if found != tuple(shape):
        raise ValueError(
            f"A metric's term must give one value for each sample, but gave shape {found} for "
            f"{tuple(shape)}. Use elementwise functions, and leave summing to the metric."
        )
    return values

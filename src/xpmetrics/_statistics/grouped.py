"""A batch whose reductions have one result for each group and output."""

from collections.abc import Callable
from math import prod

from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.batch import Batch, Centred
from xpmetrics._statistics.ordering import Ordering
from xpmetrics._statistics.pairs import Number, Pair, add, high, map_parts, negative
from xpmetrics._statistics.screening import Samples, invalid_codes, screen
from xpmetrics._statistics.segments import Segments
from xpmetrics._statistics.summary import Statistic, Summary, fewest_members, reshaped, summarize
from xpmetrics._typing import Array, Namespace, NanPolicy


class GroupedBatch(Batch):
    """Flattened samples. Each cell of `segments` stands for one output of one group."""

    @classmethod
    def summary_of(
        cls,
        statistics: tuple[Statistic, ...],
        samples: Samples,
        layout: Layout,
        nan_policy: NanPolicy,
        segments_of: Callable[[Array, int], Segments],
        ordering: Ordering,
    ) -> Summary:
        """Summarise samples by group. An invalid code that counts makes every weight NaN."""
        xp, rank, width = ordering.xp, len(layout.shape), prod(layout.outputs)
        columns, weight = screen(xp, samples, nan_policy, fewest_members(statistics))
        codes, has_invalid_code = cls._valid_codes(xp, samples.groups, layout.groups, weight)
        cells = xp.astype(codes, ordering.positions(1).dtype, copy=False)
        if width > 1:
            cells = cells * width + xp.reshape(ordering.positions(width), layout.per_output)

        def flat(values: Array) -> Array:
            if rank == 1 and values.shape[0] == layout.shape[0]:
                return values
            members = tuple(values.shape[rank:])
            return xp.reshape(xp.broadcast_to(values, (*layout.shape, *members)), (-1, *members))

        columns = {name: map_parts(flat, column) for name, column in columns.items()}
        segments = segments_of(flat(cells), layout.groups * width)
        batch = cls(columns, None if weight is None else flat(weight), segments)
        batch.has_rounded_weights = samples.has_rounded_weights
        size, total, states = summarize(statistics, batch)
        summary = Summary(size, xp.where(has_invalid_code, xp.nan, total), states)
        return reshaped(xp, summary, layout.summary_shape) if layout.outputs else summary

    @classmethod
    def _valid_codes(
        cls, xp: Namespace, codes: Array, groups: int, weight: Array | None
    ) -> tuple[Array, Array]:
        """Return the codes with 0 for each invalid one, and whether an invalid one counts."""
        invalid = invalid_codes(xp, codes, groups)
        counted = invalid if weight is None else invalid & (weight != 0)
        return xp.where(invalid, xp.zeros_like(codes), codes), xp.any(counted)

    def __init__(
        self, columns: dict[str, Number], weight: Array | None, segments: Segments
    ) -> None:
        self.xp = xp = segments.xp
        self.columns = columns
        self.weight = weight
        self.segments = segments
        self.is_upcast_to_float64 = segments.is_upcast_to_float64
        self.shared = {}
        self._ordering: Ordering | None = None
        like = high(columns["y_true"])
        if weight is None:
            self.count = segments.count(like)
            self._set_total_weight(xp, self.count)
        else:
            self.count = segments.sum(xp.astype(weight != 0, weight.dtype))
            self._set_total_weight(xp, segments.sum(weight))

    def per_output(self, value: Array) -> Array:
        return self.segments.broadcast(value)

    def centre(self, name: str, about: Callable[[Number], Centred]) -> Centred:
        # A group's values are added one by one, which loses more digits than a tree does. So the
        # anchor is always moved to the mean.
        return about(self.near_mean(name, self.pivot(name)))

    def constant(self, value: Array) -> Array:
        return self.segments.constant(value)

    def maximum(self, values: Array) -> Array:
        return self.xp.where(self.count > 0, super().maximum(values), 0.0)

    def ordering(self) -> Ordering:
        if self._ordering is None:
            self._ordering = _WithinCells(self.segments.of(self._by_cell(self.segments.cells)))
        return self._ordering

    def to_rows(self, values: Array) -> Array:
        return self._by_cell(values)[None, :]

    def from_rows(self, values: Array) -> Array:
        return values

    def _by_cell(self, values: Array) -> Array:
        return self.xp.take(values, self.segments.order())

    def _heaviest_sample(self, values: Array) -> Array:
        xp, segments = self.xp, self.segments
        if self.weight is None:
            found = segments.any_value(values)
        else:
            heaviest = self.weight == segments.broadcast(segments.maximum(self.weight))
            found = segments.maximum(xp.where(heaviest, values, -xp.inf))
        return self.anchor_at(xp.where(self.count > 0, found, 0.0))

    def _any(self, condition: Array) -> Array:
        return self.segments.any(condition)

    def _fast_max(self, values: Array) -> Array:
        return self.segments.maximum(values)

    def _max(self, values: Array) -> Array:
        return self.xp.where(self._any(self.xp.isnan(values)), self.xp.nan, self._fast_max(values))

    def _add_up(self, values: Array) -> Array:
        return self.segments.sum(values)


class _WithinCells(Ordering):
    """Sorts within each cell of one long row, in which the cells' samples lie end to end."""

    is_ragged = True

    def __init__(self, segments: Segments) -> None:
        self.base = base = segments.ordering
        super().__init__(base.xp, base.dtype, base.device)
        self.segments = segments
        self.cells = segments.cells[None, :]

    def argsort(self, values: Array) -> Array:
        return self.base.argsort_within(values, self.cells)

    def true_first(self, flags: Array) -> Array:
        return self.base.true_first(flags)

    def take(self, values: Array, order: Array) -> Array:
        return self.base.take(values, order)

    def repeat[Carry](
        self, times: int, step: Callable[[Array, Carry], Carry], carry: Carry
    ) -> Carry:
        return self.base.repeat(times, step, carry)

    def runs(self, starts: Array) -> tuple[Array, Array]:
        return self.base.runs(starts | self._edges())

    def bounds(self, length: int) -> tuple[Array, Array]:
        return self.base.runs(self._edges())

    def middle(self, values: Array) -> tuple[Array, Array]:
        xp, cells = self.xp, self.segments.cells
        wanted = xp.astype(self.positions(self.segments.size)[0, :], cells.dtype)
        start, stop = [xp.searchsorted(cells, wanted, side=side) for side in ("left", "right")]
        ordered, filled = self.base.sort_within(values, self.cells), stop > start

        def at(places: Array) -> Array:
            places = xp.where(filled, start + places, 0)[None, :]
            return xp.where(filled, self.take(ordered, places)[0, :], 0.0)

        return at((stop - start - 1) // 2), at((stop - start) // 2)

    def _edges(self) -> Array:
        return self.xp.logical_not(self.pad(self.cells[:, 1:] == self.cells[:, :-1], 1, 1))

    def add_up(self, values: Array, places: Array | None = None) -> Array:
        if places is None:
            return self.segments.sum(values[0, :])
        places = self.xp.where(places < self.cells.shape[1], places, 0)
        return self.segments.of(self.take(self.cells, places)[0, :]).sum(values[0, :])

    def maximum(self, values: Array) -> Array:
        return self.segments.maximum(values[0, :])

    def per_row(self, values: Array) -> Array:
        return self.segments.broadcast(values)[None, :]

    def running_share(self, weight: Array) -> tuple[Pair, Pair]:
        totals = self.running_total(weight)
        before, after = [
            Pair(self.take(totals.high, end), self.take(totals.low, end)) for end in self.bounds(1)
        ]
        through = map_parts(lambda part: part[:, 1:], totals)
        return add(self.xp, through, negative(before)), add(self.xp, after, negative(before))

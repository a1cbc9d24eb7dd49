"""Sums and maxima by cell, with static shapes. A cell is one output of one group."""

from collections.abc import Callable

from xpmetrics._statistics.ordering import Ordering, bits_for
from xpmetrics._typing import Array


class Segments:
    """`cells` gives each value of a vector one of `size` cells.

    The standard cannot scatter, so this sorts by cell and combines neighbours in a tree.
    """

    def __init__(
        self, ordering: Ordering, cells: Array, size: int, is_upcast_to_float64: bool
    ) -> None:
        self.xp = ordering.xp
        self.ordering = ordering
        self.cells = cells
        self.size = size
        self.is_upcast_to_float64 = is_upcast_to_float64  # whether sums have digits to spare
        self._order: Array = None

    def of(self, cells: Array) -> Segments:
        return type(self)(self.ordering, cells, self.size, self.is_upcast_to_float64)

    def constant(self, values: Array) -> Array:
        """Return the values as constants, through which no gradient flows."""
        return values

    def broadcast(self, per_cell: Array) -> Array:
        """Give each value the entry of its cell."""
        return self.xp.take(per_cell, self.cells)

    def count(self, like: Array) -> Array:
        return self.sum(self.xp.ones_like(like))

    def sum(self, values: Array) -> Array:
        return self._combine(values, self.xp.add, 0.0)

    def maximum(self, values: Array) -> Array:
        """Return -inf for an empty cell. A NaN may be lost."""
        return self._combine(values, self.xp.maximum, -self.xp.inf)

    def any(self, flags: Array) -> Array:
        return self.maximum(self.xp.astype(flags, self.ordering.dtype)) > 0

    def any_value(self, values: Array) -> Array:
        """Return some value of each cell that has any."""
        return self.maximum(values)

    def order(self) -> Array:
        """Return the order that sorts the values by cell."""
        if self._order is None:
            self._order = self.ordering.argsort(self.cells[None, :])[0, :]
        return self._order

    def _combine(self, values: Array, combine: Callable[..., Array], empty: float) -> Array:
        xp = self.xp
        cells, values = xp.take(self.cells, self.order()), xp.take(values, self.order())
        positions = self.ordering.positions(cells.shape[0])[0, :]

        def widen(done: Array, values: Array) -> Array:
            step = 2**done
            joins = (positions >= step) & (xp.roll(cells, step) == cells)
            return xp.where(joins, combine(values, xp.roll(values, step)), values)

        values = self.ordering.repeat(bits_for(cells.shape[0]), widen, values)
        wanted = xp.astype(self.ordering.positions(self.size)[0, :], cells.dtype)
        stops = xp.searchsorted(cells, wanted, side="right")
        last = xp.where(stops > 0, stops - 1, stops)
        return xp.where(xp.take(cells, last) == wanted, xp.take(values, last), empty)


class ScatteredSegments(Segments):
    """For libraries that can scatter-add. That adds values one by one, so sums need more care."""

    # In float32, `_accurate_sum` stays accurate for up to this many values.
    _RUN = 2**13

    def sum(self, values: Array) -> Array:
        xp, length = self.xp, values.shape[0]
        if self.is_upcast_to_float64:
            return self._scatter(values, self.cells, self.size)
        if values.dtype != xp.float32 or length <= self._RUN:
            return self._accurate_sum(values, self.cells, self.size)
        runs = -(-length // self._RUN)
        if runs * self.size > min(16 * length, 2**31 - 1):
            return super().sum(values)
        cells = self.cells * runs + self.ordering.positions(length)[0, :] // self._RUN
        sums = self._accurate_sum(values, cells, runs * self.size)
        return self.ordering.add_up(xp.reshape(sums, (self.size, runs)))

    def _accurate_sum(self, values: Array, cells: Array, size: int) -> Array:
        """Round the values to a grid on which they add up exactly, then add the remainders."""
        xp = self.xp
        ceiling = 2 * self._scatter(xp.abs(self.constant(values)), cells, size)
        in_range = ceiling < float(xp.finfo(values.dtype).max) / 2
        ceiling = xp.take(xp.where(in_range, ceiling, 0.0), cells)
        coarse = (ceiling + values) - ceiling
        fine = self._scatter(self.constant(values - coarse), cells, size)
        return self._scatter(coarse, cells, size) + xp.where(in_range, fine, 0.0)

    def _scatter(self, values: Array, cells: Array, size: int) -> Array:
        raise NotImplementedError

"""NumPy's fastest ways to sort, select and gather along rows."""

import numpy as np

from xpmetrics._statistics.ordering import Ordering
from xpmetrics._typing import Array

# Shorter rows gain nothing from the SIMD sort, which is not stable.
_SHORT = 512
_MAX_PADDING = 3


class HostOrdering(Ordering):
    longest_pass = 2**16

    def argsort(self, values: Array) -> Array:
        length = values.shape[1]
        if not _SHORT < length < 2**31:
            return values.argsort(kind="stable")
        if values.dtype.kind == "i":  # the only integers that are sorted are the numbers of cells
            if values.max() < 2**16:  # which NumPy sorts by radix
                return values.astype(np.uint16).argsort(kind="stable")
            return _sorted_by(values, np.arange(length))
        narrow = values.astype(np.float32)
        if (narrow == values).all():  # float32 bits and positions then fit one int64 sort
            bits = (narrow + np.float32(0)).view(np.int32)  # adding turns -0 into 0
            return _sorted_by(bits ^ ((bits >> 31) & (2**31 - 1)), np.arange(length))
        order = values.argsort()
        ordered = self.take(values, order)
        rises = ordered[:, 1:] != ordered[:, :-1]
        return order if rises.all() else _sorted_by(self.pad(rises, 1, 0).cumsum(axis=1), order)

    def argsort_within(self, values: Array, cells: Array) -> Array:
        if (padded := _row_for_each_cell(values, cells)) is None:
            return super().argsort_within(values, cells)
        table, _, edges = padded
        order = self.argsort(table) + edges[:-1, None]
        return order[order < edges[1:, None]][None]

    def sort_within(self, values: Array, cells: Array) -> Array:
        if (padded := _row_for_each_cell(values, cells)) is None:
            return super().sort_within(values, cells)
        table, is_filled, _ = padded
        table.sort()
        return table[is_filled][None]

    def true_first(self, flags: Array) -> Array:
        rows, length = flags.shape
        if length <= _SHORT or (rows > 1 and np.ptp(flags.sum(axis=1))):
            return (~flags).argsort(kind="stable")
        order = np.hstack([np.flatnonzero(side).reshape(rows, -1) for side in (flags, ~flags)])
        return order if rows == 1 else order - np.arange(0, flags.size, length)[:, None]

    def runs(self, starts: Array) -> tuple[Array, Array]:
        if not starts.all():
            return super().runs(starts)
        edges = np.broadcast_to(self.positions(starts.shape[1]), starts.shape)
        return edges[:, :-1], edges[:, 1:]

    def take(self, values: Array, order: Array) -> Array:
        if len(values) > 1:
            order = order + np.arange(0, values.size, values.shape[1])[:, None]
        return values.take(order)

    def select(self, values: Array, lower: int, upper: int) -> tuple[Array, Array]:
        # Asking `partition` for two positions would turn off its SIMD code.
        parted = np.partition(values, upper)
        chosen = parted[:, upper]
        return chosen if lower == upper else parted[:, :upper].max(axis=1), chosen

    def add_up(self, values: Array, places: Array | None = None) -> Array:
        return np.ascontiguousarray(values).sum(axis=1)


def _row_for_each_cell(values: Array, cells: Array) -> tuple[Array, Array, Array] | None:
    """Return a padded table, where it is filled, and the cells' edges, unless it is mostly padding.

    Short rows sort within the cache, several times as fast as one long one.
    """
    if values.dtype.kind != "f":
        return None
    edges = cells[0].searchsorted(np.arange(cells[0, -1] + 2))
    lengths = np.diff(edges)
    if lengths.max() * len(lengths) > _MAX_PADDING * values.size:
        return None
    is_filled = np.arange(lengths.max()) < lengths[:, None]
    table = np.full(is_filled.shape, np.inf, values.dtype)
    table[is_filled] = values[0]
    return table, is_filled, edges


def _sorted_by(keys: Array, positions: Array) -> Array:
    """Sort positions by keys of 32 bits, and then by themselves."""
    packed = keys.astype(np.int64)
    packed <<= 32
    packed |= positions
    packed.sort()
    packed &= 2**32 - 1
    return packed

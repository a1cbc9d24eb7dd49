"""Summarise groups of host arrays in float64, a block of rows at a time."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod

import numpy as np

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.host.blocks import keep_freed_memory
from xpmetrics._engines.host.floats import can_upcast_to_float64
from xpmetrics._engines.host.ordering import HostOrdering
from xpmetrics._engines.host.tables import as_table, cut_block, without_absent_rows
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.grouped import GroupedBatch
from xpmetrics._statistics.screening import Samples
from xpmetrics._statistics.segments import ScatteredSegments
from xpmetrics._statistics.summary import Summary, merge, needs_all_samples, reshaped
from xpmetrics._typing import Array, Arrays, DType, Namespace

_FLOAT64 = np.dtype(np.float64)
_BLOCK = 2**16
# Merging costs as much for each cell as summarising does for this many samples.
_SAMPLES_PER_CELL = 16


class _HostSegments(ScatteredSegments):
    def count(self, like: Array) -> Array:
        return self._scatter(1.0, self.cells, self.size)

    def maximum(self, values: Array) -> Array:
        largest = np.full(self.size, -np.inf)
        np.maximum.at(largest, self.cells, values)
        return largest

    def any(self, flags: Array) -> Array:
        return np.bincount(self.cells[flags], minlength=self.size) > 0

    def any_value(self, values: Array) -> Array:
        last = np.zeros(self.size)
        last[self.cells] = values
        return last

    def _scatter(self, values: Array, cells: Array, size: int) -> Array:
        totals = np.zeros(size)
        np.add.at(totals, cells, values)  # `bincount` would first search for the largest cell
        return totals


class _HostGroups(GroupedBatch):
    @classmethod
    def _valid_codes(
        cls, xp: Namespace, codes: Array, groups: int, weight: Array | None
    ) -> tuple[Array, Array]:
        if codes.dtype.kind in "iu":
            # Read as unsigned, a negative code is beyond any number of groups.
            wide = codes.astype(np.int64, copy=False)
            if wide.view(np.uint64).max() < groups:
                return wide, np.False_
        return super()._valid_codes(xp, codes, groups, weight)


class GroupReader:
    """Takes the place of a `BlockReader` for a plan with groups."""

    def __init__(
        self, plan: Plan, dtypes: dict[str, DType], load: Callable[[Arrays, DType], Samples]
    ) -> None:
        self.plan = plan
        self.load = load
        self.is_upcast_to_float64 = can_upcast_to_float64(dtypes)
        keep_freed_memory(plan)

    def summarize(self, arrays: Arrays) -> Summary:
        layout = self.plan.layout
        if needs_all_samples(self.plan.statistics):
            table = without_absent_rows(as_table(arrays, layout.axes))
            flat = layout._replace(axes=(0,), outputs=table["y_true"].shape[1:])
            return reshaped(np, self._block(flat, table), layout.summary_shape)
        axis = max(layout.axes, key=layout.shape.__getitem__)
        size = max(_BLOCK, _SAMPLES_PER_CELL * prod(layout.summary_shape))
        length = layout.shape[axis]
        step = max(size * length // arrays["y_pred"].size, 1)
        blocks = (cut_block(arrays, {axis: slice(i, i + step)}) for i in range(0, length, step))
        return reduce(
            partial(merge, np, self.plan.statistics),
            map(partial(self._block, layout), blocks),
        )

    def _block(self, layout: Layout, arrays: Arrays) -> Summary:
        plan, ordering = self.plan, HostOrdering(np, _FLOAT64, None)
        return _HostGroups.summary_of(
            plan.statistics,
            self.load(arrays, _FLOAT64),
            layout._replace(shape=arrays["y_true"].shape),
            plan.nan_policy,
            partial(_HostSegments, ordering, is_upcast_to_float64=self.is_upcast_to_float64),
            ordering,
        )

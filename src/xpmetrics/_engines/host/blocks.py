"""Walk host arrays in blocks that fit the processor's cache, and merge their summaries."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from math import prod

import numpy as np

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.host.batch import HostBatch
from xpmetrics._engines.host.floats import can_upcast_to_float64
from xpmetrics._engines.host.scalars import SCALARS, namespace_for
from xpmetrics._engines.host.tables import (
    as_table,
    cut_block,
    without_absent_rows,
)
from xpmetrics._engines.kernels.outlines import by_stride, sample_axes
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.pairs import Number, Pair
from xpmetrics._statistics.screening import Samples, screen
from xpmetrics._statistics.summary import (
    Summary,
    empty_summary,
    fewest_members,
    map_numbers,
    merge,
    needs_all_samples,
    reshaped,
    summarize,
)
from xpmetrics._typing import Arrays, DType, Shape

_BLOCK = 2**16
# The outputs in a tile. Fewer would read memory in short runs, and more would merge too often.
_TILE_WIDTH = 2048


class BlockReader:
    """Summarises the aligned arrays of one plan. With one output, every number is a scalar."""

    def __init__(
        self, plan: Plan, dtypes: dict[str, DType], load: Callable[[Arrays, DType], Samples]
    ) -> None:
        self.plan = plan
        self.load = load
        self.xp = namespace_for(plan.layout)
        self.is_upcast_to_float64 = can_upcast_to_float64(dtypes)
        keep_freed_memory(plan)

    def summarize(self, arrays: Arrays) -> Summary:
        layout = self.plan.layout
        y_true = arrays["y_true"]
        innermost_first = by_stride(y_true, range(y_true.ndim))
        block = _block_shape(layout, innermost_first, max(_BLOCK // (layout.members or 1), 1))
        axes = sample_axes(y_true, layout.axes)

        def summarize_tile(tile: dict[int, slice]) -> Summary:
            parts = (cut_block(arrays, tile | cut) for cut in _cuts(layout.shape, block, axes))
            return self._merged(self._block(as_table(part, axes)) for part in parts)

        if needs_all_samples(self.plan.statistics) or block == layout.shape:
            whole = self._block(without_absent_rows(as_table(arrays, axes)))
            return whole if self.xp is SCALARS else reshaped(np, whole, layout.outputs)
        if self.xp is SCALARS:
            return summarize_tile({})
        summary: Summary = map_numbers(
            lambda _: Pair(np.zeros(layout.outputs), np.zeros(layout.outputs)),
            empty_summary(self.plan.statistics, None),
        )
        output_axes = [i for i in range(len(block)) if i not in layout.axes]
        for tile in _cuts(layout.shape, block, output_axes):
            map_numbers(partial(_store, tuple(tile.values())), summary, summarize_tile(tile))
        return summary

    def _merged(self, summaries: Iterator[Summary]) -> Summary:
        return reduce(partial(merge, self.xp, self.plan.statistics), summaries)

    def _block(self, table: Arrays) -> Summary:
        # Float32 holds such data exactly, and the batch widens what it computes with.
        samples = self.load(table, np.float32 if self.is_upcast_to_float64 else np.float64)
        fewest = fewest_members(self.plan.statistics)
        columns, weight = screen(np, samples, self.plan.nan_policy, fewest)
        batch = HostBatch(columns, weight, self.is_upcast_to_float64)
        return summarize(self.plan.statistics, batch)


def keep_freed_memory(plan: Plan) -> None:
    # Once it has freed one large allocation, glibc keeps smaller ones for reuse. Otherwise each
    # temporary would fault its pages in again, at several times the cost of its sum.
    if prod(plan.layout.shape) > _BLOCK:
        np.empty((30 if needs_all_samples(plan.statistics) else 16) * 2**20, np.uint8)


def _block_shape(layout: Layout, innermost_first: Sequence[int], size: int) -> Shape:
    """Return a shape of at most `size` elements that is long where memory is contiguous."""
    samples = prod([layout.shape[i] for i in layout.axes])
    output_room = min(max(_TILE_WIDTH, size // samples), _BLOCK)
    extents = [1] * len(layout.shape)
    for i in innermost_first:
        extents[i] = min(layout.shape[i], size)
        if i not in layout.axes:
            extents[i] = min(extents[i], output_room)
            output_room //= extents[i]
        size //= extents[i]
    return tuple(extents)


def _cuts(shape: Shape, block: Shape, axes: Sequence[int]) -> Iterator[dict[int, slice]]:
    """Yield each block's slices along `axes`."""
    along = [
        [(i, slice(start, start + block[i])) for start in range(0, shape[i], block[i])]
        for i in axes
    ]
    return map(dict, product(*along))


def _store(index: tuple[slice, ...], whole: Pair, part: Number) -> None:
    for target, values in zip(whole, part if isinstance(part, Pair) else [part], strict=False):
        target[index] = np.reshape(values, target[index].shape)

"""Walk host arrays in blocks that fit the processor's cache, and merge their summaries."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from math import prod

import numpy as np

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.host.batch import HostBatch, UnscreenedError, is_small
from xpmetrics._engines.host.floats import is_short_float
from xpmetrics._engines.host.kernels import repeated
from xpmetrics._engines.host.scalars import SCALARS, namespace_for
from xpmetrics._engines.host.tables import (
    as_table,
    by_stride,
    cut_block,
    sample_axes,
    without_absent_rows,
)
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import MASK, MISSING, WEIGHT
from xpmetrics._statistics.pairs import Number, Pair, high
from xpmetrics._statistics.screening import Samples, find_present, invalid_selections, screen
from xpmetrics._statistics.summary import (
    Summary,
    empty_summary,
    map_numbers,
    merge,
    needs_all_samples,
    reshaped,
    summarize,
)
from xpmetrics._typing import Array, Arrays, DType, Shape

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# The more temporaries a block's sums need, the smaller it is.
_PLAIN_BLOCK_BYTES = 2**22
_BLOCK_BYTES = 2**21
_SCREENED_BLOCK = 2**16
# With many outputs, narrower tiles would read short runs and wider ones merge too often.
_TILE_WIDTH = 2048


class BlockReader:
    """Summarises the aligned arrays of one plan. With one output, every number is a scalar."""

    def __init__(
        self,
        plan: Plan,
        dtypes: dict[str, DType],
        load: Callable[[Arrays, DType], Samples],
        batch_type: type[HostBatch],
        in_float64: bool = False,
    ) -> None:
        self.plan = plan
        self.load = load
        self.batch_type = batch_type
        size, one_output = prod(plan.layout.shape), prod(plan.layout.outputs) == 1
        self.xp = namespace_for(plan.layout)
        self.at_once = needs_all_samples(plan.statistics)
        size *= plan.layout.members or 1
        # Where a quantile falls depends on every digit of the weights.
        others = (MASK,) if self.at_once else (MASK, WEIGHT)
        columns = [d for key, d in dtypes.items() if not key.endswith((*others, MISSING))]
        short = all(map(is_short_float, columns)) and not is_small(size, one_output)
        short = short and all([statistic.name is not None for statistic in plan.statistics])
        self.dtype = _FLOAT32 if short and not in_float64 else _FLOAT64
        plain = list(dtypes.values()) == [self.dtype] * 2
        self.block_size = (_PLAIN_BLOCK_BYTES if plain else _BLOCK_BYTES) // self.dtype.itemsize
        self.is_one_block = (
            size <= self.block_size and len(plan.layout.outputs) <= 1 and not self.at_once
        )
        # Sums that pass without screening are in range, though weights may move a mean out.
        self.is_in_range = WEIGHT not in dtypes
        keep_freed_memory(size)

    def summarize_one_block(self, arrays: Arrays) -> Summary:
        """Summarise arrays that fit one block, or raise `UnscreenedError`."""
        return self._unscreened(
            as_table(arrays, sample_axes(arrays["y_true"], self.plan.layout.axes))
        )

    def summarize(self, arrays: Arrays) -> Summary:
        layout = self.plan.layout
        y_true = arrays["y_true"]
        innermost_first = by_stride(y_true, range(y_true.ndim))
        block = _block_shape(layout, innermost_first, self._per_member(self.block_size))
        axes = sample_axes(y_true, layout.axes)

        def summarize_tile(tile: dict[int, slice]) -> Summary:
            parts = (cut_block(arrays, tile | cut) for cut in _cuts(layout.shape, block, axes))
            return self._merged(self._block(as_table(part, axes)) for part in parts)

        if self.at_once:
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

    def _per_member(self, size: int) -> int:
        return max(size // (self.plan.layout.members or 1), 1)

    def _merged(self, summaries: Iterator[Summary]) -> Summary:
        return reduce(partial(merge, self.xp, self.plan.statistics), summaries)

    def _block(self, table: Arrays) -> Summary:
        try:
            return self._unscreened(table)
        except UnscreenedError:
            pass
        shape = table["y_true"].shape
        rows = max(self._per_member(_SCREENED_BLOCK) // prod(shape[1:]), 1)
        if self.at_once:
            return self._screened(table)
        return self._merged(
            self._screened(cut_block(table, cut)) for cut in _cuts(shape, (rows,), [0])
        )

    def _unscreened(self, table: Arrays) -> Summary:
        if self.xp is not SCALARS:
            factors = [key for key in (WEIGHT, MASK) if key in table]
            table = table | {key: repeated(table[key], table["y_true"]) for key in factors}
        samples = self.load(table, self.dtype)
        batch = self.batch_type(samples.columns, _unscreened_weight(samples, table), False)
        return summarize(self.plan.statistics, batch)

    def _screened(self, table: Arrays) -> Summary:
        columns, weight = screen(np, self.load(table, _FLOAT64), self.plan.nan_policy == "omit")
        return summarize(self.plan.statistics, HostBatch(columns, weight, True))


def keep_freed_memory(size: int) -> None:
    # Once it has freed one large allocation, glibc keeps smaller ones for reuse. Otherwise each
    # temporary would fault its pages in again, at several times the cost of its sum.
    if size > _SCREENED_BLOCK:
        np.empty(2**24, np.uint8)


def _block_shape(layout: Layout, innermost_first: Sequence[int], size: int) -> Shape:
    """Return a shape of at most `size` elements that is long where memory is contiguous."""
    samples = prod([layout.shape[i] for i in layout.axes])
    output_room = min(max(_TILE_WIDTH, size // samples), _SCREENED_BLOCK)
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


def _unscreened_weight(samples: Samples, table: Arrays) -> Array | None:
    """Fold the masks into the weight by multiplying, which is far cheaper than `where`."""
    weight = samples.weight
    if weight is not None and table[WEIGHT].itemsize > weight.itemsize:
        underflowed = (weight < np.finfo(weight.dtype).tiny) & (table[WEIGHT] != 0)
        if underflowed.any():
            raise UnscreenedError
    masks = samples._replace(weight=None)
    present = find_present(np, masks, omit_nan=False)
    if present is None:
        return weight
    if any([invalid.any() for _, invalid in invalid_selections(np, masks)]):
        raise UnscreenedError
    dtype = high(samples.columns["y_true"]).dtype
    return present.astype(dtype) if weight is None else weight * present


def _store(index: tuple[slice, ...], whole: Pair, part: Number) -> None:
    for target, values in zip(whole, part if isinstance(part, Pair) else [part], strict=False):
        target[index] = np.reshape(values, target[index].shape)

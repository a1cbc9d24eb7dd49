"""The engine for host memory: summarise cache-sized blocks, then merge."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from xpmetrics._engines.blocks import block_shape, cuts
from xpmetrics._engines.generic import Engine, OutputWeights
from xpmetrics._engines.host_batch import SMALL, HostBatch, UnscreenedError
from xpmetrics._engines.scalars import SCALARS
from xpmetrics._engines.transfer import exact_floats, is_short_float
from xpmetrics._faults import is_suspect, raise_first_fault
from xpmetrics._inputs.names import WEIGHT
from xpmetrics._job import Job, finish
from xpmetrics._statistics.pairs import Number, Pair, high
from xpmetrics._statistics.screening import Samples, find_present, invalid_selections, screen
from xpmetrics._statistics.summary import Summary, empty_summary, map_numbers, merge, summarize
from xpmetrics._typing import Array, ArrayLike, Arrays, DType, Score, Shape

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_LIMITS = np.finfo(np.float64)
# Screening holds many float64 temporaries at once, so it takes smaller blocks.
_SCREENED_BLOCK = 2**16


class HostEngine(Engine):
    host_batch_type = HostBatch
    # Host data is refused for invalid values; other libraries' arrays get NaN.
    raises_for_invalid = True

    @np.errstate(all="ignore")
    def run(self, job: Job, arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
        narrow = is_short_float(arrays["y_true"].dtype) and is_short_float(arrays["y_pred"].dtype)
        arrays = self.align(job.layout, arrays)
        summary = self._summarize_all(job, arrays, narrow)
        xp = np if summary.size.__class__ is np.ndarray or prod(job.layout.outputs) > 1 else SCALARS
        if (
            self.raises_for_invalid
            and (len(arrays) > 2 or job.nan_policy == "raise")
            and is_suspect(np, job, summary)
        ):
            raise_first_fault(np, job, self.load(arrays, _FLOAT64))
        deliver = self.delivery(narrow)
        return finish(xp, job, summary, output_weights, _LIMITS, deliver)

    def delivery(self, narrow: bool) -> Callable[[Array], Score]:
        dtype = _FLOAT32 if narrow else _FLOAT64
        return lambda score: score.astype(dtype) if score.ndim else float(score)

    def owns(self, value: ArrayLike) -> bool:
        return False

    def as_number(self, array: Array, dtype: DType) -> Number:
        return exact_floats(array, dtype)

    def block_size(self, job: Job, arrays: Arrays, dtype: DType) -> int:
        return int(2**20 // dtype.itemsize)

    def _summarize_all(self, job: Job, arrays: Arrays, narrow: bool) -> Summary:
        shape, axes, outputs, _ = job.layout
        y_true = arrays["y_true"]
        if y_true.size <= SMALL and len(outputs) <= 1:
            return self._summarize_block(job, _as_table(arrays, axes, y_true.shape), _FLOAT64)

        narrow = narrow and ("baseline" not in arrays or is_short_float(arrays["baseline"].dtype))
        dtype = _FLOAT32 if narrow else _FLOAT64
        innermost_first = sorted(range(len(shape)), key=lambda i: abs(y_true.strides[i]))
        block = block_shape(job.layout, innermost_first, self.block_size(job, arrays, dtype))
        sample_axes = tuple([i for i in reversed(innermost_first) if i in axes])
        output_axes = [i for i in range(len(shape)) if i not in axes]
        # After one large block is freed, glibc stops handing smaller ones back to the system,
        # which would cost every temporary its page faults again.
        np.empty(prod(block) * 4, dtype)

        def summarize_cut(slices: dict[int, slice]) -> Summary:
            part = {
                key: array[tuple([slices[i] if n > 1 else _ALL for i, n in enumerate(array.shape)])]
                for key, array in arrays.items()
            }
            table = _as_table(part, sample_axes, part["y_true"].shape)
            return self._summarize_block(job, table, dtype)

        def summarize_tile(tile: dict[int, slice]) -> Summary:
            parts = (summarize_cut(tile | cut) for cut in cuts(shape, block, sample_axes))
            return reduce(partial(_merge, job), parts)

        if prod(outputs) == 1:
            return summarize_tile(dict.fromkeys(output_axes, _ALL))
        summary: Summary = map_numbers(
            lambda _: Pair(np.zeros(outputs), np.zeros(outputs)),
            empty_summary(job.statistics, None),
        )
        for tile in cuts(shape, block, output_axes):
            map_numbers(partial(_store, tuple(tile.values())), summary, summarize_tile(tile))
        return summary

    def _summarize_block(self, job: Job, table: Arrays, dtype: DType) -> Summary:
        try:
            samples = self.load(table, dtype)
            weight = None if len(table) == 2 else _unscreened_weight(samples, table, dtype)
            batch = self.host_batch_type(samples.columns, weight, False)
            return summarize(job.statistics, batch)
        except UnscreenedError:
            pass
        y_true = table["y_true"]
        rows = max(_SCREENED_BLOCK * len(y_true) // y_true.size, 1)
        parts = (
            self._summarize_screened(
                job, {key: a[start : start + rows] if len(a) > 1 else a for key, a in table.items()}
            )
            for start in range(0, len(y_true), rows)
        )
        return reduce(partial(_merge, job), parts)

    def _summarize_screened(self, job: Job, table: Arrays) -> Summary:
        columns, weight = screen(np, self.load(table, _FLOAT64), job.nan_policy == "omit")
        return summarize(job.statistics, HostBatch(columns, weight, True))


_ALL = slice(None)


def _merge(job: Job, a: Summary, b: Summary) -> Summary:
    return merge(np if high(a.size).ndim else SCALARS, job.statistics, a, b)


def _store(index: tuple[slice, ...], whole: Pair, part: Number) -> None:
    for target, values in zip(whole, part if isinstance(part, Pair) else [part], strict=False):
        target[index] = np.reshape(values, target[index].shape)


def _as_table(arrays: Arrays, axes: tuple[int, ...], shape: Shape) -> Arrays:
    """Reshape a block to (samples,) or (samples, outputs); a view wherever memory allows."""
    if len(shape) == 1 and len(arrays) == 2:
        return arrays
    order = (*axes, *[i for i in range(len(shape)) if i not in axes])
    width = prod([shape[i] for i in order[len(axes) :]])
    table = {}
    for key, array in arrays.items():
        full = array
        if array.shape != shape:
            # One value for all samples stays one row, unless it has to be added up.
            one_row = key.startswith("baseline") and all([array.shape[i] == 1 for i in axes])
            target = [1 if one_row and i in axes else n for i, n in enumerate(shape)]
            full = np.broadcast_to(array, target)
        table[key] = full.transpose(order).reshape((-1, width) if width > 1 else -1)
    return table


def _unscreened_weight(samples: Samples, table: Arrays, dtype: DType) -> Array | None:
    """Fold the masks into the weight by multiplying, which is far cheaper than `where`."""
    weight = samples.weight
    if weight is not None and table[WEIGHT].itemsize > dtype.itemsize:
        if np.any((weight < np.finfo(dtype).tiny) & (table[WEIGHT] != 0)):
            raise UnscreenedError
    selection = samples._replace(weight=None)
    present = find_present(np, selection, omit_nan=False)
    if present is None:
        return weight
    if any([invalid.any() for _, invalid in invalid_selections(np, selection)]):
        raise UnscreenedError
    return present.astype(dtype) if weight is None else weight * present


HOST = HostEngine(np)

"""Summarise groups of host arrays in float64, a block of rows at a time."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod

import numpy as np

from xpmetrics._engines.host_floats import is_short_float
from xpmetrics._engines.host_ordering import HostOrdering
from xpmetrics._inputs.names import GROUPS, MASK
from xpmetrics._job import Job
from xpmetrics._statistics.grouped import summarize_groups
from xpmetrics._statistics.screening import Samples
from xpmetrics._statistics.segments import ScatteredSegments
from xpmetrics._statistics.summary import Summary, merge, needs_all_samples
from xpmetrics._typing import Array, Arrays, DType, Namespace

_FLOAT64 = np.dtype(np.float64)
_BLOCK = 2**16
# Merging costs as much for each cell as summarising does for this many samples.
_SAMPLES_PER_CELL = 16


class _HostSegments(ScatteredSegments):
    @staticmethod
    def without(xp: Namespace, codes: Array, invalid: Array) -> Array:
        return np.where(invalid, 0, codes) if invalid.any() else codes

    def count(self, like: Array) -> Array:
        return np.bincount(self.cells, minlength=self.size).astype(np.float64)

    def maximum(self, values: Array) -> Array:
        largest = np.full(self.size, -np.inf)
        np.maximum.at(largest, self.cells, values)
        return largest

    def any(self, flags: Array) -> Array:
        return np.bincount(self.cells[flags], minlength=self.size) > 0

    def member(self, values: Array) -> Array:
        last = np.zeros(self.size)
        last[self.cells] = values
        return last

    def _scatter(self, values: Array, cells: Array, size: int) -> Array:
        totals = np.zeros(size)
        np.add.at(totals, cells, values)
        return totals


class GroupReader:
    """Takes the place of a `BlockReader` for a job with groups."""

    xp = np
    is_one_block = False

    def __init__(
        self, job: Job, dtypes: dict[str, DType], load: Callable[[Arrays, DType], Samples]
    ) -> None:
        self.job = job
        self.load = load
        numbers = [dtype for key, dtype in dtypes.items() if key not in (GROUPS, MASK)]
        self.roomy = all([is_short_float(dtype) or dtype.kind == "b" for dtype in numbers])

    def summarize(self, arrays: Arrays) -> Summary:
        layout = self.job.layout
        axis = max(layout.axes, key=layout.shape.__getitem__)
        length = step = layout.shape[axis]
        if not needs_all_samples(self.job.statistics):
            size = max(_BLOCK, _SAMPLES_PER_CELL * prod(layout.summary_shape))
            step = max(size * length // arrays["y_pred"].size, 1)
        rows = [(*[slice(None)] * axis, slice(i, i + step)) for i in range(0, length, step)]
        blocks = (
            {key: a[cut] if a.shape[axis] > 1 else a for key, a in arrays.items()} for cut in rows
        )
        return reduce(partial(merge, np, self.job.statistics), map(self._block, blocks))

    def _block(self, arrays: Arrays) -> Summary:
        job = self.job
        return summarize_groups(
            job.statistics,
            self.load(arrays, _FLOAT64),
            job.layout._replace(shape=arrays["y_true"].shape),
            job.nan_policy == "omit",
            HostOrdering(np, _FLOAT64, None),
            _HostSegments,
            self.roomy,
        )

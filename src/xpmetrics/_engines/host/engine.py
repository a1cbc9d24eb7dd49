"""The engine for host memory."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from operator import attrgetter
from typing import Any, Protocol, cast

import numpy as np

from xpmetrics._engines.base import Engine, OutputWeights, Runner, Shelf, Stager
from xpmetrics._engines.host.batch import HostBatch, UnscreenedError
from xpmetrics._engines.host.blocks import BlockReader
from xpmetrics._engines.host.floats import exact_floats, is_short_float
from xpmetrics._engines.host.groups import GroupReader
from xpmetrics._engines.host.replay import Replay
from xpmetrics._engines.host.scalars import SCALARS
from xpmetrics._extras import require
from xpmetrics._faults import is_suspect, raise_first_fault
from xpmetrics._job import Inputs, Job, convert_scores, finish, inputs_of
from xpmetrics._statistics.pairs import Number
from xpmetrics._statistics.summary import Statistic, Summary, assemble, merge
from xpmetrics._typing import Array, Arrays, DType, Namespace, Score, Shape

_FLOAT64 = np.dtype(np.float64)
_LIMITS = np.finfo(np.float64)
# Streams sum batches up to this size in float64, so that how they were cut leaves no trace.
_CHEAP_IN_FLOAT64 = 2**19


class Reader(Protocol):
    """Summarises the aligned arrays of one job."""

    job: Job
    xp: Namespace
    # Whether it has `summarize_one_block`, and whether no sum from that can have underflowed.
    is_one_block: bool
    is_in_range: bool

    def summarize(self, arrays: Arrays) -> Summary: ...


def _join_bytes(copies: list[bytes], row: Shape, dtype: DType) -> Array:
    return np.frombuffer(b"".join(copies), dtype).reshape(-1, *row)


def _shelf_for(arrays: Arrays) -> Shelf:
    return Shelf(np.ndarray.tobytes, _join_bytes)


class HostEngine(Engine):
    """Summarises cache-sized blocks and merges them in float64."""

    batch_type = HostBatch
    stager = Stager(np.ndarray, attrgetter("shape", "dtype", "__class__"), _shelf_for)
    # Host data is refused for invalid values, where other libraries' arrays get NaN.
    raises_for_invalid = True

    def __init__(self, library: str) -> None:
        super().__init__(np, library, remember=True)
        self.prepare_batch = lru_cache(maxsize=1024)(self._prepare_batch)

    def runner(self, job: Job, dtypes: dict[str, DType]) -> Runner:
        narrow = is_short_float(dtypes["y_true"]) and is_short_float(dtypes["y_pred"])
        reader = self._reader(job, dtypes)

        def score(summary: Summary, in_range: bool, output_weights: OutputWeights) -> list[Any]:
            return finish(reader.xp, job, summary, output_weights, None if in_range else _LIMITS)

        read = self._reading(reader, dtypes, score, self.raises_for_invalid)

        @np.errstate(all="ignore")
        def run(arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
            return convert_scores(read(arrays, output_weights), self.deliver, narrow)

        return run

    @np.errstate(all="ignore")
    def absorb(self, job: Job, summary: Summary, arrays: Arrays) -> Summary:
        read = self.prepare_batch(job, inputs_of(arrays))
        return self.merge_batch(job, summary, *read(arrays, ()))

    def _prepare_batch(self, job: Job, inputs: Inputs) -> Runner:
        dtypes = {key: dtype for key, dtype, _ in inputs}
        reader = self._reader(job, dtypes, prod(job.layout.shape) <= _CHEAP_IN_FLOAT64)
        return self._reading(reader, dtypes, lambda summary, *_: [summary], False)

    def _reading(
        self,
        reader: Reader,
        dtypes: dict[str, DType],
        ending: Callable[[Summary, bool, OutputWeights], list[Any]],
        raises_for_invalid: bool,
    ) -> Runner:
        """Return a function that summarises and then ends, as one recording where it can."""
        job = reader.job

        def read_one_block(*values: Array) -> list[Any]:
            arrays = self.align(job.layout, dict(zip(dtypes, values, strict=False)))
            summary = cast("BlockReader", reader).summarize_one_block(arrays)
            return ending(summary, reader.is_in_range, values[len(dtypes) :])

        # Only these formulas are known to use nothing that a recording would miss.
        is_recordable = all([definition.is_built_in for definition in job.definitions])
        at_once = Replay(read_one_block) if is_recordable else read_one_block

        def read(arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
            if reader.is_one_block:
                try:
                    return at_once(*arrays.values(), *output_weights)
                except UnscreenedError:
                    pass
            return ending(
                self._summarize(reader, arrays, raises_for_invalid), False, output_weights
            )

        return read

    @np.errstate(all="ignore")
    def summarize_kept(self, job: Job, arrays: Arrays) -> Summary:
        dtypes = {key: array.dtype for key, array in arrays.items()}
        return self._reader(job, dtypes).summarize(arrays)

    @np.errstate(all="ignore")
    def merge(self, statistics: tuple[Statistic, ...], a: Summary, b: Summary) -> Summary:
        return merge(np if a.size.high.ndim else SCALARS, statistics, a, b)

    def summary_from(self, names: Summary, arrays: Arrays) -> Summary:
        # Arithmetic on a scalar is ten times as fast as on an array without axes.
        return assemble(names, {name: array[()] for name, array in arrays.items()})

    @np.errstate(all="ignore")
    def scores(
        self, job: Job, summary: Summary, output_weights: OutputWeights, narrow: bool
    ) -> list[Any]:
        scores = finish(
            np if job.layout.summary_shape else SCALARS, job, summary, output_weights, _LIMITS
        )
        return convert_scores(scores, self.deliver, narrow)

    def _reader(self, job: Job, dtypes: dict[str, DType], in_float64: bool = False) -> Reader:
        if job.is_fused:
            require("numba", "fuse")
            from xpmetrics._engines.numba.reader import FusedReader

            fused = FusedReader(job, dtypes, self.as_number, self.count_threads)
            if fused.is_possible:
                return fused
        if job.layout.groups:
            return GroupReader(job, dtypes, self.load)
        return BlockReader(job, dtypes, self.load, self.batch_type, in_float64)

    def _summarize(self, reader: Reader, arrays: Arrays, raises_for_invalid: bool) -> Summary:
        arrays = self.align(reader.job.layout, arrays)
        summary = reader.summarize(arrays)
        job = reader.job
        if (raises_for_invalid or job.nan_policy == "raise") and is_suspect(np, job, summary):
            samples = self.load(arrays, _FLOAT64)
            raise_first_fault(np, job.nan_policy, samples, job.statistics, job.layout.groups)
        return summary

    def count_threads(self, useful: int) -> int:
        """Return how many threads a fused kernel gets, if it has work for so many."""
        return min(useful, int(require("numba", "fuse").config.NUMBA_NUM_THREADS))

    def keep(self, array: Array) -> Array:
        return np.asarray(array)

    def is_short_float(self, array: Array) -> bool:
        return is_short_float(array.dtype)

    def deliver(self, score: Array, narrow: bool) -> Score:
        """Give a result its final type. `narrow` says that the inputs were at most float32."""
        return score.astype(np.float32 if narrow else np.float64) if score.ndim else float(score)

    def as_number(self, array: Array, dtype: DType) -> Number:
        return exact_floats(array, dtype)

    def as_factor(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype, copy=False)


HOST = HostEngine("numpy")

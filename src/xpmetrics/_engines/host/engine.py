"""The engine for host memory."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from operator import attrgetter
from typing import Any, Protocol, cast

import numpy as np

from xpmetrics._engines.base import Engine, Fields, OutputWeights, Runner, Shelf, Stager
from xpmetrics._engines.host.batch import HostBatch, UnscreenedError
from xpmetrics._engines.host.blocks import BlockReader
from xpmetrics._engines.host.floats import exact_floats, is_short_float
from xpmetrics._engines.host.groups import GroupReader
from xpmetrics._engines.host.replay import Replay
from xpmetrics._engines.host.scalars import SCALARS
from xpmetrics._engines.host.states import merger_for
from xpmetrics._engines.host.threads import Team
from xpmetrics._extras import require
from xpmetrics._faults import is_suspect, raise_first_fault
from xpmetrics._job import Inputs, Job, convert_scores, finish, inputs_of, pooled_if_equal
from xpmetrics._statistics.pairs import Number, high
from xpmetrics._statistics.summary import Statistic, Summary, merge, pack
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
    return Shelf(lambda _: np.ndarray.tobytes, _join_bytes)


class HostEngine(Engine):
    """Summarises cache-sized blocks and merges them in float64."""

    batch_type = HostBatch
    stager = Stager(np.ndarray, attrgetter("shape", "dtype", "__class__"), _shelf_for)
    # Host data is refused for invalid values, where other libraries' arrays get NaN.
    raises_for_invalid = True

    def __init__(self, library: str) -> None:
        super().__init__(np, library, remember=True)
        self.prepare_batch = lru_cache(maxsize=1024)(self._prepare_batch)

    def runner(self, job: Job, inputs: Inputs) -> Runner:
        narrow = all([is_short_float(d) for key, d, _ in inputs if key in ("y_true", "y_pred")])
        job = pooled_if_equal(job, inputs) if narrow else job
        reader = self._reader(job, inputs)

        def score(summary: Summary, in_range: bool, output_weights: OutputWeights) -> list[Any]:
            return finish(reader.xp, job, summary, output_weights, None if in_range else _LIMITS)

        read = self._reading(reader, inputs, score, self.raises_for_invalid)

        @np.errstate(all="ignore")
        def run(arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
            return convert_scores(read(arrays, output_weights), self.deliver, narrow)

        return run

    @np.errstate(all="ignore")
    def absorb(
        self, job: Job, statistics: tuple[Statistic, ...], fields: Fields, arrays: Arrays
    ) -> Fields:
        absorb = self.prepare_batch(job, statistics, inputs_of(arrays))
        return self.unstack(absorb(self.stack(fields), arrays))

    def _prepare_batch(
        self, job: Job, statistics: tuple[Statistic, ...], inputs: Inputs
    ) -> Callable[[Array, Arrays], Array]:
        """Return a function that merges arrays like these into stacked fields."""
        layout = job.layout
        reader = self._reader(job, inputs, prod(layout.shape) <= _CHEAP_IN_FLOAT64)
        # A kernel merges by itself, but names no fault and marks no invalid code.
        if hasattr(reader, "absorb") and job.nan_policy != "raise" and not layout.groups:
            return lambda fields, arrays: reader.absorb(fields, self.align(layout, arrays))

        def as_fields(summary: Summary, *_: object) -> Fields:
            summary = summary._replace(states=summary.states[: len(statistics)])
            return pack(summary, np.zeros(high(summary.size).shape)[()])

        read = self._reading(reader, inputs, as_fields, False)

        def absorb(fields: Array, arrays: Arrays) -> Array:
            batch = read(arrays, ())
            merge = merger_for(statistics, fields.shape[1:], batch[0].shape)
            return np.array(merge(*fields, *batch))

        return absorb

    def _reading(
        self,
        reader: Reader,
        inputs: Inputs,
        ending: Callable[[Summary, bool, OutputWeights], list[Any]],
        raises_for_invalid: bool,
    ) -> Runner:
        """Return a function that summarises and then ends, as one recording where it can."""
        job, keys = reader.job, [key for key, _, _ in inputs]

        def read_one_block(*values: Array) -> list[Any]:
            arrays = self.align(job.layout, dict(zip(keys, values, strict=False)))
            summary = cast("BlockReader", reader).summarize_one_block(arrays)
            return ending(summary, reader.is_in_range, values[len(keys) :])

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
        return self._reader(job, inputs_of(arrays)).summarize(arrays)

    @np.errstate(all="ignore")
    def merge(self, statistics: tuple[Statistic, ...], a: Summary, b: Summary) -> Summary:
        return merge(np if a.size.high.ndim else SCALARS, statistics, a, b)

    def score_fields(
        self, job: Job, fields: Fields, output_weights: OutputWeights, narrow: bool
    ) -> list[Any]:
        return super().score_fields(job, list(self.stack(fields)), output_weights, narrow)

    def stack(self, fields: Fields) -> Array:
        """Return the fields of a caller's state as one NumPy array."""
        return np.array(fields, np.float64)

    def unstack(self, fields: Array) -> Fields:
        return [fields[i, ...] for i in range(len(fields))]

    @np.errstate(all="ignore")
    def scores(
        self, job: Job, summary: Summary, output_weights: OutputWeights, narrow: bool
    ) -> list[Any]:
        scores = finish(
            np if job.layout.summary_shape else SCALARS, job, summary, output_weights, _LIMITS
        )
        return convert_scores(scores, self.deliver, narrow)

    def _reader(self, job: Job, inputs: Inputs, in_float64: bool = False) -> Reader:
        if job.is_fused:
            require("numba", "fuse")
            from xpmetrics._engines.numba.reader import FusedReader

            fused = FusedReader(job, inputs, self.as_number, self.team)
            if fused.is_possible:
                return fused
        dtypes = {key: dtype for key, dtype, _ in inputs}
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

    def team(self) -> Team:
        return Team(require("numba", "fuse").config.NUMBA_NUM_THREADS)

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

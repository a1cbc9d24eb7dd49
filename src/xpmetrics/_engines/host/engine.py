"""The engine for host memory."""

import os
from collections.abc import Callable
from functools import lru_cache
from math import prod
from operator import attrgetter
from typing import Any, Protocol, cast

import numpy as np

from xpmetrics._compiler.cpu.threads import Team, default_team
from xpmetrics._definitions.faults import is_suspect, raise_first_fault
from xpmetrics._definitions.plan import (
    Inputs,
    Plan,
    convert_scores,
    finish,
    inputs_of,
    pooled_if_equal,
)
from xpmetrics._engines.base import Engine, Fields, OutputWeights, Runner, Shelf, Stager
from xpmetrics._engines.host.batch import HostBatch, UnscreenedError
from xpmetrics._engines.host.blocks import BlockReader
from xpmetrics._engines.host.floats import exact_floats, is_short_float
from xpmetrics._engines.host.groups import GroupReader
from xpmetrics._engines.host.replay import Replay
from xpmetrics._engines.host.scalars import SCALARS
from xpmetrics._engines.host.states import merger_for
from xpmetrics._extras import require
from xpmetrics._statistics.pairs import Number, high
from xpmetrics._statistics.summary import Statistic, Summary, merge, pack
from xpmetrics._typing import Array, Arrays, DType, Namespace, Score, Shape

_FLOAT64 = np.dtype(np.float64)
_LIMITS = np.finfo(np.float64)
# Streams sum batches up to this size in float64, so that how they were cut leaves no trace.
_CHEAP_IN_FLOAT64 = 2**19


class Reader(Protocol):
    """Summarises the aligned arrays of one plan."""

    plan: Plan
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

    def runner(self, plan: Plan, inputs: Inputs) -> Runner:
        is_float32_or_less = all(
            [is_short_float(d) for key, d, _ in inputs if key in ("y_true", "y_pred")]
        )
        plan = pooled_if_equal(plan, inputs) if is_float32_or_less else plan
        reader = self._reader(plan, inputs)

        def score(summary: Summary, in_range: bool, output_weights: OutputWeights) -> list[Any]:
            return finish(reader.xp, plan, summary, output_weights, None if in_range else _LIMITS)

        read = self._reading(reader, inputs, score, self.raises_for_invalid)

        @np.errstate(all="ignore")
        def run(arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
            return convert_scores(read(arrays, output_weights), self.deliver, is_float32_or_less)

        return run

    @np.errstate(all="ignore")
    def absorb(
        self, plan: Plan, statistics: tuple[Statistic, ...], fields: Fields, arrays: Arrays
    ) -> Fields:
        absorb = self.prepare_batch(plan, statistics, inputs_of(arrays))
        return self.unstack(absorb(self.stack(fields), arrays))

    def _prepare_batch(
        self, plan: Plan, statistics: tuple[Statistic, ...], inputs: Inputs
    ) -> Callable[[Array, Arrays], Array]:
        """Return a function that merges arrays like these into stacked fields."""
        layout = plan.layout
        reader = self._reader(plan, inputs, prod(layout.shape) <= _CHEAP_IN_FLOAT64)
        # A kernel merges by itself, but names no fault and marks no invalid code.
        if hasattr(reader, "absorb") and plan.nan_policy != "raise" and not layout.groups:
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
        plan, keys = reader.plan, [key for key, _, _ in inputs]

        def read_one_block(*values: Array) -> list[Any]:
            arrays = self.align(plan.layout, dict(zip(keys, values, strict=False)))
            summary = cast("BlockReader", reader).summarize_one_block(arrays)
            return ending(summary, reader.is_in_range, values[len(keys) :])

        # Only these formulas are known to use nothing that a recording would miss.
        is_recordable = all([definition.is_built_in for definition in plan.definitions])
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
    def summarize_kept(self, plan: Plan, arrays: Arrays) -> Summary:
        return self._reader(plan, inputs_of(arrays)).summarize(arrays)

    @np.errstate(all="ignore")
    def merge(self, statistics: tuple[Statistic, ...], a: Summary, b: Summary) -> Summary:
        return merge(np if a.size.high.ndim else SCALARS, statistics, a, b)

    def score_fields(
        self, plan: Plan, fields: Fields, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        return super().score_fields(
            plan, list(self.stack(fields)), output_weights, is_float32_or_less
        )

    def stack(self, fields: Fields) -> Array:
        """Return the fields of a caller's state as one NumPy array."""
        return np.array(fields, np.float64)

    def unstack(self, fields: Array) -> Fields:
        return [fields[i, ...] for i in range(len(fields))]

    @np.errstate(all="ignore")
    def scores(
        self, plan: Plan, summary: Summary, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        scores = finish(
            np if plan.layout.summary_shape else SCALARS, plan, summary, output_weights, _LIMITS
        )
        return convert_scores(scores, self.deliver, is_float32_or_less)

    def _reader(self, plan: Plan, inputs: Inputs, in_float64: bool = False) -> Reader:
        if plan.is_fused and os.environ.get("XPMETRICS_KERNELS") != "0":
            require("llvmlite", "fuse")
            from xpmetrics._engines.host.compiled import FusedReader

            fused = FusedReader(plan, inputs, self.as_number, self.team)
            if fused.is_possible:
                return fused
        dtypes = {key: dtype for key, dtype, _ in inputs}
        if plan.layout.groups:
            return GroupReader(plan, dtypes, self.load)
        return BlockReader(plan, dtypes, self.load, self.batch_type, in_float64)

    def _summarize(self, reader: Reader, arrays: Arrays, raises_for_invalid: bool) -> Summary:
        arrays = self.align(reader.plan.layout, arrays)
        summary = reader.summarize(arrays)
        plan = reader.plan
        if (raises_for_invalid or plan.nan_policy == "raise") and is_suspect(np, plan, summary):
            samples = self.load(arrays, _FLOAT64)
            raise_first_fault(np, plan.nan_policy, samples, plan.statistics, plan.layout.groups)
        return summary

    def team(self) -> Team:
        return default_team()

    def keep(self, array: Array) -> Array:
        return np.asarray(array)

    def is_short_float(self, array: Array) -> bool:
        return is_short_float(array.dtype)

    def deliver(self, score: Array, is_float32_or_less: bool) -> Score:
        """Give a result its final type, which follows that of the inputs."""
        return (
            score.astype(np.float32 if is_float32_or_less else np.float64)
            if score.ndim
            else float(score)
        )

    def as_number(self, array: Array, dtype: DType) -> Number:
        return exact_floats(array, dtype)

    def as_factor(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype, copy=False)


HOST = HostEngine("numpy")

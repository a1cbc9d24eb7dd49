"""The engine for host memory."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from xpmetrics._engines.base import Engine, OutputWeights
from xpmetrics._engines.host_batch import HostBatch, UnscreenedError, is_small
from xpmetrics._engines.host_blocks import BlockReader
from xpmetrics._engines.host_floats import exact_floats, is_short_float
from xpmetrics._engines.replay import Replay
from xpmetrics._faults import is_suspect, raise_first_fault
from xpmetrics._job import Job, convert_scores, finish
from xpmetrics._statistics.pairs import Number
from xpmetrics._typing import Array, Arrays, DType, Score, Shape

_FLOAT64 = np.dtype(np.float64)
_LIMITS = np.finfo(np.float64)


class HostEngine(Engine):
    """Summarises cache-sized blocks and merges them in float64."""

    batch_type = HostBatch
    # Host data is refused for invalid values, where other libraries' arrays get NaN.
    raises_for_invalid = True

    @np.errstate(all="ignore")
    def run(self, job: Job, arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
        replay, narrow = _prepare(
            self, job, *[(key, a.dtype, a.shape) for key, a in arrays.items()]
        )
        scores = None
        if replay is not None:
            try:  # noqa: SIM105, for `suppress` would be a tenth of a small call
                scores = replay(*arrays.values(), *output_weights)
            except UnscreenedError:
                pass
        if scores is None:
            scores = self._run_in_blocks(job, self.align(job.layout, arrays), output_weights)
        return convert_scores(scores, self.deliver, narrow)

    def deliver(self, score: Array, narrow: bool) -> Score:
        """Give a result its final type. `narrow` says that the inputs were at most float32."""
        return score.astype(np.float32 if narrow else np.float64) if score.ndim else float(score)

    def as_number(self, array: Array, dtype: DType) -> Number:
        return exact_floats(array, dtype)

    def as_factor(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype, copy=False)

    def _run_in_blocks(self, job: Job, arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
        reader = BlockReader(job, self.load, self.batch_type)
        summary = reader.summarize(arrays)
        policy = job.nan_policy
        if (self.raises_for_invalid or policy == "raise") and is_suspect(np, policy, summary):
            raise_first_fault(np, policy, self.load(arrays, _FLOAT64))
        return finish(reader.xp, job, summary, output_weights, _LIMITS)


@lru_cache(maxsize=1024)
def _prepare(
    engine: HostEngine, job: Job, *inputs: tuple[str, DType, Shape]
) -> tuple[Replay | None, bool]:
    """Return a shortcut if the job is small, and whether its data is at most float32."""
    dtypes = {key: dtype for key, dtype, _ in inputs}
    narrow = is_short_float(dtypes["y_true"]) and is_short_float(dtypes["y_pred"])
    layout = job.layout
    if len(layout.outputs) > 1 or not is_small(prod(layout.shape), prod(layout.outputs) == 1):
        return None, narrow
    reader = BlockReader(job, engine.load, HostBatch)

    def score_small(*values: Array) -> list[Any]:
        arrays = engine.align(layout, dict(zip(dtypes, values, strict=False)))
        summary = reader.summarize_small(arrays)
        return finish(reader.xp, job, summary, values[len(dtypes) :], _LIMITS)

    return Replay(score_small), narrow


HOST = HostEngine(np)

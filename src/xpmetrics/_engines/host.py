"""The engine for host memory."""

from typing import Any

import numpy as np

from xpmetrics._engines.base import Engine, OutputWeights, Runner
from xpmetrics._engines.host_batch import HostBatch, UnscreenedError
from xpmetrics._engines.host_blocks import BlockReader
from xpmetrics._engines.host_floats import exact_floats, is_short_float
from xpmetrics._engines.replay import Replay
from xpmetrics._faults import is_suspect, raise_first_fault
from xpmetrics._inputs.names import WEIGHT
from xpmetrics._job import Job, convert_scores, finish
from xpmetrics._statistics.pairs import Number
from xpmetrics._typing import Array, Arrays, DType, Score

_FLOAT64 = np.dtype(np.float64)
_LIMITS = np.finfo(np.float64)


class HostEngine(Engine):
    """Summarises cache-sized blocks and merges them in float64."""

    batch_type = HostBatch
    # Host data is refused for invalid values, where other libraries' arrays get NaN.
    raises_for_invalid = True

    def runner(self, job: Job, dtypes: dict[str, DType]) -> Runner:
        narrow = is_short_float(dtypes["y_true"]) and is_short_float(dtypes["y_pred"])
        reader = BlockReader(job, dtypes, self.load, self.batch_type)

        @Replay
        def score_one_block(*values: Array) -> list[Any]:
            arrays = self.align(job.layout, dict(zip(dtypes, values, strict=False)))
            summary = reader.summarize_one_block(arrays)
            # Sums that passed without screening are in range, though weights may move a mean out.
            limits = _LIMITS if WEIGHT in dtypes else None
            return finish(reader.xp, job, summary, values[len(dtypes) :], limits)

        def score(arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
            if reader.is_one_block:
                try:
                    return score_one_block(*arrays.values(), *output_weights)
                except UnscreenedError:
                    pass
            arrays = self.align(job.layout, arrays)
            summary = reader.summarize(arrays)
            policy = job.nan_policy
            if (self.raises_for_invalid or policy == "raise") and is_suspect(np, policy, summary):
                raise_first_fault(np, policy, self.load(arrays, _FLOAT64))
            return finish(reader.xp, job, summary, output_weights, _LIMITS)

        @np.errstate(all="ignore")
        def run(arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
            return convert_scores(score(arrays, output_weights), self.deliver, narrow)

        return run

    def deliver(self, score: Array, narrow: bool) -> Score:
        """Give a result its final type. `narrow` says that the inputs were at most float32."""
        return score.astype(np.float32 if narrow else np.float64) if score.ndim else float(score)

    def as_number(self, array: Array, dtype: DType) -> Number:
        return exact_floats(array, dtype)

    def as_factor(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype, copy=False)


HOST = HostEngine(np, remember=True)

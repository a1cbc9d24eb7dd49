"""Score many resamples of one model's data at once, where that data is."""

from math import prod

import numpy as np

from xpmetrics._engines import engine_for
from xpmetrics._engines.base import OutputWeights
from xpmetrics._inference.delivery import on_host
from xpmetrics._inference.plans import Draw
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import WEIGHT
from xpmetrics._job import Job
from xpmetrics._statistics.summary import reshaped
from xpmetrics._streaming.samples import chunk_of
from xpmetrics._typing import Array, Arrays


class Resampler:
    """Holds screened arrays of shape (rows, samples in a row, *outputs)."""

    def __init__(
        self, job: Job, arrays: Arrays, output_weights: OutputWeights, like: Array
    ) -> None:
        self.job = job
        self.output_weights = output_weights
        self.like = like
        self.engine, chunk = engine_for({"like": like}).delegate(chunk_of(arrays, job, like))
        rows = job.layout.shape[job.layout.axes[0]]
        self.arrays = {
            name: self.engine.xp.reshape(array, (rows, -1, *array.shape[1:]))
            for name, array in chunk.items()
        }
        self.row_size = prod(self.arrays["y_pred"].shape[1:])

    def share_samples(self, other: "Resampler") -> None:
        """Count, in both, only the samples that both count."""
        weights = [each.arrays[WEIGHT] for each in (self, other) if WEIGHT in each.arrays]
        if not weights:
            return
        xp, shape = self.engine.xp, self.arrays["y_true"].shape
        weights = [xp.reshape(weight, shape) for weight in weights]
        absent = (weights[0] == 0) | (weights[-1] == 0)
        for each in (self, other):
            weight = each.arrays.get(WEIGHT, xp.ones_like(each.arrays["y_true"]))
            each.arrays[WEIGHT] = xp.where(xp.reshape(absent, weight.shape), 0.0, weight)

    def counted_rows(self) -> Array:
        """Tell which rows hold a sample that counts."""
        xp, rows = self.engine.xp, self.arrays["y_true"].shape[0]
        if WEIGHT not in self.arrays:
            return np.ones(rows, bool)
        return self.engine.to_host(xp.any(xp.reshape(self.arrays[WEIGHT] != 0, (rows, -1)), axis=1))

    def scores(self, draw: Draw) -> Array:
        """Return float64 scores on the host, with a first axis for the resamples."""
        xp, resamples = self.engine.xp, len(draw.rows)
        rows = self.engine.from_host(draw.rows.ravel(), self.like)

        def drawn(array: Array) -> Array:
            return xp.reshape(array, (resamples, -1, *array.shape[2:]))

        arrays = {name: xp.take(array, rows, axis=0) for name, array in self.arrays.items()}
        if draw.counted is not None:
            y_true = arrays["y_true"]
            counted = draw.counted.reshape(-1, *[1] * (y_true.ndim - 1))
            weight = arrays[WEIGHT] if WEIGHT in arrays else xp.ones_like(y_true)
            arrays[WEIGHT] = xp.where(self.engine.from_host(counted, self.like), weight, 0.0)
        arrays = {name: drawn(array) for name, array in arrays.items()}

        # The resamples are summarised as outputs, and finished as groups.
        shape, outputs = tuple(arrays["y_true"].shape), self.job.layout.outputs
        layout = Layout(shape, (1,), (resamples, *outputs), (), self.job.layout.members)
        job = self.job._replace(layout=layout, nan_policy="propagate")
        summary = self.engine.summarize_kept(job, arrays)
        if resamples * prod(outputs) == 1:  # the host engine gives scalars then
            summary = reshaped(xp, summary, layout.outputs)
        job = job._replace(layout=Layout((), (), outputs, (), groups=resamples), is_resample=True)
        (found,) = self.engine.scores(job, summary, self.output_weights, False)
        if isinstance(found, tuple):
            return np.stack(list(map(on_host, found)), axis=-1)
        return on_host(found)

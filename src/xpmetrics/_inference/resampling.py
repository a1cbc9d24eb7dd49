"""Score many resamples of the data at once, where that data is."""

from collections.abc import Iterator
from math import prod

import numpy as np

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines import as_host_data, engine_for
from xpmetrics._engines.base import OutputWeights
from xpmetrics._engines.host.engine import HOST, HostEngine
from xpmetrics._inference.delivery import on_host
from xpmetrics._inference.ensembles import ENSEMBLE_SIZE, padded_to_one_size
from xpmetrics._inference.scales import on_one_scale
from xpmetrics._inference.schemes import Draw
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import COUNTED_MEMBERS, LOW, WEIGHT
from xpmetrics._statistics.summary import reshaped
from xpmetrics._streaming.samples import chunk_of, joined
from xpmetrics._typing import Array, Arrays, DType, Namespace

# The arrays in which two models differ.
_OF_MODEL = ("y_pred", "y_pred" + LOW, COUNTED_MEMBERS, ENSEMBLE_SIZE)


class Resampler:
    """Holds screened arrays of shape (rows, samples in a row, *outputs).

    The rows of a second model follow those of the first, so a swap is just another choice of rows.
    """

    def __init__(
        self, models: list[tuple[Plan, Arrays]], output_weights: OutputWeights, like: Array
    ) -> None:
        plan = models[0][0]
        self.output_weights = output_weights
        self.like = like
        self.models = len(models)
        self.length = plan.layout.shape[plan.layout.axes[0]]
        self.plan, chunks = padded_to_one_size(plan, [chunk_of(a, j, like) for j, a in models])
        whole = joined(tuple(chunks), like, plan.layout.outputs, [], self.plan.layout.members)
        engine = engine_for({"like": like})
        if self.models > 1:
            whole = _paired(engine.xp, whole, like.dtype)
            if invariance := plan.definitions[0].invariance:
                whole = on_one_scale(engine, whole, invariance)
        self.engine, views = engine.delegate(whole, plan.definitions)
        if isinstance(self.engine, HostEngine):
            # PyTorch's threads would wait for the core on which the next rows are drawn.
            self.engine, views = HOST, {name: as_host_data(name, a) for name, a in whole.items()}
        whole = views
        self.arrays = {
            name: self.engine.xp.reshape(array, (self.models * self.length, -1, *array.shape[1:]))
            for name, array in whole.items()
        }
        # With one model all arrays use the same rows, which are then sent to the device only once.
        self._of_model = [name for name in whole if self.models > 1 and name in _OF_MODEL]
        self.row_size = self.models * prod(self.arrays["y_pred"].shape[1:])

    def counted_rows(self) -> Array:
        """Tell which rows hold a sample that counts."""
        if WEIGHT not in self.arrays:
            return np.ones(self.length, bool)
        xp, counts = self.engine.xp, self.arrays[WEIGHT][: self.length, ...] != 0
        return self.engine.to_host(xp.any(xp.reshape(counts, (self.length, -1)), axis=1))

    def scores(self, draw: Draw) -> list[Array]:
        """Return each model's float64 scores on the host, with a first axis for the resamples."""
        shared = self._take([name for name in self.arrays if name not in self._of_model], draw.rows)
        if draw.counted is not None:
            xp, y_true = self.engine.xp, shared["y_true"]
            counted = draw.counted.reshape(-1, *[1] * (y_true.ndim - 1))
            weight = shared[WEIGHT] if WEIGHT in shared else xp.ones_like(y_true)
            shared[WEIGHT] = xp.where(self.engine.from_host(counted, self.like), weight, 0.0)
        return [
            self._score(shared | self._take(self._of_model, rows), len(rows))
            for rows in self._rows_of_models(draw)
        ]

    def _rows_of_models(self, draw: Draw) -> Iterator[Array]:
        if draw.swapped is None:
            yield draw.rows
            if self.models > 1:
                yield draw.rows + self.length
            return
        for is_from_b in (draw.swapped, ~draw.swapped):
            rows = is_from_b * self.length
            rows += draw.rows
            yield rows

    def _take(self, names: list[str], rows: Array) -> Arrays:
        if not names:
            return {}
        rows = self.engine.from_host(rows.ravel(), self.like)
        return {name: self.engine.xp.take(self.arrays[name], rows, axis=0) for name in names}

    def _score(self, arrays: Arrays, resamples: int) -> Array:
        xp = self.engine.xp
        arrays = {name: xp.reshape(a, (resamples, -1, *a.shape[2:])) for name, a in arrays.items()}

        # Each resample is summarised like an output. It is then scored like a group, so that
        # `multioutput` does not average over the resamples.
        shape, outputs = tuple(arrays["y_true"].shape), self.plan.layout.outputs
        layout = Layout(shape, (1,), (resamples, *outputs), (), self.plan.layout.members)
        plan = self.plan._replace(layout=layout, nan_policy="propagate")
        summary = self.engine.summarize_kept(plan, arrays)
        if resamples * prod(outputs) == 1:  # the host engine gives scalars then
            summary = reshaped(xp, summary, layout.outputs)
        plan = plan._replace(layout=Layout((), (), outputs, (), groups=resamples), is_resample=True)
        (found,) = self.engine.scores(plan, summary, self.output_weights, False)
        if isinstance(found, tuple):
            return np.stack(list(map(on_host, found)), axis=-1)
        return on_host(found)


def _paired(xp: Namespace, both: Arrays, widest: DType) -> Arrays:
    """Keep the samples that count for both models, in the widest float to avoid false ties."""
    both = {name: xp.astype(array, widest, copy=False) for name, array in both.items()}
    if WEIGHT in both:
        weights = xp.reshape(both[WEIGHT], (2, -1))
        shared = xp.where(xp.any(weights == 0, axis=0), 0.0, weights)
        both[WEIGHT] = xp.reshape(shared, both[WEIGHT].shape)
    return both

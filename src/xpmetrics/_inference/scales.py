"""Put two models' predictions on one scale, in ways that their metric ignores.

The swap test mixes the two models' predictions. A difference in scale would then lower both
correlations, and hide which is higher.
"""

import numpy as np

from xpmetrics._definitions.definition import Invariance
from xpmetrics._engines.base import Engine
from xpmetrics._inputs.names import LOW, WEIGHT
from xpmetrics._typing import Array, Arrays


@np.errstate(all="ignore")
def on_one_scale(engine: Engine, both: Arrays, invariance: Invariance) -> Arrays:
    """Rescale y_pred in `both`, which holds the samples of one model and then the other's."""
    like = both["y_pred"]

    def by_model(name: str, default: float) -> Array:
        """Return an array of shape (2, outputs, samples) on the host."""
        values = engine.to_host(both[name]) if name in both else np.full(like.shape, default)
        return np.asarray(values, np.float64).reshape(2, like.shape[0] // 2, -1).swapaxes(1, 2)

    high, low, weight = by_model("y_pred", 0), by_model("y_pred" + LOW, 0), by_model(WEIGHT, 1)
    scaled = np.zeros_like(high)
    for at in np.ndindex(high.shape[:2]):
        if (counts := weight[at] != 0).any():
            scaled[at][counts] = _rescaled(high[at][counts], low[at][counts], invariance)
    dtype = np.float32 if engine.is_float32_or_less(like) else np.float64
    scaled = np.ascontiguousarray(scaled.swapaxes(1, 2), dtype).reshape(like.shape)
    others = {name: array for name, array in both.items() if name != "y_pred" + LOW}
    return others | {"y_pred": engine.keep(engine.from_host(scaled, like))}


def _rescaled(high: Array, low: Array, invariance: Invariance) -> Array:
    if invariance == "all but order":
        values = high.astype(complex)  # which sort by their real and then their imaginary part
        values.imag = low
        _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
        return np.where(np.isnan(high), np.nan, (ties.cumsum() - ties / 2)[places])
    # Use medians. With a mean and a standard deviation, one outlier would both lower a model's
    # score and shrink its other predictions, so heavy tails would give too many small p-values.
    values = (high - np.median(high) if invariance == "scale and offset" else high) + low
    sizes = np.abs(values[values != 0])
    # The floor keeps the squares of the largest values in range.
    return values / max(np.median(sizes), sizes.max() / 2**20) if len(sizes) else values

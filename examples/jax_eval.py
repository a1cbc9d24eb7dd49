"""Score a model over batches with a jitted step that compiles once."""

import jax
import numpy as np

import xpmetrics as xm

BATCH = 128
rng = np.random.default_rng(0)
slopes = np.float32([1, -2, 0.5])
features = rng.normal(size=(1000, 3)).astype(np.float32)
# With a mean this far from 0, R² from raw sums of squares is lost to rounding.
targets = (10_000 + features @ slopes + rng.normal(size=1000)).astype(np.float32)

metrics = xm.MetricSet({"r2": xm.r2_score, "rmse": xm.root_mean_squared_error})


@jax.jit
def eval_step(state, x, y, valid):
    return metrics.update(state, y, 10_000 + x @ slopes, mask=valid)


state = metrics.init(jax.numpy.asarray(targets[:BATCH]))
for start in range(0, len(targets), BATCH):
    # The last batch is filled up and masked, so that every batch has one shape.
    rows = np.arange(start, start + BATCH)
    x, y = (array.take(rows, axis=0, mode="clip") for array in (features, targets))
    state = eval_step(state, x, y, rows < len(targets))

scores = metrics.compute(state)
print(f"R² {scores['r2']:.4f}, RMSE {scores['rmse']:.4f}")

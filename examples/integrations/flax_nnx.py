"""Track the loss and R² of a Flax NNX model in a jitted step."""

import numpy as np
import optax
from flax import nnx

import xpmetrics as xm
from xpmetrics.integrations.flax import FlaxMetric

rng = np.random.default_rng(0)
x = rng.normal(size=(500, 3)).astype(np.float32)
y = (10_000 + x @ [1, -2, 0.5] + rng.normal(size=500)).astype(np.float32)

model = nnx.Linear(3, 1, bias_init=nnx.initializers.constant(10_000), rngs=nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)


@nnx.jit
def train_step(model, optimizer, x, y):
    optimizer.update(model, nnx.grad(lambda model: xm.mean_squared_error(y, model(x)))(model))


metrics = nnx.MultiMetric(error=nnx.metrics.Average("error"), r2=FlaxMetric(xm.r2_score))


@nnx.jit
def eval_step(model, metrics, x, y):
    y_pred = model(x)[:, 0]
    metrics.update(error=y - y_pred, y_true=y, y_pred=y_pred)


for epoch in range(3):
    for start in range(0, 400, 50):
        train_step(model, optimizer, x[start : start + 50], y[start : start + 50])
    metrics.reset()
    for start in range(400, 500, 32):
        eval_step(model, metrics, x[start : start + 32], y[start : start + 32])
    score = metrics.compute()["r2"]
    print(f"epoch {epoch}: R² {score:.4f}")

"""A step of each adapter, and of a window, beside the framework's own metrics."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

import xpmetrics as xm
from benchmarks.timing import duration, print_row, time_in_turn, verdict

# The work, the peer, the target, our call and the peer's.
Row = tuple[str, str, float | str, Callable[[], Any], Callable[[], Any]]
SHAPES = [(64, 12), (4096, 12)]
WINDOW, STEPS = 100, 20


def adapters() -> None:
    """Ratios, and our times, for batches of float32 with twelve outputs."""
    print_row("Work", "Peer", "Target", *[f"{rows:,} rows" for rows, _ in SHAPES], header=True)
    # Keras reads its back end once.
    for part in ["tensorflow"] if find_spec("tensorflow") else ["others", "torch", "jax"]:
        backend = {"KERAS_BACKEND": part.replace("others", "jax")}
        subprocess.run([sys.executable, "-m", __name__, part], env=os.environ | backend, check=True)


def _lightning(y: Any, p: Any) -> Iterator[Row]:
    import torch
    import torchmetrics as tm

    from xpmetrics.integrations.lightning import LightningMetric, LightningMetrics

    y, p, outputs = torch.tensor(y), torch.tensor(p), y.shape[1]
    collection = [
        tm.R2Score(multioutput="raw_values"),
        tm.MeanSquaredError(num_outputs=outputs),
        tm.MeanAbsoluteError(num_outputs=outputs),
    ]
    several = LightningMetrics(["r2", "mse", "mae"], output_names=range(outputs))
    for name, ours, theirs in [
        ("`LightningMetric`", LightningMetric("r2"), tm.R2Score()),
        ("`LightningMetrics`, three", several, tm.MetricCollection(collection)),
    ]:
        for method in ("update", "forward"):
            steps = [getattr(each, method) for each in (ours, theirs)]
            calls = [lambda step=step: step(preds=p, target=y) for step in steps]
            yield f"{name}, `{method}`", "torchmetrics", 2, *calls

    window, running = (
        xm.Accumulator(["r2"], window=WINDOW),
        tm.wrappers.Running(tm.R2Score(), WINDOW),
    )
    updates = lambda: window.update(y, p), lambda: running.update(p, y)
    yield f"Window of {WINDOW}, `update`", "torchmetrics", 2, *updates
    steps = lambda: updates[0]() or window.compute(), lambda: updates[1]() or running.compute()
    yield f"Window of {WINDOW}, `update` and `compute`", "torchmetrics", 2, *steps


def _flax(y: Any, p: Any) -> Iterator[Row]:
    import jax
    import metrax.nnx
    from flax import nnx

    from xpmetrics.integrations.flax import FlaxMetric

    y, p = jax.numpy.asarray(y), jax.numpy.asarray(p)
    ours, theirs = FlaxMetric("r2", axis=None), metrax.nnx.RSQUARED()
    batches = (ours, {"y_true": y, "y_pred": p}), (theirs, {"labels": y, "predictions": p})

    def eager(metric: Any, batch: dict[str, Any]) -> None:
        metric.update(**batch)
        jax.block_until_ready(metric)

    @nnx.jit
    def step(metric: Any, batch: dict[str, Any]) -> Any:
        metric.update(**batch)
        return next(iter(batch.values()))[0, 0]  # stands for the loss that a loop waits for

    def jitted(metric: Any, batch: dict[str, Any]) -> None:
        step(metric, batch).block_until_ready()

    for name, target, run in (("eager", 2, eager), ("`nnx.jit`", 1, jitted)):
        yield f"`FlaxMetric`, {name}", "metrax", target, *[partial(run, *each) for each in batches]


def _on_the_host(y: Any, p: Any) -> Iterator[Row]:
    from sklearn import base, metrics

    from xpmetrics.integrations.sklearn import scorer
    from xpmetrics.integrations.transformers import ComputeMetrics

    compute, prediction = ComputeMetrics(["r2"]), SimpleNamespace(label_ids=y, predictions=p)
    yield (
        "`ComputeMetrics`",
        "scikit-learn",
        2,
        lambda: compute(prediction),
        lambda: metrics.r2_score(y, p),
    )

    class Given(base.RegressorMixin, base.BaseEstimator):
        def predict(self, features: Any) -> Any:
            return features

    model = Given()
    ours, theirs = scorer("r2"), metrics.get_scorer("r2")
    yield "`scorer`", "scikit-learn", 2, lambda: ours(model, p, y), lambda: theirs(model, p, y)


def _keras(y: Any, p: Any) -> Iterator[Row]:
    import keras

    from xpmetrics.integrations.keras import KerasMetric

    y, p, backend = *map(keras.ops.convert_to_tensor, (y, p)), keras.config.backend()
    both = KerasMetric("r2"), keras.metrics.R2Score()
    for metric in both:
        metric.update_state(y, p)
    calls = [lambda metric=metric: metric.update_state(y, p) for metric in both]
    yield f"`KerasMetric` on {backend}, eager", "Keras", 2, *calls
    if backend == "jax":
        import jax

        def jitted(metric: Any) -> Callable[[], Any]:
            step, state = (
                jax.jit(metric.stateless_update_state),
                [v.value for v in metric.variables],
            )
            return lambda: jax.block_until_ready(step(state, y, p))

        yield "`KerasMetric` on jax, jitted", "Keras", 1, *map(jitted, both)
    if backend == "tensorflow":
        import tensorflow as tf

        steps = [partial(tf.function(metric.update_state), y, p) for metric in both]
        yield "`KerasMetric` on tensorflow, `tf.function`", "Keras", 1, *steps
        fits = [_fit(type(each).from_config(each.get_config()), y, p) for each in both]
        yield f"`KerasMetric` on tensorflow, {STEPS} steps of `fit`", "Keras", "", *fits


def _fit(metric: Any, y: Any, features: Any) -> Callable[[], Any]:
    """Return an epoch of a small model, of which the metric is only a part."""
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(y.shape[1])])
    model.compile("adam", "mse", metrics=[metric])
    batches = tf.data.Dataset.from_tensors((features, y)).repeat(STEPS)
    return partial(model.fit, batches, shuffle=False, verbose=0)


if __name__ == "__main__":
    cells: dict[tuple[Any, ...], list[str]] = {}
    for shape in SHAPES:
        rng = np.random.default_rng(0)
        y_true = rng.normal(5, 1, shape).astype(np.float32)
        y_pred = rng.normal(y_true, 0.3).astype(np.float32)
        for part in (_lightning, _flax, _on_the_host) if sys.argv[1] == "others" else (_keras,):
            for *titles, ours, theirs in part(y_true, y_pred):
                ours(), theirs()
                times = time_in_turn([ours, theirs], rounds=41)
                ratio = verdict(times[1] / times[0], None)[0]
                cells.setdefault(tuple(titles), []).append(f"{ratio} ({duration(times[0])})")
    for titles, row in cells.items():
        print_row(*titles, *row)

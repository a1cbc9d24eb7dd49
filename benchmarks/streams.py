"""An epoch of small batches, `compute` included, beside each library's streaming peer."""

import tracemalloc
from collections.abc import Callable, Container
from functools import partial
from typing import Any

import jax
import metrax
import numpy as np
import sklearn.metrics as sk
import torcheval.metrics
import torchmetrics

import xpmetrics as xm
from benchmarks.contenders import LIBRARIES
from benchmarks.formulas import reference
from benchmarks.timing import duration, print_row, time_in_turn, verdict

BATCHES, ROWS = 1000, 256
FIVE = [
    "r2_score",
    "explained_variance_score",
    "mean_squared_error",
    "root_mean_squared_error",
    "mean_absolute_error",
]
# Takes the batches of an epoch and returns its R², ready.
Epoch = Callable[[list[Any]], float]


def _accumulator(names: list[str]) -> Epoch:
    accumulator = xm.Accumulator(names)

    def epoch(batches: list[Any]) -> float:
        accumulator.reset()
        for y, p in batches:
            accumulator.update(y, p)
        return float(accumulator.compute()["r2_score"])

    return epoch


def _torch_peer(metric: Any) -> Epoch:
    def epoch(batches: list[Any]) -> float:
        metric.reset()
        metric.to(batches[0][0].device)
        for y, p in batches:
            metric.update(p, y)
        scores = metric.compute()
        return float(scores["r2"] if isinstance(scores, dict) else scores)

    return epoch


def _five_in_torchmetrics() -> Epoch:
    metrics = {
        "r2": torchmetrics.R2Score(),
        "explained": torchmetrics.ExplainedVariance(),
        "mse": torchmetrics.MeanSquaredError(),
        "rmse": torchmetrics.MeanSquaredError(squared=False),
        "mae": torchmetrics.MeanAbsoluteError(),
    }
    return _torch_peer(torchmetrics.MetricCollection(metrics))


def _keep_and_score(names: list[str]) -> Epoch:
    """scikit-learn does not stream, so its users keep every batch."""

    def epoch(batches: list[Any]) -> float:
        kept = [(y.copy(), p.copy()) for y, p in batches]
        y, p = map(np.concatenate, zip(*kept, strict=True))
        return {name: getattr(sk, name)(y, p) for name in names}["r2_score"]

    return epoch


def _fold(empty: Callable[[], Any], step: Callable[..., Any], r2: Callable[[Any], Any]) -> Epoch:
    def epoch(batches: list[Any]) -> float:
        state = empty()
        for y, p in batches:
            state = step(state, y, p)
        return float(r2(state))

    return epoch


def _metrax(wrap: Callable[..., Any]) -> Epoch:
    step = wrap(lambda state, y, p: state.merge(metrax.RSQUARED.from_model_output(p, y)))
    return _fold(metrax.RSQUARED.empty, step, metrax.RSQUARED.compute)


def _metric_set() -> Epoch:
    metrics = xm.MetricSet(["r2_score"])
    empty = partial(metrics.init, jax.numpy.zeros(ROWS))
    return _fold(empty, jax.jit(metrics.update), lambda state: metrics.compute(state)["r2_score"])


def streams(libraries: Container[str] = LIBRARIES) -> None:
    """Time per update over 1,000 batches of 256 float32 samples about a mean of 1000."""
    r2 = FIVE[:1]
    cases = [
        (
            "torch CPU",
            "R²",
            _accumulator(r2),
            "torcheval",
            _torch_peer(torcheval.metrics.R2Score()),
            3,
        ),
        ("torch CPU", "five", _accumulator(FIVE), "torchmetrics", _five_in_torchmetrics(), 25),
        ("torch CUDA", "five", _accumulator(FIVE), "torchmetrics", _five_in_torchmetrics(), 15),
        ("NumPy", "R²", _accumulator(r2), "scikit-learn", _keep_and_score(r2), None),
        ("NumPy", "five", _accumulator(FIVE), "scikit-learn", _keep_and_score(FIVE), None),
        ("JAX eager", "R²", _accumulator(r2), "metrax", _metrax(lambda step: step), None),
        ("JAX jit", "R², MetricSet", _metric_set(), "metrax", _metrax(jax.jit), 1),
    ]
    rng = np.random.default_rng(0)
    y = rng.normal(1000, 1, (BATCHES, ROWS)).astype(np.float32)
    p = rng.normal(y, 0.3).astype(np.float32)
    expected = reference("r2_score", y.ravel(), p.ravel())
    print_row(
        "Arrays",
        "Metrics",
        "Ours",
        "Our error",
        "Peer",
        "Its error",
        "Ratio",
        "Target",
        header=True,
    )
    for library, label, ours, peer_name, peer, target in cases:
        if library not in libraries:
            continue
        batches = [tuple(map(LIBRARIES[library].asarray, pair)) for pair in zip(y, p, strict=True)]
        times = time_in_turn([partial(ours, batches), partial(peer, batches)], rounds=15)
        errors = [abs(epoch(batches) - expected) for epoch in (ours, peer)]
        if not errors[0] <= 1e-5:
            raise SystemExit(f"The stream on {library} is off by {errors[0]}")
        print_row(
            *(library, label, duration(times[0] / BATCHES), f"{errors[0]:.0e}"),
            *(f"{peer_name} {duration(times[1] / BATCHES)}", f"{errors[1]:.0e}"),
            *verdict(times[1] / times[0], target),
        )


def long_stream() -> None:
    """Peak memory of an accumulator of five metrics as it takes a million NumPy batches of 256."""
    print_row("Updates", "Peak so far", header=True)
    y = np.arange(ROWS, dtype=np.float32)
    accumulator = xm.Accumulator(FIVE)
    tracemalloc.start()
    for done in range(1, 10**6 + 1):
        accumulator.update(y, y[::-1])
        if done in (10**4, 10**5, 10**6):
            print_row(f"{done:,}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
    tracemalloc.stop()

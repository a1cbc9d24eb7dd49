"""A NaN that an invalid value caused comes with a warning. Any other warning fails a test."""

import tracemalloc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import xpmetrics as xm
from xpmetrics import statistics

Y, P = torch.arange(8.0), torch.arange(8.0) ** 1.1
COS_LATITUDE = torch.cos(torch.deg2rad(torch.linspace(0, 90, 8)))


def streamed(metric, y_true, y_pred, options=(), **batch):
    accumulator = xm.Accumulator({"score": metric}, **dict(options))
    for _ in range(3):
        accumulator.update(y_true, y_pred, **batch)
    resumed = xm.Accumulator({"score": metric}, **dict(options))
    resumed.load_state_dict(accumulator.state_dict())
    return resumed.compute()["score"]


def by_rows(metric, y_true, y_pred, **batch):
    batch = {name: array[None] for name, array in batch.items()}
    return streamed(metric, y_true[None], y_pred[None], {"axis": 1, "batch_axis": 0}, **batch)


CALLS = {
    "one call": partial(xm.r2_score, Y, P),
    "with a gradient": partial(xm.r2_score, Y, P.clone().requires_grad_()),
    "bfloat16": partial(xm.r2_score, Y.bfloat16(), P.bfloat16()),
    "fused": partial(xm.fuse(xm.r2_score), Y, P),
    "ranks": partial(xm.kendall_tau, Y, P),
    "groups": lambda **k: xm.evaluate(["r2_score"], Y, P, groups=Y < 99, **k)["r2_score"][0],
    "stream": partial(streamed, xm.r2_score, Y, P),
    "stream of rows": partial(by_rows, xm.r2_score, Y, P),
    "bootstrap": lambda **k: xm.bootstrap(xm.r2_score, Y, P, **k).estimate,
    "summary": lambda **k: xm.regression_summary(Y, P, n_predictors=1, **k).r2,
    "leave one out": partial(xm.predicted_r2_score, Y, P),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sample_weight": COS_LATITUDE}, r"sample_weight holds -4\.37114e-08 .*0 or more"),
        ({"mask": (Y > 1).to(torch.uint8) * 255}, "mask holds 255 .*only 0 and 1"),
    ],
    ids=["weight", "mask"],
)
def test_the_warning_names_the_value_at_the_callers_line(call, keywords, message):
    with pytest.warns(RuntimeWarning, match=message) as caught:
        score = call(**keywords)
    assert np.isnan(score.item() if hasattr(score, "item") else score)
    assert {warning.filename for warning in caught} == {__file__}


def test_nan_in_the_data_and_undefined_scores_need_no_explanation():
    spoilt, weights = torch.where(Y == 2, torch.nan, Y), torch.ones(8)
    for metric in (xm.r2_score, xm.mean_squared_log_error):
        assert metric(spoilt, P, sample_weight=weights).isnan()
        assert metric(Y, P, sample_weight=spoilt).isnan()
        assert metric(Y, P, sample_weight=weights * 0).isnan()
        assert np.isnan(streamed(metric, spoilt, P, sample_weight=weights))


def test_a_value_far_into_large_data_is_found_in_little_memory():
    values, weights = torch.ones(4_000_000), torch.ones(4_000_000)
    weights[-2] = -1
    tracemalloc.start()
    try:
        with pytest.warns(RuntimeWarning, match="holds -1 at index 3999998"):
            xm.mean_squared_error(values, values, sample_weight=weights)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 32e6


@pytest.mark.parametrize("options", [{"axis": 0}, {"axis": 1, "batch_axis": 0}], ids=str)
@pytest.mark.parametrize(
    ("keywords", "y_pred", "message"),
    [
        ({"sample_weight": -np.ones((2, 2))}, 1, "a weight that is negative"),
        ({}, -2, "outside a metric's domain.*above -1"),
    ],
)
def test_a_jitted_state_says_what_kind_of_value_spoilt_it(options, keywords, y_pred, message):
    metrics = xm.MetricSet([xm.mean_squared_log_error], **options)
    with jax.default_device(jax.devices("cpu")[0]):
        y_true = jnp.ones((2, 2))
        state = jax.jit(metrics.update)(metrics.init(y_true), y_true, y_true * y_pred, **keywords)
        assert np.isnan(jax.jit(metrics.compute)(state)["mean_squared_log_error"])
        with pytest.warns(RuntimeWarning, match=message):
            metrics.compute(state)


def test_a_domain_beside_a_quantile_is_explained_in_a_stream():
    @xm.metric(direction="lower")
    def mixed():
        domain = statistics.Domain("y_pred", lambda p: p < 0, "No negatives.")
        total = statistics.sum_of(lambda xp, y, p, e: p, domains=[domain])
        median = statistics.quantile_of(lambda xp, y, p, e: e, level=0.5)
        return xm.Definition(lambda xp, tally, a, b: a + b, [total, median])

    with pytest.warns(RuntimeWarning, match="y_pred holds -3 in a batch. No negatives"):
        assert np.isnan(streamed(mixed, [1, 2], [1, -3]))

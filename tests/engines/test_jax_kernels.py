"""Kernels that are called from inside `jax.jit` on the CPU."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.backends import in_xla_alone
from tests.support.catalogue import noisy
from xpmetrics._compiler.cpu import xla

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the kernels are for CPUs")
CALL = "custom_call @xpmetrics_"
Y, P = np.float32([[0, 1, 2, 3], [0, 1, 2, 4]])


def exact_r2(y_true, y_pred):
    y_true = y_true.astype(np.longdouble)
    return float(1 - ((y_true - y_pred) ** 2).mean() / y_true.var())


def streamed(metrics, y_true, y_pred):
    """Scan over the first axis."""

    def step(state, batch):
        return metrics.update(state, *batch), None

    return jax.lax.scan(step, metrics.init(y_true[0]), (y_true, y_pred))[0]


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.int32, jnp.float64])
def test_a_call_and_an_update_are_each_one_kernel(dtype):
    metrics = xm.MetricSet(["r2", "mae"])
    with jax.enable_x64(dtype == jnp.float64):
        data = jnp.asarray(Y, dtype), jnp.asarray(P, dtype)
        call, update = jax.jit(xm.r2_score), jax.jit(partial(metrics.update, metrics.init(data[0])))
        for function in (call, update):
            text = function.lower(*data).as_text()
            assert (text.count(CALL), text.count("reduce")) == (1, 0)
        for score in (call(*data), metrics.compute(update(*data))["r2"]):
            assert score.dtype == jax.dtypes.canonicalize_dtype(float)
            assert_allclose(score.item(), 0.8, rtol=jnp.finfo(score.dtype).eps)


def test_a_long_stream_keeps_more_digits_than_one_float32_has():
    y_true, y_pred = noisy((20_000, 3), offset=1e6)
    metrics = xm.MetricSet(["r2"])
    state = streamed(metrics, jnp.asarray(y_true), jnp.asarray(y_pred))
    assert_allclose(metrics.compute(state)["r2"], exact_r2(y_true, y_pred), rtol=2e-7)


def test_a_state_passes_between_a_kernel_and_xla():
    y_true, y_pred = noisy((4, 50), offset=1e6)
    metrics = xm.MetricSet(["r2"])
    state = streamed(metrics, jnp.asarray(y_true[:1]), jnp.asarray(y_pred[:1]))
    with in_xla_alone():
        state = jax.jit(partial(metrics.update))(state, y_true[1], y_pred[1])
    state = jax.jit(metrics.update)(state, y_true[2:].ravel(), y_pred[2:].ravel())
    assert_allclose(metrics.compute(state)["r2"], exact_r2(y_true, y_pred), rtol=5e-7)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_sums_that_a_float32_state_cannot_hold_give_nan(scale):
    y_true, y_pred = jnp.asarray(Y * scale), jnp.asarray(P * scale)
    assert_allclose(jax.jit(xm.r2_score)(y_true, y_pred), 0.8, rtol=1e-6)
    metrics = xm.MetricSet(["r2", "rmse"])
    scores = metrics.compute(streamed(metrics, y_true[None], y_pred[None]))
    assert np.isnan(list(scores.values())).all()


def test_a_jitted_function_can_still_be_differentiated_and_mapped():
    score, slopes = jax.jit(xm.r2_score), [0, 0, 0, -0.4]
    for derivative in (jax.grad, jax.jacfwd):
        assert_allclose(derivative(jax.checkpoint(score), 1)(Y, P), slopes, atol=1e-7)
    assert_allclose(jax.hessian(score, 1)(Y, P), -0.4 * np.eye(4), atol=1e-7)
    assert_allclose(jax.vmap(score, (None, 1))(Y, np.stack([P, Y], 1)), [0.8, 1], rtol=1e-6)
    unmapped = jax.vmap(lambda factor: factor * score(Y, P))(jnp.arange(2.0))
    assert_allclose(unmapped, [0, 0.8], rtol=1e-6)


def test_an_exported_function_needs_nothing_of_this_process():
    exported = jax.export.export(jax.jit(xm.r2_score), platforms=["cpu"])(Y, P)
    assert CALL not in exported.mlir_module()
    assert_allclose(exported.call(Y, P), 0.8, rtol=1e-6)


def test_arrays_that_jit_itself_splits_are_left_to_xla():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    score = jax.jit(xm.r2_score, in_shardings=NamedSharding(mesh, PartitionSpec("data")))
    assert CALL not in score.lower(Y, P).as_text()
    assert_allclose(score(Y, P), 0.8, rtol=1e-6)


def test_options_that_share_a_kernel_do_not_share_its_settings():
    losses = [jax.jit(partial(xm.huber_loss, delta=delta))(Y, P) for delta in (0.25, 0.75)]
    assert losses == [0.25 * (1 - 0.125) / 4, 0.75 * (1 - 0.375) / 4]


def test_a_program_is_the_same_in_another_process_so_that_jax_can_cache_it():
    lower = "jax.jit(xm.r2_score).lower(*[jax.numpy.zeros(4)] * 2).as_text()"
    script = f"import jax, xpmetrics as xm; print({lower}, end='')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == eval(lower)


def test_xla_does_the_work_if_it_refuses_the_handler(monkeypatch):
    monkeypatch.setattr(xla, "_VERSION", (99, 0))
    score = jax.jit(partial(xm.huber_loss, delta=0.125))
    assert CALL not in score.lower(Y, P).as_text()
    assert score(Y, P) == 0.125 * (1 - 0.0625) / 4

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.backends import Jax
from tests.support.catalogue import ALL_METRICS, check_everything, check_same, everything, noisy
from tests.support.exact import Exact
from tests.support.families import ORDERS
from xpmetrics._engines.jax import host
from xpmetrics._engines.jax.batch import JaxBatch


@pytest.fixture(params=["host", "XLA"])
def either_way(request, monkeypatch):
    if request.param == "XLA":
        monkeypatch.setattr(host, "_SMALL", 0)


def total_of(result):
    return sum(leaf.sum() for leaf in jax.tree.leaves(result))


def test_gradients_match_pytorch_whose_own_match_finite_differences(metric):
    y_true, y_pred = noisy((8, 2), offset=1e3)
    y_true[0], y_pred[0] = np.inf, np.nan
    arrays = (y_true, y_pred, np.arange(8, dtype=np.float32))

    def function(y_true, y_pred, weight):
        return total_of(metric.function(y_true, y_pred, sample_weight=weight))

    expected = torch.func.grad(function, (0, 1, 2))(*map(torch.tensor, arrays))
    for ours, theirs in zip(jax.grad(function, (0, 1, 2))(*arrays), expected, strict=True):
        assert np.isfinite(ours).all()
        assert_allclose(ours, theirs, atol=1e-5 * theirs.abs().max())


@pytest.mark.parametrize("shape", [(300_001,), (150_001, 2)], ids=str)
def test_gradients_of_large_inputs(shape):
    y_true, y_pred = noisy(shape, offset=100)
    found = jax.jit(jax.grad(xm.r2_score, 1))(y_true, y_pred)
    total = y_true.var(0, float) * y_true.size
    assert_allclose(found, 2 * (y_true - y_pred) / total, rtol=1e-5)


def test_gradients_are_finite_at_zero_error():
    gradient = jax.jit(jax.grad(lambda y, p: total_of(everything(y, p)), (0, 1)))
    for y_true in (jnp.arange(6.0), jnp.zeros(6)):
        assert np.isfinite(gradient(y_true, y_true)).all()


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_gradients_at_any_scale(scale):
    y_true, y_pred = jnp.array([[0.0, 1, 2, 3], [0, 1, 2, 4]]) * scale
    found = jax.grad(xm.r2_score)(y_true, y_pred) * scale
    assert_allclose(found, [-0.12, -0.04, 0.04, 0.52], rtol=1e-5)


def test_a_perfect_prediction_is_not_pushed_away():
    values = jnp.arange(4.0)
    assert not jax.grad(xm.mean_absolute_error, 1)(values, values).any()


def test_an_output_of_weight_zero_reaches_no_gradient(metric):
    y_true, y_pred = noisy((6, 2))
    y_true[0, 1] = np.nan

    def function(y_pred):
        return total_of(metric.function(y_true, y_pred, multioutput=[1, 0]))

    for gradient in (jax.grad(function)(y_pred), torch.func.grad(function)(torch.tensor(y_pred))):
        assert np.isfinite(np.array(gradient.tolist())).all()
        assert not gradient[:, 1].any()


@pytest.mark.parametrize("length", [8, 300_001])
def test_vmap(length):
    y_true, y_pred = noisy((3, length))
    expected = everything(y_true, y_pred, axis=1, multioutput="raw_values")
    check_same(jax.vmap(everything)(y_true, y_pred), expected, np.float32)


def test_constants_under_jit_keep_their_digits():
    y_true, y_pred = noisy(12, offset=1e6)
    constant = jnp.asarray(y_true)
    check_everything(jax.jit(lambda p: everything(constant, p))(y_pred), y_true, y_pred)


def test_raise_is_refused_under_jit_even_for_constants_that_xla_scores():
    values = jnp.arange(host._SMALL + 1.0)
    with pytest.raises(ValueError, match="has to read the values"):
        jax.jit(lambda: xm.r2_score(values, values, nan_policy="raise"))()


def test_bfloat16_and_matmul_precision(either_way):
    y_true, y_pred = (jnp.asarray(a, jnp.bfloat16) for a in noisy(500, offset=30))
    with jax.default_matmul_precision("bfloat16"):
        found = everything(y_true, y_pred)
    assert found["r2_score"].dtype == jnp.float32
    check_everything(found, np.float32(y_true), np.float32(y_pred))


def test_the_same_arrays_follow_the_64_bit_switch(either_way):
    values = jnp.arange(4, dtype=jnp.int32)
    for enabled, dtype in [(False, jnp.float32), (True, jnp.float64), (False, jnp.float32)]:
        with jax.enable_x64(enabled):
            assert xm.r2_score(values, values).dtype == dtype


def test_the_result_stays_on_the_device_and_two_devices_are_refused(either_way):
    here, there = (jax.device_put(jnp.arange(4.0), device) for device in jax.devices("cpu")[1:3])
    assert xm.r2_score([1, 2, 3, 4], there).device == there.device
    with pytest.raises(ValueError, match=r"y_pred.*\[2\].*y_true.*\[1\]"):
        xm.r2_score(here, there)


@pytest.mark.parametrize(
    ("dtype", "streamed"), [(jnp.float32, True), (jnp.bfloat16, False), (jnp.int32, False)]
)
def test_cpu_arrays_are_sorted_without_xla_and_stay_on_their_device(monkeypatch, dtype, streamed):
    device = jax.devices("cpu")[1]
    y_true, y_pred = (jax.device_put((a * 9).astype(dtype), device) for a in noisy(30))
    mask = np.arange(30) % 4 > 0
    monkeypatch.setattr(JaxBatch, "ordering_type", None)
    if streamed:
        accumulator = xm.Accumulator(ORDERS.metrics())
        accumulator.update(y_true, y_pred, mask=mask)
        found = accumulator.compute()
    else:
        found = xm.evaluate(ORDERS.metrics(), y_true, y_pred, mask=mask)
    exact = Exact(np.float32(y_true)[mask], np.float32(y_pred)[mask])
    for row in ORDERS.rows:
        score = found[row.key]
        assert (score.shape, score.dtype, score.device) == ((), jnp.float32, device)
        row.check(score, exact, np.float32)


@pytest.mark.parametrize("mode", [jax.disable_jit, partial(jax.transfer_guard, "disallow")])
def test_debugging_modes(either_way, mode):
    y_true, y_pred = jnp.array([[0.0, 1, 2, 3], [0, 1, 2, 4]])
    with mode():
        score = xm.r2_score(y_true, y_pred)
    assert isinstance(score, jax.Array)
    assert score.item() == pytest.approx(0.8)


def test_a_term_may_close_over_a_traced_value():
    def loss(scale):
        @xm.metric(direction="lower")
        def scaled():
            return xm.mean_of(lambda xp, y, p, e: scale * e)

        return scaled(*data)

    data = jnp.array([3.0, 5]), jnp.array([1.0, 1])
    assert jax.grad(loss)(2.0) == 3


def test_a_sorted_score_of_invalid_weights_is_nan_and_free_to_move():
    values = jnp.arange(4.0)
    with Jax("jax", has_float64=False).explains("sample_weight holds -1"):
        score = xm.median_absolute_error(values, values, sample_weight=values - 1)
    assert np.isnan(score)
    assert not score.committed


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_arrays_are_not_gathered(axis_type):
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    y_true, y_pred = noisy((300_000, 2), offset=1e5)
    sharded = jax.device_put((y_true, y_pred), NamedSharding(mesh, PartitionSpec("data")))
    check_same(everything(*sharded), everything(y_true, y_pred), np.float32)
    assert "all-gather" not in jax.jit(everything).lower(*sharded).compile().as_text()


def test_masked_outputs_on_an_explicit_mesh():
    mesh = jax.make_mesh((4,), ("outputs",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    (y_true, y_pred), mask = noisy((8, 4)), np.arange(8) % 3 > 0
    with jax.set_mesh(mesh):
        sharded = jax.device_put((y_true, y_pred), PartitionSpec(None, "outputs"))
        found = everything(*sharded, mask=mask, multioutput="raw_values")
    check_everything(jax.tree.map(np.asarray, found), y_true[mask], y_pred[mask])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the limit is for CPU arrays")
@pytest.mark.parametrize(
    ("shape", "dtype", "masked"),
    [
        ((10**8,), jnp.float32, False),
        ((10**8,), jnp.bfloat16, False),
        ((10**8,), jnp.float32, True),
        ((10**4, 10**4), jnp.float32, False),
        ((10**7, 4), jnp.float32, True),
    ],
    ids=str,
)
@pytest.mark.parametrize("function", [xm.r2_score, partial(xm.r2_score, baseline=0), everything])
@pytest.mark.thorough
def test_memory_stays_under_32_mb(function, shape, dtype, masked):
    values = jax.ShapeDtypeStruct(shape, dtype)
    mask = jax.ShapeDtypeStruct(shape[:1], bool) if masked else None
    compiled = jax.jit(function).lower(values, values, mask=mask).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 32e6


def test_an_export_serves_any_number_of_rows():
    metrics = xm.MetricSet(ALL_METRICS)

    def scores(y_true, y_pred, mask):
        state = metrics.update(metrics.init(y_true), y_true, y_pred, mask=mask)
        return everything(y_true, y_pred), metrics.compute(state)

    (rows,) = jax.export.symbolic_shape("rows")
    values, flags = jax.ShapeDtypeStruct((rows,), "f4"), jax.ShapeDtypeStruct((rows,), bool)
    exported = jax.export.export(jax.jit(scores))(values, values, flags)
    for length in (5, 40):
        (y_true, y_pred), mask = noisy(length, offset=1e3), np.arange(length) != 2
        whole, masked = exported.call(y_true, y_pred, mask)
        check_everything(whole, y_true, y_pred)
        check_everything(masked, y_true[mask], y_pred[mask])

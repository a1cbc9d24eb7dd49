import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec
from torch.testing import assert_close

import xpmetrics as xm
from tests.support import strategies as some
from tests.support.catalogue import (
    ALL_METRICS,
    CATALOGUE,
    check_everything,
    check_same,
    everything,
    noisy,
)

METRICS = xm.MetricSet(ALL_METRICS)


def in_four_parts(y_true, y_pred, sample_weight, mask):
    """Stream the samples of each part, and merge the states in a lopsided tree."""
    empty = METRICS.init(y_true)

    def add(state, part):
        return METRICS.update(state, y_true, y_pred, sample_weight=sample_weight, mask=mask == part)

    left = METRICS.merge(add(add(empty, 0), 1), empty)
    return METRICS.compute(METRICS.merge(add(empty, 3), METRICS.merge(left, add(empty, 2))))


@given(st.data())
def test_merging_any_split_equals_the_whole(backend, data):
    y_true, y_pred = data.draw(some.hostile(backend))
    weight = data.draw(some.weights())
    parts = data.draw(some.integers(0, 3))
    found = backend(in_four_parts, y_true, y_pred, sample_weight=weight, mask=parts)
    check_everything(found, y_true, y_pred, weight)


@pytest.mark.parametrize("shape", [(5,), (5, 1), (5, 3)], ids=str)
@pytest.mark.thorough
def test_the_state_keeps_its_form_and_is_not_changed_in_place(eager, shape):
    y_true, y_pred = map(eager.asarray, noisy(shape))
    empty = METRICS.init(y_true)
    updated = METRICS.update(empty, y_true, y_pred)
    from_integers = METRICS.update(updated, np.ones(shape, int), y_pred)
    for state in (updated, from_integers, METRICS.merge(updated, updated)):
        assert list(state) == list(empty)
        for name, array in state.items():
            form = empty[name]
            assert (type(array), array.shape, array.dtype) == (type(form), form.shape, form.dtype)
    assert not any(eager.to_numpy(array).any() for array in empty.values())
    assert np.isnan(eager.to_numpy(METRICS.compute(empty)["r2_score"]))


@jax.jit
def scanned(y_true, y_pred, state=None):
    def step(state, batch):
        return METRICS.update(state, *batch), None

    state = METRICS.init(y_true[0]) if state is None else state
    return jax.lax.scan(step, state, (y_true, y_pred))[0]


def check_like_repeats(found, y_true, y_pred, times):
    for row in CATALOGUE:
        if not row.uses_count:
            row.check(found[row.name], row.expected(y_true, y_pred, times), np.float32)


@pytest.mark.thorough
def test_a_million_updates_in_float32():
    y_true, y_pred = noisy(1000, offset=1e6)
    y_pred[0] += 4096
    # Sorted, so that the mean drifts all along the stream.
    order = np.argsort(y_true).repeat(1000)
    state = scanned(y_true[order, None], y_pred[order, None])
    check_like_repeats(METRICS.compute(state), y_true, y_pred, np.full(1000, 1000))


def test_a_state_that_jit_takes_for_a_constant_keeps_its_low_digits():
    metrics, ones = xm.MetricSet([xm.mean_squared_error]), jnp.ones(5)
    state = metrics._packing.unpacked(metrics.init(ones))
    state |= {name: state[name] + 2.0**26 for name in ("count.high", "weight.high")}
    state = jax.jit(lambda y, w: metrics.update(state, y, y, sample_weight=w))(ones, ones)
    for name in ("count", "weight"):
        assert float(state[f"{name}.high"]) + float(state[f"{name}.low"]) == 2**26 + 5


@pytest.mark.parametrize("asarray", [np.array, torch.tensor, jnp.array])
def test_a_state_is_two_arrays_and_one_stored_with_its_fields_apart_goes_on(asarray):
    metrics, ones = xm.MetricSet([xm.mean_squared_error]), asarray([1.0, 1.0])
    empty = metrics.init(ones)
    packed = metrics.update(empty, ones, ones + 1)
    assert len(packed) == 2
    assert not any(array.any() for array in empty.values())
    stored = metrics._packing.unpacked(packed)
    assert "count.high" in stored
    stored = metrics.update(stored, ones, ones + 3)
    assert metrics.compute(stored) == {"mean_squared_error": 5}
    assert metrics.compute(metrics.merge(packed, metrics.merge(stored, packed))) == {
        "mean_squared_error": 3
    }


@pytest.mark.thorough
def test_counts_past_two_to_the_31_in_float32():
    y_true, y_pred = noisy(6, offset=1e4)
    state = METRICS.update(METRICS.init(jnp.zeros(1)), y_true[:3], y_pred[:3])
    for _ in range(32):
        state = METRICS.merge(state, state)
    # Alone, each of these is far below the last digit of the sums.
    state = scanned(*(np.tile(a[3:], (2**20, 1)) for a in (y_true, y_pred)), state)
    fields = METRICS._packing.unpacked(state)
    assert float(fields["count.high"]) + float(fields["count.low"]) == 3 * (2**32 + 2**20)
    check_like_repeats(METRICS.compute(state), y_true, y_pred, np.repeat([2**32, 2**20], 3))


def test_merges_do_not_mistake_underflow_for_a_constant_target():
    y_true = jnp.arange(4.0)[:, None] * 1e-25
    assert np.isnan(METRICS.compute(scanned(y_true, y_true[::-1]))["r2_score"])


def four_devices(axis_type):
    return jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu"))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.thorough
def test_sharded_batches_under_jit_are_not_gathered(axis_type):
    y_true, y_pred = noisy((64, 2), offset=1e5)
    mask = np.arange(64) < 40
    batch = jax.device_put(
        (y_true, y_pred, mask), NamedSharding(four_devices(axis_type), Spec("data"))
    )

    @jax.jit
    def step(state, y_true, y_pred, mask):
        return METRICS.update(state, y_true, y_pred, mask=mask)

    state = step(METRICS.init(batch[0]), *batch)
    check_same(METRICS.compute(state), everything(y_true[:40], y_pred[:40]), np.float32)
    assert "all-gather" not in step.lower(state, *batch).compile().as_text()


def test_shard_map_with_a_scan_and_a_device_that_counts_nothing():
    y_true, y_pred = noisy((3, 16), offset=1e5)
    y_true[:, :4] += 300
    y_true[:, 12:] = np.nan
    metrics = xm.MetricSet(ALL_METRICS, nan_policy="omit")

    @jax.jit
    @jax.shard_map(mesh=four_devices(AxisType.Auto), in_specs=Spec(None, "data"), out_specs=Spec())
    def epoch(y_true, y_pred):
        def step(state, batch):
            return metrics.update(state, *batch), None

        state, _ = jax.lax.scan(step, metrics.init(y_true[0]), (y_true, y_pred))
        return metrics.all_reduce(state, axis_name="data")

    found = metrics.compute(epoch(y_true, y_pred))
    check_everything(found, y_true[:, :12].ravel(), y_pred[:, :12].ravel())
    assert "all-gather" not in epoch.lower(y_true, y_pred).compile().as_text()


@pytest.mark.thorough
def test_all_reduce_over_an_odd_number_of_mapped_states():
    y_true, y_pred = noisy((3, 5))

    def reduced(y_true, y_pred):
        state = METRICS.update(METRICS.init(y_true), y_true, y_pred)
        return METRICS.compute(METRICS.all_reduce(state, axis_name="i"))

    found = jax.vmap(reduced, axis_name="i", out_axes=None)(y_true, y_pred)
    check_everything(found, y_true.ravel(), y_pred.ravel())


@pytest.mark.parametrize("compiler", ["eager", "inductor"])
@pytest.mark.thorough
def test_twelve_updates_compile_once(compiler):
    chosen = ALL_METRICS if compiler == "eager" else [xm.r2_score]
    metrics = xm.MetricSet(chosen, multioutput=[1, 3])
    y_true, y_pred = map(torch.tensor, noisy((12, 8, 2), offset=1e5))
    mask = y_true[..., 0] > 1e5 - 1
    torch.compiler.reset()
    update = torch.compile(metrics.update, fullgraph=True, backend=compiler)
    state = metrics.init(y_true[0])
    for i in range(12):
        with torch.compiler.set_stance("fail_on_recompile" if i else "default"):
            state = update(state, y_true[i], y_pred[i].requires_grad_(), mask=mask[i])
    compute = torch.compile(metrics.compute, fullgraph=True, backend="eager")
    expected = xm.evaluate(chosen, y_true, y_pred, mask=mask, axis=(0, 1), multioutput=[1, 3])
    assert_close(compute(state), expected)
    assert not any(array.requires_grad for array in state.values())


def test_baselines_bound_and_with_each_batch(backend):
    y_true, y_pred = noisy((8, 2), offset=100)
    chosen = {
        "skill": xm.r2_score,
        "held out": partial(xm.r2_score, baseline=[100.5, 99]),
        "mse": xm.mean_squared_error,
    }
    metrics = xm.MetricSet(chosen, nan_policy="omit")
    forecast = np.roll(y_true, 1, axis=0)
    forecast[0] = np.nan

    def streamed(y_true, y_pred, baseline):
        state = metrics.init(y_true, baseline=baseline)
        for rows in (np.s_[:3, :], np.s_[3:, :]):
            state = metrics.update(state, y_true[rows], y_pred[rows], baseline=baseline[rows])
        return metrics.compute(state)

    expected = xm.evaluate(chosen, y_true, y_pred, baseline=forecast, nan_policy="omit")
    assert backend(streamed, y_true, y_pred, baseline=forecast) == pytest.approx(expected, rel=1e-5)


def test_survives_pickle():
    metrics = pickle.loads(pickle.dumps(METRICS))
    y_true, y_pred = noisy(6)
    state = metrics.update(METRICS.init(y_true), y_true, y_pred)
    check_everything(metrics.compute(state), y_true, y_pred)


def test_misuse_is_refused():
    values = np.ones((4, 2))
    state = METRICS.init(values)
    with pytest.raises(TypeError, match="state must come from"):
        METRICS.update(values, values, state)
    with pytest.raises(ValueError, match="state belongs to other metrics"):
        xm.MetricSet([xm.r2_score]).compute(state)
    with pytest.raises(ValueError, match=r"outputs of shape \(3,\), but the stream has \(2,\)"):
        METRICS.merge(state, METRICS.init(np.ones((4, 3))))
    with pytest.raises(TypeError, match="Give `init` an example batch"):
        METRICS.update(state, torch.ones(4, 2), values)
    with pytest.raises(TypeError, match="began without one"):
        METRICS.update(state, values, values, baseline=values)
    with pytest.raises(TypeError, match="Combine other states with `merge`"):
        METRICS.all_reduce(state)
    with pytest.raises(TypeError, match="takes axis_name"):
        METRICS.all_reduce(METRICS.init(jnp.ones(2)))


@pytest.mark.parametrize("prepare", [lambda metric: metric, xm.fuse], ids=["plain", "fused"])
def test_batches_of_one_shape_whose_other_arrays_broadcast_differently(prepare):
    y_true, y_pred = noisy((6, 2), np.float64)
    metrics = xm.MetricSet([prepare(xm.r2_score)], axis=0)
    for rows, columns in ((1, 1), (6, 2)):
        arrays = {"baseline": y_pred[:rows] / 2, "sample_weight": abs(y_true[:, :columns])}
        state = metrics.init(y_true, baseline=y_true)
        for _ in range(40):  # enough to be recorded
            state = metrics.update(state, y_true, y_pred, **arrays)
        residual, total = (
            np.sum(arrays["sample_weight"] * (y_true - other) ** 2, axis=0)
            for other in (y_pred, arrays["baseline"])
        )
        expected = np.mean(1 - residual / total)
        assert metrics.compute(state)["r2_score"] == pytest.approx(expected, rel=1e-12)

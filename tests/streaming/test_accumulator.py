import copy
import tracemalloc
from functools import partial
from itertools import pairwise, product

import dask.array
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import xpmetrics as xm
from tests.support import strategies as some
from tests.support.catalogue import ALL_METRICS, check_everything, check_same, everything, noisy

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call


def filled(*batches, metrics=ALL_METRICS, **options):
    accumulator = xm.Accumulator(metrics, **options)
    for batch in batches:
        accumulator.update(*batch)
    return accumulator


@given(st.data())
def test_any_split_order_and_merge_tree_equals_the_whole(eager, data):
    y_true, y_pred = data.draw(some.hostile(eager))
    weight = data.draw(some.weights())
    # Few lengths, for JAX compiles each.
    lengths = data.draw(st.permutations([0, 0, 1, 1, 2, 2, 2, 4]))
    cuts = data.draw(st.permutations(list(pairwise(np.cumsum([0, *lengths]).tolist()))))
    owners = [data.draw(st.integers(0, 3)) for _ in cuts]
    merges = [data.draw(st.integers(0, last)) for last in (2, 1, 0)]

    def streamed(y_true, y_pred, sample_weight):
        accumulators = [xm.Accumulator(ALL_METRICS) for _ in range(4)]
        for (start, stop), owner in zip(cuts, owners, strict=True):
            rows = slice(start, stop) if stop > start else slice(0, 0)
            accumulators[owner].update(
                y_true[rows], y_pred[rows], sample_weight=sample_weight[rows]
            )
        for into in merges:
            other = accumulators.pop()
            accumulators[into].merge(other)
        return accumulators[0].compute()

    check_everything(eager(streamed, y_true, y_pred, sample_weight=weight), y_true, y_pred, weight)


def test_one_row_at_a_time_with_empty_batches_between(eager):
    def streamed(y_true, y_pred):
        rows = [cut for i in range(4) for cut in (slice(0, 0), slice(i, i + 1))]
        return filled(*[(y_true[cut], y_pred[cut]) for cut in rows], ([], [])).compute()

    found = eager(streamed, np.float32([0, 1, 2, 3]), np.float32([0, 1, 2, 4]))["r2_score"]
    assert found == pytest.approx(0.8, abs=1e-6)
    assert found.dtype == (np.float64 if eager.is_host else np.float32)


@pytest.mark.long
@pytest.mark.thorough
def test_a_running_sum_does_not_stall(eager):
    def streamed(zero, one):
        batches = [(zero, one * 4096), *[(zero, one)] * 1000]
        return filled(*batches, metrics=[xm.sum_of_squares]).compute()["sum_of_squares"].residual

    assert eager(streamed, np.float32([0]), np.float32([1])) == 16778216


def test_padded_sequences_of_varying_length(eager):
    y_true, y_pred = noisy((4, 9, 2), offset=1e4)
    mask = np.arange(9) < np.array([[3], [5], [9], [1]])
    y_true[~mask] = np.nan

    def streamed(y_true, y_pred, mask):
        accumulator = xm.Accumulator(ALL_METRICS, axis=(0, 1), multioutput="raw_values")
        for cut in (np.s_[:2, :5, ...], np.s_[2:, :, ...]):
            accumulator.update(y_true[cut], y_pred[cut], mask=mask[cut])
        return accumulator.compute()

    check_everything(eager(streamed, y_true, y_pred, mask=mask), y_true[mask], y_pred[mask])


@pytest.mark.parametrize("asarray", [np.asarray, torch.tensor, jnp.asarray])
@pytest.mark.thorough
def test_batches_of_every_kind_in_one_long_stream(asarray):
    y_true, y_pred = noisy((450_000, 2), offset=1e3)
    weight = np.ones(len(y_true), np.float32)
    accumulator = xm.Accumulator(ALL_METRICS)
    start = 0
    for i, length in enumerate([250] * 600 + [100_000] + [1000] * 200):
        rows = slice(start, start := start + length)
        # A weight may be absent, have a row for each sample, or broadcast.
        weights = [None, asarray(weight[rows] * 2), asarray(np.float32([3]))][i % 3]
        weight[rows] = 1 + i % 3
        accumulator.update(asarray(y_true[rows]), asarray(y_pred[rows]), sample_weight=weights)
    check_same(accumulator.compute(), everything(y_true, y_pred, sample_weight=weight), np.float32)


@pytest.mark.parametrize(
    ("bound", "shape"), [*product([False, True], [(2,), (1, 2)]), (False, (2, 2))], ids=str
)
def test_baselines_that_look_like_a_batch(bound, shape):
    y_true, y_pred = noisy((3, 2, 2))
    baseline = noisy(shape, seed=1)[0]
    accumulator = xm.Accumulator([partial(xm.r2_score, baseline=baseline) if bound else "r2_score"])
    for batch in zip(y_true, y_pred, strict=True):
        accumulator.update(*batch, baseline=None if bound else baseline)
    expected = xm.r2_score(
        y_true, y_pred, axis=(0, 1), baseline=np.broadcast_to(baseline, (3, 2, 2))
    )
    assert accumulator.compute()["r2_score"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("asarray", [np.array, torch.tensor])
def test_the_caller_may_reuse_its_buffers(asarray):
    y_true, y_pred = noisy((5, 4))
    buffers = asarray(y_true[0]), asarray(y_pred[0])
    accumulator = xm.Accumulator(ALL_METRICS)
    for batch in zip(y_true, y_pred, strict=True):
        buffers[0][:], buffers[1][:] = map(asarray, batch)
        accumulator.update(*buffers)
    buffers[0][:] = np.nan
    check_everything(accumulator.compute(), y_true.ravel(), y_pred.ravel())


def test_batches_that_are_not_plain_memory():
    y_true, y_pred = noisy((6, 2))
    negated = torch.complex(torch.zeros(6, 2), -torch.tensor(y_true)).conj().imag
    strided = torch.tensor(y_pred.T.copy()).T
    accumulator = filled(
        *[(y_true.astype(object), np.asfortranarray(y_pred))] * 2,
        *[(y_true.astype(">f4")[::-1], y_pred[::-1])] * 2,
        (torch.tensor(y_true), strided),
        (negated, strided),
    )
    expected = everything(np.tile(y_true, (6, 1)), np.tile(y_pred, (6, 1)))
    check_same(accumulator.compute(), expected, np.float32)


def test_jax_batches_may_be_donated_afterwards():
    y_true, y_pred = noisy(6)
    batch = jnp.asarray(y_true), jnp.asarray(y_pred)
    accumulator = filled(batch)
    jax.jit(lambda a, b: (a + 1, b + 1), donate_argnums=(0, 1))(*batch)
    check_everything(accumulator.compute(), y_true, y_pred)


@pytest.mark.parametrize("length", [8, 40_000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_across_gradient_modes_and_autocast(length, dtype):
    y_true, y_pred = map(torch.tensor, noisy((8, length)))
    y_true, y_pred = y_true.half(), y_pred.to(dtype)
    modes = [torch.inference_mode, torch.enable_grad, torch.no_grad, partial(torch.autocast, "cpu")]
    accumulator = xm.Accumulator(ALL_METRICS)
    for i, mode in enumerate(modes * 2):
        with mode():
            accumulator.update(y_true[i] * 1, y_pred[i].clone().requires_grad_() * 1)
            score = accumulator.compute()["r2_score"]
        assert not score.requires_grad
    check_same(accumulator.compute(), everything(y_true, y_pred, axis=None), np.float32)


def test_casting_the_model_does_not_reach_its_accumulator():
    model = torch.nn.Linear(1, 1)
    model.accumulator = xm.Accumulator([xm.mean_squared_error])
    for _ in range(1000):
        model.to(torch.bfloat16).accumulator.update(
            torch.zeros(1).bfloat16(), torch.ones(1).bfloat16()
        )
    assert model.accumulator.compute()["mean_squared_error"] == 1


def test_computing_changes_nothing():
    batches = list(zip(*noisy((300, 700), offset=50), strict=True))
    watched = xm.Accumulator(ALL_METRICS)
    for batch in batches:
        watched.update(*batch)
        watched.compute()
    assert watched.state_dict() == filled(*batches).state_dict()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool], ids=str)
@pytest.mark.parametrize("length", [3, 3_000])
def test_wide_and_strided_batches_past_the_recording_of_their_merge(dtype, length):
    y_true, y_pred = (torch.tensor(a).round().to(dtype) for a in noisy((length, 40, 8), offset=1))
    accumulator, metrics = xm.Accumulator([xm.sum_of_squares]), xm.MetricSet([xm.sum_of_squares])
    state = metrics.init(y_true[:, 0].T)
    for i in range(40):
        batch = y_true[:, i].T, y_pred[:, i].T
        accumulator.update(*batch)
        state = metrics.update(state, *batch)
    expected = y_true.double().var((1, 2), correction=0).numpy() * 320
    for found in (accumulator.compute(), metrics.compute(state)):
        assert found["sum_of_squares"].total.numpy() == pytest.approx(expected, rel=1e-6)


def test_memory_stays_flat():
    batch = noisy(1)
    accumulator = xm.Accumulator(ALL_METRICS)
    for _ in range(40_000):  # the process records its arithmetic once
        accumulator.update(*batch)
    tracemalloc.start()
    try:
        for _ in range(50_000):
            accumulator.update(*batch)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1e6  # keeping every batch would take 15 MB


GOOD = torch.tensor([[0.0, 1], [2, 5]])


@pytest.mark.parametrize(
    ("batch", "keywords", "error", "message"),
    [
        ((GOOD, GOOD[:1]), {}, ValueError, "never broadcast"),
        ((GOOD[:0], GOOD), {}, ValueError, "y_true is empty"),
        (
            (GOOD[:, 0], GOOD[:, 0]),
            {},
            ValueError,
            r"outputs of shape \(\), but the stream has \(2,\)",
        ),
        ((GOOD, GOOD), {"mask": torch.ones(3)}, ValueError, "mask has shape"),
        ((GOOD, GOOD), {"baseline": GOOD}, TypeError, "began without one"),
        ((GOOD, GOOD * 1j), {}, TypeError, "complex"),
        ((GOOD, GOOD.to_sparse()), {}, TypeError, "sparse"),
        ((GOOD.to("meta"),) * 2, {}, ValueError, "meta but the state is on cpu"),
        ((jnp.ones((2, 2)),) * 2, {}, TypeError, "jax array but the state is a torch"),
    ],
)
def test_a_refused_batch_changes_nothing(batch, keywords, error, message):
    accumulator = filled((GOOD, GOOD + 1), (GOOD, GOOD - 2))
    before = accumulator.state_dict()
    with pytest.raises(error, match=message):
        accumulator.update(*batch, **keywords)
    assert accumulator.state_dict() == before


def test_raise_refuses_the_batch_itself_even_the_first(eager):
    if not eager.can_read:
        pytest.skip("values cannot be read")
    accumulator = xm.Accumulator([xm.mean_absolute_error], nan_policy="raise")
    good, bad = (eager.asarray(np.float32(values)) for values in ([1, 2], [1, np.nan]))
    for _ in range(2):
        before = accumulator.state_dict()
        with pytest.raises(ValueError, match="y_pred holds nan at index 1"):
            accumulator.update(good, bad)
        assert accumulator.state_dict() == before
        accumulator.update(good, good + 3)
    assert eager.to_numpy(accumulator.compute()["mean_absolute_error"]) == 3


def test_an_invalid_value_gives_nan_until_reset(eager):
    values = eager.asarray(np.float32([1, 2]))
    accumulator = xm.Accumulator([xm.mean_absolute_error])
    accumulator.update(values, values, sample_weight=values - 2)
    accumulator.update(values, values, sample_weight=values)
    with eager.explains("sample_weight holds -1 in a batch"):
        assert np.isnan(eager.to_numpy(accumulator.compute()["mean_absolute_error"]))
    accumulator.reset()
    accumulator.update([[1, 2]], [[2, 5]])
    assert accumulator.compute() == {"mean_absolute_error": 2}


@pytest.mark.parametrize("multioutput", [None, "raw_values", [1, 2]])
def test_no_samples_give_nan(multioutput):
    for score in filled(multioutput=multioutput).compute().values():
        assert np.isnan(score).all()


def test_host_batches_and_accumulators_join_a_library():
    y_true, y_pred = noisy((5, 4), np.float64, offset=1e3)
    accumulator = filled(
        (y_true[0], y_pred[0]),
        (pd.Series(y_true[1]), y_pred[1].tolist()),
        (torch.tensor(y_true[2]), torch.tensor(y_pred[2, :, None])),
        (y_true[3, :, None], y_pred[3, :, None]),
    )
    with jax.enable_x64():
        other = filled((jnp.asarray(y_true[4]), jnp.asarray(y_pred[4])))
        before = other.state_dict()
        assert accumulator.merge(other) is accumulator
        assert other.state_dict() == before
    found = accumulator.compute()
    assert found["r2_score"].dtype == torch.float64
    check_everything(found, y_true.ravel(), y_pred.ravel())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda a: filled().merge(a)])
def test_a_duplicate_goes_its_own_way(duplicate):
    original = filled((GOOD, GOOD + 1))
    twin = duplicate(original)
    twin.update(GOOD, GOOD + 3)
    original.update(GOOD, GOOD + 1)
    assert [a.compute()["mean_absolute_error"] for a in (original, twin)] == [1, 2]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (xm.r2_score, xm.mean_squared_error),
        (xm.mean_squared_error, xm.root_mean_squared_error),
        (
            partial(xm.adjusted_r2_score, n_predictors=1),
            partial(xm.adjusted_r2_score, n_predictors=2),
        ),
        (partial(xm.r2_score, baseline=[1, 2]), partial(xm.r2_score, baseline=[1, 3])),
    ],
)
def test_merging_different_metrics_is_refused(ours, theirs):
    with pytest.raises(ValueError, match="other has the metrics"):
        filled(metrics={"m": ours}).merge(filled(metrics={"m": theirs}))


def test_merging_across_jax_devices():
    y_true, y_pred = noisy((2, 4))
    devices = jax.devices("cpu")[1:3]
    ours, theirs = (filled(jax.device_put((y_true[i], y_pred[i]), devices[i])) for i in range(2))
    found = ours.merge(theirs).compute()
    assert found["r2_score"].device == devices[0]
    check_everything(found, y_true.ravel(), y_pred.ravel())


def test_merging_different_outputs_is_refused():
    with pytest.raises(ValueError, match="outputs of shape"):
        filled((GOOD, GOOD)).merge(filled((GOOD[0], GOOD[0])))


def test_arrays_that_cannot_be_streamed_are_refused():
    with pytest.raises(TypeError, match="Use MetricSet there"):
        jax.jit(filled().update)(jnp.ones(2), jnp.ones(2))
    with pytest.raises(TypeError, match="Pass them whole"):
        filled().update(dask.array.ones(2), dask.array.ones(2))


def test_a_bound_baseline_with_rows_is_refused():
    with pytest.raises(ValueError, match="would serve every batch"):
        filled((GOOD, GOOD), metrics=[partial(xm.r2_score, baseline=GOOD)])


@pytest.mark.parametrize("asarray", [np.array, torch.tensor])
def test_bound_arrays_are_copied(asarray):
    baseline, weights = asarray([1.0, 2]), asarray([1.0, 3])
    expected = xm.r2_score(GOOD, GOOD + 1, baseline=baseline, multioutput=weights)
    metrics = [partial(xm.r2_score, baseline=baseline)]
    accumulator = filled((GOOD, GOOD + 1), metrics=metrics, multioutput=weights)
    baseline += 5
    weights += 5
    assert accumulator.compute()["r2_score"] == expected


def test_labels_in_another_order_are_refused_across_batches_merges_and_checkpoints():
    frame = pd.DataFrame({"a": [0, 1], "b": [5, 9]})
    swapped = frame[["b", "a"]]
    accumulator, resumed = filled((frame, frame + 1)), filled()
    resumed.load_state_dict(accumulator.state_dict())
    for stream in (accumulator, resumed):
        with pytest.raises(ValueError, match="the same labels on axis 1 in different orders"):
            stream.update(swapped, swapped)
        with pytest.raises(ValueError, match="the same labels on axis 1 in different orders"):
            stream.merge(filled((swapped, swapped)))
    assert accumulator.state_dict() == filled((frame, frame + 1)).state_dict()
    with pytest.raises(ValueError, match="y_true and multioutput"):
        filled((frame, frame), multioutput=swapped.var())


def test_a_tensor_that_one_metric_binds_takes_host_batches_to_pytorch():
    y_true = np.arange(1.0, 8)
    scaled = partial(xm.mean_absolute_scaled_error, y_train=torch.tensor([0.0, 2, 4]))
    accumulator = xm.Accumulator({"scaled": scaled, "mae": "mae"})
    accumulator.update(y_true, y_true + 0.5)
    accumulator.load_state_dict(accumulator.merge(accumulator).state_dict())
    accumulator.update(y_true, y_true + 2)
    assert accumulator.compute() == {"scaled": torch.tensor(0.5), "mae": torch.tensor(1.0)}

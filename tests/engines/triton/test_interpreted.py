"""The CUDA kernels and their launches, in Triton's interpreter. The laws run there too."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.profiler import profile
from torch.testing import assert_close

import xpmetrics as xm
from tests.support.backends import afresh, without_kernels
from tests.support.catalogue import ALL_METRICS, check_everything, everything, noisy
from tests.support.exact import Exact
from tests.support.layouts import calls
from xpmetrics._compiler.cuda import kernels, source, tiles
from xpmetrics._engines.torch import constants, cuda, engine

pytestmark = pytest.mark.interpreted
METRICS = ["r2_score", "mean_absolute_error"]
# These allocate, or make another view. Anything else would be one more launch on a card.
FREE = ("empty", "view", "select", "unbind", "as_strided", "detach", "split", "slice", "reshape")
FREE += ("resolve_neg", "lift_fresh", "narrow", "alias", "aten::to")


def tensors(*arguments, **keywords):
    return [torch.tensor(a) for a in noisy(*arguments, **keywords)]


def on_host(scores):
    return torch.utils._pytree.tree_map(lambda score: score.detach().numpy(), scores)


@pytest.fixture
def launches(card):
    """Runs some work again, and returns its kernels and any operations of PyTorch's own."""

    def count(work):
        work()
        with mock.patch.object(card, "launch", wraps=card.launch) as launch, profile() as record:
            work()
        names = {event.name for event in record.events() if event.name.startswith("aten::")}
        return launch.call_count, {n for n in names if not any(word in n for word in FREE)}

    return count


def in_wide_tiles():
    """The interpreter's time goes by the number of programs."""
    return mock.patch.object(tiles, "_ENOUGH_PROGRAMS", 8)


@contextmanager
def in_tiny_pieces():
    with (
        in_wide_tiles(),
        mock.patch.object(tiles, "_LEAST_PIECE", 1),
        mock.patch.multiple(kernels, _TILES_READ_ONCE=2, _TILES_READ_AGAIN=1),
        afresh(),
    ):
        kernels._text.cache_clear()
        yield
    kernels._text.cache_clear()


@pytest.mark.parametrize(("shape", "expected"), [((256,), 1), ((64, 12), 1), ((20_000,), 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_each_interface_takes_at_most_two_launches(launches, shape, expected, dtype):
    y, p = (each.to(dtype) for each in tensors(shape))
    mask = y > -2
    assert launches(lambda: xm.r2_score(y, p)) == (expected, set())
    assert launches(lambda: xm.evaluate(METRICS, y, p, mask=mask, axis=0)) == (expected, set())
    accumulator, metrics = xm.Accumulator(METRICS), xm.MetricSet(METRICS)
    assert launches(lambda: accumulator.update(y, p)) == (expected, set())
    assert launches(accumulator.compute) == (1, set())
    state = metrics.update(metrics.init(y), y, p)
    assert launches(lambda: metrics.update(state, y, p)) == (expected, set())
    assert launches(lambda: metrics.compute(state)) == (1, set())
    score, seed = xm.r2_score(y, p.requires_grad_()), torch.ones(())
    assert launches(lambda: torch.autograd.grad(score, p, seed, retain_graph=True)) == (1, set())


def test_host_data_output_weights_and_any_axes_reach_a_kernel(launches):
    y, p = tensors((4, 3, 5, 6))
    mask = y[:, :1] > -1
    by_channel = partial(xm.r2_score, y, p, axis=(0, 2, 3), mask=mask)
    assert launches(by_channel) == (2, set())
    weights = torch.tensor([1.0, 2, 3], dtype=torch.float64)
    assert launches(partial(by_channel, multioutput=weights)) == (2, set())
    assert launches(partial(by_channel, mask=mask.numpy()))[0] == 2
    assert launches(partial(xm.crps_gaussian, y, p, std=0.5, axis=None)) == (1, set())


def test_a_bound_host_array_is_uploaded_once(launches):
    y, p = tensors(50)
    scaled = partial(xm.mean_absolute_scaled_error, y_train=np.arange(9.0) * 2)
    accumulator = xm.Accumulator([scaled])
    assert launches(lambda: accumulator.update(y, p)) == (1, set())
    expected = float(Exact(y.numpy(), p.numpy()).mae()) / 2
    assert accumulator.compute()["mean_absolute_scaled_error"].item() == pytest.approx(expected)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i2"])
@settings(max_examples=10, deadline=None)
@given(data=st.data())
def test_any_layout_gives_the_plain_values_and_gradients(dtype, data):
    y_true, y_pred, keywords = data.draw(calls(dtype, steps=(1, 1, 1, 2, 0), misalignments=[0]))
    arrays = {"y_true": y_true, "y_pred": y_pred, **keywords}
    arrays |= {k: torch.from_numpy(a) for k, a in arrays.items() if isinstance(a, np.ndarray)}
    wanted = [a.requires_grad_() for a in arrays.values() if torch.is_tensor(a) and dtype == "f8"]

    def run():
        scores = xm.evaluate(["r2_score", "root_mean_squared_error"], **arrays)
        loss = scores["root_mean_squared_error"]
        seed = 1 + torch.arange(loss.numel()).reshape(loss.shape)
        return scores, wanted and torch.autograd.grad((loss * seed).sum(), wanted[:2])

    with without_kernels():
        expected = run()
    with in_tiny_pieces():
        assert_close(
            run(), expected, rtol=1e-12 if "8" in dtype else 2e-7, atol=1e-12, equal_nan=True
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("masked", [False, True])
def test_many_blocks_and_pieces_are_exact_and_give_the_same_bits_again(dtype, masked):
    y_true, y_pred = noisy(37, dtype, offset=1e6)
    mask, times = np.arange(37) % 5 > 0 if masked else np.ones(37, bool), 700
    y, p, repeated = (torch.tensor(np.tile(a, times)) for a in (y_true, y_pred, mask))
    keywords = {"mask": repeated} if masked else {}
    with in_tiny_pieces():
        first, second = (on_host(everything(y, p, **keywords)) for _ in range(2))
    np.testing.assert_equal(first, second)
    exact = Exact(y_true, y_pred, mask * float(times))
    tolerance = 1e-12 if dtype == np.float64 else 1e-7
    assert first["r2_score"] == pytest.approx(float(exact.r2()), rel=tolerance)
    assert first["sum_of_squares"] == pytest.approx(exact.sum_of_squares(), rel=tolerance)


@pytest.mark.parametrize(("shape", "axis"), [((3, 1100), 0), ((3, 8300), 0), ((520, 3), 1)])
@pytest.mark.parametrize("multioutput", ["raw_values", "variance_weighted"])
def test_many_outputs(shape, axis, multioutput):
    y, p = tensors(shape, np.float64)
    p.requires_grad_()

    def run():
        scores = xm.r2_score(y, p, axis=axis, multioutput=multioutput)
        return scores, torch.autograd.grad(scores.sum(), p)

    with without_kernels():
        expected = run()
    with in_wide_tiles():
        assert_close(run(), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ALL_METRICS)
def test_gradients_of_all_inputs_are_the_plain_ones(name):
    y, p = tensors((9, 2), np.float64, offset=1e4)
    inputs = [each.requires_grad_() for each in (y, p, (y[:, 0] - p[:, 1]).abs())]

    def gradients():
        score = ALL_METRICS[name](*inputs[:2], sample_weight=inputs[2])
        return torch.autograd.grad(
            (sum(score) if isinstance(score, tuple) else score).sum(), inputs
        )

    with without_kernels():
        expected = gradients()
    assert_close(gradients(), expected, rtol=1e-10, atol=1e-10)


def test_resamples_reach_a_kernel_and_give_the_plain_interval(card):
    run = partial(xm.bootstrap, xm.r2_score, *tensors(12, np.float64), n_resamples=40, rng=0)
    with without_kernels():
        expected = run()
    with mock.patch.object(card, "launch", wraps=card.launch) as launch:
        found = run()
    assert launch.called
    assert_close((found.low, found.high), (expected.low, expected.high), rtol=1e-12, atol=0)


def test_offsets_beyond_32_bits():
    # Pages that are never touched take no memory.
    apart = torch.from_numpy(np.zeros(3 * 2**31 + 1, np.int8))[:: 2**31]
    apart[:] = torch.tensor([0, 1, 2, 4])
    assert xm.r2_score(torch.arange(4.0), apart).item() == pytest.approx(0.8)


def test_new_lengths_and_options_need_no_new_kernel(card):
    def texts(length, delta):
        y, p = tensors(length)
        with mock.patch.object(card, "launch", wraps=card.launch) as launch:
            xm.huber_loss(y[1:], p.requires_grad_()[1:], delta=delta).backward()
        return {call.args[0] for call in launch.call_args_list}

    assert len(first := texts(300, 0.3)) == 2
    assert texts(2, 0.7) == texts(17, 1.3) == texts(9001, 3.0) == first


def test_a_fused_metric_of_the_user(launches):
    @xm.metric(direction="lower")
    def angular():
        return xm.mean_of(lambda xp, y, p, e: xp.round(xp.atan2(e, y) * 9) + xp.sin(-e) ** 10)

    y, p = tensors(40, np.float64)
    expected = np.mean(
        np.round(np.arctan2((y - p).numpy(), y.numpy()) * 9) + np.sin((p - y).numpy()) ** 10
    )
    assert launches(lambda: angular(y, p))[0] == 0
    assert launches(lambda: xm.fuse(angular)(y, p)) == (1, set())
    assert xm.fuse(angular)(y, p).item() == pytest.approx(expected, rel=1e-12)


def test_if_triton_fails_it_warns_once_and_no_batch_is_lost(card, monkeypatch):
    y, p = tensors((3, 20))
    accumulator = xm.Accumulator(ALL_METRICS)
    accumulator.update(y[0], p[0])
    with monkeypatch.context() as patch:
        patch.setattr(card, "is_usable", True)
        patch.setattr(source, "load", mock.Mock(side_effect=RuntimeError("no C compiler")))
        with pytest.warns(RuntimeWarning, match="Triton cannot run.*no C compiler") as warned:
            found = [
                accumulator.update(y[1], p[1]),
                accumulator.update(y[2], p[2]),
                everything(y, p, axis=None),
            ]
        assert len(warned) == 1
        for scores in (found[2], accumulator.compute()):
            check_everything(on_host(scores), y.numpy().ravel(), p.numpy().ravel())


class Graph:
    """Stands in for a CUDA graph: it records launches, and keeps the memory that they use."""

    def __init__(self, card):
        self.card, self.launches, self.memory = card, [], []

    @contextmanager
    def capture(self):
        def record(*launch):
            return self.launches.append(launch) is None

        def keep(shape, new_state=self.card.new_state):
            self.memory.append(new_state(shape))
            return self.memory[-1]

        with (
            mock.patch.multiple(self.card, launch=record, new_state=keep),
            mock.patch.object(constants, "is_capturing", bool),
            mock.patch.object(cuda, "is_capturing", bool),
            mock.patch.object(engine, "is_capturing", bool),
        ):
            yield

    def replay(self):
        for launch in self.launches:
            self.card.launch(*launch)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_captured_update_counts_each_replay_beside_other_batches(card, mode):
    (y, p), graph = tensors((4, 20), offset=1e4), Graph(card)
    buffers, accumulator = (y[0].clone(), p[0].clone()), xm.Accumulator(ALL_METRICS)
    with mode():
        accumulator.update(*buffers)
    accumulator.reset()
    with graph.capture():
        accumulator.update(*buffers)
    for _ in range(2):
        assert accumulator.compute()["r2_score"].isnan()
        for i in range(3):
            buffers[0][:], buffers[1][:] = y[i], p[i]
            graph.replay()
        accumulator.update(y[3], p[3])
        restored = xm.Accumulator(ALL_METRICS)
        restored.load_state_dict(accumulator.state_dict())
        for scores in (on_host(accumulator.compute()), restored.compute()):
            check_everything(scores, y.numpy().ravel(), p.numpy().ravel())
        accumulator.reset()


@pytest.mark.parametrize(
    ("metric", "updates"), [("r2_score", 0), ("kendall_tau", 0), ("kendall_tau", 2)]
)
def test_an_update_that_replays_would_lose_is_refused(card, metric, updates):
    (y, p), accumulator = tensors(20), xm.Accumulator([metric])
    for _ in range(updates):
        accumulator.update(y, p)
    before = accumulator.state_dict()
    with Graph(card).capture(), pytest.raises(RuntimeError, match="cannot be captured"):
        accumulator.update(y, p)
    assert accumulator.state_dict() == before


@pytest.mark.parametrize("method", ["compute", "reset"])
@pytest.mark.parametrize("metric", ["r2_score", "median_absolute_error"])
def test_only_an_update_can_be_captured(card, method, metric):
    accumulator = xm.Accumulator([metric])
    accumulator.update(*tensors(20))
    with Graph(card).capture(), pytest.raises(RuntimeError, match=f"`{method}` cannot be captured"):
        getattr(accumulator, method)()


def test_other_samples_must_fit_a_captured_batch(card):
    (y, p), accumulator, graph = tensors((7, 3)), xm.Accumulator(["r2"]), Graph(card)
    accumulator.update(y, p)
    accumulator.reset()
    with graph.capture():
        accumulator.update(y, p)
    graph.replay()
    narrow = xm.Accumulator(["r2"])
    narrow.update(y[:, :2], p[:, :2])
    for refused in (
        partial(accumulator.update, y[:, :2], p[:, :2]),
        partial(accumulator.merge, narrow),
        partial(accumulator.load_state_dict, narrow.state_dict()),
    ):
        with pytest.raises(ValueError, match="outputs of shape"):
            refused()
    with Graph(card).capture(), pytest.raises(RuntimeError, match="`merge` cannot be captured"):
        xm.Accumulator(["r2"]).merge(accumulator)
    assert_close(accumulator.compute()["r2"], xm.r2_score(y, p))

"""What only a card can show. Every law runs on it too, through the CUDA back ends."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import xpmetrics as xm
from tests.support.catalogue import ALL_METRICS, check_everything, noisy
from tests.support.families import FIXED_SIZE

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
Y, P = noisy((5, 300), offset=1e4)
MASK = np.arange(Y.size).reshape(Y.shape) % 7 > 0


def on_card(*arrays):
    return [torch.tensor(array, device="cuda") for array in arrays]


def check(scores):
    scores = torch.utils._pytree.tree_map(torch.Tensor.item, scores)
    check_everything(scores, Y.ravel(), P.ravel(), MASK.ravel())


@pytest.mark.parametrize("shape", [(300,), (2_000_003,), (70_001, 7), (50, 9000)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_kernels_agree_with_the_cpu_and_give_the_same_bits_again(shape, dtype):
    data = [torch.tensor(a).to(dtype) for a in noisy(shape, offset=9)]

    def run(y_true, y_pred):
        score = xm.r2_score(y_true, y_pred.requires_grad_(), mask=y_true > 7, axis=0)
        assert score.grad_fn.name() == "CompiledScoresBackward"
        return score, *torch.autograd.grad(score, y_pred)

    first, *others = [run(*[each.cuda() for each in data]) for _ in range(5)]
    assert_close(others, [first] * 4, rtol=0, atol=0)
    assert_close(first, run(*data), check_device=False)


@pytest.mark.parametrize("name", FIXED_SIZE)
def test_each_metric_and_its_gradient_agree_with_the_cpu_over_many_pieces(name):
    function, prepare = FIXED_SIZE[name]

    def run(device):
        y_true, y_pred = (torch.tensor(a, device=device) for a in prepare(*noisy(70_001, "f8", 3)))
        score = function(y_true, y_pred.requires_grad_())
        score = torch.stack(score) if isinstance(score, tuple) else score
        if score.requires_grad:
            (score.sum() * len(y_true)).backward()
        return score, y_pred.grad

    assert_close(run("cuda"), run("cpu"), rtol=1e-10, atol=1e-10, check_device=False)


def test_offsets_beyond_32_bits():
    y_true = torch.zeros(2**31 + 5, dtype=torch.int8, device="cuda")
    y_true[-1] = 7
    assert xm.max_error(y_true, y_true[:1].expand_as(y_true)).item() == 7


def test_threads_on_streams_of_their_own_share_a_kernel():
    def run(error):
        with torch.cuda.stream(torch.cuda.Stream()):
            y_true = torch.zeros(10**6, device="cuda")
            y_pred = y_true + error
            found = [xm.mean_absolute_error(y_true, y_pred) for _ in range(200)]
            return set(torch.stack(found).tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(8))) == [{error} for error in range(8)]


def test_kernels_follow_the_current_stream_and_the_device_of_the_tensors():
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.stream(stream := torch.cuda.Stream(device)):
        y_true = torch.zeros(10**7, device=device)
        for _ in range(200):  # which a kernel on another stream would overtake
            y_true += 1
        found = xm.mean_absolute_error(y_true, torch.zeros_like(y_true))
    stream.synchronize()
    assert (found.item(), found.device) == (200, device)
    assert xm.mean_absolute_error(y_true, y_true + 3).item() == 3


def test_an_accumulator_is_captured_in_a_cuda_graph():
    accumulator = xm.Accumulator(ALL_METRICS)
    y_true, y_pred, mask = buffers = on_card(Y[0], P[0], MASK[0])
    accumulator.update(y_true, y_pred, mask=mask)
    accumulator.reset()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        accumulator.update(y_true, y_pred, mask=mask)
    for _ in range(2):
        for batch in zip(*on_card(Y, P, MASK), strict=True):
            for buffer, values in zip(buffers, batch, strict=True):
                buffer.copy_(values)
            graph.replay()
        check(accumulator.compute())
        accumulator.reset()


def test_a_metric_set_is_captured_in_a_cuda_graph():
    metrics = xm.MetricSet(ALL_METRICS)
    y_true, y_pred, mask = buffers = on_card(Y[0], P[0], MASK[0])
    state = metrics.init(y_true)
    metrics.update(state, y_true, y_pred, mask=mask)  # loads or compiles the kernels
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for name, value in metrics.update(state, y_true, y_pred, mask=mask).items():
            state[name].copy_(value)
    for batch in zip(*on_card(Y, P, MASK), strict=True):
        for buffer, values in zip(buffers, batch, strict=True):
            buffer.copy_(values)
        graph.replay()
    check(metrics.compute(state))


def test_a_stream_never_waits_once_compiled():
    batches = list(zip(*on_card(Y, P, MASK), strict=True))
    for mode in ("default", "error"):
        accumulator = xm.Accumulator(ALL_METRICS)
        torch.cuda.set_sync_debug_mode(mode)
        try:
            for y_true, y_pred, mask in batches:
                accumulator.update(y_true, y_pred, mask=mask)
            scores = accumulator.compute()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    check(scores)


def test_a_cuda_state_passes_through_nccl_with_one_rank(tmp_path):
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        metrics = xm.MetricSet(ALL_METRICS, axis=None)
        y_true, y_pred, mask = on_card(Y, P, MASK)
        state = metrics.update(metrics.init(y_true), y_true, y_pred, mask=mask)
        check(metrics.compute(metrics.all_reduce(state)))
    finally:
        torch.distributed.destroy_process_group()

"""What only a card can show. Every law runs on it too, through the CUDA back ends."""

import numpy as np
import pytest
import torch

import xpmetrics as xm
from tests.support.catalogue import ALL_METRICS, check_everything, noisy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
Y, P = noisy((5, 300), offset=1e4)
MASK = np.arange(Y.size).reshape(Y.shape) % 7 > 0


def on_card(*arrays):
    return [torch.tensor(array, device="cuda") for array in arrays]


def check(scores):
    scores = torch.utils._pytree.tree_map(torch.Tensor.item, scores)
    check_everything(scores, Y.ravel(), P.ravel(), MASK.ravel())


@pytest.mark.parametrize("prepare", [lambda metric: metric, xm.fuse], ids=["plain", "fused"])
def test_an_update_is_captured_in_a_cuda_graph(prepare):
    metrics = xm.MetricSet({key: prepare(metric) for key, metric in ALL_METRICS.items()})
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


def test_a_fused_cuda_stream_never_waits_once_compiled():
    batches = list(zip(*on_card(Y, P, MASK), strict=True))
    for mode in ("default", "error"):
        accumulator = xm.Accumulator(ALL_METRICS, fuse=True)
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

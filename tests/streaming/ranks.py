"""What each of three torch.distributed processes runs. The last one sees no data."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.utils.data import DistributedSampler

import xpmetrics as xm
from tests.support.catalogue import ALL_METRICS, noisy
from tests.support.families import FAMILIES

Y, P = noisy((40, 2), offset=1e5)
SHARES = [range(0, 33), range(33, 40), range(0)]


def main(rank, folder, backend):
    device = torch.device(f"cuda:{rank}" if backend == "nccl" else "cpu")
    if backend == "nccl":
        torch.cuda.set_device(device)
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=3)
    y_true, y_pred = torch.tensor(Y, device=device), torch.tensor(P, device=device)
    accumulator, metrics = xm.Accumulator(ALL_METRICS), xm.MetricSet(ALL_METRICS)
    state = metrics.init(y_true)
    for i in SHARES[rank]:
        accumulator.update(y_true[i : i + 1], y_pred[i : i + 1])
        state = metrics.update(state, y_true[i : i + 1], y_pred[i : i + 1])

    with pytest.raises(ValueError, match="sync must be given while 3 ranks"):
        accumulator.compute()
    with pytest.raises(ValueError, match="has the metrics"):
        xm.Accumulator([xm.r2_score if rank else xm.mean_squared_error]).compute(sync=True)
    results = {
        "synced": accumulator.compute(sync=True),
        "synced again": accumulator.compute(sync=True),
        "own": accumulator.compute(sync=False),
        "reduced": metrics.compute(metrics.all_reduce(state)),
    }
    shared, mesh = xm.Accumulator([xm.sum_of_squares]), init_device_mesh(device.type, (3,))
    data = torch.arange(6.0, device=device), torch.arange(6.0, device=device) + 0.5
    shared.update(*[distribute_tensor(each, mesh, [Shard(0)]) for each in data])
    assert shared.compute(sync=True)["sum_of_squares"].residual.item() == 1.5
    last_two = dist.new_group([1, 2])
    if rank:
        results["last two"] = accumulator.compute(sync=True, process_group=last_two)

    errors = torch.tensor([3.0, 0, 0, 0], device=device)
    rows = list(DistributedSampler(errors, shuffle=False))
    real = torch.arange(len(rows), device=device) * 3 + rank < len(errors)
    sampled = xm.Accumulator([xm.mean_squared_error])
    sampled.update(errors[rows], errors[rows] * 0, mask=real)
    results["sampled"] = sampled.compute(sync=True)

    # Other tests have the kernels of these, which each rank would compile again.
    os.environ["XPMETRICS_KERNELS"] = "0"
    for family in FAMILIES:
        own = [torch.tensor(a[SHARES[rank]], device=device) for a in family.prepare(Y, P)]
        accumulator = xm.Accumulator(family.metrics((2,)), axis=0, multioutput="raw_values")
        accumulator.update(*own)
        results[family.name] = accumulator.compute(sync=True)
    del os.environ["XPMETRICS_KERNELS"]

    grouped = xm.MetricSet([xm.r2_score], num_groups=3)
    own = torch.tensor(SHARES[rank], dtype=torch.long, device=device)
    state = grouped.update(grouped.init(y_true), y_true[own], y_pred[own], groups=own % 3)
    results["groups"] = grouped.compute(grouped.all_reduce(state))["r2_score"]

    torch.save(results, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])

"""Data on which averaged batch scores and raw sums both fail, and other shared means."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xpmetrics as xm

ROOT = Path(__file__).parents[1]
OFFSET = 10_000.0


def make_data(rows=103, outputs=(), offset=OFFSET):
    """Return features, targets and weights. Sorted, each batch has a mean of its own."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=(rows, 3)), axis=0)
    y = offset + x @ rng.uniform(1, 2, size=(3, *outputs)) + rng.normal(size=(rows, *outputs))
    return x.astype(np.float32), y.astype(np.float32), rng.uniform(0, 2, rows).astype(np.float32)


def uneven(*arrays):
    """Cut arrays into batches of 40 rows, 1 row and the rest."""
    return [[array[rows] for array in arrays] for rows in np.s_[:40, 40:41, 41:]]


def one_shot(metric, y_true, y_pred, **keywords):
    """Return the score of all the samples in float64, to compare with to 1e-5."""
    y_true, y_pred = (np.array(array.tolist()) for array in (y_true, y_pred))
    score = np.asarray(metric(y_true, y_pred, **keywords))
    assert np.isfinite(score).all()
    return pytest.approx(score.tolist(), rel=1e-5, abs=1e-5)


@xm.metric(direction="lower")
def mean_powered_error(*, power=3):
    return xm.mean_of(lambda xp, y, p, e: xp.abs(e) ** power)


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / "integrations" / f"{name}.py"))


def run_two_ranks(module, folder):
    """Run a module of this package as two processes that meet through `join_ranks`."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.{module}", folder],
            cwd=ROOT,
            env={**os.environ, **loopback, "LOCAL_RANK": str(rank)},
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def join_ranks():
    """Start torch.distributed in a process of `run_two_ranks`. Return its rank and the folder."""
    from torch import distributed

    rank, folder = int(os.environ["LOCAL_RANK"]), Path(sys.argv[1])
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    return rank, folder


def leave_ranks():
    """End the process at once: freeing a DDP model can deadlock with gloo's thread on the GIL."""
    from torch import distributed

    distributed.barrier()
    os._exit(0)

"""Data on which averaged batch scores and raw sums both fail, and other shared means."""

import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xpmetrics as xm

ROOT = Path(__file__).parents[2]
OFFSET = 10_000.0
SAVED = Path(__file__).parent / "saved"  # written by version 0.1.0; never write them again


def make_data(rows=103, outputs=(), offset=OFFSET):
    """Return features, targets and weights. Sorted, each batch has a mean of its own."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=(rows, 3)), axis=0)
    y = offset + x @ rng.uniform(1, 2, size=(3, *outputs)) + rng.normal(size=(rows, *outputs))
    return x.astype(np.float32), y.astype(np.float32), rng.uniform(0, 2, rows).astype(np.float32)


def uneven(*arrays):
    """Cut arrays into batches of 40 rows, 1 row and the rest."""
    return [[array[rows] for array in arrays] for rows in np.s_[:40, 40:41, 41:]]


def _in_float64(array):
    return np.array(array.tolist()) if hasattr(array, "tolist") else np.array(array, float)


def one_shot(metric, y_true, y_pred, **keywords):
    """Return the score of all the samples in float64, to compare with to 1e-5."""
    y_true, y_pred = (_in_float64(array) for array in (y_true, y_pred))
    score = np.asarray(metric(y_true, y_pred, **keywords))
    assert np.isfinite(score).all()
    return pytest.approx(score.tolist(), rel=1e-5, abs=1e-5)


@xm.metric(direction="lower")
def mean_powered_error(*, power=3):
    return xm.mean_of(lambda xp, y, p, e: xp.abs(e) ** power)


def run_example(name):
    return runpy.run_path(str(ROOT / "examples" / "integrations" / f"{name}.py"))


def run_ranks(module, folder, ranks=2):
    """Run a module of this package as processes that meet through `join_ranks`."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.{module}", folder, str(ranks)],
            cwd=ROOT,
            env={**os.environ, **loopback, "LOCAL_RANK": str(rank)},
            start_new_session=True,  # so that any processes it spawns end with it
        )
        for rank in range(ranks)
    ]
    try:
        assert [process.wait(timeout=180) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def join_ranks(ranks=None):
    """Start torch.distributed in a process of `run_ranks`. Return its rank and the folder."""
    from torch import distributed

    rank, folder = int(os.environ["LOCAL_RANK"]), Path(sys.argv[1])
    size = str(ranks or sys.argv[2])
    os.environ.update(RANK=str(rank), WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
    os.environ.update(MASTER_ADDR="127.0.0.1")
    store = (folder / "store").as_uri()
    distributed.init_process_group("gloo", store, rank=rank, world_size=int(size))
    return rank, folder


def leave_ranks():
    """End the process at once: freeing a DDP model can deadlock with gloo's thread on the GIL."""
    from torch import distributed

    distributed.barrier()
    os._exit(0)

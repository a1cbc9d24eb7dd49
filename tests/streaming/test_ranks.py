import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.streaming.ranks import P, Y
from tests.support.catalogue import check_same, everything
from tests.support.families import FAMILIES

LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_uneven_ranks_and_one_without_data(backend, tmp_path):
    if backend == "nccl" and torch.cuda.device_count() < 3:
        pytest.skip("NCCL needs a CUDA device for each of three ranks")
    command = [sys.executable, "-m", "tests.streaming.ranks"]
    root = Path(__file__).parents[2]
    processes = [
        subprocess.Popen([*command, str(rank), tmp_path, backend], cwd=root, env=LOOPBACK)
        for rank in range(3)
    ]
    try:
        assert [process.wait(timeout=180) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()

    ranks = [torch.load(tmp_path / f"{r}.pt", "cpu", weights_only=False) for r in range(3)]
    for results in ranks:
        for name in ("synced", "synced again", "reduced"):
            check_same(results[name], everything(Y, P), np.float32)
            assert_close(results[name], ranks[0][name], rtol=0, atol=0)
        for family in FAMILIES:
            family.check(results[family.name], *family.prepare(Y, P))
        by_group = [everything(Y[i::3], P[i::3])["r2_score"] for i in range(3)]
        assert results["groups"].tolist() == pytest.approx(by_group, rel=1e-5)
        # The sampler repeats the first two rows, which would make this 3.
        assert results["sampled"]["mean_squared_error"] == 9 / 4
    check_same(ranks[0]["own"], everything(Y[:33], P[:33]), np.float32)
    assert np.isnan(ranks[2]["own"]["r2_score"])
    check_same(ranks[2]["last two"], everything(Y[33:], P[33:]), np.float32)

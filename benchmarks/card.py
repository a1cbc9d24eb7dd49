"""Run the tests and timings that need a CUDA card, and print a short table of each.

Arguments go to pytest.
"""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import jax
import torch

from benchmarks.one_shot import cuda
from benchmarks.streams import streams
from benchmarks.timing import print_row

# By what a test's name holds. A test belongs to the first that fits.
SUITES = {
    "cuda_graph": "`MetricSet.update` in a CUDA graph",
    "cuda-fused": 'PyTorch CUDA, fused, under `set_sync_debug_mode("error")`',
    "torch-cuda": 'PyTorch CUDA, under `set_sync_debug_mode("error")`',
    "cuda": "PyTorch CUDA: gradients, transforms, NCCL",
    "jax": "JAX on the GPU",
    "cupy": "CuPy",
}


def run_tests(options: list[str]) -> int:
    with TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-rf",
            f"--junitxml={report}",
        ]
        command += ["-n", "auto", "--dist=worksteal", "-m", "", "-k", " or ".join(SUITES), *options]
        # Each worker has a core, so none needs threads or processes to compile with.
        alone = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        status = subprocess.run(command, env=os.environ | alone).returncode
        outcomes = {word: Counter[str]() for word in SUITES}
        for case in ElementTree.parse(report).iter("testcase"):
            name = f"{case.get('classname')} {case.get('name')}".lower()
            word = next((word for word in SUITES if word in name), "cuda")
            outcomes[word][case[0].tag if len(case) else "passed"] += 1
    print_row("Tests", "Passed", "Failed", "Skipped", header=True)
    for word, count in outcomes.items():
        print_row(
            SUITES[word], count["passed"], count["failure"] + count["error"], count["skipped"]
        )
    return status


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if not torch.cuda.is_available() or jax.default_backend() != "gpu":
        raise SystemExit("PyTorch or JAX finds no CUDA card.")
    cuda()
    print()
    streams(["torch CUDA"])
    raise SystemExit(run_tests(sys.argv[1:]))

"""Run the tests and timings that need a CUDA card within ten minutes, the most telling first.

Arguments go to pytest.
"""

import os
import signal
import subprocess
import sys
from time import monotonic

import torch

from benchmarks.timing import print_row

SECONDS = 570
PYTEST = ["pytest", "-q", "--tb=short", "-rf", "-n", "auto", "--dist=worksteal", *sys.argv[1:]]
# Each step, the most seconds that it may take, and its command.
STEPS = [
    ("Kernels, streams, CUDA graphs and NCCL", 100, [*PYTEST, "tests/engines/test_cuda.py"]),
    ("Timings", 100, ["benchmarks", "cuda"]),
    ("PyTorch: laws and gradients", 240, [*PYTEST, "-k", "cuda and not test_cuda.py"]),
    ("JAX", 150, [*PYTEST, "-k", "jax32"]),
    ("CuPy", 150, [*PYTEST, "-k", "cupy"]),
]


def run(command: list[str], seconds: float) -> str:
    if seconds <= 0:
        return "not started"
    # Each of pytest's workers has one core.
    alone = {"OMP_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with subprocess.Popen([sys.executable, "-m", *command], env=os.environ | alone) as process:
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # pytest then reports what it has run
            return "out of time"


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA card.")
    deadline = monotonic() + SECONDS
    outcomes = {
        name: run(command, min(most, deadline - monotonic())) for name, most, command in STEPS
    }
    print_row("Step", "Outcome", header=True)
    for name, outcome in outcomes.items():
        print_row(name, outcome)
    raise SystemExit(set(outcomes.values()) != {"passed"})

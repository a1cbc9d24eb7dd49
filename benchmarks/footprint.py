"""Memory beyond the inputs, and import and compile times, in new processes. Memory needs Linux."""

import os
import subprocess
import sys
from statistics import median

from benchmarks.timing import duration, print_row

_IMPORT = """
import time, numpy
start = time.perf_counter()
import xpmetrics
print(time.perf_counter() - start)
"""
_FIRST_CALLS = """
import time, numpy, xpmetrics as xm
y = numpy.arange(1000, dtype="float32")
for call in ({calls}):
    start = time.perf_counter()
    call()
print(time.perf_counter() - start)
"""
_KERNELS = {
    "The first call: R²": ("xm.r2_score(y, y)", "250 ms"),
    "A further kernel: MAE": ("xm.mean_absolute_error(y, y)", "100 ms"),
    "A further kernel: R² of several outputs": ("xm.r2_score(*[y.reshape(-1, 4)] * 2)", "100 ms"),
    "A further kernel: Poisson deviance": ("xm.mean_poisson_deviance(y + 1, y + 2)", "100 ms"),
}
_MEMORY = """
import ctypes
from pathlib import Path
import {module} as xp
import xpmetrics as xm

def peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

y = xp.arange(100_000_000, dtype=xp.float32)
p, valid = y + 1, y > 5
names = ["r2_score", "explained_variance_score", "sum_of_squares", "mean_absolute_error"]
float({call})  # loads and compiles what it needs
ctypes.CDLL(None).malloc_trim(0)  # hands back the memory of that call
Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
before = peak()
float({call})
print(peak() - before)
"""
_CALLS = {
    "`r2_score`": "xm.r2_score(y, p)",
    "`evaluate`, four metrics, masked": "xm.evaluate(names, y, p, mask=valid)['r2_score']",
}


def _run(program: str) -> float:
    # An installed package has its bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment))


def footprint() -> None:
    """Import and compile times, and peak memory beyond 100 million float32 samples."""
    print_row("Measure", "Result", "Limit", header=True)
    seconds = median(_run(_IMPORT) for _ in range(11))
    print_row("`import xpmetrics` after NumPy", duration(seconds), "50 ms")
    calls = ""
    for label, (call, limit) in _KERNELS.items():
        calls += f"lambda: {call}, "
        seconds = median(_run(_FIRST_CALLS.format(calls=calls)) for _ in range(5))
        print_row(label, duration(seconds), limit)
    for module in ("numpy", "torch", "jax.numpy"):
        for label, call in _CALLS.items():
            peak = _run(_MEMORY.format(module=module, call=call))
            print_row(f"{label}, {module}", f"{peak / 1e6:.0f} MB", "32 MB")

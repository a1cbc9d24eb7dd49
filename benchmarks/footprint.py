"""Memory beyond the inputs and import time, each in a new process. Memory needs Linux."""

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
    return float(subprocess.check_output([sys.executable, "-c", program]))


def footprint() -> None:
    """Import time, and peak memory beyond 100 million float32 samples."""
    print_row("Measure", "Result", "Limit", header=True)
    seconds = median(_run(_IMPORT) for _ in range(11))
    print_row("`import xpmetrics` after NumPy", duration(seconds), "50 ms")
    for module in ("numpy", "torch", "jax.numpy"):
        for label, call in _CALLS.items():
            peak = _run(_MEMORY.format(module=module, call=call))
            print_row(f"{label}, {module}", f"{peak / 1e6:.0f} MB", "32 MB")

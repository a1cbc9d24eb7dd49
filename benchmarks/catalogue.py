"""Every metric, beside its fastest peer and at ten times the size."""

import tracemalloc
from collections.abc import Iterable
from functools import partial

import numpy as np

from benchmarks.contenders import LIBRARIES, OURS
from benchmarks.formulas import OF_QUANTILES
from benchmarks.one_shot import Case, data_for, measure
from benchmarks.timing import duration, print_row, time_in_turn

SMALL, LARGE = 300, 10**6
_MARKS = {"formula": "*", "SciPy on the host": "†"}


def catalogue(
    libraries: tuple[str, ...] = ("NumPy", "torch CPU", "JAX eager"), metrics: Iterable[str] = OURS
) -> None:
    """Ratios at 300 / 1,000,000 float32 samples. * is against the bare formula, † against SciPy."""
    print_row("Metric", *libraries, "Our worst error", "Peers' worst error", header=True)
    for metric in metrics:
        cells = [
            [measure(Case(library, (n,), mean=10, metric=metric), rounds=7) for n in (SMALL, LARGE)]
            for library in libraries
        ]
        found = [timing for cell in cells for timing in cell]
        print_row(
            f"`{metric}`",
            *[" / ".join(f"{t.ratio:.1f}{_MARKS.get(t.peer, '')}" for t in cell) for cell in cells],
            f"{max(timing.our_error for timing in found):.0e}",
            f"{max(timing.their_error for timing in found):.0e}",
        )


def forecasts() -> None:
    """The rows of `catalogue` for quantiles, the calibration of ensembles, bias and anomalies."""
    others = ["spread_skill_ratio", "rank_histogram", "relative_bias", "anomaly_correlation"]
    catalogue(metrics=[*OF_QUANTILES, *others])


def catalogue_cuda() -> None:
    """The same on CUDA."""
    if "torch CUDA" in LIBRARIES:
        catalogue(("torch CUDA",))


def growth() -> None:
    """Time and peak memory on NumPy, at 1,000,000 and at 10,000,000 samples."""
    print_row("Metric", "Time", "Grows by", "Memory", "Grows by", header=True)
    for metric, function in {"(one read)": np.dot, **OURS}.items():
        cases = [Case("NumPy", (n,), mean=10, metric=metric) for n in (LARGE, 10 * LARGE)]
        calls = [partial(function, *data_for(case)) for case in cases]
        times, peaks = time_in_turn(calls, rounds=3), np.array(list(map(_peak, calls))) / 1e6
        print_row(
            *(
                metric if function is np.dot else f"`{metric}`",
                " / ".join(map(duration, times)),
                f"{times[1] / times[0]:.1f}",
            ),
            *(f"{peaks[0]:.0f} / {peaks[1]:.0f} MB", f"{peaks[1] / peaks[0]:.1f}"),
        )


def _peak(call: partial) -> int:
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return max(peak, 10**5)

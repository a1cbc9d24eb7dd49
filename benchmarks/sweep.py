"""Time every metric through every interface on each library, and list the worst gaps first."""

import sys
import warnings
from collections.abc import Iterable
from itertools import groupby
from statistics import median
from timeit import timeit
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

import xpmetrics as xm
from benchmarks.contenders import LIBRARIES
from benchmarks.sweep_cells import Call, Cell, Contest, draw_cells
from benchmarks.timing import duration, print_row, time_in_turn

WORST = 15


class Result(NamedTuple):
    cell: Cell
    ours: float
    peer: str  # the fastest that does the same job, if any does
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def sweep(libraries: Iterable[str] = ("NumPy", "torch CPU", "JAX eager"), seed: int = 1) -> None:
    """Median ratios of default calls to the fastest peer, and the worst cells."""
    results = list(map(measure, draw_cells(list(libraries), seed)))
    contested = [result for result in results if result.peer]
    print_row(
        "Arrays", "Interface", "Cells", "With a peer", "Ratio", "Under 2", "Under 1", header=True
    )
    for key, group in groupby(contested, lambda result: result.cell[:2]):
        ratios = [each.ratio for each in group]
        print_row(
            *(*key, sum(result.cell[:2] == key for result in results), len(ratios)),
            *(f"{median(ratios):.1f}", *[sum(ratio < bar for ratio in ratios) for bar in (2, 1)]),
        )
    print()
    print_row("Arrays", "Interface", "Metric", "Data", "Ours", "Peer", "Ratio", header=True)
    for result in sorted(contested, key=lambda result: result.ratio)[:WORST]:
        print_row(*_cells(result))


def measure(cell: Cell) -> Result:
    contest, awaited = Contest(cell), LIBRARIES[cell.library].awaited

    def waiting(call: Call) -> Call:
        return lambda: awaited(lambda *_: call())(None, None)

    ours = waiting(contest.ours())
    expected = _values(ours())
    with warnings.catch_warnings(action="ignore"):
        peers = {name: waiting(call) for name, call in contest.peers().items()}
        peers = {name: call for name, call in peers.items() if _does_the_job(call, expected)}
        calls = [ours, *peers.values()]
        rounds = 3 if sum(timeit(call, number=1) for call in calls) < 0.1 else 1
        times = time_in_turn(calls, rounds, warm_up_seconds=0.01)
    theirs, peer = min(zip(times[1:], peers, strict=True), default=(np.nan, ""))
    result = Result(cell, times[0], peer, theirs)
    print(*_cells(result), sep=" | ", file=sys.stderr, flush=True)
    jax.clear_caches()
    return result


def _does_the_job(call: Call, expected: np.ndarray) -> bool:
    """An inexact peer still counts, but not one that computes something else."""
    try:
        found = _values(call())
    except Exception:  # each peer has its own way to refuse weights, a shape or a dtype
        return False
    return found.shape == expected.shape and np.allclose(found, expected, 1e-3, 1e-6, True)


def _values(found: Any) -> np.ndarray:
    if isinstance(found, xm.SumOfSquares):  # `cross` may be 0, and is as accurate as these
        found = found._replace(cross=found.cross + found.total + found.residual)
    leaves = [x.double().cpu() if torch.is_tensor(x) else x for x in jax.tree.leaves(found)]
    return np.concatenate([np.ravel(np.asarray(leaf, float)) for leaf in leaves])


def _cells(result: Result) -> list[Any]:
    cell, peer = result.cell, f"{result.peer} {duration(result.theirs)}" if result.peer else "none"
    return [*cell[:2], f"`{cell.metric}`", cell, duration(result.ours), peer, f"{result.ratio:.2f}"]

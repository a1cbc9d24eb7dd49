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
    plain: float
    fused: float
    peer: str  # the fastest that is right, if any is
    theirs: float

    @property
    def best_ratio(self) -> float:
        return self.theirs / min(self.plain, self.fused)


def sweep(libraries: Iterable[str] = ("NumPy", "torch CPU", "JAX eager"), seed: int = 1) -> None:
    """Median ratios to the fastest peer that is right, plain and fused, and the worst cells."""
    results = list(map(measure, draw_cells(list(libraries), seed)))
    contested = [result for result in results if result.peer]
    print_row(
        *("Arrays", "Interface", "Cells", "With a right peer"),
        *("Ratio", "Slower", "Ratio, fused", "Slower either way"),
        header=True,
    )
    for key, group in groupby(contested, lambda result: result.cell[:2]):
        found = list(group)
        print_row(
            *(*key, sum(result.cell[:2] == key for result in results), len(found)),
            f"{median(each.theirs / each.plain for each in found):.1f}",
            sum(each.theirs < each.plain for each in found),
            f"{median(each.theirs / each.fused for each in found):.1f}",
            sum(each.best_ratio < 1 for each in found),
        )
    print()
    print_row(
        "Arrays", "Interface", "Metric", "Data", "Ours", "Fused", "Peer", "Ratio", header=True
    )
    for result in sorted(contested, key=lambda result: result.best_ratio)[:WORST]:
        print_row(*_cells(result))


def measure(cell: Cell) -> Result:
    contest, awaited = Contest(cell), LIBRARIES[cell.library].awaited

    def waiting(call: Call) -> Call:
        return lambda: awaited(lambda *_: call())(None, None)

    # JAX is compiled either way.
    ours = [waiting(contest.ours(fused)) for fused in {False, "JAX" not in cell.library}]
    expected = _values(ours[0]())
    if not _agree(_values(ours[-1]()), expected):
        raise SystemExit(f"Fused and plain values differ for {cell!r}")
    with warnings.catch_warnings(action="ignore"):
        peers = {name: waiting(call) for name, call in contest.peers().items()}
        peers = {name: call for name, call in peers.items() if _is_right(call, expected)}
        calls = [*ours, *peers.values()]
        rounds = 3 if sum(timeit(call, number=1) for call in calls) < 0.5 else 1
        times = time_in_turn(calls, rounds, warm_up_seconds=0.03)
    theirs, peer = min(zip(times[len(ours) :], peers, strict=True), default=(np.nan, ""))
    result = Result(cell, times[0], times[len(ours) - 1], peer, theirs)
    print(*_cells(result), sep=" | ", file=sys.stderr, flush=True)
    jax.clear_caches()
    return result


def _is_right(call: Call, expected: np.ndarray) -> bool:
    try:
        return _agree(_values(call()), expected)
    except Exception:  # each peer has its own way to refuse weights, a shape or a dtype
        return False


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, 2e-5, 1e-7, True)


def _values(found: Any) -> np.ndarray:
    if isinstance(found, xm.SumOfSquares):  # `cross` may be 0, and is as accurate as these
        found = found._replace(cross=found.cross + found.total + found.residual)
    leaves = [x.double().cpu() if torch.is_tensor(x) else x for x in jax.tree.leaves(found)]
    return np.concatenate([np.ravel(np.asarray(leaf, float)) for leaf in leaves])


def _cells(result: Result) -> list[Any]:
    cell, peer = result.cell, f"{result.peer} {duration(result.theirs)}" if result.peer else "none"
    times = duration(result.plain), duration(result.fused)
    return [*cell[:2], f"`{cell.metric}`", cell, *times, peer, f"{result.best_ratio:.2f}"]

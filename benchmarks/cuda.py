"""The timings that need a card."""

from functools import partial

import torch
import torchmetrics.functional as tm

import xpmetrics as xm
from benchmarks.contenders import LIBRARIES
from benchmarks.one_shot import Case, print_table
from benchmarks.streams import streams
from benchmarks.timing import duration, print_row, time_in_turn, verdict
from benchmarks.training import with_backward


def cuda() -> None:
    """On CUDA: one call, R²'s share of the copy bandwidth, its backward pass, and a stream."""
    if "torch CUDA" not in LIBRARIES:
        return
    shapes = {(256,): 2, (10**6,): 2, (10**6, 4): None, (6144, 128): None, (10**8,): 4}
    cases = [Case("torch CUDA", *each, mean=1000) for each in shapes.items()]
    # The peers need only a few launches for this one.
    cases += [case._replace(metric="mean_squared_error") for case in cases[:2]]
    print_table(cases, rounds=11)
    _bandwidth()
    _backward()
    print()
    streams(["torch CUDA"])


def _seconds(*calls: partial[object]) -> list[float]:
    return time_in_turn(
        [lambda call=call: (call(), torch.cuda.synchronize()) for call in calls], 11
    )


def _bandwidth() -> None:
    y, p, spare = (torch.randn(10**8, device="cuda") for _ in range(3))
    # A copy moves as many bytes as the metric reads.
    ours, copy = _seconds(partial(xm.r2_score, y, p), partial(spare.copy_, y))
    print(
        f"\n{torch.cuda.get_device_name()} copies {2 * y.nbytes / copy / 1e12:.2f} TB/s.", end=" "
    )
    print(f"R² reads at {copy / ours:.0%} of that (target 70%).\n")


def _backward() -> None:
    print_row("R² and backward", "Ours", "torchmetrics", "Ratio", "Target", header=True)
    for shape in [(256,), (3072, 7), (10**6,), (10**8,)]:
        y = torch.randn(shape, device="cuda")
        ours, theirs = _seconds(*with_backward("r2_score", tm.r2_score, y, y + torch.randn_like(y)))
        print_row(shape, duration(ours), duration(theirs), *verdict(theirs / ours, 2))

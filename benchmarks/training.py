"""What a training loop does with CPU tensors, beside what it would otherwise call."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import torch
import torcheval.metrics
import torcheval.metrics.functional as te
import torchmetrics.functional as tm
from torch.nn import functional

import xpmetrics as xm
from benchmarks.formulas import reference
from benchmarks.one_shot import Case, data_for
from benchmarks.timing import duration, print_row, time_in_turn, verdict

SHAPES = [(128,), (20_000,), (800_000,), (64, 12), (3072, 7), (6144, 128)]
BATCHES = 30
Call = Callable[[], Any]


class Work(NamedTuple):
    label: str
    peer: str
    target: float
    metric: str
    calls: Callable[[Any, Any], tuple[Call, Call]]  # ours and the peer's


def with_backward(name: str, peer: Callable[..., Any], y: Any, p: Any) -> tuple[Call, Call]:
    p = p.clone().requires_grad_()

    def step(loss: Call) -> Any:
        p.grad = None
        (score := loss()).backward()
        return score

    return partial(step, partial(getattr(xm, name), y, p)), partial(step, partial(peer, p, y))


def _each_step(y: Any, p: Any) -> tuple[Call, Call]:
    ours, peer = xm.Accumulator([xm.r2_score]), torcheval.metrics.R2Score()
    return (
        lambda: ours.update(y, p) or ours.compute()["r2_score"],
        lambda: peer.update(p, y).compute(),
    )


def _epoch(y: Any, p: Any) -> tuple[Call, Call]:
    def epoch(metric: Any, *batch: Any) -> Any:
        metric.reset()
        for _ in range(BATCHES):
            metric.update(*batch)
        return metric.compute()

    ours, peer = xm.Accumulator([xm.r2_score]), torcheval.metrics.R2Score()
    return lambda: epoch(ours, y, p)["r2_score"], lambda: epoch(peer, p, y)


def _forward(name: str, peer: Callable[..., Any]) -> Work:
    def calls(y: Any, p: Any) -> tuple[Call, Call]:
        return partial(getattr(xm, name), y, p), partial(peer, p, y)

    return Work(f"`{name}`", "torchmetrics", 2, name, calls)


def _backward(name: str, library: str, target: float, peer: Callable[..., Any]) -> Work:
    return Work(f"`{name}` and backward", library, target, name, partial(with_backward, name, peer))


WORK = [
    _forward("mean_squared_error", tm.mean_squared_error),
    _forward("mean_absolute_error", tm.mean_absolute_error),
    _backward("r2_score", "torchmetrics", 3, tm.r2_score),
    _backward(
        "pearson_correlation", "torchmetrics", 3, lambda p, y: tm.pearson_corrcoef(p, y).mean()
    ),
    _backward("mean_squared_error", "PyTorch", 1, functional.mse_loss),
    _backward("mean_absolute_error", "PyTorch", 1, functional.l1_loss),
    _backward("huber_loss", "PyTorch", 1, functional.huber_loss),
    Work("R², `update` and `compute`", "torcheval", 3, "r2_score", _each_step),
    Work(f"R², an epoch of {BATCHES} batches", "torcheval", 3, "r2_score", _epoch),
]


def training() -> None:
    """Ratios, and our times, for CPU tensors of float32 about a mean of 5."""
    titles = [" x ".join(f"{n:,}" for n in shape) for shape in SHAPES]
    print_row("Work", "Peer", "Target", *titles, header=True)
    for work in WORK:
        print_row(work.label, work.peer, work.target, *[_cell(work, shape) for shape in SHAPES])
    _new_lengths()


def _cell(work: Work, shape: tuple[int, ...]) -> str:
    y, p = data_for(Case("torch CPU", shape, mean=5))
    calls = work.calls(torch.tensor(y), torch.tensor(p))
    found = calls[0]().item()  # which compiles
    ours, theirs = time_in_turn(calls, rounds=15)
    columns = zip(y.reshape(len(y), -1).T, p.reshape(len(p), -1).T, strict=True)
    expected = np.mean([reference(work.metric, *column) for column in columns])
    if not abs(found / expected - 1) <= 1e-5:
        raise SystemExit(f"{work.label} is off for {shape}")
    return f"{theirs / ours:.1f} ({duration(ours)})"


def _new_lengths() -> None:
    y, p = map(torch.tensor, data_for(Case("torch CPU", (1500,), mean=5)))
    batches = [(y[:n], p[:n]) for n in range(500, 1500)]
    ours, theirs = cycle(batches), cycle([batch[::-1] for batch in batches])
    times = time_in_turn([lambda: xm.r2_score(*next(ours)), lambda: te.r2_score(*next(theirs))])
    ratio, target = verdict(times[1] / times[0], 5)
    print(f"\nR² of 1,000 lengths from 500 to 1,499 in turn: {ratio} (target {target}).")

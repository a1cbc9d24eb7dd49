"""Count what decides a call's time on a card, which needs none: launches and bytes."""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
import torcheval.metrics.functional as te
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import xpmetrics as xm
from benchmarks.streams import FIVE
from benchmarks.timing import print_row

Work = Callable[[], Any]


def launches() -> None:
    """Launches, and bytes read and written for each byte of float32 y and p."""
    switches = {"XPMETRICS_KERNELS": "triton", "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-m", __name__], env=os.environ | switches, check=True)


class _Operations(TorchDispatchMode):
    """Under a dispatch mode no kernel runs, as on a device without Triton."""

    count = moved = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*args, **keywords or {})
        if not function.is_view:
            tensors = {id(x): x for x in tree_leaves((args, result)) if torch.is_tensor(x)}
            self.count += 1
            self.moved += sum(tensor.nbytes for tensor in tensors.values())
        return result


def _of_operations(work: Work) -> tuple[int, int]:
    with _Operations() as operations:
        work()
    return operations.count, operations.moved


def _of_kernels(work: Work) -> tuple[int, int]:
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    moved = []

    def counting(name: str, place_of_mask: int) -> Any:
        access = getattr(InterpreterBuilder, name)

        def counted(builder: Any, pointers: Any, *others: Any) -> Any:
            addresses = np.unique(pointers.data[others[place_of_mask].data])
            moved.append(len(addresses) * pointers.get_element_ty().primitive_bitwidth // 8)
            return access(builder, pointers, *others)

        return mock.patch.object(InterpreterBuilder, name, counted)

    work()
    start = GridExecutor.__call__
    with (
        counting("create_masked_load", 0),
        counting("create_masked_store", 1),
        mock.patch.object(GridExecutor, "__call__", autospec=True, side_effect=start) as launch,
    ):
        work()
    return launch.call_count, sum(moved)


def _works(length: int) -> dict[str, Work]:
    y, p = torch.randn(2, length).unbind()
    trained, mask, seed = p.clone().requires_grad_(), y > -2, torch.ones(())
    metrics, accumulator = xm.MetricSet(FIVE), xm.Accumulator(FIVE)
    state = metrics.update(metrics.init(y), y, p)
    return {
        "R²": lambda: xm.r2_score(y, p),
        "R² of four outputs": lambda: xm.r2_score(y.view(-1, 4), p.view(-1, 4)),
        "R² with a mask": lambda: xm.r2_score(y, p, mask=mask),
        "R² and backward": lambda: torch.autograd.grad(xm.r2_score(y, trained), trained, seed),
        "`evaluate`, five metrics": lambda: xm.evaluate(FIVE, y, p),
        "`MetricSet.update`, five metrics": lambda: metrics.update(state, y, p),
        "`MetricSet.compute`": lambda: metrics.compute(state),
        "`Accumulator.update`, five metrics": lambda: accumulator.update(y, p),
        "R² in torcheval": lambda: te.r2_score(p, y),
    }


if __name__ == "__main__":
    from tests.engines.triton.interpreter import pytest_configure as mend_interpreter

    mend_interpreter()
    length = 200_000
    titles = ("Launches, 256", f"Launches, {length:,}", "Bytes", "Plain: operations", "Bytes")
    print_row("Work", *titles, header=True)
    for (name, small), large in zip(_works(256).items(), _works(length).values(), strict=True):
        cells = ["", "", ""]
        if "torcheval" not in name:
            count, moved = _of_kernels(large)
            cells = [_of_kernels(small)[0], count, f"{moved / (8 * length):.2f}"]
        count, moved = _of_operations(large)
        print_row(name, *cells, count, f"{moved / (8 * length):.1f}")

"""Count what decides a call's time on an accelerator, which needs none."""

from collections.abc import Callable
from typing import Any

import torch
import torcheval.metrics.functional as te
from torch._inductor import metrics as compiler_counts
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import xpmetrics as xm
from benchmarks.streams import FIVE
from benchmarks.timing import print_row


class _Counter(TorchDispatchMode):
    """Under a dispatch mode, CPU tensors take the same way as CUDA ones."""

    kernels = moved = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*args, **keywords or {})
        if not function.is_view:
            tensors = {id(x): x for x in tree_leaves((args, result)) if torch.is_tensor(x)}
            self.kernels += 1
            self.moved += sum(tensor.nbytes for tensor in tensors.values())
        return result


def _compiled_counts(function: Callable[..., Any], *data: torch.Tensor) -> tuple[int, int]:
    torch._logging.set_logs(inductor_metrics=True)  # which turns the counting on
    compiler_counts.reset()
    with torch._inductor.config.patch(force_disable_caches=True):
        torch.compile(function, fullgraph=True)(*data)
    return compiler_counts.generated_kernel_count, compiler_counts.num_bytes_accessed


def passes() -> None:
    """Kernels, and bytes moved for each byte of float32 input, counted on the CPU."""
    print_row("Work", "Kernels", "Traffic", "Kernels, compiled", "Traffic, compiled", header=True)
    y, p = torch.randn(2, 10**6).unbind()
    size, five = y.nbytes + p.nbytes, xm.MetricSet(FIVE)
    state = five.init(y)
    works = {
        "R² in torcheval": lambda y, p: te.r2_score(p, y),
        "R²": xm.r2_score,
        "`MetricSet.update` of five metrics": lambda y, p: five.update(state, y, p),
    }
    for name, work in works.items():
        with _Counter() as counter:
            work(y, p)
        cells = [counter.kernels, f"{counter.moved / size:.1f}", "", ""]
        if "torcheval" not in name:
            kernels, moved = _compiled_counts(work, y, p)
            cells[2:] = kernels, f"{moved / size:.1f}"
        print_row(name, *cells)

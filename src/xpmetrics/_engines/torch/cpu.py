"""CPU tensors that need no gradient go through the host engine, without a copy."""

from collections.abc import Sequence
from ctypes import CDLL, c_void_p, cast
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, bfloat16, from_numpy
from torch._C import _to_dlpack_versioned
from torch.autograd import forward_ad

from xpmetrics._compiler.cpu.threads import Team, is_forked
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.base import Fields
from xpmetrics._engines.host.engine import HostEngine
from xpmetrics._engines.host.memory import has_kernels
from xpmetrics._engines.host.tables import table_strides
from xpmetrics._engines.kernels.engine import Delivery, KernelEngine, kernel_switch
from xpmetrics._engines.kernels.outlines import Outlines
from xpmetrics._engines.torch.tensors import PLAIN_TYPES, GradientWriter, TensorKernels, is_plain
from xpmetrics._inputs.containers import BFLOAT16_BITS
from xpmetrics._inputs.names import MULTIOUTPUT
from xpmetrics._statistics.pairs import Number
from xpmetrics._typing import Array, ArrayLike, Arrays, DType, Score

# Reading the environment on each call would cost as much as a small kernel.
_IS_TRITON_TESTED = kernel_switch() == "triton"


def is_for_host(tensor: Array) -> bool:
    return tensor.is_cpu and not _IS_TRITON_TESTED


def host_views(arguments: dict[str, ArrayLike]) -> dict[str, ArrayLike] | None:
    """Return the tensors as NumPy arrays, or None if PyTorch has to see the arithmetic."""
    if forward_ad._current_level >= 0:
        return None
    views = dict(arguments)
    for name, value in arguments.items():
        if type(value) not in PLAIN_TYPES:
            if isinstance(value, Tensor):
                return None
        elif not (is_for_host(value) and is_plain(value)) or (
            value.requires_grad and torch.is_grad_enabled()
        ):
            return None
        elif not value.data_ptr() and value.numel():
            raise ValueError(
                f"{name} has no memory behind it, as when its storage has been freed. "
                "Pass a tensor that still holds its values."
            )
        elif value.dtype is not bfloat16:
            views[name] = np.from_dlpack(_Exported(value))
        elif name.startswith(MULTIOUTPUT):
            views[name] = np.from_dlpack(_Exported(value.float()))
        else:
            views[name] = np.from_dlpack(_Exported(value.view(torch.int16))).view(BFLOAT16_BITS)
    return views


class _Exported:
    """Exports a tensor by DLPack. After `Tensor.numpy`, the caller could never resize it."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Array) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: object) -> Array:
        return _to_dlpack_versioned(self.tensor)


@cache
def _openmp() -> int:
    """Return the address of PyTorch's `GOMP_parallel`, or 0 if it has none, as on Windows.

    PyTorch's OpenMP threads spin for a while after each operation and would slow down any other
    threads, so kernels run on those same threads.
    """
    return cast(getattr(CDLL(torch._C.__file__), "GOMP_parallel", 0), c_void_p).value or 0


class _TensorHostEngine(TensorKernels, HostEngine):
    raises_for_invalid = False
    kernel_device = torch.device("cpu")

    def for_device_of(self, array: Array) -> KernelEngine | None:
        if is_for_host(array):
            return self
        from xpmetrics._engines.torch.cuda import card_of

        return card_of(array)

    def views(self, arguments: Arrays) -> Arrays | None:
        if not all([type(value) in PLAIN_TYPES for value in arguments.values()]):
            return None
        return host_views({name: tensor.detach() for name, tensor in arguments.items()})

    def scalar(self, number: float) -> Array:
        return from_numpy(np.array(number))

    def delivery(self, plan: Plan, is_float32_or_less: bool) -> Delivery | None:
        if not has_kernels():
            return None
        from xpmetrics._engines.host.states import score_kernel
        from xpmetrics._engines.kernels.scorers import scorer_for

        if (scorer := scorer_for(plan)) is None:
            return None
        return self._delivery(scorer, score_kernel(scorer, is_float32_or_less), is_float32_or_less)

    def geometry(self, outlines: Outlines, axes: tuple[int, ...]) -> tuple[int, ...] | None:
        return table_strides(outlines, axes)

    def gradient_writer(
        self,
        programs: Any,
        form: Any,
        gradients: Sequence[tuple[DType, int]],
        geometry: Any,
        outputs: int,
        score_dtype: DType,
    ) -> GradientWriter:
        from xpmetrics._engines.torch.cpu_gradients import gradient_writer

        return gradient_writer(programs, form, gradients, geometry, outputs, self.team)

    def team(self) -> Team:
        # A forked process would wait for ever for its parent's OpenMP threads.
        return Team(torch.get_num_threads(), 0 if is_forked() else _openmp())

    def stack(self, fields: Fields) -> Array:
        if isinstance(fields[0], np.ndarray):
            return super().stack(fields)
        if not fields[0].ndim:
            return np.array([field.item() for field in fields], np.float64)
        return torch.stack(fields).numpy(force=True).astype(np.float64, copy=False)

    def unstack(self, fields: Array) -> Fields:
        return list(map(from_numpy, super().unstack(fields)))

    def deliver(self, score: Array, is_float32_or_less: bool) -> Score:
        return from_numpy(np.array(score, np.float32 if is_float32_or_less else np.float64))

    def as_number(self, array: Array, dtype: DType) -> Number:
        return super().as_number(_widened(array), dtype)

    def as_factor(self, array: Array, dtype: DType) -> Array:
        return super().as_factor(_widened(array), dtype)


def _widened(array: Array) -> Array:
    if array.dtype != BFLOAT16_BITS:
        return array
    return np.left_shift(array.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


TENSOR_HOST = _TensorHostEngine("torch")

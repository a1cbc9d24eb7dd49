"""CPU tensors that need no gradient go through the host engine, without a copy."""

from ctypes import CDLL, c_void_p, cast
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, bfloat16, from_numpy, strided
from torch._C import (
    _are_functorch_transforms_active,
    _is_tracing,
    _len_torch_dispatch_stack,
    _to_dlpack_versioned,
)
from torch.autograd import forward_ad

from xpmetrics._compiler.cpu.threads import Team, is_forked
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.base import Fields
from xpmetrics._engines.host.engine import HostEngine
from xpmetrics._inputs.containers import BFLOAT16_BITS
from xpmetrics._inputs.names import MULTIOUTPUT
from xpmetrics._statistics.pairs import Number
from xpmetrics._typing import Array, ArrayLike, Arrays, DType, Score

if TYPE_CHECKING:  # it loads llvmlite
    from xpmetrics._engines.host.states import Delivery

# Their stubs know only the forms that write to `out`.
_unbind_copy: Any = torch.unbind_copy
_split_copy: Any = torch.split_with_sizes_copy
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_VIEWABLE = {
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8),
}


def host_views(arguments: dict[str, ArrayLike]) -> dict[str, ArrayLike] | None:
    """Return the tensors as NumPy arrays, or None if PyTorch has to see the arithmetic."""
    if forward_ad._current_level >= 0:
        return None
    views = dict(arguments)
    for name, value in arguments.items():
        if type(value) not in _PLAIN_TYPES:
            if isinstance(value, Tensor):
                return None
        elif not (
            value.is_cpu
            and (dtype := value.dtype) in _VIEWABLE
            and value.layout is strided
            and not (value.is_nested or value.is_neg())
            and not (value.requires_grad and torch.is_grad_enabled())
        ):
            return None
        elif not value.data_ptr() and value.numel():
            raise ValueError(f"{name} has no memory behind it, as when its storage has been freed.")
        elif dtype is not bfloat16:
            views[name] = np.from_dlpack(_Exported(value))
        elif name.startswith(MULTIOUTPUT):
            views[name] = np.from_dlpack(_Exported(value.float()))
        else:
            views[name] = np.from_dlpack(_Exported(value.view(torch.int16))).view(BFLOAT16_BITS)
    return views


class _Exported:
    """Lends a tensor's memory. `Tensor.numpy` would stop the caller from ever resizing it."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Array) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: object) -> Array:
        return _to_dlpack_versioned(self.tensor)


@cache
def _openmp() -> int:
    """Return the entry to PyTorch's OpenMP threads, or 0 in builds without it, as on Windows.

    They spin for a while after each operation, and would hold up any others.
    """
    return cast(getattr(CDLL(torch._C.__file__), "GOMP_parallel", 0), c_void_p).value or 0


def _signature(tensor: Array) -> tuple[Any, ...]:
    return (
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        type(tensor),
        tensor.is_cpu and not tensor.is_neg(),
        tensor.requires_grad,
    )


class _TensorHostEngine(HostEngine):
    raises_for_invalid = False
    signature = staticmethod(_signature)
    address = staticmethod(Tensor.data_ptr)

    def is_eager(self) -> bool:
        return not (
            _are_functorch_transforms_active()
            or _is_tracing()
            or _len_torch_dispatch_stack()
            or forward_ad._current_level >= 0
        )

    def views(self, arguments: Arrays) -> Arrays | None:
        if not all([type(value) in _PLAIN_TYPES for value in arguments.values()]):
            return None
        return host_views({name: tensor.detach() for name, tensor in arguments.items()})

    def scalar(self, number: float) -> Array:
        return from_numpy(np.array(number))

    def kernel_copy(self, state: Array) -> Array | None:
        if type(state) is not Tensor or state.dtype != torch.float64 or not state.is_cpu:
            return None
        return state.detach().clone(memory_format=torch.contiguous_format)

    def needing_gradients(self, arguments: Arrays) -> list[str]:
        return [name for name, tensor in arguments.items() if tensor.requires_grad]

    def delivery(self, plan: Plan, is_float32_or_less: bool) -> "Delivery | None":
        from xpmetrics._engines.host.states import Delivery, scorer_for

        if (scorer := scorer_for(plan, is_float32_or_less)) is None:
            return None
        shapes, sizes = scorer.shapes, scorer.kernel.sizes
        is_single, are_numbers = len(shapes) == 1 and not scorer.has_fields, not any(shapes)

        # Copies, since PyTorch does not let the caller change one of several views in place.
        def scores(results: Array) -> list[Any]:
            if is_single:
                return [results]
            if are_numbers:
                return scorer.arranged(_unbind_copy(results))
            parts = _split_copy(results, sizes)
            return scorer.arranged([*map(Tensor.resize_, parts, shapes)])

        dtype = torch.float32 if is_float32_or_less else torch.float64
        blank = torch.empty(shapes[0] if is_single else sum(sizes), dtype=dtype, device="cpu")
        return Delivery(scorer, partial(torch.empty_like, blank), scores)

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

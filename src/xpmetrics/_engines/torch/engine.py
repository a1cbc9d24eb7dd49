"""The engine for PyTorch: differentiable, traceable, and never reading a device's values."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.base import Engine, OutputWeights, Stager
from xpmetrics._engines.generic import GenericEngine
from xpmetrics._engines.torch import namespace
from xpmetrics._engines.torch.batch import TorchBatch, TorchSegments
from xpmetrics._engines.torch.cpu import TENSOR_HOST, host_views
from xpmetrics._engines.torch.fusion import compiled
from xpmetrics._inputs.containers import not_real
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, DType


def _copy(tensor: Array) -> Array:
    return (tensor.detach() if tensor.requires_grad else tensor).clone()


def _concatenate(copies: list[Array]) -> Array:
    # Autocast makes `cat` refuse the other kind of half precision.
    with torch._C._DisableAutocast():
        return torch.cat(copies)


class _TorchEngine(GenericEngine):
    batch_type = TorchBatch
    segments_type = TorchSegments
    stager = Stager(
        Tensor, attrgetter("shape", "dtype", "device", "layout", "__class__"), _copy, _concatenate
    )

    def delegate(
        self, arguments: dict[str, ArrayLike], definitions: Sequence[Definition] = ()
    ) -> tuple[Engine, dict[str, ArrayLike]]:
        if not self.can_remember():
            return self, arguments
        views = host_views(arguments)
        return (_EAGER, arguments) if views is None else (TENSOR_HOST, views)

    def can_remember(self) -> bool:
        return not (_is_traced() or torch._C._len_torch_dispatch_stack())

    def owns(self, value: ArrayLike) -> bool:
        return isinstance(value, Tensor)

    def read(self, arguments: dict[str, ArrayLike], axis: Axis = "auto") -> Arrays:
        if torch.compiler.is_compiling():
            # The compiler follows neither NumPy's dtypes nor the checks on host containers.
            device = next(value.device for value in arguments.values() if self.owns(value))
            arguments = {name: _traced_tensor(value, device) for name, value in arguments.items()}
        return super().read(arguments, axis)

    def device(self, array: Array) -> object:
        return array.device

    def from_host(self, array: Array, like: Array) -> Array:
        # The copy is writable and has positive strides, as `from_numpy` needs.
        return torch.from_numpy(np.array(array, order="C")).to(like.device, non_blocking=True)

    def to_host(self, array: Array) -> Array:
        return array.numpy(force=True)

    def detach(self, value: ArrayLike) -> ArrayLike:
        return value.detach() if isinstance(value, Tensor) else value

    def all_gather(self, array: Array, axis_name: Any, process_group: Any) -> Array:
        if axis_name is not None:
            raise TypeError("axis_name is for JAX. With PyTorch, pass process_group or nothing.")
        ranks = torch.distributed.get_world_size(process_group)
        gathered = [torch.empty_like(array) for _ in range(ranks)]
        torch.distributed.all_gather(gathered, array, group=process_group)
        return torch.stack(gathered)

    def widest_float(self, like: Array) -> DType:
        return _widest_float(like.device)

    def check_real(self, name: str, array: Array) -> None:
        if array.dtype.is_complex:
            raise not_real(name, f"complex numbers (dtype {array.dtype})")
        if array.layout != torch.strided or array.is_nested:
            raise TypeError(
                f"{name} is a sparse or nested tensor. Make it dense, and pass `mask` for padding."
            )

    def check_readable(self, arrays: list[Array], refusal: Callable[[str], Exception]) -> None:
        if _is_traced():
            raise refusal("under `torch.compile` or a `torch.func` transform")
        if arrays[0].is_meta:
            raise refusal("on the meta device")

    def is_on_cpu(self, array: Array) -> bool:
        return self.can_remember() and type(array) is Tensor and array.is_cpu

    def is_integer(self, array: Array) -> bool:
        return not (array.dtype.is_floating_point or array.dtype == torch.bool)


class _EagerEngine(_TorchEngine):
    """Serves where nothing traces the call, so that plans can be kept and kernels compiled."""

    def compute(
        self, plan: Plan, arrays: Arrays, output_weights: OutputWeights, dtype: DType
    ) -> Any:
        if not self._fuses(plan, arrays):
            return super().compute(plan, arrays, output_weights, dtype)
        arrays = self.align(plan.layout, arrays)
        return compiled(TORCH.compute, plan, arrays)(arrays, output_weights, dtype)

    def fold(self, plan: Plan, arrays: Arrays, *state: Any) -> Any:
        if not self._fuses(plan, arrays):
            return super().fold(plan, arrays, *state)
        arrays = self.align(plan.layout, arrays)
        return compiled(TORCH.fold, plan, arrays)(arrays, *state)

    def _fuses(self, plan: Plan, arrays: Arrays) -> bool:
        if not plan.is_fused or forward_ad._current_level >= 0:
            return False
        return bool(arrays["y_true"].is_cuda)


def _widest_float(device: torch.device) -> DType:
    return torch.float32 if device.type == "mps" else torch.float64


def _traced_tensor(value: ArrayLike, device: torch.device) -> Array:
    if isinstance(value, Tensor):
        return value
    dtype = None if isinstance(value, np.ndarray) else _widest_float(device)
    return torch.as_tensor(value, dtype=dtype, device=device)


def _is_traced() -> bool:
    """Tell whether something records or reinterprets tensor operations."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


TORCH = _TorchEngine(namespace, "torch")
_EAGER = _EagerEngine(namespace, "torch", remember=True)

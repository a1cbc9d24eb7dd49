"""The engine for PyTorch: differentiable, traceable, and never reading a device's values."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.base import BufferOps, Engine, Fields, OutputWeights
from xpmetrics._engines.generic import GenericEngine
from xpmetrics._engines.kernels.engine import cannot_capture
from xpmetrics._engines.torch import cuda_steps, namespace
from xpmetrics._engines.torch.batch import TorchBatch, TorchSegments
from xpmetrics._engines.torch.constants import constant_on, is_capturing, upload
from xpmetrics._engines.torch.cpu import TENSOR_HOST, host_views, is_for_host
from xpmetrics._engines.torch_ranks import mesh_of
from xpmetrics._inputs.containers import not_real
from xpmetrics._statistics.summary import Statistic, Summary, unpack
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, DType


def _copy(tensor: Array) -> Array:
    if is_capturing(tensor.device):  # replays would overwrite the one copy
        raise cannot_capture()
    return (tensor.detach() if tensor.requires_grad else tensor).clone()


def _concatenate(copies: list[Array]) -> Array:
    # Autocast makes `cat` refuse the other kind of half precision.
    with torch._C._DisableAutocast():
        return torch.cat(copies)


class _TorchEngine(GenericEngine):
    batch_type = TorchBatch
    segments_type = TorchSegments
    buffer_ops = BufferOps(
        Tensor, attrgetter("shape", "dtype", "device", "layout", "__class__"), _copy, _concatenate
    )

    def delegate(
        self, arguments: dict[str, ArrayLike], definitions: Sequence[Definition] = ()
    ) -> tuple[Engine, dict[str, ArrayLike]]:
        if not self.can_cache():
            return self, arguments
        views = host_views(arguments)
        return (_EAGER, arguments) if views is None else (TENSOR_HOST, views)

    def can_cache(self) -> bool:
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
        return upload(array, like.device)

    def to_host(self, array: Array) -> Array:
        return (array.full_tensor() if mesh_of(array) else array).numpy(force=True)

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
        return namespace.widest_float_on(like.device)

    def check_real(self, name: str, array: Array) -> None:
        if array.dtype.is_complex:
            raise not_real(name, f"complex numbers (dtype {array.dtype})")
        if array.layout != torch.strided or array.is_nested:
            raise TypeError(
                f"{name} is a sparse or nested tensor. Make it dense, and pass `mask` for padding."
            )

    def check_keepable(self, arrays: Iterable[Array]) -> None:
        if any(map(self.is_recorded, filter(self.owns, arrays))):
            raise cannot_capture()

    def is_recorded(self, array: Array) -> bool:
        return self.can_cache() and is_capturing(array.device)

    def check_readable(self, arrays: list[Array], refusal: Callable[[str], Exception]) -> None:
        if _is_traced():
            raise refusal("under `torch.compile` or a `torch.func` transform")
        if arrays[0].is_meta:
            raise refusal("on the meta device")

    def is_on_cpu(self, array: Array) -> bool:
        return self.can_cache() and type(array) is Tensor and is_for_host(array)

    def is_integer(self, array: Array) -> bool:
        return not (array.dtype.is_floating_point or array.dtype == torch.bool)


class _EagerEngine(_TorchEngine):
    """The engine for calls that nothing traces, which may cache plans and run kernels."""

    def compute(
        self, plan: Plan, arrays: Arrays, output_weights: OutputWeights, dtype: DType
    ) -> Any:
        if plan.nan_policy != "raise" and (
            found := cuda_steps.scores(plan, arrays, output_weights)
        ):
            return found, None
        return super().compute(plan, arrays, output_weights, dtype)

    def compute_update(
        self, plan: Plan, arrays: Arrays, fields: Fields, statistics: tuple[Statistic, ...]
    ) -> Any:
        only_merges = len(plan.statistics) == len(statistics)  # any others check the batch
        if only_merges and (found := cuda_steps.merged(plan, arrays, fields)):
            return found, None
        return super().compute_update(plan, arrays, fields, statistics)

    def summarize_kept(self, plan: Plan, arrays: Arrays) -> Summary:
        if plan.is_compiled and (fields := cuda_steps.merged(plan, arrays, None)):
            return unpack(plan.statistics, fields)
        return super().summarize_kept(plan, arrays)

    def score_fields(
        self, plan: Plan, fields: Fields, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        weights = self._adopt_weights(output_weights, fields[0], fields[0].dtype)
        found = cuda_steps.scores_of_fields(plan, fields, weights, is_float32_or_less)
        return found or super().score_fields(plan, fields, weights, is_float32_or_less)

    def constant_from_host(self, array: Array, like: Array) -> Array:
        return upload(array, like.device) if like.is_cpu else constant_on(like.device, array)


def _traced_tensor(value: ArrayLike, device: torch.device) -> Array:
    if isinstance(value, Tensor):
        return value
    dtype = None if isinstance(value, np.ndarray) else namespace.widest_float_on(device)
    return torch.as_tensor(value, dtype=dtype, device=device)


def _is_traced() -> bool:
    """Tell whether something records or reinterprets tensor operations."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


TORCH = _TorchEngine(namespace, "torch")
_EAGER = _EagerEngine(namespace, "torch", caches_plans=True)

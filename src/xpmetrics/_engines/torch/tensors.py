"""What kernels need to know of tensors, on any device."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, strided
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad

from xpmetrics._engines.kernels.engine import Delivery, KernelEngine
from xpmetrics._engines.kernels.outlines import Outline, Outlines
from xpmetrics._inputs.containers import BFLOAT16_BITS
from xpmetrics._typing import Array, Arrays, DType, Shape

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_NAMES = ("float64", "float32", "float16", "bool", "int64", "int32", "int16", "int8", "uint8")
NUMPY_DTYPES: dict[torch.dtype, DType] = {
    **{getattr(torch, name): np.dtype(name) for name in _NAMES},
    torch.bfloat16: BFLOAT16_BITS,
}

# Takes the number of samples, the address of the state, the gradients of the scores, and the
# addresses of the inputs and of their gradients. Returns whether it has written them.
type GradientWriter = Callable[..., bool]


def is_plain(tensor: Array) -> bool:
    """Tell whether a tensor's values are just what its address and strides say."""
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.dtype in NUMPY_DTYPES
        and tensor.layout is strided
        and not (tensor.is_nested or tensor.is_neg())
    )


def outline_of(tensor: Array) -> Outline:
    return Outline.in_elements(tensor.shape, tensor.stride(), NUMPY_DTYPES[tensor.dtype])


def _signature(tensor: Array) -> tuple[Any, ...]:
    return (
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        type(tensor),
        tensor.is_neg() or (None if tensor.is_cpu else tensor.device),
        tensor.requires_grad,
    )


class TensorKernels(KernelEngine):
    signature: Callable[[Array], tuple[Any, ...]] = staticmethod(_signature)
    address: Callable[[Array], int] = staticmethod(Tensor.data_ptr)
    kernel_device: torch.device
    # If False, the kernel writes such a gradient as float32, and PyTorch rounds it.
    writes_half_precision = False

    def is_eager(self) -> bool:
        return not (
            _are_functorch_transforms_active()
            or _is_tracing()
            or _len_torch_dispatch_stack()
            or forward_ad._current_level >= 0
        )

    def needing_gradients(self, arguments: Arrays) -> list[str]:
        return [name for name, tensor in arguments.items() if tensor.requires_grad]

    def is_state(self, array: Array, shape: Shape) -> bool:
        return (
            is_plain(array)
            and (array.dtype, array.shape, array.device)
            == (torch.float64, shape, self.kernel_device)
            and array.is_contiguous()
            and array.data_ptr() != 0
        )

    def empty_like(self, array: Array) -> Array:
        return torch.empty_like(array)

    @abstractmethod
    def geometry(self, outlines: Outlines, axes: tuple[int, ...]) -> Hashable | None:
        """Return the strides of aligned arrays as a kernel takes them, or None if it cannot."""

    @abstractmethod
    def gradient_writer(
        self,
        programs: Any,
        form: Any,
        gradients: Sequence[tuple[DType, int]],
        geometry: Any,
        outputs: int,
        score_dtype: DType,
    ) -> GradientWriter:
        """Compile the gradient kernels. `gradients` gives each gradient's dtype and members."""

    def _delivery(self, scorer: Any, kernel: Any, is_float32: bool) -> Delivery:
        shapes, sizes = scorer.shapes, scorer.sizes
        is_single, are_numbers = len(shapes) == 1 and not scorer.has_fields, not any(shapes)

        def scores(results: Array) -> list[Any]:
            if is_single:
                return [results]
            parts = (
                results.unbind() if are_numbers else map(Tensor.view, results.split(sizes), shapes)
            )
            # Autograd does not treat `data` as a view, so the caller may change a score in place.
            return list(scorer.arranged([part.data for part in parts], torch.stack))

        dtype = torch.float32 if is_float32 else torch.float64
        size = shapes[0] if is_single else sum(sizes)
        blank = torch.empty(size, dtype=dtype, device=self.kernel_device)
        return Delivery(scorer, kernel, partial(torch.empty_like, blank), scores)

"""CPU tensors that need no gradient go through the host engine, without a copy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from xpmetrics._engines.generic import OutputWeights
from xpmetrics._engines.host import HostEngine
from xpmetrics._job import Job
from xpmetrics._multioutput import check_weights
from xpmetrics._statistics.pairs import Number
from xpmetrics._typing import Array, Arrays, DType, Score

# NumPy has no bfloat16, so its bits travel under this dtype until a block is widened.
_BFLOAT16 = np.dtype("V2")
_VIEWABLE = {
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8),
}


class _TensorHostEngine(HostEngine):
    def __init__(self, raises_for_invalid: bool) -> None:
        super().__init__(np)
        self.raises_for_invalid = raises_for_invalid

    def delivery(self, narrow: bool) -> Callable[[Array], Score]:
        dtype = np.float32 if narrow else np.float64
        return lambda score: torch.from_numpy(np.array(score, dtype))

    def as_number(self, array: Array, dtype: DType) -> Number:
        if array.dtype == _BFLOAT16:
            array = np.left_shift(array.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
        return super().as_number(array, dtype)


_LENIENT, _STRICT = _TensorHostEngine(False), _TensorHostEngine(True)


def try_run(job: Job, arrays: Arrays, output_weights: OutputWeights) -> list[Any] | None:
    """Return the scores, or None if PyTorch has to see the arithmetic."""
    if forward_ad._current_level >= 0 or torch._C._len_torch_dispatch_stack():
        return None
    views = {}
    for key, array in arrays.items():
        if type(array) is np.ndarray:
            views[key] = array
        elif _is_plain(array):
            views[key] = _view(key, array)
        else:
            return None
    for weights in output_weights:
        if weights is not None and type(weights) is not np.ndarray:
            if not _is_plain(weights):
                return None
            output_weights = [
                w.detach().double().numpy() if w is weights else w for w in output_weights
            ]
    if job.nan_policy != "raise":
        return _LENIENT.run(job, views, output_weights)
    for weights in output_weights:
        if weights is not None:
            check_weights(np, weights)
    return _STRICT.run(job, views, output_weights)


def _is_plain(tensor: Array) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.dtype in _VIEWABLE
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not tensor.is_neg()
    )


def _view(key: str, tensor: Array) -> Array:
    # Unlike `Tensor.numpy`, DLPack leaves the caller's storage resizable.
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype != torch.bfloat16:
        return np.from_dlpack(tensor)
    return np.from_dlpack(tensor.view(torch.int16)).view(_BFLOAT16)

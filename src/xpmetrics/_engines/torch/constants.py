"""Keep small host arrays on a device, so that a loop uploads each only once."""

from functools import lru_cache

import numpy as np
import torch

from xpmetrics._typing import Array, DType, Shape

_MAX_BYTES = 2**15  # more would take longer to look up than to upload
# A CUDA graph holds only the addresses of what it reads, so these tensors are kept alive.
_CAPTURED: dict[int, Array] = {}


def is_capturing(device: torch.device) -> bool:
    """Tell whether a CUDA graph is recording the work on this device in place of running it."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def upload(array: Array, device: torch.device) -> Array:
    if is_capturing(device):
        raise RuntimeError(
            "Host data cannot be uploaded while a CUDA graph is being captured. Pass tensors on "
            "the device. For a constant of a few thousand values at most, it is enough to make the "
            "same call once before the capture."
        )
    # The copy is writable and has positive strides, as `from_numpy` needs. Only CUDA has read
    # such a temporary by the time that a non-blocking copy returns.
    tensor = torch.from_numpy(np.array(array, order="C"))
    return tensor.to(device, non_blocking=device.type == "cuda")


def constant_on(device: torch.device, array: Array) -> Array:
    """Return a tensor that others may share, so it must neither change nor reach the caller."""
    if array.nbytes > _MAX_BYTES:
        return upload(array, device)
    copies = _copies(device, array.tobytes(), array.dtype, array.shape)
    if is_capturing(device) and copies:  # a capture starts when all streams are done
        tensor = next(iter(copies.values()))
        return _CAPTURED.setdefault(id(tensor), tensor)
    # Another stream could read it before it has arrived, or after it has been freed.
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
    if stream not in copies:
        with torch.inference_mode(False):  # a later call may have to save it for a gradient
            copies[stream] = upload(array, device)
    return copies[stream]


@lru_cache(maxsize=64)
def _copies(device: torch.device, data: bytes, dtype: DType, shape: Shape) -> dict[int, Array]:
    """Return the cached dict from each CUDA stream to its copy of this array."""
    return {}

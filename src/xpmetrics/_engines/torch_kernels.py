"""Give large blocks of CPU tensors to PyTorch's threads."""

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from xpmetrics._engines import host_kernels
from xpmetrics._engines.host_batch import HostBatch
from xpmetrics._engines.replay import kernel
from xpmetrics._typing import Array

# With fewer elements, or narrower rows, NumPy is faster.
_LEAST_SIZE = 2**18
_LEAST_WIDTH = 64
# A norm adds this many squares, spread over its SIMD lanes, before float64 takes over.
_NORM_RUN = 256


def _suits(a: Array) -> bool:
    return bool(
        a.size >= _LEAST_SIZE
        and a.strides[-1] == a.itemsize
        and a.strides[0] > 0
        and a.flags.aligned
        and (a.ndim == 1 or a.shape[1] >= _LEAST_WIDTH)
    )


def _tensor(array: Array) -> Array:
    # `from_numpy` is quicker, but warns about read-only memory.
    return torch.from_numpy(array) if array.flags.writeable else from_dlpack(array)


@kernel
def _subtract(a: Array, b: Array) -> Array:
    if not _suits(a) or (b.shape == a.shape and not _suits(b)):
        return host_kernels.subtract(a, b)
    result = np.empty(a.shape, a.dtype)
    torch.sub(_tensor(a), _tensor(b if b.shape == a.shape else np.array(b)), out=_tensor(result))
    return result


@kernel
def _dot(a: Array, b: Array | None) -> Array:
    if not _suits(a) or not (b is None or b is a):
        return host_kernels.dot(a, b)
    values = _tensor(a)
    if b is None or a.ndim == 2:
        # PyTorch sums in a cascade, which is accurate along any axis.
        return np.float64((values if b is None else values.square()).sum(0).numpy())
    whole = len(a) - len(a) % _NORM_RUN
    runs = values[:whole].view(-1, _NORM_RUN)
    norms = torch.linalg.vector_norm(runs, dim=1).numpy().astype(np.float64)
    return norms.dot(norms) + a[whole:].dot(a[whole:])


class ThreadedBatch(HostBatch):
    subtract = staticmethod(_subtract)
    dot = staticmethod(_dot)

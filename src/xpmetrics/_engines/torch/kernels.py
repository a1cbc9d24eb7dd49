"""Give large blocks of CPU tensors to PyTorch's threads."""

import numpy as np
import torch

from xpmetrics._engines.host import kernels
from xpmetrics._engines.host.batch import HostBatch
from xpmetrics._engines.host.replay import kernel
from xpmetrics._typing import Array

# With fewer elements, or narrower rows, NumPy is faster.
_LEAST_SIZE = 2**18
_LEAST_WIDTH = 64
# A norm adds this many squares, spread over its SIMD lanes, before float64 takes over.
_NORM_RUN = 512


def _suits(a: Array) -> bool:
    return bool(
        a.size >= _LEAST_SIZE
        and a.strides[-1] == a.itemsize
        and a.strides[0] > 0
        and a.flags.behaved  # aligned and writable, as `from_numpy` wants
        and (a.ndim == 1 or a.shape[1] >= _LEAST_WIDTH)
    )


@kernel
def _subtract(a: Array, b: Array) -> Array:
    if not _suits(a) or (b.shape == a.shape and not _suits(b)):
        return kernels.subtract(a, b)
    other = torch.from_numpy(np.array(b) if b.shape != a.shape else b) if b.ndim else float(b)
    # PyTorch's aligned allocations often miss memory that was just freed, and fault in new pages.
    result = np.empty(a.shape, a.dtype)
    torch.sub(torch.from_numpy(a), other, out=torch.from_numpy(result))
    return result


@kernel
def _dot(a: Array, b: Array | None) -> Array:
    if not _suits(a) or not (b is None or b is a):
        return kernels.dot(a, b)
    if b is None or a.ndim == 2:
        # PyTorch sums in a cascade, which is accurate along any axis.
        values = torch.from_numpy(a) if b is None else torch.from_numpy(a).square()
        return np.float64(values.sum(0).numpy())
    whole = len(a) - len(a) % _NORM_RUN
    runs, rest = torch.from_numpy(a[:whole].reshape(-1, _NORM_RUN)), a[whole:]
    norms = torch.linalg.vector_norm(runs, dim=1).numpy().astype(np.float64)
    return norms.dot(norms) + rest.dot(rest)


class ThreadedBatch(HostBatch):
    subtract = staticmethod(_subtract)
    dot = staticmethod(_dot)

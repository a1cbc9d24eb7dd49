"""The array API for PyTorch, with the functions that `torch.compile` cannot follow replaced."""

import torch
from array_api_compat.torch import *  # noqa: F403

from xpmetrics._typing import Array


def maximum(a: Array, b: Array) -> Array:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return torch.maximum(a, b)
    return a.clamp(min=b) if isinstance(a, torch.Tensor) else b.clamp(min=a)


def minimum(a: Array, b: Array) -> Array:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return torch.minimum(a, b)
    return a.clamp(max=b) if isinstance(a, torch.Tensor) else b.clamp(max=a)


def clip(x: Array, min: Array = None, max: Array = None) -> Array:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def cumulative_sum(x: Array, *, axis: int = 0) -> Array:
    return torch.cumsum(x, axis)


def take_along_axis(x: Array, indices: Array, *, axis: int = -1) -> Array:
    return torch.take_along_dim(x, indices, axis)

"""The array API for PyTorch, mended where it rounds early or cannot be compiled."""

import builtins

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


def where(condition: Array, a: Array, b: Array) -> Array:
    if isinstance(a, builtins.float) and not isinstance(b, torch.Tensor) and not condition.is_mps:
        a = torch.full(
            (), a, dtype=torch.float64, device=condition.device
        )  # not the default float32
    return torch.where(condition, a, b)


def clip(x: Array, min: Array = None, max: Array = None) -> Array:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def cumulative_sum(x: Array, *, axis: int = 0) -> Array:
    return torch.cumsum(x, axis)


def take_along_axis(x: Array, indices: Array, *, axis: int = -1) -> Array:
    return torch.take_along_dim(x, indices, axis)

"""The array API for PyTorch, with fixes for functions that round early or cannot be compiled."""

import builtins

import torch
from array_api_compat.torch import *  # noqa: F403

from xpmetrics._typing import Array


def widest_float_on(device: torch.device) -> torch.dtype:
    if device.type == "xpu":
        return torch.float64 if torch.xpu.get_device_properties(device).has_fp64 else torch.float32
    return torch.float32 if device.type == "mps" else torch.float64


def maximum(a: Array, b: Array) -> Array:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return torch.maximum(a, b)
    return a.clamp(min=b) if isinstance(a, torch.Tensor) else b.clamp(min=a)


def minimum(a: Array, b: Array) -> Array:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return torch.minimum(a, b)
    return a.clamp(max=b) if isinstance(a, torch.Tensor) else b.clamp(max=a)


def where(condition: Array, a: Array, b: Array) -> Array:
    if isinstance(a, builtins.float) and not isinstance(b, torch.Tensor):
        device = condition.device
        a = torch.full((), a, dtype=widest_float_on(device), device=device)  # not the default dtype
    return torch.where(condition, a, b)


def isfinite(x: Array) -> Array:
    """Test in two operations, where `torch.isfinite` takes four."""
    return x.abs() < torch.inf if x.is_floating_point() else torch.isfinite(x)


def clip(x: Array, min: Array = None, max: Array = None) -> Array:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def cumulative_sum(x: Array, *, axis: int = 0) -> Array:
    return torch.cumsum(x, axis)


def take_along_axis(x: Array, indices: Array, *, axis: int = -1) -> Array:
    return torch.take_along_dim(x, indices, axis)

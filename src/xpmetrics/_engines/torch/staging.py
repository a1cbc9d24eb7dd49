"""The quickest ways to keep copies of small tensors."""

from ctypes import string_at
from operator import attrgetter

import torch

from xpmetrics._engines.base import Shelf, Stager
from xpmetrics._engines.torch.cpu import host_views
from xpmetrics._typing import Array, Arrays, DType, Shape


def _shelf_for(tensors: Arrays) -> Shelf:
    # Bytes cost less than tensors to make, join and free.
    detached = {name: tensor.detach() for name, tensor in tensors.items()}
    has_bfloat16 = any(tensor.dtype is torch.bfloat16 for tensor in tensors.values())
    if has_bfloat16 or torch._C._len_torch_dispatch_stack() or host_views(detached) is None:
        return Shelf(_clone, _concatenate)
    return Shelf(_to_bytes, _join_bytes)


def _to_bytes(tensor: Array) -> bytes:
    if tensor.is_contiguous() and not tensor.is_neg() and (address := tensor.data_ptr()):
        return string_at(address, tensor.nbytes)
    return bytes(tensor.detach().clone().numpy(force=True).tobytes())


def _join_bytes(copies: list[bytes], row: Shape, dtype: DType) -> Array:
    return torch.frombuffer(bytearray().join(copies), dtype=dtype).view(-1, *row)


def _clone(tensor: Array) -> Array:
    return (tensor.detach() if tensor.requires_grad else tensor).clone()


def _concatenate(copies: list[Array], row: Shape, dtype: DType) -> Array:
    # Autocast makes `cat` refuse the other kind of half precision.
    with torch._C._DisableAutocast():
        return torch.cat(copies)


STAGER = Stager(
    torch.Tensor, attrgetter("shape", "dtype", "device", "layout", "__class__"), _shelf_for
)

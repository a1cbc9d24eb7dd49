"""The quickest ways to keep copies of small tensors."""

from collections.abc import Callable
from ctypes import c_char
from operator import attrgetter
from typing import Any

import torch

from xpmetrics._engines.base import Shelf, Stager
from xpmetrics._engines.torch.cpu import host_views
from xpmetrics._typing import Array, Arrays, DType, Shape


def _shelf_for(tensors: Arrays) -> Shelf:
    # Bytes cost less than tensors to make, join and free.
    detached = {name: tensor.detach() for name, tensor in tensors.items()}
    if torch._C._len_torch_dispatch_stack() or host_views(detached) is None:
        return Shelf(lambda _: _clone, _concatenate)
    return Shelf(_bytes_copier, _join_bytes)


def _bytes_copier(like: Array) -> Callable[[Array], Any]:
    at = (c_char * like.nbytes).from_address

    def to_bytes(tensor: Array) -> Any:
        if tensor.is_contiguous() and not tensor.is_neg() and (address := tensor.data_ptr()):
            return at(address).raw
        packed = tensor.detach().clone(memory_format=torch.contiguous_format)
        return packed.view(-1).view(torch.uint8).numpy().tobytes()

    return to_bytes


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

"""Addresses of NumPy arrays, and whether kernels may be used on them."""

from ctypes import c_void_p
from functools import cache
from importlib.util import find_spec

from xpmetrics._engines.kernels.engine import kernel_switch
from xpmetrics._typing import Array

_pointer_at = c_void_p.from_address
_HEADER = object.__basicsize__


def address_of(array: Array) -> int:
    """Read the data pointer from the array's C struct. `ctypes.data` takes ten times as long."""
    return _pointer_at(id(array) + _HEADER).value or 0


def has_kernels() -> bool:
    return kernel_switch() != "0" and _has_llvmlite()


@cache
def _has_llvmlite() -> bool:
    return find_spec("llvmlite") is not None

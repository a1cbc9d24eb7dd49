"""Evaluate per-sample terms in pieces small enough that their temporaries stay in the cache."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from xpmetrics._engines.host.replay import kernel
from xpmetrics._engines.host.scalars import UNANIMOUS
from xpmetrics._statistics.batch import check_term
from xpmetrics._typing import Array

_PIECE_BYTES = 2**17


class _Namespace:
    """NumPy, whose `clip` is several times as fast when it has both bounds."""

    @staticmethod
    def clip(x: Array, min: Array = None, max: Array = None) -> Array:
        return x.clip(-np.inf if min is None else min, np.inf if max is None else max)

    def __getattr__(self, name: str) -> Any:
        # NumPy's own sorts lack the standard's `descending`.
        source = import_module("array_api_compat.numpy") if name.endswith("sort") else np
        setattr(self, name, found := getattr(source, name))
        return found


class _Float32Namespace(_Namespace):
    """Adds SIMD forms of functions that NumPy would compute one value at a time.

    They give NaN at the ends of the range, which sends the block to float64 and plain NumPy.
    """

    @staticmethod
    def log1p(x: Array) -> Array:
        shifted = x + 1
        return np.log(shifted) + (x - (shifted - 1)) / shifted

    @staticmethod
    def expm1(x: Array) -> Array:
        grown = np.exp(x)
        return (grown - 1) + grown * (x - np.log(grown))

    where = staticmethod(UNANIMOUS.where)


_NAMESPACES = {4: _Float32Namespace(), 8: _Namespace()}


@kernel
def apply(function: Callable[..., Array], like: Array, *operands: Any) -> Array:
    """Return `function(xp, *operands)` in the shape and dtype of `like`."""
    xp = _NAMESPACES[like.itemsize]
    if like.nbytes <= _PIECE_BYTES // 8:
        return check_term(function(xp, *operands), like.shape).astype(like.dtype, copy=False)
    length = len(like)
    has_rows = [getattr(x, "ndim", 0) >= like.ndim and len(x) == length for x in operands]
    row_bytes = max([x.nbytes for x in operands if isinstance(x, np.ndarray)]) // length
    step = max(_PIECE_BYTES // max(row_bytes, 1), 1)
    values = np.empty_like(like)
    for start in range(0, length, step):
        rows = slice(start, start + step)
        pieces = [x[rows] if cut else x for x, cut in zip(operands, has_rows, strict=True)]
        values[rows] = check_term(function(xp, *pieces), like[rows].shape)
    return values

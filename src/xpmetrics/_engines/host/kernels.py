"""NumPy's fastest accurate ways to work through a block of shape (n,) or (n, outputs)."""

import numpy as np

from xpmetrics._engines.host.replay import kernel
from xpmetrics._typing import Array

# A dot product adds this many terms, spread over its SIMD lanes, before float64 takes over.
_DOT_RUN = 1024
# A sum down the rows of a matrix adds this many, one after the other.
_ROW_RUN = 32
_ONES = {np.dtype(code): np.ones(_DOT_RUN, code) for code in "fd"}


@kernel
def guess_mean(column: Array, weight: Array | None) -> Array:
    """Guess from a few samples. A bad guess costs a second pass, not accuracy."""
    # An odd step keeps clear of the most common periods.
    few = slice(None, None, (len(column) // 16) | 1)
    first = column[0]
    steps = column[few] - first
    if weight is not None:
        step = np.add.reduce(steps * weight[few]) / np.add.reduce(weight[few])
        return first + np.where(np.isfinite(step), step, 0.0)
    guess = first + np.add.reduce(steps) / len(steps)
    # Zero needs no subtracting, and serves data that is about centred already.
    if column.ndim == 1 and 2 * len(steps) * guess * guess < (column[few] - guess).dot(steps):
        return column.dtype.type(0)
    return guess


@kernel
def subtract(a: Array, b: Array) -> Array:
    if a.ndim == 1 or b.size != a.shape[1] or b.size >= _DOT_RUN or not a.flags.c_contiguous:
        return a - b
    # NumPy would loop row by row, so narrow rows are laid side by side.
    rows, width = a.shape
    fold = min(_DOT_RUN // width, rows)
    whole = rows - rows % fold
    wide = (-1, fold * width)
    result = np.empty_like(a)
    np.subtract(a[:whole].reshape(wide), np.tile(b, fold), out=result[:whole].reshape(wide))
    np.subtract(a[whole:], b, out=result[whole:])
    return result


@kernel
def repeated(factor: Array, like: Array) -> Array:
    """Write out a row's one weight for each output, in the data's order in memory."""
    if factor.ndim == 1 or factor.strides[1]:
        return factor
    if like.strides[1] == like.itemsize:
        return factor[:, :1].repeat(like.shape[1], axis=1)
    return factor.T[:1].repeat(like.shape[1], axis=0).T


@kernel
def dot(a: Array, b: Array | None) -> Array:
    """Sum a·b over the samples, in float64. None stands for ones."""
    if a.ndim == 1 or (a if b is None else b).flags.f_contiguous:
        return _dot_along_rows(a.T, None if b is None else b.T)
    return _dot_down_columns(a, b)


@kernel
def maximum(a: Array) -> Array:
    """Return the largest value over the samples."""
    if a.ndim == 2 and a.flags.c_contiguous and (fold := _DOT_RUN // a.shape[1]) > 1:
        # As in `subtract`, narrow rows are laid side by side.
        whole = len(a) - len(a) % fold
        if whole > fold:
            folded = a[:whole].reshape(-1, fold * a.shape[1]).max(axis=0)
            a = np.concatenate([folded.reshape(fold, -1), a[whole:]])
    return a.max(axis=0).astype(np.float64)


def _dot_along_rows(a: Array, b: Array | None) -> Array:
    # BLAS uses its SIMD lanes only on contiguous data.
    a = np.ascontiguousarray(a)
    b = None if b is None else np.ascontiguousarray(b)
    length = a.shape[-1]
    whole = length - length % _DOT_RUN
    ones = _ONES[a.dtype]
    runs = (*a.shape[:-1], whole // _DOT_RUN, _DOT_RUN)
    other = ones if b is None else b[..., :whole].reshape(runs)
    total = np.add.reduce(np.vecdot(a[..., :whole].reshape(runs), other), -1, np.float64)
    if whole < length:
        total += np.vecdot(a[..., whole:], ones[: length - whole] if b is None else b[..., whole:])
    return total


def _dot_down_columns(a: Array, b: Array | None) -> Array:
    factors = [a] if b is None else [a, b]
    subscripts = "ij->j" if b is None else "ij,ij->j"
    rows, width = a.shape
    if rows <= _ROW_RUN:
        return np.einsum(subscripts, *factors).astype(np.float64, copy=False)
    fold = rows // _ROW_RUN
    whole = fold * _ROW_RUN
    runs = np.einsum(subscripts, *[x[:whole].reshape(_ROW_RUN, -1) for x in factors])
    # Pairwise summation needs the long axis innermost.
    order = "F" if fold > width else "C"
    total = np.add.reduce(runs.reshape(fold, width).astype(np.float64, order=order))
    if whole < rows:
        total += np.einsum(subscripts, *[x[whole:] for x in factors])
    return total

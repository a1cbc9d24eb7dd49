"""NumPy's fastest accurate ways to reduce a float64 block of shape (n,) or (n, outputs)."""

import numpy as np

from xpmetrics._typing import Array

# The most terms in one dot product, which spreads them over its SIMD lanes. For many more, BLAS
# would start threads.
_DOT_RUN = 1024
# The most rows of a matrix that are added one after the other.
_ROW_RUN = 32
_ONES = np.ones(_DOT_RUN)


def dot(a: Array, b: Array | None) -> Array:
    """Sum a·b over the samples. None stands for ones."""
    if a.ndim == 1 and len(a) <= _DOT_RUN:
        return a.dot(_ONES[: len(a)] if b is None else b)
    if a.ndim == 1 or (a if b is None else b).flags.f_contiguous:
        return _dot_along_rows(a.T, None if b is None else b.T)
    return _dot_down_columns(a, b)


def maximum(a: Array) -> Array:
    """Return the largest value over the samples."""
    if a.ndim == 2 and a.flags.c_contiguous and (fold := _DOT_RUN // a.shape[1]) > 1:
        # NumPy would loop row by row, so narrow rows are laid side by side.
        whole = len(a) - len(a) % fold
        if whole > fold:
            folded = a[:whole].reshape(-1, fold * a.shape[1]).max(axis=0)
            a = np.concatenate([folded.reshape(fold, -1), a[whole:]])
    return a.max(axis=0)


def _dot_along_rows(a: Array, b: Array | None) -> Array:
    # BLAS uses its SIMD lanes only on contiguous data.
    a = np.ascontiguousarray(a)
    b = None if b is None else np.ascontiguousarray(b)
    length = a.shape[-1]
    whole = length - length % _DOT_RUN
    runs = (*a.shape[:-1], whole // _DOT_RUN, _DOT_RUN)
    other = _ONES if b is None else b[..., :whole].reshape(runs)
    total = np.add.reduce(np.vecdot(a[..., :whole].reshape(runs), other), -1)
    if whole < length:
        total += np.vecdot(a[..., whole:], _ONES[: length - whole] if b is None else b[..., whole:])
    return total


def _dot_down_columns(a: Array, b: Array | None) -> Array:
    factors = [a] if b is None else [a, b]
    subscripts = "ij->j" if b is None else "ij,ij->j"
    rows, width = a.shape
    if rows <= _ROW_RUN:
        return np.einsum(subscripts, *factors)
    fold = rows // _ROW_RUN
    whole = fold * _ROW_RUN
    runs = np.einsum(subscripts, *[x[:whole].reshape(_ROW_RUN, -1) for x in factors])
    # Pairwise summation needs the long axis innermost.
    order = "F" if fold > width else "C"
    total = np.add.reduce(runs.reshape(fold, width).astype(np.float64, order=order))
    if whole < rows:
        total += np.einsum(subscripts, *[x[whole:] for x in factors])
    return total

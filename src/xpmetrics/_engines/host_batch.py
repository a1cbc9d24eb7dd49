"""Reductions over one block of host memory, with NumPy's fastest kernels."""

from math import inf

import numpy as np

from xpmetrics._engines.scalars import SCALARS
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.batch import Batch, Term
from xpmetrics._statistics.pairs import Number, Pair, difference, high
from xpmetrics._typing import Array

# Up to this many elements, overhead outweighs arithmetic and float64 is free. It also stays
# below the length at which OpenBLAS wakes threads for a dot product.
_SMALL = 8192
# A dot product adds this many terms, spread over its SIMD lanes, before float64 takes over.
_DOT_RUN = 1024
# A sum down the rows of a matrix adds this many, one after the other.
_ROW_RUN = 32
_ONES = {np.dtype(dtype): np.ones(_SMALL, dtype) for dtype in (np.float32, np.float64)}
# Below this mean term, underflow may have cost a sum digits.
_FLOOR = {info.dtype: float(info.tiny / info.eps) for info in map(np.finfo, "fd")}


def is_small(size: int, one_output: bool) -> bool:
    # Across several outputs a dot product has no SIMD lanes to share its rounding.
    return size <= (_SMALL if one_output else _SMALL // 2)


class UnscreenedError(Exception):
    """The block holds something, such as NaN, that needs screening or more range."""


class HostBatch(Batch):
    """Samples of shape (n,) or (n, outputs), whose sums are float64 whatever their own dtype.

    Screening costs more than the sums, so a block is first tried without. Anything that
    screening would have changed makes a sum non-finite, and raises `UnscreenedError`.
    """

    can_branch = True
    xp = np
    layout = Layout((), (0,), (), ())

    def __init__(self, columns: dict[str, Number], weight: Array | None, screened: bool) -> None:
        self.columns = columns
        self.weight = weight
        self.screened = screened
        self.shared = {}
        self._term = None
        y_true = high(columns["y_true"])
        self.dtype = y_true.dtype
        self.length = len(y_true)
        self.is_vector = y_true.ndim == 1
        self.is_small = is_small(y_true.size, self.is_vector) and self.dtype.itemsize == 8
        if self.dtype.itemsize == 8:
            self.reach = 8.0
        length = np.float64(self.length)
        count = length if self.is_vector else np.full(y_true.shape[1], length)
        if weight is None:
            self.count = self.total_weight = self.divisor = count
            return
        lightest = weight.min()
        if not (screened or lightest >= 0):
            raise UnscreenedError
        if lightest > 0:
            self.count = count
        elif self.is_vector:
            self.count = np.float64(0) + np.count_nonzero(weight != 0)
        else:
            self.count = self._add_up((weight != 0).astype(self.dtype))
        self._weigh(SCALARS if self.is_vector else np, self._finite(self._add_up(weight)))

    def deviation(self, name: str, anchor: Number) -> Array:
        if isinstance(anchor, Pair):
            return difference(self.columns[name], anchor)
        if self.dtype.itemsize == 4:
            anchor = anchor.astype(self.dtype)
        return self._subtract(self.columns[name], anchor)

    def pivot(self, name: str) -> Number:
        """Guess the mean from a few samples. A bad guess costs a second pass, not accuracy."""
        column = self.columns[name]
        if isinstance(column, Pair):
            return super().pivot(name)
        if self.is_small and self.is_vector:
            return column[0 if self.weight is None else self.weight.argmax()]
        # An odd step keeps clear of the most common periods.
        few = slice(None, None, (self.length // 16) | 1)
        first, sample = column[0], column[few]
        if self.weight is None:
            return self.anchor_at(first + np.add.reduce(sample - first) / len(sample))
        weight = self.weight[few]
        step = np.add.reduce((sample - first) * weight) / np.add.reduce(weight)
        return self.anchor_at(first + np.where(np.isfinite(step), step, 0.0))

    def anchor_at(self, value: Array) -> Array:
        return value.astype(self.dtype, copy=False).astype(np.float64, copy=False)

    def any(self, condition: Array) -> bool:
        return bool(condition if self.is_vector else condition.any())

    def sum(self, term: Term) -> Array:
        return self._finite(self._weighted_sum(self._values(term)))

    def _finite(self, total: Array) -> Array:
        if self.screened or (abs(total) < inf if self.is_vector else np.isfinite(total).all()):
            return total
        raise UnscreenedError

    def _checked(self, total: Array, term: Term) -> Array:
        floor = self.length * _FLOOR[self.dtype]
        if self.is_vector:
            if total > floor and total < inf:
                return total
        elif total.min() > floor and total.max() < inf:
            return total
        if self.screened:
            return total + self._range_mark(total, term)
        # A small sum stands only if it is a true zero, as from a constant target.
        values = self._values(term)
        if values.any() if self.is_vector else values[:, total <= floor].any():
            raise UnscreenedError
        return self._finite(total)

    def _subtract(self, a: Number, b: Number) -> Array:
        if self.is_vector or isinstance(a, Pair) or isinstance(b, Pair):
            return difference(a, b)
        rows, width = a.shape
        if b.size != width or self.is_small or width >= _DOT_RUN or not a.flags.c_contiguous:
            return a - b
        # NumPy loops row by row, so narrow rows are laid side by side.
        fold = max(min(_DOT_RUN // width, rows), 1)
        whole = rows - rows % fold
        result = np.empty_like(a)
        wide = (-1, fold * width)
        np.subtract(a[:whole].reshape(wide), np.tile(b, fold), out=result[:whole].reshape(wide))
        np.subtract(a[whole:], b, out=result[whole:])
        return result

    def _add_up(self, values: Array) -> Array:
        return self._dot(values, None)

    def _dot(self, a: Array, b: Array | None) -> Array:
        """Sum a·b over the samples. None stands for ones."""
        if self.is_small:
            ones = _ONES[self.dtype][: self.length]
            if self.is_vector:
                return a.dot(ones if b is None else b)
            return np.vecdot(a.T, ones if b is None else b.T)
        if self.is_vector or (a if b is None else b).flags.f_contiguous:
            return _dot_along_rows(a.T, None if b is None else b.T)
        return _dot_down_columns(a, b)


def _dot_along_rows(a: Array, b: Array | None) -> Array:
    # BLAS uses its SIMD lanes only on contiguous data.
    a = np.ascontiguousarray(a)
    b = None if b is None else np.ascontiguousarray(b)
    length = a.shape[-1]
    whole = length - length % _DOT_RUN
    ones = _ONES[a.dtype]
    runs = (*a.shape[:-1], whole // _DOT_RUN, _DOT_RUN)
    other = ones[:_DOT_RUN] if b is None else b[..., :whole].reshape(runs)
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
    runs = runs.reshape(fold, width)
    # Pairwise summation needs the long axis innermost.
    total = np.add.reduce(runs.astype(np.float64, order="F" if fold > width else "C"))
    if whole < rows:
        total += np.einsum(subscripts, *[x[whole:] for x in factors])
    return total

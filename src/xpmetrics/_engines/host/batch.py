"""Reductions over one block of host memory, with NumPy's fastest kernels."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from xpmetrics._engines.host import kernels, terms
from xpmetrics._engines.host.ordering import HostOrdering
from xpmetrics._engines.host.scalars import SCALARS
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.batch import Batch, Source, State
from xpmetrics._statistics.pairs import Number, Pair, difference, high
from xpmetrics._typing import Array

# Up to this many elements, overhead outweighs arithmetic and float64 is free. It also stays
# below the length at which OpenBLAS wakes threads for a dot product.
_SMALL = 8192
_ONES = np.ones(_SMALL)
# A guess may start from an absent sample of any size, and each step gains one float's digits.
_MOST_REFINEMENTS = 48
# Below this mean term, underflow may have cost a sum digits.
_FLOOR = {info.dtype: float(info.tiny / info.eps) for info in map(np.finfo, "fd")}


def is_small(size: int, one_output: bool) -> bool:
    # Across several outputs a dot product has no SIMD lanes to share its rounding.
    return size <= (_SMALL if one_output else _SMALL // 2)


class UnscreenedError(Exception):
    """The block holds something, such as NaN, that needs screening or more range."""


def refine(
    guess: State, is_poor: Callable[[State], Array], improve: Callable[[State], State]
) -> State:
    for _ in range(_MOST_REFINEMENTS):
        if not _any(is_poor(guess)):
            break
        guess = improve(guess)
    return guess


class HostBatch(Batch):
    """Samples of shape (n,) or (n, outputs), whose sums are float64 whatever their own dtype.

    Screening costs more than the sums, so a block is first tried without. Anything that
    screening would have changed makes a sum non-finite, and raises `UnscreenedError`.
    """

    ordering_type = HostOrdering
    can_branch = True
    xp = np
    subtract = staticmethod(kernels.subtract)
    dot = staticmethod(kernels.dot)
    layout = Layout((), (0,), (), ())

    def __init__(self, columns: dict[str, Number], weight: Array | None, screened: bool) -> None:
        self.columns = columns
        self.weight = weight
        self.screened = screened
        self.shared = {}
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
        if self.is_vector and not self.is_small and anchor == 0:
            return self.columns[name]
        return self._subtract(self.columns[name], self.per_output(anchor))

    def per_output(self, value: Array) -> Array:
        return value.astype(self.dtype) if self.dtype.itemsize == 4 else value

    def apply(self, function: Callable[..., Array], *operands: Any) -> Array:
        like = high(self.columns["y_true"])
        return self.counted_or(terms.apply(function, like, *operands), 0.0)

    def counted_or(self, values: Array, fill: Array) -> Array:
        # Without screening, a bad value of an absent sample shows in the sum.
        return super().counted_or(values, fill) if self.screened else values

    def mark(self, condition: Array) -> Array:
        if self.screened:
            return super().mark(condition)
        if np.count_nonzero(condition):
            raise UnscreenedError
        return self.count * 0

    def in_range(self, total: Array) -> Array:
        if self.dtype.itemsize == 8 or _all(abs(total) > self.total_weight * _FLOOR[self.dtype]):
            return total
        raise UnscreenedError

    def sum_of_products(self, a: Array, b: Array) -> Array:
        return self._finite(super().sum_of_products(a, b))

    def to_rows(self, values: Array) -> Array:
        return values[None] if self.is_vector else np.ascontiguousarray(values.T)

    def from_rows(self, values: Array) -> Array:
        return (values[0] if self.is_vector else values).astype(np.float64)

    def pivot(self, name: str) -> Number:
        """Guess the mean from a few samples. A bad guess costs a second pass, not accuracy."""
        column = self.columns[name]
        if isinstance(column, Pair):
            return super().pivot(name)
        if self.is_small and self.weight is None:
            return column[0]
        if self.is_small and self.is_vector and self.weight is not None:
            return column[self.weight.argmax()]
        return self.anchor_at(kernels.guess_mean(column, self.weight))

    def anchor_at(self, value: Array) -> Array:
        return value.astype(self.dtype, copy=False).astype(np.float64, copy=False)

    refine = staticmethod(refine)

    def _sum(self, values: Array) -> Array:
        return self._finite(super()._sum(values))

    def _max(self, values: Array) -> Array:
        return self._finite(kernels.maximum(values))

    def _finite(self, total: Array) -> Array:
        if self.screened or _all(abs(total) < inf):
            return total
        raise UnscreenedError

    def _checked(self, total: Array, values: Source) -> Array:
        floor = self.length * _FLOOR[self.dtype]
        if _all((total > floor) & (total < inf)):
            return total
        if self.screened:
            return total + self._range_mark(total, values)
        # A small sum stands only if it is a true zero, as from a constant target.
        if values().any() if self.is_vector else values()[:, total <= floor].any():
            raise UnscreenedError
        return self._finite(total)

    def _subtract(self, a: Number, b: Number) -> Array:
        if self.is_small or isinstance(a, Pair) or isinstance(b, Pair):
            return difference(a, b)
        return self.subtract(a, b)

    def _add_up(self, values: Array) -> Array:
        return self._dot(values, None)

    def _dot(self, a: Array, b: Array | None) -> Array:
        """Sum a·b over the samples. None stands for ones."""
        if self.is_small:
            ones = _ONES[: self.length]
            if self.is_vector:
                return a.dot(ones if b is None else b)
            return np.vecdot(a.T, ones if b is None else b.T)
        return self.dot(a, b)


# On short arrays, counting is several times faster than the methods `any` and `all`.
def _any(condition: Array) -> bool:
    return bool(np.count_nonzero(condition) if condition.ndim else condition)


def _all(condition: Array) -> bool:
    return bool(np.count_nonzero(condition) == condition.size if condition.ndim else condition)

"""Reductions over one block of host memory, in float64."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from xpmetrics._engines.host import sums
from xpmetrics._engines.host.ordering import HostOrdering
from xpmetrics._engines.host.scalars import SCALARS
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.batch import Batch, LazyValues, Term, check_term
from xpmetrics._statistics.pairs import Number, high, map_parts
from xpmetrics._typing import Array


class _TermNamespace:
    """NumPy, whose `clip` is several times as fast when it has both bounds."""

    @staticmethod
    def clip(x: Array, min: Array = None, max: Array = None) -> Array:
        return x.clip(-np.inf if min is None else min, np.inf if max is None else max)

    def __getattr__(self, name: str) -> Any:
        # NumPy's own sorts lack the standard's `descending`.
        source = import_module("array_api_compat.numpy") if name.endswith("sort") else np
        setattr(self, name, found := getattr(source, name))
        return found


_FOR_TERMS = _TermNamespace()
_FITS_CACHE = 2**15


def _rows(rows: slice, array: Array) -> Array:
    return array[rows] if len(array) > 1 else array


class _Widening(Mapping[str, Number]):
    """A mapping of columns that converts each from float32 to float64 when it is first read."""

    def __init__(self, columns: dict[str, Number]) -> None:
        self.stored = columns

    def __getitem__(self, name: str) -> Number:
        if high(self.stored[name]).dtype != np.float64:
            self.stored[name] = self.stored[name].astype(np.float64)
        return self.stored[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


class HostBatch(Batch):
    """Screened samples of shape (n,) or (n, outputs). With one output, every sum is a scalar."""

    ordering_type = HostOrdering
    xp = np
    layout = Layout((), (0,), (), ())

    def __init__(
        self, columns: dict[str, Number], weight: Array | None, is_upcast_to_float64: bool
    ) -> None:
        self.columns = _Widening(columns)
        self._stored = columns
        self.weight = weight = None if weight is None else weight.astype(np.float64, copy=False)
        self.is_upcast_to_float64 = is_upcast_to_float64
        self.shared = {}
        y_true = high(columns["y_true"])
        self.is_vector = y_true.ndim == 1
        if weight is None:
            length = np.float64(len(y_true))
            count = length if self.is_vector else np.full(y_true.shape[1], length)
            self.count = self.total_weight = self.divisor = count
        else:
            self.count = np.float64(0) + np.count_nonzero(
                weight != 0, None if self.is_vector else 0
            )
            self._set_total_weight(SCALARS if self.is_vector else np, self._add_up(weight))

    def values_of(self, term: Term) -> Array:
        """Work in blocks, so that the steps of a term stay in the cache."""
        shape = high(self._stored["y_true"]).shape
        step = max(_FITS_CACHE * shape[0] // high(self._stored["y_pred"]).size, 1)
        if step >= shape[0]:
            return term(self)
        values = np.empty(shape)
        for start in range(0, shape[0], step):
            cut = partial(_rows, slice(start, start + step))
            columns = {name: map_parts(cut, column) for name, column in self._stored.items()}
            weight = None if self.weight is None else cut(self.weight)
            cut(values)[...] = term(HostBatch(columns, weight, self.is_upcast_to_float64))
        return values

    def per_output(self, value: Array) -> Array:
        return value

    def apply(self, function: Callable[..., Array], *operands: Any) -> Array:
        values = check_term(function(_FOR_TERMS, *operands), high(self.columns["y_true"]).shape)
        return self.fill_absent(values.astype(np.float64, copy=False), 0.0)

    def nan_if_any(self, condition: Array) -> Array:
        return super().nan_if_any(condition) if np.count_nonzero(condition) else self.count * 0

    def to_rows(self, values: Array) -> Array:
        return values[None] if self.is_vector else np.ascontiguousarray(values.T)

    def from_rows(self, values: Array) -> Array:
        return values[0] if self.is_vector else values

    def _max(self, values: Array) -> Array:
        return sums.maximum(values)

    def _range_correction(self, total: Array, values: LazyValues) -> Array:
        is_in_range = np.count_nonzero((total > 0) & (total < np.inf)) == total.size
        return 0.0 if is_in_range else super()._range_correction(total, values)

    def _add_up(self, values: Array) -> Array:
        return sums.dot(values, None)

    def _dot(self, a: Array, b: Array) -> Array:
        return sums.dot(a, b)

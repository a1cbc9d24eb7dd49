"""The engine for MLX, with what its array API lacks."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import numpy as np

from xpmetrics._engines.base import Fields
from xpmetrics._engines.generic import GenericEngine, cannot_keep
from xpmetrics._typing import Array, ArrayLike, DType, Shape


@mx.custom_function  # type: ignore[untyped-decorator]
def _only_where(values: Array, condition: Array) -> Array:
    """Stop the gradient elsewhere. MLX would multiply it by 0, which keeps a NaN."""
    return values


@_only_where.vjp  # type: ignore[untyped-decorator]
def _stop_elsewhere(
    operands: tuple[Array, Array], gradient: Array, _: Array
) -> tuple[Array, Array]:
    return mx.where(operands[1], gradient, 0), mx.zeros_like(operands[1])


def _where(condition: Array, a: Array, b: Array) -> Array:
    if isinstance(a, mx.array) and isinstance(b, float):  # as when absent samples are cleared
        return _only_where(mx.where(condition, a, b), condition)
    if isinstance(a, float) and not isinstance(b, mx.array):
        a = mx.array(a, _widest_float())
    return mx.where(condition, a, b)


def _extreme(beats: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Share the gradient between values that tie, as other libraries do."""

    def extreme(a: Array, b: Array) -> Array:
        if not (isinstance(a, mx.array) and isinstance(b, mx.array)):
            value, bound = (a, b) if isinstance(a, mx.array) else (b, a)
            return mx.where(beats(bound, value), bound, value)
        ties = (a == b) & (mx.abs(a) < mx.finfo(mx.float32).max / 2)
        return mx.where(ties, (a + b) / 2, mx.where(beats(b, a) | mx.isnan(b), b, a))

    return extreme


_maximum, _minimum = _extreme(mx.greater), _extreme(mx.less)


def _clip(x: Array, min: Array = None, max: Array = None) -> Array:
    x = x if min is None else _maximum(x, min)
    return x if max is None else _minimum(x, max)


def _sort(x: Array, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    return -mx.sort(-x, axis) if descending else mx.sort(x, axis)


def _next_above(x: Array, _: Array) -> Array:
    bits = mx.int64 if x.dtype == mx.float64 else mx.int32
    return mx.where(x > 0, (x.view(bits) + 1).view(x.dtype), x)


def _widest_float() -> DType:
    return mx.float64 if mx.default_device() == mx.cpu else mx.float32


NAMESPACE = SimpleNamespace(
    **vars(mx)
    | {
        "bool": mx.bool_,
        "where": _where,
        "maximum": _maximum,
        "minimum": _minimum,
        "clip": _clip,
        "nextafter": _next_above,
        "astype": lambda x, dtype, copy=True: mx.array(x).astype(dtype),
        "asarray": lambda x, dtype=None, device=None, copy=None: mx.array(x, dtype),
        "arange": lambda n, dtype=None, device=None: mx.arange(n, dtype=dtype),
        "zeros": lambda shape, dtype, device=None: mx.zeros(shape, dtype),
        "full_like": lambda x, value: mx.zeros_like(x) + float(value),
        "sort": _sort,
        "linalg": SimpleNamespace(qr=mx.linalg.qr, svd=lambda x, full_matrices: mx.linalg.svd(x)),
        "argsort": lambda x, axis=-1, stable=True: mx.argsort(mx.stop_gradient(x), axis).astype(
            mx.int32
        ),
        "searchsorted": lambda x, values, side: mx.searchsorted(x, values, side=side).astype(
            mx.int32
        ),
        "take": lambda x, indices, axis=0: mx.take(x, mx.stop_gradient(indices), axis),
        "take_along_axis": lambda x, indices, axis: mx.take_along_axis(
            x, mx.stop_gradient(indices), axis
        ),
        "nonzero": lambda x: np.nonzero(np.asarray(x)),
    }
)


class _MlxEngine(GenericEngine):
    def owns(self, value: ArrayLike) -> bool:
        return isinstance(value, mx.array)

    def device(self, array: Array) -> object:
        return None

    def widest_float(self, like: Array) -> DType:
        return _widest_float()

    def from_host(self, array: Array, like: Array) -> Array:
        # MLX would round float64 unless it is told the dtype.
        return mx.array(np.array(array), mx.float64 if array.dtype == np.float64 else None)

    def to_host(self, array: Array) -> Array:
        return np.array(array)

    def detach(self, value: ArrayLike) -> ArrayLike:
        return mx.stop_gradient(value) if self.owns(value) else value

    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        return mx.zeros(shape, dtype)

    def is_on_cpu(self, array: Array) -> bool:
        return False  # reading a value would force a computation that is still lazy

    def add_batch(self, *batch: Any) -> Fields:
        fields = super().add_batch(*batch)
        # A state that is never evaluated would keep every batch alive.
        with suppress(ValueError):  # inside a transform
            mx.async_eval(fields)
        return fields

    def check_keepable(self, arrays: Iterable[Array]) -> None:
        self.check_readable(list(filter(self.owns, arrays)), cannot_keep)

    def check_readable(self, arrays: list[Array], refusal: Callable[[str], Exception]) -> None:
        try:
            mx.async_eval(arrays)
        except ValueError:
            raise refusal("under `mx.compile`, `grad` or `vmap`") from None


MLX = _MlxEngine(NAMESPACE, "mlx", caches_plans=True)

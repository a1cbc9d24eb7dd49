"""The array API for traced samples: elementwise functions, and those along an axis of members."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from xpmetrics._compiler.graph import ANY, LOGARITHMIC, MAX, SUM, TRIGONOMETRIC
from xpmetrics._compiler.traced import Traced, apply, define_operator, lift, where
from xpmetrics._typing import DType, Shape


def _extreme(operation: str, beats: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """As in PyTorch, two values that tie share the gradient, but a constant takes none."""
    if isinstance(a, Traced) and isinstance(b, Traced):
        return apply(operation, a, b)
    value, bound = (a, b) if isinstance(a, Traced) else (b, a)
    return where(beats(bound, value) | (bound != bound), bound, value)


_maximum = partial(_extreme, "maximum", operator.gt)
_minimum = partial(_extreme, "minimum", operator.lt)


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else _maximum(x, min)
    return x if max is None else _minimum(x, max)


def _logaddexp(a: Any, b: Any) -> Any:
    gap = where(a == b, 0.0, -abs(a - b))  # equal infinities have no difference
    return _maximum(a, b) + apply("log1p", apply("exp", gap))


def _power(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Real):
        return apply("power", x, detail=float(exponent))
    return apply("pow", x, exponent)


def _full_like(x: Traced, value: Any, dtype: DType = None) -> Traced:
    return _broadcast_to(lift(x.graph, value).astype(dtype or x.dtype), x.shape)


def _broadcast_to(x: Traced, shape: Shape) -> Traced:
    return Traced(x.graph, np.broadcast_to(x.positions, shape))


def _members(x: Traced, axis: Any) -> list[Traced]:
    if x.ndim != 2 or axis not in (1, -1):
        raise TypeError("a fused term can reduce or sort only the members of an ensemble")
    return [x[:, i] for i in range(x.shape[1])]


def _over_members(combine: Callable[[Any, Any], Any], dtype: DType) -> Callable[..., Any]:
    def reduction(x: Traced, axis: Any = None, keepdims: bool = False) -> Any:
        found = reduce(combine, _members(x.astype(dtype), axis))
        return found[:, None] if keepdims else found

    return reduction


_sum = _over_members(operator.add, float)


def _sort(x: Traced, axis: int = -1, descending: bool = False, stable: bool = True) -> Traced:
    members: list[Any] = _members(x, axis)
    for i, j in _exchanges(len(members)):
        a, b = members[i], members[j]
        swap = (b < a) | (a != a)  # NaN goes last
        members[i], members[j] = where(swap, b, a), where(swap, a, b)
    members = members[::-1] if descending else members
    return Traced(x.graph, np.stack([member.positions for member in members], axis=-1))


def _exchanges(length: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs that Batcher's odd-even merge sort compares."""
    for level in range((length - 1).bit_length()):
        run = 1 << level
        for gap in [run >> halvings for halvings in range(level + 1)]:
            for start in range(gap % run, length - gap, 2 * gap):
                for i in range(start, min(start + gap, length - gap)):
                    if i // (2 * run) == (i + gap) // (2 * run):
                        yield i, i + gap


def _operation(name: str) -> Callable[..., Any]:
    return partial(apply, name)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _operation(name) for name in (*TRIGONOMETRIC, *LOGARITHMIC)},
    **{name: _operation(name) for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
    "where": where,
    **{f"logical_{name}": _operation(name) for name in ("and", "or", "xor")},
    "logical_not": lambda x: apply("xor", x, True),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "negative": operator.neg,
    "abs": abs,
    "pow": _power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "round": _operation("rint"),
    "sign": lambda x: where(x > 0, 1.0, where(x < 0, -1.0, x)),
    "log2": lambda x: apply("log", x) / math.log(2),
    "log10": lambda x: apply("log", x) / math.log(10),
    "logaddexp": _logaddexp,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": _clip,
    "astype": Traced.astype,
    "broadcast_to": _broadcast_to,
    "full_like": _full_like,
    "zeros_like": partial(_full_like, value=0),
    "ones_like": partial(_full_like, value=1),
    "sum": _sum,
    "mean": lambda x, axis=None, keepdims=False: _sum(x, axis, keepdims) / x.shape[-1],
    "max": _over_members(_maximum, float),
    "min": _over_members(_minimum, float),
    "any": _over_members(operator.or_, bool),
    "all": _over_members(operator.and_, bool),
    "sort": _sort,
}


def _or_numpy(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Use NumPy's function if no argument is traced."""

    def call(*operands: Any, **keywords: Any) -> Any:
        is_traced = any(isinstance(x, Traced) for x in (*operands, *keywords.values()))
        return (function if is_traced else getattr(np, name))(*operands, **keywords)

    return call


NAMESPACE = SimpleNamespace(
    **vars(np) | {name: _or_numpy(name, function) for name, function in _FUNCTIONS.items()}
)
define_operator("pow", _power)


def _over_outputs(reduction: Callable[[Traced], Any]) -> Callable[..., Any]:
    def reduce_all(x: Traced, axis: Any = None, keepdims: bool = False) -> Any:
        found = reduction(x)
        return found if keepdims else found[0]

    return reduce_all


class Stacked(tuple[Traced, ...]):
    """Scores that a kernel writes separately, and that are then stacked on a last axis."""


# The namespace for tracing formulas. A traced vector has one value, which stands for every output.
OVER_OUTPUTS = SimpleNamespace(
    **vars(NAMESPACE)
    | {
        "sum": _over_outputs(lambda x: apply(SUM, x, 1.0)),
        "max": _over_outputs(lambda x: apply(MAX, x)),
        "any": _over_outputs(lambda x: apply(ANY, x, flags=1)),
        "all": _over_outputs(lambda x: ~apply(ANY, ~x, flags=1)),
        "stack": lambda scores, axis: Stacked(scores),
        "reshape": lambda x, shape: Traced(x.graph, x.positions.reshape(shape)),
    }
)

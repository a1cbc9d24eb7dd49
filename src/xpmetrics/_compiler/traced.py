"""Stand-in arrays for one sample, which record each operation on them in a graph."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from xpmetrics._compiler.graph import ANY, Graph, Scope
from xpmetrics._typing import Array, DType, Shape

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LOGIC = ("and", "or", "xor")


class Traced:
    """Its shape is (1,) for a sample, (1, m) for the members of one, and () for a reduction."""

    __array_ufunc__ = None  # so that NumPy scalars defer to the operators here
    device = None

    def __init__(self, graph: Graph, positions: Array) -> None:
        self.graph = graph
        self.positions = np.asarray(positions, np.intp)
        self.shape: Shape = self.positions.shape
        self.ndim: int = self.positions.ndim
        self.is_flag: bool = graph.nodes[self.positions.flat[0]].is_flag
        self.dtype: DType = np.dtype(bool if self.is_flag else float)

    def astype(self, dtype: DType, copy: bool = True) -> Any:
        if dtype == self.dtype:
            return self
        if dtype == np.float32:
            return apply("to_float32", self)
        if np.dtype(dtype) not in (bool, float):
            raise TypeError(f"a fused term computes in float64 and cannot convert to {dtype}")
        return apply("to_float", self, flags=1) if self.is_flag else apply("ne", self, 0.0)

    def __getitem__(self, index: Any) -> Any:
        return Traced(self.graph, self.positions[index])

    def __bool__(self) -> NoReturn:
        raise TypeError("a fused term cannot branch on a value, but can use `xp.where`")

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError("it calls a function that is not elementwise, or not of `xp`")

    def __neg__(self) -> Any:
        if self.is_flag:
            raise TypeError("booleans cannot be negated")
        return apply("neg", self)

    def __abs__(self) -> Any:
        return apply("fabs", self)

    def __invert__(self) -> Any:
        return apply("xor", self, True)


def apply(operation: str, *operands: Any, flags: int = 0, detail: float | None = None) -> Any:
    """Record an elementwise operation. Its first `flags` operands are booleans, the rest floats."""
    graph = next(x.graph for x in operands if isinstance(x, Traced))
    if operation in _LOGIC:
        flags = len(operands)
    gives_flag = operation in (*_COMPARISONS, *_LOGIC, ANY) or flags == 3
    converted = [
        lift(graph, x).astype(bool if i < flags else float).positions
        for i, x in enumerate(operands)
    ]

    def record(*positions: int) -> int:
        return graph.apply(operation, positions, gives_flag, detail)

    return Traced(graph, np.frompyfunc(record, len(operands), 1)(*converted))


def where(condition: Any, a: Any, b: Any) -> Any:
    return apply("select", condition, a, b, flags=3 if is_flag(a) and is_flag(b) else 1)


def lift(graph: Graph, value: Any) -> Traced:
    if isinstance(value, Traced):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        positions = [lift(graph, item).positions for item in value.flat]
        return Traced(graph, np.reshape(positions, value.shape))
    if not isinstance(value, Real | np.bool_):
        raise TypeError(f"a fused term cannot compute with {value!r:.60}")
    # As text, -0.0 differs from 0.0 and NaN equals itself.
    return Traced(graph, graph.leaf("constant", float(value).hex(), Scope.CONSTANT, is_flag(value)))


def define_operator(name: str, function: Callable[[Any, Any], Any]) -> None:
    setattr(Traced, f"__{name}__", function)
    if name not in _COMPARISONS:
        setattr(Traced, f"__r{name}__", lambda a, b: function(b, a))


def _recorder(operation: str) -> Callable[[Any, Any], Any]:
    def record(a: Any, b: Any) -> Any:
        # As in NumPy, two booleans add up by "or" and have no difference.
        both_flags = is_flag(a) and is_flag(b)
        if both_flags and operation == "sub":
            raise TypeError("booleans cannot be subtracted")
        return apply("or" if operation == "add" and both_flags else operation, a, b)

    return record


def is_flag(value: Any) -> bool:
    return value.is_flag if isinstance(value, Traced) else np.asarray(value).dtype == bool


for _name in ("add", "sub", "mul", "truediv", *_LOGIC, *_COMPARISONS):
    define_operator(_name, _recorder(_name))

"""Run a function of NumPy arrays without the Python around its arithmetic.

On a few hundred samples, the layers between a metric and NumPy cost several times the arithmetic.
So a function that is called often runs once on stand-ins, which write down each operation as a
line of Python. Each branch on a value becomes a check, and data that fails one takes the ordinary
way. The lines are the same operations in the same order, so results are identical.
"""

import operator
import re
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NoReturn

import numpy as np

from xpmetrics._typing import Array

# Recording costs about as much as this many ordinary calls.
_CALLS_PER_RECORDING = 32
_MOST_RECORDINGS = 4
# These follow from the inputs' dtypes and shapes, which the owner of a `Replay` keeps fixed.
_STATIC = {"dtype", "itemsize", "ndim", "shape", "size"}
_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and": "&", "or": "|", "xor": "^"}
_BINARY["pow"] = "**"
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
}


class Replay:
    """Calls `function`, which takes arrays of fixed dtypes and shapes and returns a list."""

    def __init__(self, function: Callable[..., list[Any]]) -> None:
        self._function = function
        self._recordings: list[Callable[..., list[Any] | None]] = []
        self._ordinary_calls = 0

    def __call__(self, *arrays: Array) -> list[Any]:
        for recording in self._recordings:
            if (results := recording(*arrays)) is not None:
                return results
        results = self._function(*arrays)
        self._ordinary_calls += 1
        rounds, rest = divmod(self._ordinary_calls, _CALLS_PER_RECORDING)
        if rest == 0 and rounds <= _MOST_RECORDINGS:
            self._recordings.append(_record(self._function, arrays))
        return results


def kernel(function: Callable[..., Array]) -> Callable[..., Array]:
    """Record a function of arrays as one operation, rather than what it does inside."""

    @wraps(function)
    def call(*arrays: Array) -> Array:
        for array in arrays:
            if type(array) is _StandIn:
                return array.tape.call(array.tape.source(function), function, *arrays)
        return function(*arrays)

    return call


def _record(function: Callable[..., list[Any]], arrays: Sequence[Array]) -> Callable[..., Any]:
    tape = _Tape()
    inputs = [_StandIn(tape, f"input{i}", array) for i, array in enumerate(arrays)]
    results = tape.source(function(*inputs))
    header = f"def recording({', '.join(map(tape.source, inputs))}):"
    # The source holds only generated names and NumPy's; every other object is in `constants`.
    exec("\n    ".join([header, *_freeing_arrays(tape, f"return {results}")]), tape.constants)
    return tape.constants["recording"]  # type: ignore[no-any-return]


def _freeing_arrays(tape: "_Tape", ending: str) -> list[str]:
    """Delete each array after its last use, so that the next one reuses its cached memory."""
    needed = set(re.findall(r"value\d+", ending))
    backwards = [ending]
    for line in reversed(tape.lines):
        used = set(re.findall(r"value\d+", line))
        backwards += [*[f"del {name}" for name in (used - needed) & tape.arrays], line]
        needed |= used
    return backwards[::-1]


class _Tape:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.arrays: set[str] = set()

    def source(self, item: Any) -> str:
        if isinstance(item, _StandIn):
            return item.name
        if isinstance(item, list | tuple):
            items = "".join([f"{self.source(part)}, " for part in item])
            if isinstance(item, list):
                return f"[{items}]"
            return f"({items})" if type(item) is tuple else f"{self.source(type(item))}({items})"
        name = f"constant{len(self.constants)}"
        self.constants[name] = item
        return name

    def write(self, expression: str, value: Any) -> "_StandIn":
        name = f"value{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        if isinstance(value, np.ndarray):
            self.arrays.add(name)
        return _StandIn(self, name, value)

    def call(self, callee: str, function: Any, /, *args: Any, **keywords: Any) -> "_StandIn":
        listed = [*map(self.source, args), *[f"{k}={self.source(v)}" for k, v in keywords.items()]]
        value = function(*_actual(args), **{k: _actual(v) for k, v in keywords.items()})
        return self.write(f"{callee}({', '.join(listed)})", value)


def _actual(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_actual, item))
    return item.value if isinstance(item, _StandIn) else item


class _StandIn:
    """An array or NumPy scalar that writes down what is done to it."""

    def __init__(self, tape: _Tape, name: str, value: Any) -> None:
        self.tape = tape
        self.name = name
        self.value = value

    def __bool__(self) -> bool:
        truth = bool(self.value)
        self.tape.lines.append(f"if {'not ' if truth else ''}{self.name}: return None")
        return truth

    def __len__(self) -> int:
        return len(self.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.value, name)
        if callable(found):
            return partial(self.tape.call, f"{self.name}.{name}", found)
        return found if name in _STATIC else self.tape.write(f"{self.name}.{name}", found)

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError("Converting a stand-in would freeze its values into the recording.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords and ufunc in _REFLECTED and args[1] is self:
            # A NumPy scalar on the left of an operator arrives here; operators are faster.
            return getattr(self, _REFLECTED[ufunc])(args[0])
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.tape.call(self.tape.source(function), function, *args, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return self.tape.call(self.tape.source(function), function, *args, **keywords)


def _define(method: str, template: str, function: Callable[..., Any]) -> None:
    def apply(*operands: Any) -> _StandIn:
        tape: _Tape = operands[0].tape
        return tape.write(
            template.format(*map(tape.source, operands)), function(*_actual(operands))
        )

    setattr(_StandIn, f"__{method}__", apply)


def _swapped(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return function(b, a)


for _name, _symbol in (_BINARY | _COMPARISONS).items():
    _function = getattr(operator, f"__{_name}__")
    _define(_name, f"{{0}} {_symbol} {{1}}", _function)
    if _name in _BINARY:
        _define(f"r{_name}", f"{{1}} {_symbol} {{0}}", partial(_swapped, _function))
_define("neg", "-{}", operator.neg)
_define("abs", "abs({})", abs)
_define("getitem", "{}[{}]", operator.getitem)

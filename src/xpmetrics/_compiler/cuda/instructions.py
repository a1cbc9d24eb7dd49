"""The Triton expression for each operation of a graph."""

import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from xpmetrics._compiler.cuda.source import Source
from xpmetrics._compiler.graph import ANY, CONDITIONAL_MAX, MAX, SUM, Graph, Node, Program
from xpmetrics._compiler.lowering import rewritten_with
from xpmetrics._compiler.programs import is_bfloat16
from xpmetrics._typing import DType

Load = Callable[[Any], str]

_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and": "&", "or": "|", "xor": "^"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}
_EXPRESSIONS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _OPERATORS.items()},
    **{name: f"tl.{name}({{0}})" for name in ("sqrt", "floor", "ceil", "log", "exp")},
    "neg": "{0} * -1.0",  # Triton would subtract from 0, which loses the sign of a zero
    "fabs": "tl.abs({0})",
    "select": "tl.where({0}, {1}, {2})",
    "to_float": "{0}.to(tl.int32).to(tl.float64)",
    "to_float32": "{0}.to(tl.float32).to(tl.float64)",
}
_ALL_BUT_SIGN = 2**63 - 1


def lowered(program: Program) -> Program:
    return rewritten_with(program, {})


def bits_of(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def float_of(bits: str) -> str:
    return f"{bits}.to(tl.float64, bitcast=True)"


def declare_parameters(source: Source, graph: Graph) -> dict[int, str]:
    """Add the numbers that `Program.with_parameters` took out to the kernel's parameters."""
    places = {node.detail: i for i, node in enumerate(graph.nodes) if node.operation == "parameter"}
    return {
        places[number]: source.let(float_of(source.parameter("number")))
        for number in range(len(places))
    }


def compute(
    source: Source, graph: Graph, results: Iterable[int], known: dict[int, str]
) -> list[str]:
    """Write what some nodes need, and return their names. The inputs must be known."""

    def emit(node: Node, *operands: str) -> str:
        if node.operation == "constant":
            return source.constant(_constant(float.fromhex(str(node.detail)), node.is_flag))
        if node.operation in _EXPRESSIONS:
            return source.let(_EXPRESSIONS[node.operation].format(*operands))
        return source.let(f"libdevice.{node.operation}({', '.join(operands)})")

    return graph.evaluate(results, known, emit)


def read_inputs(
    graph: Graph, results: Iterable[int], known: dict[int, str], load: Load
) -> dict[int, str]:
    """Return what is known, and the inputs that some nodes need."""
    needed = [(i, graph.nodes[i]) for i in graph.needed_for(results, known)]
    return known | {i: load(node.detail) for i, node in needed if node.operation == "input"}


def _constant(value: float, is_flag: bool) -> str:
    if is_flag:
        return f"tl.full([], {int(value)}, tl.int32) != 0"
    # A literal would be a float32.
    return f"{float_of(f'tl.full([], {bits_of(value)}, tl.int64)')}  # {value}"


def pointer(address: str, dtype: DType) -> str:
    return f"{address}.to(tl.pointer_type({_element_type(dtype)}))"


def _element_type(dtype: DType) -> str:
    if is_bfloat16(dtype):
        return "tl.bfloat16"
    return "tl.uint8" if dtype.kind == "b" else f"tl.{dtype.name}"


def loaded(place: str, is_there: str, dtype: DType) -> str:
    """Read a value as a float64, or as a flag."""
    value = f"tl.load({place}, mask={is_there}, other=0)"
    if dtype.kind == "b":
        return f"{value} != 0"
    return f"{value}{'.to(tl.float32)' * (dtype.itemsize < 4)}.to(tl.float64)"


def narrowed(value: str, dtype: DType) -> str:
    return f"{value}{'.to(tl.float32)' * (dtype.itemsize < 4)}.to({_element_type(dtype)})"


class Reduction(NamedTuple):
    """Each sample gives a term. Terms are combined within each thread, and then across threads."""

    dtype: str
    start: int  # also the term of a sample that is not there
    term: Callable[..., str]  # takes the source and the operands
    combine: str
    reduce: str
    result: Callable[[Source, str], str]


def _flip_negative(bits: str) -> str:
    """Map a float's bits to an integer of the same order, or back."""
    return f"({bits} ^ (({bits} >> 63) & {_ALL_BUT_SIGN}))"


def _key(source: Source, *operands: str) -> str:
    # `tl.max` of floats would lose a NaN, which as an integer can rank above all.
    x = operands[-1]
    bits = source.let(f"{x}.to(tl.int64, bitcast=True)")
    return f"tl.where({x} == {x}, {_flip_negative(bits)}, {_ALL_BUT_SIGN})"


_MAXIMUM = Reduction(
    "tl.int64",
    -_ALL_BUT_SIGN,
    _key,
    "tl.maximum({0}, {1})",
    "tl.max",
    lambda source, key: source.let(float_of(_flip_negative(key))),
)
REDUCTIONS = {
    SUM: Reduction(
        "tl.float64", 0, lambda _, a, b: f"{a} * {b}", "{0} + {1}", "tl.sum", lambda _, x: x
    ),
    ANY: Reduction(
        "tl.int32",
        0,
        lambda _, flag: f"{flag}.to(tl.int32)",
        "{0} | {1}",
        "tl.max",
        lambda source, found: source.let(f"{found} != 0"),
    ),
    MAX: _MAXIMUM,
    CONDITIONAL_MAX: _MAXIMUM,
}

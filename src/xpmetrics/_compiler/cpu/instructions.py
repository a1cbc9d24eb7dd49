"""The LLVM instructions for each operation of a graph.

Only the additions of a sum may be regrouped. Allowing that everywhere would undo the centring.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from llvmlite import ir

from xpmetrics._compiler.cpu.building import FLAG, FLOAT, INTEGER, INTEGER32, call_c, typed
from xpmetrics._compiler.graph import (
    ANY,
    CONDITIONAL_MAX,
    COUNT,
    MAX,
    PICK_SAMPLE,
    SUM,
    TRIGONOMETRIC,
    Graph,
    Node,
)
from xpmetrics._compiler.programs import is_bfloat16
from xpmetrics._typing import DType

_METHODS = {
    **{"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv", "neg": "fneg"},
    **{"and": "and_", "or": "or_", "xor": "xor", "select": "select"},
}
_ORDERED = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
COMPENSATED_SUM = "compensated sum"
_FRACTION_BITS, _BIAS = 52, 1023
_ALL_BUT_SIGN = 2**63 - 1


def compute(
    builder: Any,
    graph: Graph,
    results: Iterable[int],
    known: dict[int, Any],
    load: Callable[[Any], Any] | None = None,
) -> list[Any]:
    """Emit the instructions that compute the nodes `results`. `load` reads an input."""

    def emit(node: Node, *operands: Any) -> Any:
        if load is not None and node.operation == "input":
            return load(node.detail)
        return _emit(builder, node, *operands)

    return graph.evaluate(results, known, emit)


def _emit(builder: Any, node: Node, *operands: Any) -> Any:
    operation = node.operation
    if operation == "constant":
        value = float.fromhex(str(node.detail))
        return FLAG(int(value)) if node.is_flag else FLOAT(value)
    if operation in _METHODS:
        return getattr(builder, _METHODS[operation])(*operands)
    if operation in _ORDERED:
        return builder.fcmp_ordered(_ORDERED[operation], *operands)
    if operation == "ne":
        return builder.fcmp_unordered("!=", *operands)
    if operation == "to_float":
        return builder.select(*operands, FLOAT(1), FLOAT(0))
    if operation == "to_float32":
        return builder.fpext(builder.fptrunc(*operands, ir.FloatType()), FLOAT)
    if operation in _ON_BITS:
        return _ON_BITS[operation](builder, *operands)
    name = operation if operation in TRIGONOMETRIC else f"llvm.{operation}.f64"
    return call_c(builder, name, FLOAT, *operands)


def parameters_of(builder: Any, graph: Graph, address: Any) -> dict[int, Any]:
    """Load the numbers that `Program.with_parameters` took out."""
    values = typed(builder, address, FLOAT)
    return {
        i: builder.load(builder.gep(values, [INTEGER(node.detail)]))
        for i, node in enumerate(graph.nodes)
        if node.operation == "parameter"
    }


def element_type(dtype: DType) -> Any:
    if dtype.kind == "f" and dtype.itemsize > 2:
        return {4: ir.FloatType(), 8: FLOAT}[dtype.itemsize]
    return ir.IntType(8 * dtype.itemsize)


def widen(builder: Any, value: Any, dtype: DType) -> Any:
    """Turn a value of an array into a float64, or a flag."""
    if is_bfloat16(dtype):
        bits = builder.shl(builder.zext(value, INTEGER32), INTEGER32(16))
        return builder.fpext(builder.bitcast(bits, ir.FloatType()), FLOAT)
    if dtype.kind == "f" and dtype.itemsize == 2:
        return builder.fpext(_from_half(builder, builder.zext(value, INTEGER32)), FLOAT)
    if dtype.kind == "b":
        return builder.icmp_unsigned("!=", value, value.type(0))
    return {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind](value, FLOAT)


def _from_half(builder: Any, bits: Any) -> Any:
    """Widen a float16 by its bits, since not every processor has an instruction for that."""
    single, number = ir.FloatType(), INTEGER32
    size = builder.and_(bits, number(0x7FFF))
    is_special = builder.icmp_unsigned(">=", size, number(0x7C00))
    exponent = builder.select(is_special, number(224 << 23), number(112 << 23))
    normal = builder.bitcast(builder.add(builder.shl(size, number(13)), exponent), single)
    subnormal = builder.fmul(builder.sitofp(size, single), single(2.0**-24))
    found = builder.select(builder.icmp_unsigned("<", size, number(0x400)), subnormal, normal)
    return builder.select(builder.icmp_unsigned("==", size, bits), found, builder.fneg(found))


def _with_exponent(builder: Any, fraction: Any, exponent: int) -> Any:
    return builder.bitcast(
        builder.or_(fraction, INTEGER((_BIAS + exponent) << _FRACTION_BITS)), FLOAT
    )


def _significand(builder: Any, x: Any) -> Any:
    fraction = builder.and_(builder.bitcast(x, INTEGER), INTEGER(2**_FRACTION_BITS - 1))
    return _with_exponent(builder, fraction, 0)


# Above 2^52, a float's last bits hold an integer. AVX2 has no other vector conversion from int64.
def _exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, INTEGER), INTEGER(_FRACTION_BITS))
    shifted = _with_exponent(builder, biased, _FRACTION_BITS)
    return builder.fsub(shifted, FLOAT(2**_FRACTION_BITS + _BIAS))


def _power_of_two(builder: Any, exponent: Any) -> Any:
    biased = builder.bitcast(builder.fadd(exponent, FLOAT(2**_FRACTION_BITS + _BIAS)), INTEGER)
    return builder.bitcast(builder.shl(biased, INTEGER(_FRACTION_BITS)), FLOAT)


_ON_BITS = {"significand": _significand, "exponent": _exponent, "power_of_two": _power_of_two}


class Reduction(NamedTuple):
    start: Any
    step: Callable[..., Any]  # takes the builder, what is held so far, and the operands
    result: Callable[[Any, Any], Any] = lambda builder, held: held


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    product = builder.fmul(a, b, flags=["contract"])
    return builder.fadd(total, product, flags=["reassoc", "contract"])


def _add_exactly(builder: Any, pair: Any, a: Any, b: Any) -> Any:
    high, low = (builder.extract_value(pair, i) for i in range(2))
    term = builder.fmul(a, b)
    total = builder.fadd(high, term)
    added = builder.fsub(total, high)
    lost = builder.fadd(builder.fsub(high, builder.fsub(total, added)), builder.fsub(term, added))
    return builder.insert_value(builder.insert_value(pair, total, 0), builder.fadd(low, lost), 1)


def _round_pair(builder: Any, pair: Any) -> Any:
    high, low = (builder.extract_value(pair, i) for i in range(2))
    # If the sum is infinite, its low part is NaN and must be ignored.
    return builder.select(builder.fcmp_ordered("ord", low, low), builder.fadd(high, low), high)


def _flip_negative(builder: Any, bits: Any) -> Any:
    """Map a float's bits to an integer of the same order, or back."""
    return builder.xor(bits, builder.lshr(builder.ashr(bits, INTEGER(63)), INTEGER(1)))


def _keep_larger(builder: Any, largest: Any, x: Any) -> Any:
    # Compare the bits as integers: LLVM vectorises that, and NaN can be ranked above all else.
    key = _flip_negative(builder, builder.bitcast(x, INTEGER))
    key = builder.select(builder.fcmp_ordered("ord", x, x), key, INTEGER(_ALL_BUT_SIGN))
    return builder.select(builder.icmp_signed(">", key, largest), key, largest)


REDUCTIONS = {
    SUM: Reduction(FLOAT(0), _add_product),
    COMPENSATED_SUM: Reduction(ir.ArrayType(FLOAT, 2)([0, 0]), _add_exactly, _round_pair),
    COUNT: Reduction(
        INTEGER(0),
        lambda builder, count, _: builder.add(count, INTEGER(1)),
        lambda builder, count: builder.sitofp(count, FLOAT),
    ),
    MAX: Reduction(
        INTEGER(-_ALL_BUT_SIGN),
        _keep_larger,
        lambda builder, key: builder.bitcast(_flip_negative(builder, key), FLOAT),
    ),
    # Count the flags, because LLVM vectorises an `or` only if its flag is a single comparison.
    ANY: Reduction(
        INTEGER(0),
        lambda builder, found, flag: builder.add(found, builder.zext(flag, INTEGER)),
        lambda builder, found: builder.icmp_signed("!=", found, INTEGER(0)),
    ),
    PICK_SAMPLE: Reduction(FLOAT(0), lambda builder, _, x: x),
}
REDUCTIONS[CONDITIONAL_MAX] = REDUCTIONS[MAX]._replace(
    step=lambda builder, largest, _, x: _keep_larger(builder, largest, x)
)

"""Small conveniences for writing LLVM IR."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

FLOAT, INTEGER, FLAG = ir.DoubleType(), ir.IntType(64), ir.IntType(1)
INTEGER32 = ir.IntType(32)
ADDRESS = ir.IntType(8).as_pointer()
ZERO, ONE = INTEGER(0), INTEGER(1)


@contextmanager
def loop(builder: Any, start: Any, stop: Any, step: Any = ONE) -> Iterator[Any]:
    """Repeat what is written inside for each index of `range(start, stop, step)`."""
    before = builder.block
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.phi(INTEGER)
    index.add_incoming(start, before)
    builder.cbranch(builder.icmp_signed("<", index, stop), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, step, flags=["nsw"]), builder.block)
    builder.branch(test)
    builder.position_at_end(after)


def variable(builder: Any, kind: Any, count: int | None = None) -> Any:
    """Reserve room on the stack once for the whole function, even from inside a loop."""
    with builder.goto_entry_block():
        return builder.alloca(kind, count)


def member(builder: Any, pointer: Any, index: Any, position: int) -> Any:
    """Return the address of a member of one record in an array of them."""
    return builder.gep(pointer, [index, INTEGER32(position)], inbounds=True)


def call_by_name(builder: Any, name: str, *operands: Any) -> Any:
    """Call an intrinsic or a function of the C library that takes and gives floats."""
    module = builder.module
    signature = ir.FunctionType(FLOAT, [FLOAT] * len(operands))
    return builder.call(module.globals.get(name) or ir.Function(module, signature, name), operands)


class ArrayView(NamedTuple):
    data: Any
    shape: list[Any]
    strides: list[Any]  # in bytes


# The start of a NumPy array as its C API lays it out: data, rank, shape and strides.
_NUMPY_ARRAY = ir.LiteralStructType(
    [
        ir.ArrayType(ir.IntType(8), object.__basicsize__),
        *(ADDRESS, INTEGER32, INTEGER.as_pointer(), INTEGER.as_pointer()),
    ]
)


def view_of(builder: Any, array: Any, element: Any, rank: int) -> ArrayView:
    """Read a NumPy array's header. Asking for its address in Python would cost a microsecond."""
    header = builder.bitcast(array, _NUMPY_ARRAY.as_pointer())
    data, shape, strides = (builder.load(member(builder, header, ZERO, i)) for i in (1, 3, 4))
    shape, strides = (
        [builder.load(builder.gep(numbers, [INTEGER(i)])) for i in range(rank)]
        for numbers in (shape, strides)
    )
    return ArrayView(builder.bitcast(data, element.as_pointer()), shape, strides)

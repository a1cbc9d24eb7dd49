"""Small conveniences for writing LLVM IR."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

FLOAT, INTEGER, FLAG = ir.DoubleType(), ir.IntType(64), ir.IntType(1)
INTEGER32 = ir.IntType(32)
ADDRESS = ir.IntType(8).as_pointer()
ZERO, ONE = INTEGER(0), INTEGER(1)


@contextmanager
def loop(
    builder: Any, start: Any, stop: Any, step: Any = ONE, is_scalar: bool = False
) -> Iterator[Any]:
    """Repeat what is written inside for each index of `range(start, stop, step)`.

    A loop that `is_scalar` is neither vectorised nor unrolled, and so takes less time to compile.
    """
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
    again = builder.branch(test)
    if is_scalar:
        again.set_metadata("llvm.loop", _scalar_hints(builder.module))
    builder.position_at_end(after)


def _scalar_hints(module: Any) -> Any:
    no_transforms = module.add_metadata(["llvm.loop.disable_nonforced"])
    hints = module.add_metadata([str(len(module.metadata))])  # a text that makes the node a new one
    hints.operands = (hints, no_transforms)  # LLVM requires a loop's hints to start with themselves
    return hints


def opaque(builder: Any, number: Any) -> Any:
    """Return the same integer through an empty piece of assembly, which hides its origin.

    LLVM would otherwise spend a tenth of its time relating inner loops to the loops around them.
    """
    return builder.asm(ir.FunctionType(INTEGER, [INTEGER]), "", "=r,0", [number], False)


def variable(builder: Any, kind: Any, count: int | None = None) -> Any:
    """Reserve room on the stack once for the whole function, even from inside a loop."""
    with builder.goto_entry_block():
        return builder.alloca(kind, count)


def member(builder: Any, pointer: Any, index: Any, position: int) -> Any:
    """Return the address of a member of one record in an array of them."""
    return builder.gep(pointer, [index, INTEGER32(position)], inbounds=True)


def call_address(builder: Any, address: Any, signature: Any, *operands: Any) -> Any:
    return builder.call(builder.inttoptr(address, signature.as_pointer()), operands)


def call_c(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Call an intrinsic or a function of the C library."""
    module, signature = builder.module, ir.FunctionType(result, [each.type for each in operands])
    return builder.call(module.globals.get(name) or ir.Function(module, signature, name), operands)


def typed(builder: Any, address: Any, kind: Any) -> Any:
    """Return a pointer to `kind`, from any pointer or from an integer."""
    convert = builder.inttoptr if address.type == INTEGER else builder.bitcast
    return convert(address, kind.as_pointer())


def is_set(builder: Any, number: Any) -> Any:
    return builder.icmp_unsigned("!=", number, number.type(None))


def least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


class Table(NamedTuple):
    data: Any
    strides: Sequence[Any]  # in bytes, and 0 where it broadcasts

    def at(self, builder: Any, *indices: Any) -> Any:
        pointer = self.data
        for index, stride in zip(indices, self.strides, strict=False):
            pointer = moved(builder, pointer, builder.mul(index, stride))
        return pointer


def moved(builder: Any, pointer: Any, offset: Any) -> Any:
    """Add a number of bytes to a pointer."""
    address = builder.gep(builder.bitcast(pointer, ADDRESS), [offset], inbounds=True)
    return builder.bitcast(address, pointer.type)

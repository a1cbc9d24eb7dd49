"""Copy scattered values next to each other, so that a kernel's loops can be vectorised.

Kernels call these loops by address. Compiling them into each kernel would take longer.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir

from xpmetrics._compiler.cpu.building import (
    ADDRESS,
    INTEGER,
    ZERO,
    call_address,
    loop,
    moved,
    typed,
)
from xpmetrics._compiler.cpu.machine_code import Compiled, new_function

_COPY = ir.FunctionType(INTEGER, [ADDRESS, INTEGER, INTEGER, ADDRESS])


def by_stride(builder: Any, stride: Any, index: Any) -> Any:
    return builder.mul(stride, index)


def by_offsets(builder: Any, offsets: Any, index: Any) -> Any:
    return builder.load(builder.gep(typed(builder, offsets, INTEGER), [index]))


class Scattered(NamedTuple):
    """How the values of a run lie in memory, and room for a copy of them."""

    is_apart: Any  # if not, they are contiguous
    offset_of: Callable[..., Any]  # `by_stride` or `by_offsets`, which give bytes
    spacing: Any  # the stride, or the address of the offsets as an integer
    spare: Any

    def contiguous(self, builder: Any, first: Any, count: Any) -> Any:
        """Return the address of `count` values in a row, of which the first is at `first`."""
        spare = builder.bitcast(self.spare, first.type)
        address = INTEGER(_compiled(first.type.pointee, self.offset_of).address)
        with builder.if_then(self.is_apart):
            source, target = (builder.bitcast(each, ADDRESS) for each in (first, spare))
            call_address(builder, address, _COPY, source, self.spacing, count, target)
        return builder.select(self.is_apart, spare, first)


@cache
def _compiled(kind: Any, offset_of: Callable[..., Any]) -> Compiled:
    module = ir.Module()
    function, builder = new_function(module, "entry", _COPY)
    source, spacing, count, target = function.args
    source, target = typed(builder, source, kind), typed(builder, target, kind)
    # Nearly every first call compiles the strided loop, so that must be quick.
    with loop(builder, ZERO, count, is_scalar=offset_of is by_stride) as index:
        value = builder.load(moved(builder, source, offset_of(builder, spacing, index)), align=1)
        builder.store(value, builder.gep(target, [index]))
    builder.ret(ZERO)
    return Compiled(module)

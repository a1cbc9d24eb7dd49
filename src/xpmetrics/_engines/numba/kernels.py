"""Have Numba compile the loops, once for each form of call, and share them out among threads."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xpmetrics._engines.host.threads import Team, run_together
from xpmetrics._engines.numba.instructions import INTEGER, stored_as
from xpmetrics._engines.numba.loops import ADDRESS, ONE, ZERO, Operands, Span, emit_merge
from xpmetrics._engines.numba.plans import Plan
from xpmetrics._engines.numba.programs import trace_merge
from xpmetrics._engines.numba.walks import SAMPLES_PER_CELL, Walk
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array

# Operations on samples that are worth a thread. Those of OpenMP are usually awake.
_WORK_PER_THREAD, _WORK_PER_OPENMP_THREAD = 3 * 2**20, 2**20
# With several pieces for each, a thread that starts late holds up no other.
_PIECES_PER_THREAD = 4
_UNSIGNED = ir.IntType(32)
_TASK = ir.FunctionType(ir.VoidType(), [ADDRESS])
_GOMP_PARALLEL = ir.FunctionType(ir.VoidType(), [_TASK.as_pointer(), ADDRESS, *[_UNSIGNED] * 2])


class Kernel:
    def __init__(self, plan: Plan, walk: Walk) -> None:
        self._sizes = partial(walk.sizes, plan)
        self._operations = plan.operations
        self._merge = _compiled_merge(plan.form.statistics)
        self._summarize = _compiled_loops(plan, walk, self._merge.address)

    def add(self, tables: tuple[Array, ...], state: Array, team: Callable[[], Team]) -> None:
        """Merge the samples into a contiguous state of shape (groups, outputs, fields)."""
        samples, outputs, _ = tables[0].shape
        step, fold, scratch = self._sizes(tables[0], len(state))
        work, threads, openmp = samples * outputs * self._operations, 1, 0
        if work >= 2 * _WORK_PER_OPENMP_THREAD:
            threads, openmp = team()
            threads = min(
                threads, work // (_WORK_PER_OPENMP_THREAD if openmp else _WORK_PER_THREAD)
            )
        taken = np.zeros(1, np.int64)
        if threads <= 1:
            self._summarize(tables, state[None], np.empty((1, scratch)), taken, step, fold, 0, 1, 0)
            return

        cuts_outputs = outputs > samples
        # Each piece of the samples has a state to merge.
        affordable = outputs if cuts_outputs else samples // (8 * SAMPLES_PER_CELL * len(state))
        pieces = min(max(affordable // threads, 1), _PIECES_PER_THREAD) * threads
        states = state[None] if cuts_outputs else np.zeros((pieces, *state.shape))
        arrays = (tables, states, np.empty((pieces, scratch)), taken)
        run = partial(self._summarize, *arrays, step, fold, cuts_outputs, threads, openmp)
        run_together(run, 1 if openmp else threads)
        if not cuts_outputs:
            self._merge.ctypes(state.ctypes.data, states.ctypes.data, pieces, len(state) * outputs)


# Numba never frees compiled code, so forgetting a kernel would gain nothing.
kernel_for = cache(Kernel)


@cache
def _compiled_merge(statistics: tuple[Statistic, ...]) -> Any:
    program = trace_merge(statistics)
    signature = types.void(types.voidptr, types.voidptr, types.int64, types.int64)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        emit_merge(builder, program, *arguments)

    body = intrinsic(lambda _, state, others, count, cells: (signature, emit))
    return numba.cfunc(signature)(
        lambda state, others, count, cells: body(state, others, count, cells)
    )


def _compiled_loops(plan: Plan, walk: Walk, merge: int) -> Callable[..., None]:
    tables = [
        types.Array(numba.from_dtype(stored_as(given.dtype)), 3, "A", readonly=True, aligned=False)
        for given in plan.form.inputs
    ]
    arrays = (types.float64[:, :, :, :], types.float64[:, ::1], types.int64[::1])
    numbers = (types.int64, types.int64, types.boolean, types.int64, types.int64)
    signature = types.void(types.Tuple(tables), *arrays, *numbers)

    def emit_task(context: Any, builder: Any, arguments: list[Any]) -> None:
        """Take pieces until none is left. `taken` counts them for all threads."""
        values = [*cgutils.unpack_tuple(builder, arguments[0]), *arguments[1:4]]
        *inputs, states, scratch, taken = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip([*tables, *arrays], values, strict=True)
        ]
        step, fold, cuts_outputs = arguments[4:7]
        pieces = builder.extract_value(scratch.shape, 0)

        def span(axis: int, is_cut: Any) -> Span:
            length = builder.extract_value(inputs[0].shape, axis)
            ends = [builder.udiv(builder.mul(length, i), pieces) for i in (piece, following)]
            return Span(*map(partial(builder.select, is_cut), ends, (ZERO, length)))

        with cgutils.for_range(builder, pieces):
            piece = builder.atomic_rmw("add", taken.data, ONE, "monotonic")
            following = builder.add(piece, ONE)
            with builder.if_then(builder.icmp_signed("<", piece, pieces)):
                loops = walk(
                    builder, plan, Operands(inputs, states, scratch, step, fold), piece, merge
                )
                loops.emit(span(0, builder.not_(cuts_outputs)), span(1, cuts_outputs))
        builder.ret_void()

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        packed = cgutils.alloca_once_value(
            builder, cgutils.make_anonymous_struct(builder, arguments)
        )
        task = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
        task.linkage = "internal"
        task.attributes.add("noinline")
        inner = ir.IRBuilder(task.append_basic_block())
        unpacked = inner.load(inner.bitcast(task.args[0], packed.type))
        emit_task(context, inner, cgutils.unpack_tuple(inner, unpacked))

        (threads, openmp), data = arguments[-2:], builder.bitcast(packed, ADDRESS)
        with builder.if_else(builder.icmp_signed("!=", openmp, INTEGER(0))) as (in_team, alone):
            with in_team:
                parallel = builder.inttoptr(openmp, _GOMP_PARALLEL.as_pointer())
                builder.call(
                    parallel, [task, data, builder.trunc(threads, _UNSIGNED), _UNSIGNED(0)]
                )
            with alone:
                builder.call(task, [data])

    # Numba reads the parameters from these functions' code.
    body = intrinsic(lambda _, a, b, c, d, e, f, g, h, i: (signature, emit))
    compile_ = numba.njit(signature, nogil=True, no_cfunc_wrapper=True)
    compiled: Callable[..., None] = compile_(
        lambda a, b, c, d, e, f, g, h, i: body(a, b, c, d, e, f, g, h, i)
    )
    return compiled

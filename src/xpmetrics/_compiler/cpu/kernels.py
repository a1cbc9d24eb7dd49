"""Compile the loops once for each form of call, and share them out among threads."""

from collections.abc import Callable
from ctypes import c_int64, c_void_p, py_object
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir

from xpmetrics._compiler.cpu.building import (
    ADDRESS,
    FLOAT,
    INTEGER,
    INTEGER32,
    ONE,
    ZERO,
    loop,
    member,
    variable,
    view_of,
)
from xpmetrics._compiler.cpu.elementary import lowered
from xpmetrics._compiler.cpu.instructions import element_type
from xpmetrics._compiler.cpu.loops import MERGE, Operands, Span, emit_merge
from xpmetrics._compiler.cpu.machine_code import Compiled, new_function
from xpmetrics._compiler.cpu.schedule import Schedule
from xpmetrics._compiler.cpu.threads import Team, run_together
from xpmetrics._compiler.cpu.walks import SAMPLES_PER_CELL, Walk
from xpmetrics._compiler.programs import trace_merge
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array

# Operations on samples that are worth a thread. Those of OpenMP are usually awake.
_WORK_PER_THREAD, _WORK_PER_OPENMP_THREAD = 3 * 2**20, 2**20
# With several pieces for each, a thread that starts late holds up no other.
_PIECES_PER_THREAD = 4
_TASK = ir.FunctionType(ir.VoidType(), [ADDRESS])
_GOMP_PARALLEL = ir.FunctionType(ir.VoidType(), [_TASK.as_pointer(), ADDRESS, INTEGER32, INTEGER32])


class Kernel:
    def __init__(self, schedule: Schedule, walk: Walk) -> None:
        self._sizes = partial(walk.sizes, schedule)
        self._operations = schedule.operations
        self._merge = _compiled_merge(schedule.form.statistics)
        self._loops = _compiled_loops(schedule, walk, self._merge.address)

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
            self._loops.call(
                *tables, state[None], np.empty((1, scratch)), taken, step, fold, 0, 1, 0
            )
            return

        cuts_outputs = outputs > samples
        # Each piece of the samples has a state to merge.
        affordable = outputs if cuts_outputs else samples // (8 * SAMPLES_PER_CELL * len(state))
        pieces = min(max(affordable // threads, 1), _PIECES_PER_THREAD) * threads
        states = state[None] if cuts_outputs else np.zeros((pieces, *state.shape))
        arrays = (*tables, states, np.empty((pieces, scratch)), taken)
        run = partial(self._loops.call, *arrays, step, fold, cuts_outputs, threads, openmp)
        run_together(run, 1 if openmp else threads)
        if not cuts_outputs:
            self._merge.call(state.ctypes.data, states.ctypes.data, pieces, len(state) * outputs)


kernel_for = cache(Kernel)


@cache
def _compiled_merge(statistics: tuple[Statistic, ...]) -> Compiled:
    module = ir.Module()
    function, builder = new_function(module, "entry", MERGE.args)
    emit_merge(builder, lowered(trace_merge(statistics)), *function.args)
    builder.ret_void()
    return Compiled(module, [c_void_p, c_void_p, c_int64, c_int64])


def _compiled_loops(schedule: Schedule, walk: Walk, merge: int) -> Compiled:
    """Return a function of the tables, states, scratch and `taken`, and then of five numbers."""
    arrays = len(schedule.form.inputs) + 3
    parameters = [ADDRESS] * arrays + [INTEGER] * 5
    module = ir.Module()
    # OpenMP hands each thread one address, so the arguments travel in a record.
    record = ir.LiteralStructType(parameters)
    task, builder = new_function(module, "task", _TASK.args)
    task.linkage = "internal"
    task.attributes.add("noinline")
    packed = builder.bitcast(task.args[0], record.as_pointer())
    arguments = [builder.load(member(builder, packed, ZERO, i)) for i in range(len(parameters))]
    _emit_task(builder, schedule, walk, merge, arguments[:-2])
    builder.ret_void()

    entry, builder = new_function(module, "entry", parameters)
    packed = variable(builder, record)
    for i, argument in enumerate(entry.args):
        builder.store(argument, member(builder, packed, ZERO, i))
    (threads, openmp), data = entry.args[-2:], builder.bitcast(packed, ADDRESS)
    with builder.if_else(builder.icmp_signed("!=", openmp, ZERO)) as (in_team, alone):
        with in_team:
            parallel = builder.inttoptr(openmp, _GOMP_PARALLEL.as_pointer())
            builder.call(parallel, [task, data, builder.trunc(threads, INTEGER32), INTEGER32(0)])
        with alone:
            builder.call(task, [data])
    builder.ret_void()
    return Compiled(module, [py_object] * arrays + [c_int64] * 5)


def _emit_task(
    builder: Any, schedule: Schedule, walk: Walk, merge: int, arguments: list[Any]
) -> None:
    """Take pieces until none is left. `taken` counts them for all threads."""
    *inputs, states, scratch, taken, step, fold, cuts_outputs = arguments
    tables = [
        view_of(builder, array, element_type(given.dtype), 3)
        for array, given in zip(inputs, schedule.form.inputs, strict=True)
    ]
    states, scratch = view_of(builder, states, FLOAT, 4), view_of(builder, scratch, FLOAT, 2)
    counter, pieces = view_of(builder, taken, INTEGER, 1).data, scratch.shape[0]
    cuts_outputs = builder.icmp_signed("!=", cuts_outputs, ZERO)

    def span(axis: int, is_cut: Any) -> Span:
        length = tables[0].shape[axis]
        ends = [builder.udiv(builder.mul(length, i), pieces) for i in (piece, following)]
        return Span(*map(partial(builder.select, is_cut), ends, (ZERO, length)))

    with loop(builder, ZERO, pieces):
        piece = builder.atomic_rmw("add", counter, ONE, "monotonic")
        following = builder.add(piece, ONE)
        with builder.if_then(builder.icmp_signed("<", piece, pieces)):
            operands = Operands(tables, states, scratch, step, fold)
            loops = walk(builder, schedule, operands, piece, merge)
            loops.emit(span(0, builder.not_(cuts_outputs)), span(1, cuts_outputs))

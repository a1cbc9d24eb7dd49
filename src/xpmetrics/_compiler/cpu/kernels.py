"""The kernel that merges samples into a state, and may go on to score it."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from xpmetrics._compiler.cpu import scores
from xpmetrics._compiler.cpu.building import (
    ADDRESS,
    FLOAT,
    INTEGER,
    INTEGER32,
    ONE,
    ZERO,
    Table,
    call_address,
    call_c,
    is_set,
    loop,
    typed,
    variable,
)
from xpmetrics._compiler.cpu.elementary import lowered
from xpmetrics._compiler.cpu.instructions import element_type, parameters_of
from xpmetrics._compiler.cpu.loops import MERGE, Operands, emit_merge
from xpmetrics._compiler.cpu.machine_code import Compiled, leave_unoptimised, new_function
from xpmetrics._compiler.cpu.pieces import (
    PIECES_PER_THREAD,
    Numbers,
    Split,
    emit_pieces,
    floats,
    is_small_job,
    read_numbers,
    run_split,
    spans,
    team_for,
)
from xpmetrics._compiler.cpu.schedule import Schedule
from xpmetrics._compiler.cpu.scores import ScoreKernel
from xpmetrics._compiler.cpu.threads import Team
from xpmetrics._compiler.cpu.walks import SAMPLES_PER_CELL, Extent, Walk, walk_for
from xpmetrics._compiler.graph import Program
from xpmetrics._compiler.programs import Form, trace_merge, trace_summarize
from xpmetrics._statistics.summary import nan_check_fields

# A kernel returns how many sums suggest an invalid value, or one of these, having done nothing.
NO_MEMORY, NO_DATA = -1, -2


class _Settings(NamedTuple):
    """A kernel's settings, stored after the `Split` and before three strides for each input."""

    groups: Any  # including the extra group for invalid codes; 1 without groups
    outputs: Any
    step: Any
    fold: Any
    scratch: Any
    parameters: Any
    score: Any  # the address of a score kernel, and of its settings
    score_settings: Any


class Traces(NamedTuple):
    schedule: Schedule
    parameters: Numbers
    merge: Program
    nan_checks: tuple[int, ...]


@lru_cache(maxsize=1024)
def traces_of(form: Form) -> Traces:
    program, values = trace_summarize(form).with_parameters()
    schedule = _schedule(form._replace(statistics=()), program)
    return Traces(
        schedule, floats(values), trace_merge(form.statistics), nan_check_fields(form.statistics)
    )


_schedule = cache(Schedule)


class Launch:
    """A kernel with its settings, for tables of one layout and up to `extent.samples` samples.

    `call(samples, before, after, results, *tables)` takes addresses. It merges the samples with the
    state `before`, and writes the state `after` and the scores. Each of these three may be 0.
    """

    def __init__(
        self,
        form: Form,
        extent: Extent,
        strides: Sequence[int],
        team: Callable[[], Team],
        scorer: ScoreKernel | None = None,
    ) -> None:
        self._traces = schedule, parameters, merge, nan_checks = traces_of(form)
        walk = walk_for(schedule, extent)
        self._code = kernel_for(schedule, walk, merge, nan_checks)
        self.form, self._team, self._scorer = form, team, scorer
        self.state_shape = (extent.groups, extent.outputs, len(schedule.fields))
        score = (scorer.code.address, scorer.settings.address) if scorer else (0, 0)
        sizes = walk.sizes(schedule, extent)
        settings = _Settings(extent.groups, extent.outputs, *sizes, parameters.address, *score)
        self._settings = Numbers([*Split(), *settings, *strides])
        self.addresses = self._code.address, self._settings.address  # for a caller in machine code
        self._work = extent.outputs * schedule.operations
        is_small = is_small_job(extent.samples * self._work) and is_small_job(
            np.prod(self.state_shape).item()
        )
        direct = self._code.bind_first(self._settings.address)
        self.call: Callable[..., int] = direct if is_small else self._call_on_threads

    @cached_property
    def merge(self) -> Callable[[int, int], int]:
        """A function that merges the state at its second address into the state at its first."""
        cells = self.state_shape[0] * self.state_shape[1]
        return partial(_compiled_merge(self._traces.merge).bind_first(cells), 1)

    def _call_on_threads(
        self, samples: int, before: int, after: int, results: int, *tables: int
    ) -> int:
        (threads, openmp), code = team_for(samples * self._work, self._team), self._code
        call = partial(code.call_without_gil, self._settings.address)
        if threads == 1:
            return int(call(samples, before, after, results, *tables))
        groups, outputs, _ = self.state_shape
        cuts_outputs = outputs > samples
        # Each piece of the samples needs a state of its own, so limit the cost of merging them.
        affordable = outputs if cuts_outputs else samples // (8 * SAMPLES_PER_CELL * groups)
        pieces = min(max(affordable // threads, 1), PIECES_PER_THREAD) * threads
        count = 1 if cuts_outputs else pieces
        parts = np.zeros((count + 1, *self.state_shape))
        first = parts.ctypes.data
        split = Split(pieces, cuts_outputs, threads, openmp)
        if failure := min(
            run_split(code, self._settings, split, samples, first, first, 0, *tables)
        ):
            return failure
        after = after or first + count * parts.strides[0]
        if before != after and (failure := call(0, before, after, 0, *tables)) < 0:
            return int(failure)
        # Update the caller's state in one call, so that an interrupt cannot leave it half merged.
        _compiled_merge(self._traces.merge).call_without_gil(groups * outputs, count, after, first)
        return int(call(0, after, after, results, *tables))


@cache
def _compiled_merge(program: Program) -> Compiled:
    module = ir.Module()
    function, builder = new_function(module, "entry", MERGE)
    emit_merge(builder, lowered(program), *function.args)
    builder.ret(ZERO)
    return Compiled(module, unrolls=False)


def signature_for(tables: int) -> Any:
    """A kernel takes the address of its settings, and then the arguments of `Launch.call`."""
    return ir.FunctionType(INTEGER, [ADDRESS, INTEGER, *[ADDRESS] * (3 + tables)])


@cache
def kernel_for(
    schedule: Schedule, walk: Walk, merge: Program, nan_checks: tuple[int, ...]
) -> Compiled:
    module = ir.Module()
    function, builder = new_function(module, "entry", signature_for(len(schedule.form.inputs)))
    leave_unoptimised(function)
    address, samples, before, after, results, *tables = function.args
    for table in tables:  # a tensor whose storage has been freed has a null address
        with builder.if_then(builder.not_(is_set(builder, table))):
            builder.ret(INTEGER(NO_DATA))
    split, settings = _read_settings(builder, address)
    cells, fields = builder.mul(settings.groups, settings.outputs), len(schedule.fields)

    has_state, state_size = is_set(builder, after), builder.mul(cells, INTEGER(8 * fields))
    own_state = call_c(builder, "malloc", ADDRESS, builder.select(has_state, ONE, state_size))
    size = builder.mul(builder.mul(split.pieces, settings.scratch), INTEGER(8))
    scratch = call_c(builder, "malloc", ADDRESS, builder.add(size, ONE))
    state = builder.select(has_state, after, own_state)
    status = variable(builder, INTEGER)
    builder.store(INTEGER(NO_MEMORY), status)
    with builder.if_then(builder.and_(is_set(builder, own_state), is_set(builder, scratch))):
        with builder.if_then(builder.icmp_unsigned("!=", before, state)):
            _copy_or_clear(builder, state, before, state_size)
        emit_piece = partial(_emit_piece, schedule, walk, _compiled_merge(merge).address)
        emit_pieces(builder, [address, samples, state, scratch, *tables], emit_piece)
        builder.store(ZERO, status)
        with builder.if_then(builder.icmp_signed("==", split.pieces, ONE)):
            _count_suspects(builder, schedule, nan_checks, settings, state, status)
        with builder.if_then(is_set(builder, results)):
            own = builder.inttoptr(settings.score_settings, ADDRESS)
            call_address(
                builder, settings.score, scores.SIGNATURE, own, state, ADDRESS(None), results
            )
    for memory in (own_state, scratch):
        call_c(builder, "free", ir.VoidType(), memory)
    builder.ret(builder.load(status))
    return Compiled(module)


def _copy_or_clear(builder: Any, target: Any, source: Any, size: Any) -> None:
    with builder.if_else(is_set(builder, source)) as (copy, clear):
        with copy:
            call_c(builder, "memcpy", ADDRESS, target, source, size)
        with clear:
            call_c(builder, "memset", ADDRESS, target, INTEGER32(0), size)


def _read_settings(builder: Any, address: Any) -> tuple[Split, _Settings]:
    count = len(Split._fields)
    numbers = read_numbers(builder, address, 0, count + len(_Settings._fields))
    return Split(*numbers[:count]), _Settings(*numbers[count:])


def _emit_piece(
    schedule: Schedule,
    walk: Walk,
    merge: int,
    builder: Any,
    arguments: list[Any],
    split: Split,
    piece: Any,
) -> None:
    address, samples, states, scratch, *addresses = arguments
    _, settings = _read_settings(builder, address)
    start = len(Split._fields) + len(_Settings._fields)
    tables = [
        Table(
            typed(builder, data, element_type(given.dtype)),
            read_numbers(builder, address, start + 3 * i, 3),
        )
        for i, (data, given) in enumerate(zip(addresses, schedule.form.inputs, strict=True))
    ]
    cell = INTEGER(8 * len(schedule.fields))
    group = builder.mul(settings.outputs, cell)
    # Pieces of the outputs share one state.
    own = builder.select(is_set(builder, split.cuts_outputs), ZERO, piece)
    state = Table(typed(builder, states, FLOAT), [builder.mul(settings.groups, group)]).at(
        builder, own
    )
    scratch = builder.gep(typed(builder, scratch, FLOAT), [builder.mul(piece, settings.scratch)])
    parameters = parameters_of(builder, schedule.graph, settings.parameters)
    operands = Operands(
        tables,
        Table(state, [group, cell]),
        settings.groups,
        scratch,
        settings.step,
        settings.fold,
        parameters,
    )
    walk(builder, schedule, operands, merge).emit(
        *spans(builder, split, piece, samples, settings.outputs)
    )


def _count_suspects(
    builder: Any,
    schedule: Schedule,
    nan_checks: tuple[int, ...],
    settings: _Settings,
    state: Any,
    count: Any,
) -> None:
    """Count the checked fields that are NaN, and the outputs in which an invalid code counts."""
    cells = builder.mul(settings.groups, settings.outputs)
    summaries = Table(typed(builder, state, FLOAT), [INTEGER(8 * len(schedule.fields)), INTEGER(8)])

    def note(flag: Any) -> None:
        builder.store(builder.add(builder.load(count), builder.zext(flag, INTEGER)), count)

    with loop(builder, ZERO, cells) as cell:
        for i in nan_checks:
            value = builder.load(summaries.at(builder, cell, INTEGER(i)))
            note(builder.fcmp_unordered("uno", value, value))
    if schedule.is_grouped:
        with loop(builder, builder.sub(cells, settings.outputs), cells) as cell:
            note(builder.fcmp_unordered("!=", builder.load(summaries.at(builder, cell)), FLOAT(0)))

"""Share the work of a kernel out among threads, in pieces that each thread takes in turn."""

from collections.abc import Callable, Sequence
from ctypes import addressof, c_double, c_int64
from typing import Any, NamedTuple

from llvmlite import ir

from xpmetrics._compiler.cpu.building import (
    ADDRESS,
    INTEGER,
    INTEGER32,
    ONE,
    ZERO,
    call_address,
    is_set,
    loop,
    member,
    typed,
    variable,
)
from xpmetrics._compiler.cpu.machine_code import Compiled, new_function
from xpmetrics._compiler.cpu.threads import Team, run_together

# The operations that justify one more thread. OpenMP's need fewer, as they are usually awake.
_WORK_PER_THREAD, _WORK_PER_OPENMP_THREAD = 3 * 2**20, 3 * 2**18
# With several pieces for each thread, one that starts late does not delay the others.
PIECES_PER_THREAD = 4
_TASK = ir.FunctionType(ir.VoidType(), [ADDRESS])
_GOMP_PARALLEL = ir.FunctionType(ir.VoidType(), [_TASK.as_pointer(), ADDRESS, INTEGER32, INTEGER32])


class Split(NamedTuple):
    """How the work is shared among threads. Every kernel's settings start with these numbers.

    While a kernel is being emitted, the fields hold LLVM values in place of integers.
    """

    pieces: Any = 1
    cuts_outputs: Any = 0  # or else the samples
    threads: Any = 1
    openmp: Any = 0
    taken: Any = 0  # how many pieces the threads have taken


class Span(NamedTuple):
    start: Any
    stop: Any


class Numbers:
    """Integers or floats that a kernel reads at `address`."""

    def __init__(self, values: Sequence[float], kind: Any = c_int64) -> None:
        self.values = (kind * len(values))(*values)
        self.address = addressof(self.values)


def floats(values: Sequence[float]) -> Numbers:
    return Numbers(values, c_double)


def is_small_job(work: int) -> bool:
    return work < 2 * _WORK_PER_OPENMP_THREAD


def team_for(work: int, team: Callable[[], Team]) -> Team:
    """Return a team with as many threads as this number of operations justifies."""
    size, openmp = team()
    worth = work // (_WORK_PER_OPENMP_THREAD if openmp else _WORK_PER_THREAD)
    return Team(max(min(size, worth), 1), openmp)


def run_split(code: Compiled, settings: Numbers, split: Split, *arguments: Any) -> list[int]:
    """Call a kernel in pieces, and return what it gave on each thread that Python started."""
    own = Numbers([*split, *settings.values[len(split) :]])
    results: list[int] = []

    def work() -> None:
        results.append(code.call_without_gil(own.address, *arguments))

    run_together(work, 1 if split.openmp else split.threads)
    return results


def read_numbers(builder: Any, address: Any, start: int, count: int) -> list[Any]:
    numbers = typed(builder, address, INTEGER)
    return [builder.load(builder.gep(numbers, [INTEGER(start + i)])) for i in range(count)]


def emit_pieces(
    builder: Any, arguments: list[Any], emit_piece: Callable[[Any, list[Any], Split, Any], None]
) -> None:
    """Run `emit_piece(builder, arguments, split, piece)` for each piece. Settings come first."""
    split = Split(*read_numbers(builder, arguments[0], 0, len(Split._fields)))
    # Calls with one piece share their settings, so they count pieces in a local variable.
    own = variable(builder, INTEGER)
    builder.store(ZERO, own)
    shared = builder.gep(
        typed(builder, arguments[0], INTEGER), [INTEGER(Split._fields.index("taken"))]
    )
    counter = builder.select(builder.icmp_signed(">", split.pieces, ONE), shared, own)

    # OpenMP hands each thread one address, so the arguments travel in a record.
    values = [*arguments, counter]
    record = ir.LiteralStructType([value.type for value in values])
    packed = variable(builder, record)
    for i, value in enumerate(values):
        builder.store(value, member(builder, packed, ZERO, i))
    task, data = _task(builder.module, record, emit_piece), builder.bitcast(packed, ADDRESS)
    with builder.if_else(is_set(builder, split.openmp)) as (in_team, alone):
        with in_team:
            threads = builder.trunc(split.threads, INTEGER32)
            call_address(builder, split.openmp, _GOMP_PARALLEL, task, data, threads, INTEGER32(0))
        with alone:
            builder.call(task, [data])


def _task(module: Any, record: Any, emit_piece: Callable[..., None]) -> Any:
    task, builder = new_function(module, "task", _TASK)
    task.linkage = "internal"
    task.attributes.add("noinline")
    packed = typed(builder, task.args[0], record)
    *arguments, counter = [
        builder.load(member(builder, packed, ZERO, i)) for i in range(len(record))
    ]
    split = Split(*read_numbers(builder, arguments[0], 0, len(Split._fields) - 1))
    with loop(builder, ZERO, split.pieces):
        piece = builder.atomic_rmw("add", counter, ONE, "monotonic")
        with builder.if_then(builder.icmp_signed("<", piece, split.pieces)):
            emit_piece(builder, arguments, split, piece)
    builder.ret_void()
    return task


def spans(builder: Any, split: Split, piece: Any, samples: Any, outputs: Any) -> tuple[Span, Span]:
    """Return the samples and the outputs of a piece."""

    def span(length: Any, is_cut: Any) -> Span:
        numbers = (piece, builder.add(piece, ONE))
        start, stop = (builder.udiv(builder.mul(length, i), split.pieces) for i in numbers)
        return Span(builder.select(is_cut, start, ZERO), builder.select(is_cut, stop, length))

    cuts_outputs = is_set(builder, split.cuts_outputs)
    return span(samples, builder.not_(cuts_outputs)), span(outputs, cuts_outputs)

"""The loops that summarise a block of samples in the cache, and merge it into a state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from llvmlite import ir

from xpmetrics._compiler.cpu.building import (
    ADDRESS,
    FLAG,
    FLOAT,
    INTEGER,
    ONE,
    ZERO,
    Table,
    least,
    loop,
    member,
    opaque,
    variable,
)
from xpmetrics._compiler.cpu.instructions import compute, widen
from xpmetrics._compiler.cpu.pieces import Span
from xpmetrics._compiler.cpu.schedule import Schedule
from xpmetrics._compiler.graph import CONDITIONAL_MAX, PICK_SAMPLE, Program

MERGE = ir.FunctionType(INTEGER, [INTEGER, INTEGER, ADDRESS, ADDRESS])
# Which input, and which of its members.
type Load = tuple[int, int]
# A loop over samples. It yields each sample's cell, and a function from a `Load` to its address.
type SampleLoop = AbstractContextManager[tuple[Any, Callable[..., Any]]]


def emit_merge(
    builder: Any, program: Program, cells: Any, count: Any, state: Any, others: Any
) -> None:
    """Merge `count` states in a row into one, cell by cell. The first field counts the samples."""
    summary = ir.ArrayType(FLOAT, len(program.results))
    with loop(builder, ZERO, count) as other, loop(builder, ZERO, cells) as cell:
        places = [cell, builder.add(builder.mul(other, cells), cell)]
        sides = [
            builder.gep(builder.bitcast(side, summary.as_pointer()), [place])
            for side, place in zip((state, others), places, strict=True)
        ]

        def field(side: int, i: int) -> Any:
            return member(builder, sides[side], ZERO, i)

        def has_samples(side: int) -> Any:
            return builder.fcmp_unordered("!=", builder.load(field(side, 0)), FLOAT(0))

        with builder.if_then(has_samples(1)), builder.if_else(has_samples(0)) as (both, only_other):
            with both:
                merged = compute(
                    builder, program.graph, program.results, {}, lambda at: builder.load(field(*at))
                )
                for i, value in enumerate(merged):
                    builder.store(value, field(0, i))
            with only_other:
                builder.store(builder.load(sides[1]), sides[0])


class Operands(NamedTuple):
    """What one piece of the work is given."""

    tables: list[Table]  # with the axes (samples, outputs, members)
    state: Table  # (groups, outputs), of summaries
    groups: Any
    scratch: Any
    step: Any  # the samples in a block
    fold: Any  # the samples in a run of `AcrossOutputs`
    parameters: dict[int, Any]


class Loops(ABC):
    """Emits the loops for one piece of the work. A subclass chooses the order of the samples.

    While a block is read, each cell holds the partial reductions of one output.
    """

    # The first sample of the block, how many it has, and its first output.
    start: Any
    length: Any
    output: Any

    def __init__(self, builder: Any, schedule: Schedule, operands: Operands, merge: int) -> None:
        self.builder = builder
        self.schedule = schedule
        self.tables, self.state, self.groups, self.scratch = operands[:4]
        self.step, self.fold, self.parameters = operands[4:]
        self.merge = builder.inttoptr(INTEGER(merge), MERGE.as_pointer())

    @abstractmethod
    def _each_tile(self, outputs: Span) -> AbstractContextManager[None]:
        """Loop over the outputs that are read together, and set `output`."""

    @abstractmethod
    def _each_cell(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def _sample_loops(self, length: Any, is_rare: bool) -> list[SampleLoop]:
        """Return the loops that together cover the first `length` samples of a block.

        A pass that `is_rare` seldom reads many samples, so a faster loop is not worth compiling.
        """

    @abstractmethod
    def _slot(self, cell: Any, role: str, node: int) -> Any: ...

    @abstractmethod
    def _place(self, cell: Any) -> tuple[Any, Any]:
        """Return the group and the output of a cell."""

    @abstractmethod
    def _one_for_each_cell(self) -> Any:
        """Return how many of the block's samples it takes to meet every cell."""

    def emit(self, samples: Span, outputs: Span) -> None:
        builder = self.builder
        with loop(builder, *samples, self.step) as start:
            length = least(builder, builder.sub(samples.stop, start), self.step)
            self.start, self.length = opaque(builder, start), opaque(builder, length)
            with self._each_tile(outputs):
                self._block()

    def _block(self) -> None:
        builder, schedule = self.builder, self.schedule
        done: list[int] = []
        for reductions, carried in zip(schedule.passes, schedule.carried, strict=True):
            operations = {schedule.graph.nodes[i].operation for i in reductions}
            is_rare = operations <= {CONDITIONAL_MAX, PICK_SAMPLE}
            for samples in self._sample_loops(self._begin(reductions, carried, done), is_rare):
                self._pass(reductions, carried, samples)
            done += reductions

        summary = variable(builder, FLOAT, len(schedule.fields))
        with self._each_cell() as cell:
            for i, value in enumerate(self._of_cell(cell, schedule.fields, done)):
                builder.store(value, builder.gep(summary, [INTEGER(i)]))
            sides = [self.state.at(builder, *self._place(cell)), summary]
            builder.call(
                self.merge, [ONE, ONE, *[builder.bitcast(side, ADDRESS) for side in sides]]
            )

    def _begin(self, reductions: list[int], carried: list[int], done: list[int]) -> Any:
        """Initialise each cell for a pass, and return how many samples the pass has to read."""
        builder, schedule = self.builder, self.schedule
        nodes = [schedule.graph.nodes[i] for i in reductions]
        conditions = [node.operands[0] for node in nodes if node.operation == CONDITIONAL_MAX]
        is_needed = variable(builder, FLAG)
        builder.store(FLAG(int(not conditions)), is_needed)
        with self._each_cell() as cell:
            for i, value in zip(carried, self._of_cell(cell, carried, done), strict=True):
                number = builder.uitofp(value, FLOAT) if value.type == FLAG else value
                builder.store(number, self._slot(cell, "carried", i))
                if i in conditions:
                    builder.store(builder.or_(builder.load(is_needed), value), is_needed)
            for i in reductions:
                builder.store(schedule.reductions[i].start, self._slot(cell, "held", i))
        if all(node.operation == PICK_SAMPLE for node in nodes):
            return self._one_for_each_cell()
        return builder.select(builder.load(is_needed), self.length, ZERO)

    def _pass(self, reductions: list[int], carried: list[int], samples: SampleLoop) -> None:
        builder, schedule, nodes = self.builder, self.schedule, self.schedule.graph.nodes
        with samples as (cell, address_of):

            def read(at: Load) -> Any:
                value = builder.load(address_of(at), align=1)
                return widen(builder, value, schedule.form.inputs[at[0]].dtype)

            known = {i: builder.load(self._slot(cell, "carried", i)) for i in carried}
            known |= self.parameters
            for i in carried:
                if nodes[i].is_flag:
                    known[i] = builder.fcmp_ordered("!=", known[i], FLOAT(0))
            needed = [j for i in reductions for j in nodes[i].operands]
            known.update(
                zip(needed, compute(builder, schedule.graph, needed, known, read), strict=True)
            )
            for i in reductions:
                slot = self._slot(cell, "held", i)
                operands = [known[j] for j in nodes[i].operands]
                builder.store(
                    schedule.reductions[i].step(builder, builder.load(slot), *operands), slot
                )

    def _of_cell(self, cell: Any, wanted: Sequence[int], done: list[int]) -> list[Any]:
        builder, reductions = self.builder, self.schedule.reductions
        known = {
            i: reductions[i].result(builder, builder.load(self._slot(cell, "held", i)))
            for i in done
        }
        return compute(builder, self.schedule.graph, wanted, known | self.parameters)

    def _sample(self, at: Load, index: Any) -> Any:
        """Return the address of a sample of the block, in the first output that is being read."""
        table, which = at
        is_shared = self.schedule.form.inputs[table].is_shared
        row = ZERO if is_shared else self.builder.add(self.start, index)
        return self.tables[table].at(self.builder, row, self.output, INTEGER(which))

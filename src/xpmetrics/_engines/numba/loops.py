"""The loops that summarise a block of samples in the cache, and merge it into a state."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from xpmetrics._engines.numba.graph import OPTIONAL, Scope
from xpmetrics._engines.numba.instructions import FLAG, FLOAT, INTEGER, REDUCTIONS, compute
from xpmetrics._engines.numba.programs import Form, Program

_BYTE = ir.IntType(8)
_MERGE = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer()] * 2 + [INTEGER])
_ZERO = INTEGER(0)


def emit_merge(builder: Any, program: Program, state: Any, other: Any, cells: Any) -> None:
    """Merge each cell of `other` into that of `state`. The first field is the count."""
    summary = ir.ArrayType(FLOAT, len(program.fields))
    with cgutils.for_range(builder, cells) as loop:
        sides = [
            builder.gep(builder.bitcast(side, summary.as_pointer()), [loop.index])
            for side in (state, other)
        ]

        def field(side: int, i: int) -> Any:
            return cgutils.gep_inbounds(builder, sides[side], 0, i)

        def has_samples(side: int) -> Any:
            return builder.fcmp_unordered("!=", builder.load(field(side, 0)), FLOAT(0))

        with builder.if_then(has_samples(1)), builder.if_else(has_samples(0)) as (both, only_other):
            with both:
                merged = compute(
                    builder, program.graph, program.fields, {}, lambda at: builder.load(field(*at))
                )
                for i, value in enumerate(merged):
                    builder.store(value, field(0, i))
            with only_other:
                builder.store(builder.load(sides[1]), sides[0])


class Plan:
    """The passes over a block, and what each cell holds between them."""

    def __init__(self, form: Form, program: Program) -> None:
        self.form = form
        self.graph, self.fields = graph, fields = program
        self.is_grouped = form.codes is not None
        self.passes = graph.passes(fields)
        self.reductions = {}
        for i in [i for each in self.passes for i in each]:
            name = graph.nodes[i].operation
            # A group's values are added one by one, which only float32 data has the digits for.
            compensated = name == "sum" and self.is_grouped and not form.roomy
            self.reductions[i] = REDUCTIONS["compensated sum" if compensated else name]

        self.per_sample = [self._per_sample(each) for each in self.passes]
        # Values of a cell that its samples are combined with, such as an anchor.
        self.carried = [
            sorted({j for i in nodes for j in graph.nodes[i].operands if self._is_of_cell(j)})
            for nodes in map(list.__add__, self.per_sample, self.passes)
        ]
        self.slots = {("held", i): each.start.type for i, each in self.reductions.items()}
        for i in [i for each in self.carried for i in each]:
            self.slots["carried", i] = FLAG if graph.nodes[i].is_flag else FLOAT
        nodes = [graph.nodes[i] for each in self.per_sample for i in each]
        self.loads: list[Any] = list(
            dict.fromkeys(n.detail for n in nodes if n.operation == "input")
        )
        self.operations = sum(
            len(each) + len(nodes)
            for each, nodes in zip(self.passes, self.per_sample, strict=True)
            if graph.nodes[each[0]].operation != OPTIONAL
        )

    def scratch_size(self, step: int, cells: int) -> int:
        """Return how many floats the kernel needs to work in."""
        return 2 * len(self.slots) * cells if self.is_grouped else len(self.loads) * step

    def _is_of_cell(self, i: int) -> bool:
        return self.graph.nodes[i].scope is Scope.CELL

    def _per_sample(self, reductions: list[int]) -> list[int]:
        operands = [j for i in reductions for j in self.graph.nodes[i].operands]
        return self.graph.needed_for(
            operands, set(filter(self._is_of_cell, range(len(self.graph.nodes))))
        )


class Loops:
    """Emits one kernel.

    Tables broadcast to (samples, outputs, members), and the state is (groups, outputs, fields).
    Without groups, the one cell's slots live in registers and the loops are vectorised.
    """

    def __init__(
        self, builder: Any, plan: Plan, tables: list[Any], state: Any, scratch: Any, merge: int
    ) -> None:
        self.builder = builder
        self.plan = plan
        self.tables = tables
        self.state = state
        self.scratch = scratch.data
        self.merge = builder.inttoptr(INTEGER(merge), _MERGE.as_pointer())
        self.groups, self.outputs, _ = cgutils.unpack_tuple(builder, state.shape)
        slots = ir.LiteralStructType(list(plan.slots.values()))
        if plan.is_grouped:
            self.cells = builder.bitcast(scratch.data, slots.as_pointer())
        else:
            self.cells = cgutils.alloca_once(builder, slots)

    def emit(self, step: Any) -> None:
        builder = self.builder
        samples = builder.extract_value(self.tables[0].shape, 0)
        with cgutils.for_range_slice(builder, _ZERO, samples, step) as (start, _):
            left = builder.sub(samples, start)
            self.length = builder.select(builder.icmp_signed("<", left, step), left, step)
            with cgutils.for_range(builder, self.outputs) as loop:
                self.start, self.output = start, loop.index
                if not self.plan.is_grouped:
                    self.runs = {
                        at: self._run(
                            at, builder.gep(self.scratch, [builder.mul(step, INTEGER(i))])
                        )
                        for i, at in enumerate(self.plan.loads)
                    }
                self._block()

    def _block(self) -> None:
        builder, plan = self.builder, self.plan
        done: list[int] = []
        for reductions, carried in zip(plan.passes, plan.carried, strict=True):
            self._pass(reductions, carried, self._begin(reductions, carried, done))
            done += reductions

        summary = cgutils.alloca_once(builder, FLOAT, len(plan.fields))
        with self._each_cell() as cell:
            for i, value in enumerate(self._of_cell(cell, plan.fields, done)):
                builder.store(value, builder.gep(summary, [INTEGER(i)]))
            sides = [self._element(self.state, cell, self.output, _ZERO), summary]
            pointers = [builder.bitcast(side, _BYTE.as_pointer()) for side in sides]
            builder.call(self.merge, [*pointers, INTEGER(1)])

    def _begin(self, reductions: list[int], carried: list[int], done: list[int]) -> Any:
        """Ready each cell for a pass, and return how many samples that has to read."""
        builder, plan = self.builder, self.plan
        nodes = [plan.graph.nodes[i] for i in reductions]
        conditions = [node.operands[0] for node in nodes if node.operation == OPTIONAL]
        is_needed = cgutils.alloca_once_value(builder, FLAG(int(not conditions)))
        with self._each_cell() as cell:
            for i, value in zip(carried, self._of_cell(cell, carried, done), strict=True):
                builder.store(value, self._slot(cell, "carried", i))
                if i in conditions:
                    builder.store(builder.or_(builder.load(is_needed), value), is_needed)
            for i in reductions:
                builder.store(plan.reductions[i].start, self._slot(cell, "held", i))
        if not plan.is_grouped and all(node.operation == "some" for node in nodes):
            return INTEGER(1)
        return builder.select(builder.load(is_needed), self.length, _ZERO)

    def _pass(self, reductions: list[int], carried: list[int], length: Any) -> None:
        builder, plan, nodes = self.builder, self.plan, self.plan.graph.nodes
        with cgutils.for_range(builder, length) as loop:
            cell = self._cell_of(loop.index)
            known = {i: builder.load(self._slot(cell, "carried", i)) for i in carried}
            needed = [j for i in reductions for j in nodes[i].operands]
            values = compute(builder, plan.graph, needed, known, partial(self._read, loop.index))
            known.update(zip(needed, values, strict=True))
            for i in reductions:
                slot = self._slot(cell, "held", i)
                operands = [known[j] for j in nodes[i].operands]
                builder.store(plan.reductions[i].step(builder, builder.load(slot), *operands), slot)

    def _of_cell(self, cell: Any, wanted: list[int], done: list[int]) -> list[Any]:
        builder, reductions = self.builder, self.plan.reductions
        known = {
            i: reductions[i].result(builder, builder.load(self._slot(cell, "held", i)))
            for i in done
        }
        return compute(builder, self.plan.graph, wanted, known)

    @contextmanager
    def _each_cell(self) -> Iterator[Any]:
        if not self.plan.is_grouped:
            yield _ZERO
            return
        with cgutils.for_range(self.builder, self.groups) as loop:
            yield loop.index

    def _cell_of(self, index: Any) -> Any:
        """Return a sample's group. The last cell takes every code that is out of range."""
        if (codes := self.plan.form.codes) is None:
            return _ZERO
        builder, last = self.builder, self.builder.sub(self.groups, INTEGER(1))
        code = builder.load(self._sample((codes, 0), index), align=1)
        is_signed = self.plan.form.inputs[codes].dtype.kind == "i"
        code = (builder.sext if is_signed else builder.zext)(code, INTEGER)
        return builder.select(builder.icmp_unsigned("<", code, last), code, last)

    def _slot(self, cell: Any, role: str, node: int) -> Any:
        position = list(self.plan.slots).index((role, node))
        return cgutils.gep_inbounds(self.builder, self.cells, cell, position)

    def _read(self, index: Any, at: tuple[int, int]) -> Any:
        builder, given = self.builder, self.plan.form.inputs[at[0]]
        if self.plan.is_grouped or given.is_shared:
            pointer = self._sample(at, index)
        else:
            pointer = builder.gep(self.runs[at], [index], inbounds=True)
        value, kind = builder.load(pointer, align=1), given.dtype.kind
        if kind == "b":
            return builder.icmp_unsigned("!=", value, value.type(0))
        return {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[kind](value, FLOAT)

    def _run(self, at: tuple[int, int], spare: Any) -> Any:
        """Return where a block's values lie side by side, after copying them if they do not."""
        builder, given = self.builder, self.plan.form.inputs[at[0]]
        if given.is_shared:
            return None
        first = self._sample(at, _ZERO)
        spare = builder.bitcast(spare, first.type)
        stride = self._stride(self.tables[at[0]], 0)
        is_apart = builder.icmp_signed("!=", stride, INTEGER(given.dtype.itemsize))
        with builder.if_then(is_apart), cgutils.for_range(builder, self.length) as loop:
            value = builder.load(self._sample(at, loop.index), align=1)
            builder.store(value, builder.gep(spare, [loop.index], inbounds=True))
        return builder.select(is_apart, spare, first)

    def _sample(self, at: tuple[int, int], index: Any) -> Any:
        table, member = at
        is_shared = self.plan.form.inputs[table].is_shared
        row = _ZERO if is_shared else self.builder.add(self.start, index)
        return self._element(self.tables[table], row, self.output, INTEGER(member))

    def _element(self, array: Any, *indices: Any) -> Any:
        builder = self.builder
        pointer = builder.bitcast(array.data, _BYTE.as_pointer())
        for axis, index in enumerate(indices):
            offset = builder.mul(index, self._stride(array, axis))
            pointer = builder.gep(pointer, [offset], inbounds=True)
        return builder.bitcast(pointer, array.data.type)

    def _stride(self, array: Any, axis: int) -> Any:
        builder = self.builder
        broadcasts = builder.icmp_signed("==", builder.extract_value(array.shape, axis), INTEGER(1))
        return builder.select(broadcasts, _ZERO, builder.extract_value(array.strides, axis))

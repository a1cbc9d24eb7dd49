"""Sort a traced summary into passes over a block of samples."""

from typing import Any

from xpmetrics._compiler.cpu.building import FLOAT
from xpmetrics._compiler.cpu.elementary import lowered
from xpmetrics._compiler.cpu.instructions import COMPENSATED_SUM, REDUCTIONS
from xpmetrics._compiler.graph import CONDITIONAL_MAX, SUM, Program, Scope
from xpmetrics._compiler.programs import Form


class Schedule:
    """The passes over a block, and what each cell holds between them."""

    def __init__(self, form: Form, program: Program) -> None:
        self.form = form
        self.graph, self.fields = graph, fields = lowered(program)
        self.is_grouped = form.codes is not None
        self.passes = graph.passes(fields)
        self.reductions = {}
        for i in [i for each in self.passes for i in each]:
            name = graph.nodes[i].operation
            # A group's values are added one by one. Only float32 data is accurate enough without
            # compensation.
            compensated = name == SUM and self.is_grouped and not form.is_upcast_to_float64
            self.reductions[i] = REDUCTIONS[COMPENSATED_SUM if compensated else name]

        self.per_sample = [self._per_sample(each) for each in self.passes]
        # Values of a cell that its samples are combined with, such as an anchor.
        self.carried = [
            sorted({j for i in nodes for j in graph.nodes[i].operands if self._is_of_cell(j)})
            for nodes in map(list.__add__, self.per_sample, self.passes)
        ]
        self.slots = {("held", i): each.start.type for i, each in self.reductions.items()}
        for i in [i for each in self.carried for i in each]:
            self.slots["carried", i] = FLOAT  # also for a flag, since vectors of bits load slowly
        nodes = [graph.nodes[i] for each in self.per_sample for i in each]
        self.loads: list[Any] = list(
            dict.fromkeys(n.detail for n in nodes if n.operation == "input")
        )
        self.operations = sum(
            len(each) + len(nodes)
            for each, nodes in zip(self.passes, self.per_sample, strict=True)
            if graph.nodes[each[0]].operation != CONDITIONAL_MAX
        )

    def _is_of_cell(self, i: int) -> bool:
        return self.graph.nodes[i].scope is Scope.CELL

    def _per_sample(self, reductions: list[int]) -> list[int]:
        operands = [j for i in reductions for j in self.graph.nodes[i].operands]
        return self.graph.needed_for(
            operands, set(filter(self._is_of_cell, range(len(self.graph.nodes))))
        )

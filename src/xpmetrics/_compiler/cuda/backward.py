"""The kernel that writes the gradient of each sample."""

from collections.abc import Sequence
from functools import cache

from xpmetrics._compiler.cuda.instructions import (
    bits_of,
    compute,
    declare_parameters,
    lowered,
    narrowed,
    read_inputs,
)
from xpmetrics._compiler.cuda.scores import FLOAT64, Formulas, ScoreWriter, formulas_of
from xpmetrics._compiler.cuda.source import PROGRAM, PROGRAMS, Card, Source
from xpmetrics._compiler.cuda.tiles import (
    PROGRAMS_PER_PROCESSOR,
    Geometry,
    Pattern,
    Sample,
    Table,
    Tables,
)
from xpmetrics._compiler.gradients import Backward
from xpmetrics._compiler.graph import Program
from xpmetrics._typing import DType


class GradientLaunch:
    """The tables are the inputs and then the gradients."""

    def __init__(
        self,
        card: Card,
        backward: Backward,
        seed_dtype: DType,
        tables: tuple[Table, ...],
        inputs: int,
        geometry: Geometry,
    ) -> None:
        program, values = backward.samples.with_parameters()
        program = lowered(program)
        pattern = Pattern.of(geometry, tables, program.count_operations_on_samples())
        formulas, self._numbers = formulas_of(
            backward.factors, geometry.outputs, seed_dtype, FLOAT64
        )
        self._text = _text(program, formulas, pattern, inputs)
        self._card, self._tile, self._outputs = card, pattern.tile, geometry.outputs
        self._settings = (*geometry.arguments, *map(bits_of, values))

    def run(self, samples: int, state: int, seeds: Sequence[int], *tables: int) -> bool:
        """`seeds` holds an address and a stride for the gradient of each score."""
        card = self._card
        tiles, pieces, span = self._tile.split(samples, self._outputs, card.processors)
        programs = min(tiles * pieces, PROGRAMS_PER_PROCESSOR * card.processors)
        arguments = (state, samples, span, *tables, *self._settings, *seeds, *self._numbers)
        return card.launch(self._text, programs, *arguments)


@cache
def _text(program: Program, formulas: Formulas, pattern: Pattern, inputs: int) -> str:
    source, (graph, results), tile = Source("xpmetrics_gradients"), program, pattern.tile
    state = source.parameter("state")
    tables = Tables(source, pattern)
    known = declare_parameters(source, graph)
    # Each program works the factors out for itself, which spares a launch.
    factors = ScoreWriter(source, formulas, state, tables.outputs)
    factors.reduce()
    with source.loop(PROGRAM, tables.count_tasks(), PROGRAMS) as number:
        task = tables.task(number)
        found = factors.values(formulas.scores.program.results, Sample(task.output, task.is_output))
        for i, node in enumerate(graph.nodes):
            if node.operation == "output":
                known[i] = found[int(str(node.detail))]
        with source.loop(task.first, task.last, tile.samples) as index:
            samples = tile.samples_from(source, index, task.last, task.is_output)
            places = [tables.at(task, sample) for sample in samples]
            # A load may not pass a store, so they all come first.
            loads = [read_inputs(graph, results, known, each.load) for each in places]
            for each, own in zip(places, loads, strict=True):
                values = iter(compute(source, graph, results, own))
                for i, (dtype, members) in enumerate(pattern.tables[inputs:], inputs):
                    for member in range(members or 1):
                        value = narrowed(next(values), dtype)
                        source.line(f"tl.store({each.of(i, member)}, {value}, {each.is_there})")
    return source.text()

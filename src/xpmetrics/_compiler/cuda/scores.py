"""From the summaries of all outputs to scores, or to the factors of a gradient."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._compiler.cuda.instructions import (
    Load,
    bits_of,
    compute,
    declare_parameters,
    loaded,
    lowered,
    narrowed,
    pointer,
    read_inputs,
)
from xpmetrics._compiler.cuda.passes import Passes
from xpmetrics._compiler.cuda.source import PROGRAM, PROGRAMS, THREAD, THREADS, Card, Source
from xpmetrics._compiler.cuda.tiles import Sample, Tile
from xpmetrics._compiler.programs import FIELD, ScoreProgram
from xpmetrics._typing import DType

FLOAT64 = np.dtype(np.float64)


class Formulas(NamedTuple):
    """All that the code depends on."""

    scores: ScoreProgram
    given_dtype: DType
    result_dtype: DType
    tile: Tile  # whose samples are the outputs


def formulas_of(
    scores: ScoreProgram, outputs: int, given_dtype: DType, result_dtype: DType
) -> tuple[Formulas, list[int]]:
    """Return also the last arguments of a `ScoreWriter`."""
    program, values = scores.program.with_parameters()
    tile = Tile(4 if outputs > 4 * THREADS else 1, 1, False)
    scores = scores._replace(program=lowered(program))
    return Formulas(scores, given_dtype, result_dtype, tile), list(map(bits_of, values))


class ScoreWriter:
    """Adds an address and a stride for each given array to the parameters, then the numbers."""

    def __init__(self, source: Source, formulas: Formulas, state: str, outputs: str) -> None:
        self._source, self._formulas, self._outputs = source, formulas, outputs
        self._state = source.let(pointer(state, FLOAT64), "state")
        self._given = [source.parameters("given", 2) for _ in formulas.scores.given_per_output]
        self._known = declare_parameters(source, formulas.scores.program.graph)

    def reduce(self) -> None:
        """Take the sums over all outputs, which the other methods need."""
        source, program = self._source, self._formulas.scores.program
        zero, true = source.let(f"{self._outputs} * 0"), source.let(f"{THREAD} >= 0")
        passes = Passes(source, self._formulas.tile, zero, self._outputs, true, self._reader)
        self._known = passes.reduce(*program, self._known)

    def values(self, results: Sequence[int], output: Sample) -> list[str]:
        graph = self._formulas.scores.program.graph
        inputs = read_inputs(graph, results, self._known, self._reader(output))
        return compute(self._source, graph, results, inputs)

    def store(self, address: str) -> None:
        """Write the results in a row. Several programs share the outputs among them."""
        source, (scores, _, dtype, _) = self._source, self._formulas
        graph, results = scores.program
        each: dict[int, tuple[str, int]] = {}
        single: dict[int, tuple[str, int]] = {}
        place = source.let(pointer(address, dtype), "place")
        for i, (result, is_per_output) in enumerate(zip(results, scores.per_output, strict=True)):
            (each if is_per_output else single)[i] = place, result
            place = source.let(f"{place} + {self._outputs if is_per_output else 1}", "place")
        found = compute(source, graph, [i for _, i in single.values()], self._known)
        for (place, _), value in zip(single.values(), found, strict=True):
            source.line(f"tl.store({place}, {narrowed(value, dtype)})")
        if not each:
            return
        first, step = f"{PROGRAM} * {THREADS}", f"{PROGRAMS} * {THREADS}"
        with source.loop(first, self._outputs, step) as index:
            output = source.let(f"{index} + {THREAD}.to(tl.int64)", "output")
            is_there = source.let(f"{output} < {self._outputs}", "is_there")
            found = self.values([i for _, i in each.values()], Sample(output, is_there))
            for (place, _), value in zip(each.values(), found, strict=True):
                source.line(f"tl.store({place} + {output}, {narrowed(value, dtype)}, {is_there})")

    def _reader(self, sample: Sample) -> Load:
        output, is_there = sample
        source, (scores, dtype, *_) = self._source, self._formulas

        def load(detail: tuple[str, int]) -> str:
            kind, i = detail
            if kind == FIELD:
                place = f"{self._state} + {output} * {scores.fields} + {i}"
                return source.let(loaded(place, is_there, FLOAT64))
            address, stride = self._given[i]
            if not scores.given_per_output[i]:
                return source.let(f"tl.load({pointer(address, dtype)}).to(tl.float64)")
            place = f"{pointer(address, dtype)} + {output} * {stride}"
            return source.let(loaded(place, is_there, dtype))

        return load


class ScoreKernel:
    """Scores states of one shape. `given` holds an address and a stride for each output weight."""

    def __init__(self, card: Card, scores: ScoreProgram, outputs: int, dtype: DType) -> None:
        self._card, self._outputs = card, outputs
        self.formulas, self.numbers = formulas_of(scores, outputs, FLOAT64, dtype)
        # Without atomics, only one program can take a sum over all outputs.
        has_sums = bool(scores.program.graph.passes(scores.program.results))
        self.programs = 1 if has_sums else -(-outputs // THREADS)
        self._text = _text(self.formulas)

    def call(self, state: int, given: Any, results: int) -> int:
        arguments = (state, results, self._outputs, *(given or ()), *self.numbers)
        return 0 if self._card.launch(self._text, self.programs, *arguments) else -1


@cache
def _text(formulas: Formulas) -> str:
    source = Source("xpmetrics_scores")
    state, results, outputs = map(source.parameter, ("state", "results", "outputs"))
    writer = ScoreWriter(source, formulas, state, outputs)
    writer.reduce()
    writer.store(results)
    return source.text()

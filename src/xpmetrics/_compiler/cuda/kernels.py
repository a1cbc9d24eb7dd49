"""The kernel that merges samples into a state, and may go on to score it.

It has three stages, each of which a launch may leave out:

1. Each program summarises one piece of the samples of some outputs.
2. One program merges the pieces' summaries, always in the same order.
3. The state is scored.

Programs cannot wait for one another, so data of more than one piece takes a second launch.
"""

from collections.abc import Sequence
from functools import cache

from xpmetrics._compiler.cuda.instructions import (
    Load,
    bits_of,
    compute,
    declare_parameters,
    loaded,
    lowered,
    pointer,
    read_inputs,
)
from xpmetrics._compiler.cuda.passes import Passes, count_reads
from xpmetrics._compiler.cuda.scores import FLOAT64, Formulas, ScoreKernel, ScoreWriter
from xpmetrics._compiler.cuda.source import PROGRAM, THREAD, THREADS, Card, Source
from xpmetrics._compiler.cuda.tiles import Geometry, Pattern, Sample, Table, Tables
from xpmetrics._compiler.graph import Program
from xpmetrics._compiler.programs import Form, trace_merge, trace_summarize

# The tiles in a block, whose summary is merged as a whole. A block that is read in several passes
# has to stay in the cache.
_TILES_READ_ONCE, _TILES_READ_AGAIN = 256, 4


class Launch:
    """A kernel with its settings, for arrays of one geometry and any number of samples."""

    def __init__(
        self, card: Card, form: Form, geometry: Geometry, scorer: ScoreKernel | None
    ) -> None:
        program, values = trace_summarize(form).with_parameters()
        program = lowered(program)
        tables = tuple([Table(given.dtype, given.members) for given in form.inputs])
        pattern = Pattern.of(geometry, tables, program.count_operations_on_samples())
        self._text = _text(
            program, trace_merge(form.statistics), pattern, scorer and scorer.formulas
        )
        self.form, self._card, self._tile = form, card, pattern.tile
        self._outputs, self._fields = geometry.outputs, len(program.results)
        self._settings = (*geometry.arguments, *map(bits_of, values))
        self._numbers = scorer.numbers if scorer else ()
        self._scoring_programs = scorer.programs if scorer else 1

    def call(
        self,
        samples: int,
        before: int,
        after: int,
        results: int,
        *arrays: int,
        given: Sequence[int] = (),
    ) -> int:
        """Take what the CPU's kernel does, and what `ScoreKernel` calls `given`."""
        if 0 in arrays:  # as of a tensor whose storage has been freed
            return -1
        card, outputs = self._card, self._outputs
        tiles, pieces, span = self._tile.split(samples, outputs, card.processors)
        target = after
        if pieces > 1 or not after:
            # Its memory is not handed out again before the stream has run these launches.
            _scratch, target = card.new_state((pieces, outputs, self._fields))
            after = after or target
        rest = (span, *arrays, *self._settings, *given, *self._numbers)
        is_alone = tiles * pieces == 1
        stages = (before, target, 1, 0, after, results if is_alone else 0, samples)
        has_run = card.launch(self._text, tiles * pieces, *stages, *rest)
        if has_run and (pieces > 1 or (results and not is_alone)):
            stages = (0, target, pieces, (pieces - 1).bit_length(), after, results, 0)
            programs = self._scoring_programs if pieces == 1 else 1
            has_run = card.launch(self._text, programs, *stages, *rest)
        return 0 if has_run else -1

    def merge_pair(self, states: int) -> bool:
        """Merge the second of two states in a row into the first."""
        unread = [0] * len(self.form.inputs)
        stages = (0, states, 2, 1, states, 0, 0)
        return self._card.launch(self._text, 1, *stages, 1, *unread, *self._settings)


@cache
def _text(summarize: Program, merge: Program, pattern: Pattern, formulas: Formulas | None) -> str:
    source = Source("xpmetrics_summarize")
    names = ("before", "target", "pieces", "rounds", "after", "results")
    before, target, pieces, rounds, after, results = map(source.parameter, names)
    tables = Tables(source, pattern)
    known = declare_parameters(source, summarize.graph)
    writer = formulas and ScoreWriter(source, formulas, after, tables.outputs)
    states = _States(source, lowered(merge))

    task = tables.task(source.let(PROGRAM))
    size = f"{tables.outputs} * {8 * states.fields}"
    own = source.let(f"{target} + {task.piece} * {size}", "own")
    # The first piece goes on from the caller's state.
    so_far = source.let(f"tl.where({task.piece} == 0, {before}, 0)", "so_far")
    tiles = _TILES_READ_AGAIN if count_reads(summarize) > 1 else _TILES_READ_ONCE
    step = tiles * pattern.tile.samples
    is_first_row = source.let(f"{task.is_output} & ({pattern.tile.row} == 0)")

    def read(sample: Sample) -> Load:
        return tables.at(task, sample).load

    with source.loop(task.first, task.last, step) as start:
        stop = source.let(f"tl.minimum({start} + {step}, {task.last})", "stop")
        passes = Passes(source, pattern.tile, start, stop, task.is_output, read)
        block = compute(source, *summarize, passes.reduce(*summarize, known))
        held = states.load(so_far, task.output, f"{task.is_output} & ({so_far} != 0)")
        merged = states.merged(held, block)
        source.barrier()
        states.store(own, task.output, is_first_row, merged)
        source.barrier()
        source.line(f"{so_far} = {own}")

    _merge_pieces(source, states, target, pieces, rounds, after, tables.outputs)
    if writer:
        with source.block(f"if {results} != 0"):
            writer.reduce()
            writer.store(results)
    return source.text()


def _merge_pieces(
    source: Source,
    states: _States,
    parts: str,
    pieces: str,
    rounds: str,
    after: str,
    outputs: str,
) -> None:
    """Merge the second half of the pieces into the first, until one is left to write `after`."""
    left, zero = source.let(f"{pieces} + 0", "left"), source.let(f"{pieces} * 0")
    with source.loop(zero, rounds, 1):
        half = source.let(f"({left} + 1) // 2", "half")
        cells = source.let(f"{half} * {outputs}", "cells")
        target = source.let(f"tl.where({half} == 1, {after}, {parts})", "target")
        with source.loop(zero, cells, THREADS) as index:
            cell = source.let(f"{index} + {THREAD}.to(tl.int64)", "cell")
            is_there, other = source.let(f"{cell} < {cells}"), source.let(f"{cell} + {cells}")
            first = states.load(parts, cell, is_there)
            second = states.load(parts, other, f"{other} < {left} * {outputs}")
            states.store(target, cell, is_there, states.merged(first, second))
        source.barrier()
        source.line(f"{left} = {half}")


class _States:
    """Reads, merges and writes the fields of some cells. The first field counts the samples."""

    def __init__(self, source: Source, merge: Program) -> None:
        self._source, self._merge = source, merge
        self.fields = len(merge.results)

    def load(self, address: str, cell: str, is_there: str) -> list[str]:
        """A cell that is not there is empty."""
        first, is_there = self._first(address, cell), self._source.let(is_there)
        return [
            self._source.let(loaded(f"{first} + {i}", is_there, FLOAT64))
            for i in range(self.fields)
        ]

    def store(self, address: str, cell: str, is_there: str, values: list[str]) -> None:
        first = self._first(address, cell)
        for i, value in enumerate(values):
            self._source.line(f"tl.store({first} + {i}, {value}, {is_there})")

    def merged(self, a: list[str], b: list[str]) -> list[str]:
        source = self._source
        fields = read_inputs(*self._merge, {}, lambda at: (a, b)[at[0]][at[1]])
        both = compute(source, *self._merge, fields)
        lacks_a, lacks_b = source.let(f"{a[0]} == 0"), source.let(f"{b[0]} == 0")
        return [
            source.let(f"tl.where({lacks_b}, {x}, tl.where({lacks_a}, {y}, {z}))")
            for x, y, z in zip(a, b, both, strict=True)
        ]

    def _first(self, address: str, cell: str) -> str:
        return self._source.let(f"{pointer(address, FLOAT64)} + {cell} * {self.fields}")

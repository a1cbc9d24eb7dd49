"""The loops in which one program takes the reductions of a graph."""

from collections.abc import Callable, Iterable

from xpmetrics._compiler.cuda.instructions import REDUCTIONS, Load, compute, read_inputs
from xpmetrics._compiler.cuda.source import THREADS, Source
from xpmetrics._compiler.cuda.tiles import Sample, Tile
from xpmetrics._compiler.graph import CONDITIONAL_MAX, COUNT, PICK_SAMPLE, Graph, Program

Reader = Callable[[Sample], Load]


class Passes:
    """Reads the samples from `start` up to `stop`, once for each pass."""

    def __init__(
        self, source: Source, tile: Tile, start: str, stop: str, is_output: str, read: Reader
    ) -> None:
        self._source, self._tile, self._read = source, tile, read
        self._start, self._stop, self._is_output = start, stop, is_output

    def reduce(self, graph: Graph, results: Iterable[int], known: dict[int, str]) -> dict[int, str]:
        """Return what is known, and the value of each reduction for the tile's outputs."""
        source, known = self._source, dict(known)
        for reductions in graph.passes(results):
            for i in reductions:
                node = graph.nodes[i]
                if node.operation == COUNT:
                    known[i] = source.let(f"({self._stop} - {self._start}).to(tl.float64)")
                elif node.operation == PICK_SAMPLE:
                    load = self._read(Sample(self._start, self._is_output))
                    inputs = read_inputs(graph, node.operands, known, load)
                    (known[i],) = compute(source, graph, node.operands, inputs)
            if looped := [i for i in reductions if i not in known]:
                known |= self._loop(graph, looped, known)
        return known

    def _loop(self, graph: Graph, reductions: list[int], known: dict[int, str]) -> dict[int, str]:
        source, tile = self._source, self._tile
        nodes = [graph.nodes[i] for i in reductions]
        kinds = [REDUCTIONS[node.operation] for node in nodes]
        conditions = [node.operands[0] for node in nodes if node.operation == CONDITIONAL_MAX]
        stop = self._stop_unless_needless(graph, conditions, known) if conditions else self._stop
        held = [source.let(f"tl.full([{THREADS}], {k.start}, {k.dtype})", "held") for k in kinds]
        needed = [j for node in nodes for j in node.operands]
        with source.loop(self._start, stop, tile.samples) as index:
            samples = tile.samples_from(source, index, stop, self._is_output)
            # All the loads come first, so that they wait for memory together.
            inputs = [read_inputs(graph, needed, known, self._read(each)) for each in samples]
            for sample, own in zip(samples, inputs, strict=True):
                values = dict(zip(needed, compute(source, graph, needed, own), strict=True))
                for node, kind, name in zip(nodes, kinds, held, strict=True):
                    term = kind.term(source, *[values[j] for j in node.operands])
                    term = f"tl.where({sample.is_there}, {term}, {kind.start})"
                    source.line(f"{name} = {kind.combine.format(name, term)}")
        return {
            i: kind.result(source, source.let(tile.across_rows(kind.reduce, name)))
            for i, kind, name in zip(reductions, kinds, held, strict=True)
        }

    def _stop_unless_needless(self, graph: Graph, flags: list[int], known: dict[int, str]) -> str:
        source = self._source
        any_flag = " | ".join(compute(source, graph, flags, known))
        is_needed = f"tl.max((({any_flag}) & {self._is_output}).to(tl.int32)) != 0"
        return source.let(f"tl.where({is_needed}, {self._stop}, {self._start})", "stop")


def count_reads(program: Program) -> int:
    """Return how many passes usually read all the samples."""
    rare, nodes = (COUNT, PICK_SAMPLE, CONDITIONAL_MAX), program.graph.nodes
    passes = program.graph.passes(program.results)
    return sum([any([nodes[i].operation not in rare for i in each]) for each in passes])

"""How the threads of a program lie over the samples and outputs of arrays of any strides."""

from math import prod
from typing import NamedTuple

from xpmetrics._compiler.cuda.instructions import loaded, pointer
from xpmetrics._compiler.cuda.source import THREAD, THREADS, WARPS, Source
from xpmetrics._typing import DType

# With more outputs than this for each, a program takes more of them.
_ENOUGH_PROGRAMS = 256
# A program reads this many elements before it is worth starting another.
_LEAST_PIECE = 2**13
# So many stay on each processor at once. More would only leave more summaries to merge.
PROGRAMS_PER_PROCESSOR = 2


class Geometry(NamedTuple):
    """Axes that follow one another in the memory of every array count as one. Outermost first."""

    sample_sizes: tuple[int, ...]  # without the outermost, whose length a call tells
    output_sizes: tuple[int, ...]
    # For each array, in elements: along the sample axes, the output axes and the members.
    strides: tuple[tuple[int, ...], ...]
    has_outputs_inside: bool  # whether the outputs of a sample lie together

    @property
    def outputs(self) -> int:
        return prod(self.output_sizes)

    @property
    def arguments(self) -> list[int]:
        """Return the values for the parameters of `Tables`."""
        strides = [step for steps in self.strides for step in steps]
        return [self.outputs, *self.sample_sizes, *self.output_sizes[1:], *strides]


class Sample(NamedTuple):
    number: str
    is_there: str


class Tile(NamedTuple):
    """The threads of a program, as rows of samples by outputs. Each reads `depth` samples in turn.

    Every value in a kernel is a scalar, or a vector with one element for each thread. For more
    dimensions, versions of Triton differ in which elements they give to neighbouring threads.
    """

    depth: int
    width: int  # outputs
    has_outputs_inside: bool

    @classmethod
    def over(cls, geometry: Geometry, operations: int) -> Tile:
        """Choose by the outputs and the work on each sample, and never by the length."""
        outputs = geometry.outputs
        width = 1 << max((outputs // _ENOUGH_PROGRAMS).bit_length() - 1, 0)
        if geometry.has_outputs_inside:
            width = min(max(width, min(1 << (outputs - 1).bit_length(), 16)), THREADS)
        else:
            width = min(width, WARPS)
        # Reading several samples at once hides the wait for memory, but each takes registers.
        depth = 8 if operations <= 32 else 4 if operations <= 96 else 2 if operations <= 192 else 1
        return cls(depth, width, geometry.has_outputs_inside)

    @property
    def rows(self) -> int:
        return THREADS // self.width

    @property
    def samples(self) -> int:
        return self.depth * self.rows

    @property
    def row(self) -> str:
        return (
            f"({THREAD} // {self.width})"
            if self.has_outputs_inside
            else f"({THREAD} % {self.rows})"
        )

    @property
    def column(self) -> str:
        return (
            f"({THREAD} % {self.width})"
            if self.has_outputs_inside
            else f"({THREAD} // {self.rows})"
        )

    def samples_from(self, source: Source, start: str, stop: str, is_output: str) -> list[Sample]:
        """Return the samples that each thread reads."""
        first = source.let(f"{start} + {self.row}.to(tl.int64)")
        numbers = [source.let(f"{first} + {i * self.rows}", "sample") for i in range(self.depth)]
        return [Sample(i, source.let(f"({i} < {stop}) & {is_output}", "is_there")) for i in numbers]

    def across_rows(self, reduce: str, values: str) -> str:
        """Give each thread the reduction of the values of its output."""
        if self.width == 1:
            return f"{reduce}({values}, 0)"
        if self.rows == 1:
            return values
        shape = [self.rows, self.width] if self.has_outputs_inside else [self.width, self.rows]
        axis = 0 if self.has_outputs_inside else 1
        reduced = f"{reduce}(tl.reshape({values}, {shape}), {axis}, keep_dims=True)"
        return f"tl.reshape(tl.broadcast_to({reduced}, {shape}), [{THREADS}])"

    def split(self, samples: int, outputs: int, processors: int) -> Split:
        tiles = -(-outputs // self.width)
        wanted = max(PROGRAMS_PER_PROCESSOR * processors // tiles, 1)
        pieces = min(wanted, -(-samples * self.width // _LEAST_PIECE))
        span = -(-samples // (pieces * self.samples)) * self.samples
        return Split(tiles, -(-samples // span), span)


class Split(NamedTuple):
    """A task is one piece of the samples of one tile of outputs."""

    tiles: int
    pieces: int
    span: int  # the samples in a piece


class Table(NamedTuple):
    """What a kernel knows of one array."""

    dtype: DType
    members: int


class Pattern(NamedTuple):
    """What a kernel knows of its arrays. No length or stride is part of it."""

    tile: Tile
    sample_rank: int
    output_rank: int
    tables: tuple[Table, ...]

    @classmethod
    def of(cls, geometry: Geometry, tables: tuple[Table, ...], operations: int) -> Pattern:
        ranks = len(geometry.sample_sizes) + 1, len(geometry.output_sizes)
        return cls(Tile.over(geometry, operations), *ranks, tables)


class Task(NamedTuple):
    piece: str
    first: str  # of its samples
    last: str
    output: str  # for each output of the tile, its number and whether there is one
    is_output: str
    starts: list[str]  # for each array, where those outputs begin


class Tables:
    """Adds the addresses of the arrays and `Geometry.arguments` to a kernel's parameters."""

    def __init__(self, source: Source, pattern: Pattern) -> None:
        self._source, self._pattern = source, pattern
        self.samples, self._span = source.parameter("samples"), source.parameter("span")
        self._addresses = source.parameters("array", len(pattern.tables))
        self.outputs = source.parameter("outputs")
        self._sample_sizes = source.parameters("size", pattern.sample_rank - 1)
        self._output_sizes = source.parameters("size", pattern.output_rank - 1)
        count = pattern.sample_rank + pattern.output_rank + 1
        self._strides = [source.parameters("stride", count) for _ in pattern.tables]
        self.tiles = source.let(f"tl.cdiv({self.outputs}, {pattern.tile.width})", "tiles")

    def count_tasks(self) -> str:
        return self._source.let(f"{self.tiles} * tl.cdiv({self.samples}, {self._span})", "tasks")

    def task(self, number: str) -> Task:
        source, (tile, sample_rank, _, tables) = self._source, self._pattern
        piece = source.let(f"{number} // {self.tiles}", "piece")
        first = source.let(f"{piece} * {self._span}", "first")
        last = source.let(f"tl.minimum({first} + {self._span}, {self.samples})", "last")
        output = f"{number} % {self.tiles} * {tile.width} + {tile.column}"
        output = source.let(output, "output")
        indices = self._unravelled(output, self._output_sizes)
        starts = [
            source.let(f"{pointer(address, table.dtype)} + {_offset(indices, steps[sample_rank:])}")
            for address, table, steps in zip(self._addresses, tables, self._strides, strict=True)
        ]
        return Task(piece, first, last, output, source.let(f"{output} < {self.outputs}"), starts)

    def at(self, task: Task, sample: Sample) -> Places:
        """Return where some samples of the task's outputs lie."""
        indices = self._unravelled(sample.number, self._sample_sizes)
        places = [
            self._source.let(f"{start} + {_offset(indices, steps)}", "place")
            for start, steps in zip(task.starts, self._strides, strict=True)
        ]
        members = [steps[-1] for steps in self._strides]
        return Places(self._source, self._pattern.tables, places, members, sample.is_there)

    def _unravelled(self, number: str, sizes: list[str]) -> list[str]:
        indices: list[str] = []
        for size in reversed(sizes):
            outer = self._source.let(f"{number} // {size}")
            indices.insert(0, self._source.let(f"{number} - {outer} * {size}"))
            number = outer
        return [number, *indices]


def _offset(indices: list[str], strides: list[str]) -> str:
    return f"({' + '.join([f'{i} * {step}' for i, step in zip(indices, strides, strict=False)])})"


class Places(NamedTuple):
    source: Source
    tables: tuple[Table, ...]
    first_members: list[str]
    member_strides: list[str]
    is_there: str

    def of(self, table: int, member: int) -> str:
        first = self.first_members[table]
        return f"{first} + {member} * {self.member_strides[table]}" if member else first

    def load(self, detail: tuple[int, int]) -> str:
        dtype = self.tables[detail[0]].dtype
        return self.source.let(loaded(self.of(*detail), self.is_there, dtype))

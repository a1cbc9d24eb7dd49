"""The orders in which a kernel can meet the samples of a block."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

from llvmlite import ir

from xpmetrics._compiler.cpu.building import (
    INTEGER,
    ONE,
    ZERO,
    least,
    loop,
    member,
    opaque,
    variable,
)
from xpmetrics._compiler.cpu.copies import Scattered, by_offsets, by_stride
from xpmetrics._compiler.cpu.loops import Load, Loops, SampleLoop
from xpmetrics._compiler.cpu.pieces import Span
from xpmetrics._compiler.cpu.schedule import Schedule

# Limits on the samples of one output in a block. Several outputs have to share the cache.
_MAX_STEP, _MIN_STEP, _CACHED_ELEMENTS = 2**13, 2**8, 2**15
_GROUPED_STEP = 2**16
# Merging costs as much for each cell as summarising does for this many samples.
SAMPLES_PER_CELL = 32
# A cell of `AcrossOutputs` adds this many values one after the other.
_RUNS = 256
# If a sample takes few operations, this many runs are added between a load and a store of a cell.
_RUNS_AT_ONCE, _FEW_OPERATIONS = 4, 24
# These limits keep the cells of `AcrossOutputs`, with all their slots, in the L1 cache.
_MAX_SLOTS, _MAX_CELLS, _VECTOR = 2**12, 2**9, 16


class Extent(NamedTuple):
    """The size of a call, and how its y_true lies in memory."""

    samples: int
    outputs: int
    groups: int  # including the extra group for invalid codes
    has_adjacent_samples: bool
    has_adjacent_outputs: bool


class Sizes(NamedTuple):
    step: int
    fold: int
    scratch: int  # in floats


class _OneOutputAtATime(Loops):
    cells: Any

    @abstractmethod
    def _each_sample(self, length: Any) -> SampleLoop: ...

    def _sample_loops(self, length: Any, is_rare: bool) -> list[SampleLoop]:
        return [self._each_sample(length)]

    def _cell_type(self) -> Any:
        return ir.LiteralStructType(list(self.schedule.slots.values()))

    def _slot(self, cell: Any, role: str, node: int) -> Any:
        position = list(self.schedule.slots).index((role, node))
        return member(self.builder, self.cells, cell, position)

    def _place(self, cell: Any) -> tuple[Any, Any]:
        return cell, self.output


class AlongSamples(_OneOutputAtATime):
    """Vectorises over the samples of one output. Its one cell stays in registers."""

    @staticmethod
    def sizes(schedule: Schedule, extent: Extent) -> Sizes:
        step = _MAX_STEP
        if not extent.has_adjacent_samples:
            step = min(max(_CACHED_ELEMENTS // extent.outputs, _MIN_STEP), step)
        step = min(step, extent.samples)
        return Sizes(step, 1, len(schedule.loads) * step)

    @contextmanager
    def _each_tile(self, outputs: Span) -> Iterator[None]:
        builder = self.builder
        self.cells = variable(builder, self._cell_type())
        with loop(builder, *outputs, ONE) as self.output:
            self.runs = {
                at: self._run(at, builder.gep(self.scratch, [builder.mul(self.step, INTEGER(i))]))
                for i, at in enumerate(self.schedule.loads)
                if not self.schedule.form.inputs[at[0]].is_shared
            }
            yield

    @contextmanager
    def _each_cell(self) -> Iterator[Any]:
        yield ZERO

    @contextmanager
    def _each_sample(self, length: Any) -> Iterator[tuple[Any, Callable[..., Any]]]:
        def address_of(at: Load) -> Any:
            if at not in self.runs:
                return self._sample(at, ZERO)
            return self.builder.gep(self.runs[at], [index], inbounds=True)

        with loop(self.builder, ZERO, length) as index:
            yield ZERO, address_of

    def _one_for_each_cell(self) -> Any:
        return ONE

    def _run(self, at: Load, spare: Any) -> Any:
        """Return the address of a block's values, first copying them if they are not contiguous."""
        builder, itemsize = self.builder, self.schedule.form.inputs[at[0]].dtype.itemsize
        stride = self.tables[at[0]].strides[0]
        is_apart = builder.icmp_signed("!=", stride, INTEGER(itemsize))
        run = Scattered(is_apart, by_stride, stride, spare)
        return run.contiguous(builder, self._sample(at, ZERO), self.length)


class IntoGroups(_OneOutputAtATime):
    """Adds each sample to its group's cell. The last takes every code that is out of range."""

    @staticmethod
    def sizes(schedule: Schedule, extent: Extent) -> Sizes:
        return Sizes(
            max(_GROUPED_STEP, SAMPLES_PER_CELL * extent.groups),
            1,
            2 * len(schedule.slots) * extent.groups,
        )

    @contextmanager
    def _each_tile(self, outputs: Span) -> Iterator[None]:
        self.cells = self.builder.bitcast(self.scratch, self._cell_type().as_pointer())
        with loop(self.builder, *outputs, ONE) as self.output:
            yield

    @contextmanager
    def _each_cell(self) -> Iterator[Any]:
        with loop(self.builder, ZERO, self.groups, is_scalar=True) as index:
            yield index

    @contextmanager
    def _each_sample(self, length: Any) -> Iterator[tuple[Any, Callable[..., Any]]]:
        builder, codes = self.builder, self.schedule.form.codes or 0
        last = builder.sub(self.groups, ONE)
        extend = (
            builder.sext if self.schedule.form.inputs[codes].dtype.kind == "i" else builder.zext
        )
        with loop(builder, ZERO, length) as index:
            code = extend(builder.load(self._sample((codes, 0), index), align=1), INTEGER)
            cell = builder.select(builder.icmp_unsigned("<", code, last), code, last)
            yield cell, partial(self._sample, index=index)

    def _one_for_each_cell(self) -> Any:
        return self.length


class AcrossOutputs(Loops):
    """Vectorises over outputs that are contiguous in memory.

    A run is a tile of one sample's outputs or, if they are few, the outputs of `fold` samples. Each
    place in a run has a cell.
    """

    @staticmethod
    def sizes(schedule: Schedule, extent: Extent) -> Sizes:
        # Longer runs need fewer steps of the outer loop, but leave more cells to merge.
        cells = min(isqrt(extent.samples * extent.outputs // 8), _capacity(schedule))
        fold = cells // extent.outputs
        fold = max(fold - fold % _VECTOR if fold > _VECTOR else fold, 1)
        # Float32 data that is held in float64 stays accurate over longer sums.
        runs = _RUNS * (4 if schedule.form.is_upcast_to_float64 else 1)
        return Sizes(runs * fold, fold, len(schedule.loads) * _scratch_per_load(schedule))

    @contextmanager
    def _each_tile(self, outputs: Span) -> Iterator[None]:
        builder, capacity = self.builder, _capacity(self.schedule)
        self.slots, room = {}, _scratch_per_load(self.schedule)
        for slot, kind in self.schedule.slots.items():
            # Addresses a whole page apart would make loads wait for unrelated stores.
            self.slots[slot] = variable(builder, kind, capacity + _VECTOR)
            self.slots[slot].align = 64
        with loop(builder, *outputs, INTEGER(capacity)) as output:
            width = least(builder, builder.sub(outputs.stop, output), INTEGER(capacity))
            self.output, self.width = opaque(builder, output), opaque(builder, width)
            self.sources = {
                at: self._source(at, builder.gep(self.scratch, [INTEGER(i * room)]))
                for i, at in enumerate(self.schedule.loads)
            }
            yield

    @contextmanager
    def _each_cell(self) -> Iterator[Any]:
        cells = self.builder.mul(self._one_for_each_cell(), self.width)
        with loop(self.builder, ZERO, opaque(self.builder, cells), is_scalar=True) as index:
            yield index

    def _sample_loops(self, length: Any, is_rare: bool) -> list[SampleLoop]:
        if is_rare or self.schedule.operations > _FEW_OPERATIONS:
            return [self._runs(ZERO, length, 1)]
        builder = self.builder
        rest = builder.urem(length, builder.mul(self.fold, INTEGER(_RUNS_AT_ONCE)))
        most = builder.sub(length, rest)
        return [self._runs(ZERO, most, _RUNS_AT_ONCE), self._runs(most, length, 1)]

    @contextmanager
    def _runs(self, start: Any, stop: Any, depth: int) -> Iterator[tuple[Any, Callable[..., Any]]]:
        builder = self.builder
        with loop(builder, start, stop, builder.mul(self.fold, INTEGER(depth))) as row:
            count = builder.mul(least(builder, builder.sub(stop, row), self.fold), self.width)
            row, count = opaque(builder, row), opaque(builder, count)
            runs = {
                at: [self._run(at, row, count, i) for i in range(depth)]
                for at in self.schedule.loads
            }
            # LLVM unrolls the inner loop, and then vectorises the outer one.
            with loop(builder, ZERO, count) as index, loop(builder, ZERO, INTEGER(depth)) as level:

                def address_of(at: Load) -> Any:
                    run = runs[at][0]
                    for i in range(1, depth):
                        is_here = builder.icmp_signed("==", level, INTEGER(i))
                        run = builder.select(is_here, runs[at][i], run)
                    return builder.gep(run, [index], inbounds=True)

                yield index, address_of

    def _slot(self, cell: Any, role: str, node: int) -> Any:
        return self.builder.gep(self.slots[role, node], [cell], inbounds=True)

    def _place(self, cell: Any) -> tuple[Any, Any]:
        return ZERO, self.builder.add(self.output, self.builder.urem(cell, self.width))

    def _one_for_each_cell(self) -> Any:
        return least(self.builder, self.length, self.fold)

    def _source(self, at: Load, scratch: Any) -> Scattered:
        builder, table = self.builder, self.tables[at[0]]
        given = self.schedule.form.inputs[at[0]]
        down, across = table.strides[0], table.strides[1]
        has_gaps = builder.and_(
            builder.icmp_signed(">", self.fold, ONE),
            builder.icmp_signed("!=", down, builder.mul(across, self.width)),
        )
        is_apart = builder.icmp_signed("!=", across, INTEGER(given.dtype.itemsize))
        is_apart = builder.or_(is_apart, has_gaps)
        offsets = builder.bitcast(scratch, INTEGER.as_pointer())
        with builder.if_then(is_apart), self._each_cell() as cell:
            row, output = builder.udiv(cell, self.width), builder.urem(cell, self.width)
            offset = builder.add(builder.mul(row, down), builder.mul(output, across))
            builder.store(offset, builder.gep(offsets, [cell]))
        spare = builder.gep(scratch, [INTEGER(_capacity(self.schedule))])
        spacing = builder.ptrtoint(offsets, INTEGER)
        return Scattered(is_apart, by_offsets, spacing, builder.bitcast(spare, table.data.type))

    def _run(self, at: Load, row: Any, count: Any, i: int) -> Any:
        builder = self.builder
        first = self._sample(at, builder.add(row, builder.mul(self.fold, INTEGER(i))))
        run = self.sources[at]
        spare = builder.gep(run.spare, [INTEGER(i * _capacity(self.schedule))])
        return run._replace(spare=spare).contiguous(builder, first, count)


type Walk = type[AlongSamples | IntoGroups | AcrossOutputs]


def walk_for(schedule: Schedule, extent: Extent) -> Walk:
    """Choose the loop order from y_true's strides. Its length is ignored, to avoid recompiling."""
    if schedule.is_grouped:
        return IntoGroups
    has_members = any([given.members for given in schedule.form.inputs])
    is_interleaved = extent.outputs > 1 and extent.has_adjacent_outputs
    return AcrossOutputs if is_interleaved and not has_members else AlongSamples


def _scratch_per_load(schedule: Schedule) -> int:
    return (1 + _RUNS_AT_ONCE) * _capacity(schedule)


def _capacity(schedule: Schedule) -> int:
    return _VECTOR * max(min(_MAX_SLOTS // len(schedule.slots), _MAX_CELLS) // _VECTOR, 1)

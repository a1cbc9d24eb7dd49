"""The kernel that writes the gradient of each sample."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import ir

from xpmetrics._compiler.cpu.building import ADDRESS, FLOAT, INTEGER, ZERO, Table, loop, typed
from xpmetrics._compiler.cpu.elementary import lowered
from xpmetrics._compiler.cpu.instructions import compute, element_type, parameters_of, widen
from xpmetrics._compiler.cpu.machine_code import Compiled, new_function
from xpmetrics._compiler.cpu.pieces import (
    PIECES_PER_THREAD,
    Numbers,
    Split,
    emit_pieces,
    floats,
    is_small_job,
    read_numbers,
    run_split,
    spans,
    team_for,
)
from xpmetrics._compiler.cpu.threads import Team
from xpmetrics._compiler.graph import Program
from xpmetrics._typing import DType


class Operand(NamedTuple):
    """An input, or a gradient to write."""

    dtype: DType
    members: int
    strides: tuple[int, int, int]  # in bytes, along the samples, outputs and members


class _Kind(NamedTuple):
    """What a kernel knows of an operand."""

    dtype: DType
    members: int
    inner_stride: int | None  # known at compile time if set, which lets LLVM vectorise the loop


class GradientLaunch:
    """`run` takes the number of samples, and addresses of the factors, inputs and gradients."""

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Operand],
        gradients: Sequence[Operand],
        outputs: int,
        team: Callable[[], Team],
    ) -> None:
        program, values = program.with_parameters()
        self._outputs = outputs
        strides = gradients[0].strides
        self._is_across_outputs = outputs > 1 and strides[1] < strides[0]

        def kind(operand: Operand) -> _Kind:
            stride = operand.strides[self._is_across_outputs]
            is_usual = stride in (0, operand.dtype.itemsize * (operand.members or 1))
            return _Kind(operand.dtype, operand.members, stride if is_usual else None)

        kinds = [tuple(map(kind, operands)) for operands in (inputs, gradients)]
        self._code = _compiled(program, *kinds, self._is_across_outputs)
        self._parameters, self._team = floats(values), team
        steps = [step for operand in (*inputs, *gradients) for step in operand.strides]
        self._settings = Numbers([*Split(), outputs, self._parameters.address, *steps])
        self._call = self._code.bind_first(self._settings.address)
        self._work = outputs * len(program.graph.nodes)

    def run(self, samples: int, *addresses: int) -> None:
        if is_small_job(samples * self._work):
            self._call(samples, *addresses)
            return
        threads, openmp = team_for(samples * self._work, self._team)
        cuts_outputs = not self._is_across_outputs and self._outputs > samples
        split = Split(threads * PIECES_PER_THREAD, cuts_outputs, threads, openmp)
        run_split(self._code, self._settings, split, samples, *addresses)


@cache
def _compiled(
    program: Program,
    inputs: tuple[_Kind, ...],
    gradients: tuple[_Kind, ...],
    is_across_outputs: bool,
) -> Compiled:
    module, count = ir.Module(), 3 + len(inputs) + len(gradients)
    parameters = [ADDRESS, INTEGER, *[ADDRESS] * (count - 2)]
    function, builder = new_function(module, "entry", ir.FunctionType(INTEGER, parameters))
    emit_piece = partial(_emit_piece, lowered(program), inputs, gradients, is_across_outputs)
    emit_pieces(builder, list(function.args), emit_piece)
    builder.ret(ZERO)
    return Compiled(module)


def _emit_piece(
    program: Program,
    inputs: tuple[_Kind, ...],
    gradients: tuple[_Kind, ...],
    is_across_outputs: bool,
    builder: Any,
    arguments: list[Any],
    split: Split,
    piece: Any,
) -> None:
    settings, samples, factors, *addresses = arguments
    graph, start = program.graph, len(Split._fields)
    outputs, parameters = read_numbers(builder, settings, start, 2)
    tables = []
    for i, (address, kind) in enumerate(zip(addresses, inputs + gradients, strict=True)):
        strides = read_numbers(builder, settings, start + 2 + 3 * i, 3)
        if kind.inner_stride is not None:
            strides[is_across_outputs] = INTEGER(kind.inner_stride)
        tables.append(Table(typed(builder, address, element_type(kind.dtype)), strides))
    factors = Table(typed(builder, factors, FLOAT), [builder.mul(outputs, INTEGER(8)), INTEGER(8)])
    known = parameters_of(builder, graph, parameters)

    def load_factors(output: Any) -> None:
        for i, node in enumerate(graph.nodes):
            if node.operation == "output":
                known[i] = builder.load(factors.at(builder, INTEGER(node.detail), output))

    def write(sample: Any, output: Any) -> None:
        def load(detail: tuple[int, int]) -> Any:
            i, member = detail
            value = builder.load(tables[i].at(builder, sample, output, INTEGER(member)), align=1)
            return widen(builder, value, inputs[i].dtype)

        values = iter(compute(builder, graph, program.results, known, load))
        for table, kind in zip(tables[len(inputs) :], gradients, strict=True):
            for member in range(kind.members or 1):
                value = builder.fptrunc(next(values), element_type(kind.dtype))
                builder.store(value, table.at(builder, sample, output, INTEGER(member)))

    sample_span, output_span = spans(builder, split, piece, samples, outputs)
    if is_across_outputs:
        with loop(builder, *sample_span) as sample, loop(builder, *output_span) as output:
            load_factors(output)
            write(sample, output)
    else:
        with loop(builder, *output_span) as output:
            load_factors(output)
            with loop(builder, *sample_span) as sample:
                write(sample, output)

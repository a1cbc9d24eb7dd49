"""The kernel that turns the summaries of all outputs into scores, or into gradient factors."""

from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir

from xpmetrics._compiler.cpu.building import (
    ADDRESS,
    FLOAT,
    INTEGER,
    ONE,
    ZERO,
    is_set,
    loop,
    typed,
    variable,
)
from xpmetrics._compiler.cpu.elementary import lowered
from xpmetrics._compiler.cpu.instructions import COMPENSATED_SUM, REDUCTIONS, compute, parameters_of
from xpmetrics._compiler.cpu.machine_code import Compiled, new_function
from xpmetrics._compiler.cpu.pieces import Numbers, floats, read_numbers
from xpmetrics._compiler.graph import SUM, Program
from xpmetrics._compiler.programs import FIELD, ScoreProgram
from xpmetrics._statistics.summary import WEIGHT_FIELD

# The kernel takes four addresses: its settings, the state, the given arrays end to end, the
# results.
SIGNATURE = ir.FunctionType(INTEGER, [ADDRESS] * 4)


class _Settings(NamedTuple):
    groups: Any  # 0 for none. Otherwise the state has one more, for the invalid codes
    outputs: Any
    is_float32: Any  # of the results
    parameters: Any


class ScoreKernel:
    """A program's kernel, and its settings for states of one shape.

    The results lie in a row. Each has a value for each group and, if `per_output`, each output.
    """

    def __init__(
        self, scores: ScoreProgram, groups: int, outputs: int, is_float32: bool = False
    ) -> None:
        program, values = scores.program.with_parameters()
        self.code = _compiled(scores._replace(program=program))
        self._parameters = floats(values)
        self.settings = Numbers(_Settings(groups, outputs, is_float32, self._parameters.address))
        self.call = self.code.bind_first(self.settings.address)


@cache
def _compiled(scores: ScoreProgram) -> Compiled:
    module = ir.Module()
    function, builder = new_function(module, "entry", SIGNATURE)
    program, per_output, given_per_output, fields = scores
    _Emitter(builder, lowered(program), given_per_output, fields, *function.args).emit(per_output)
    builder.ret(ZERO)
    return Compiled(module, unrolls=False)


class _Emitter:
    def __init__(
        self,
        builder: Any,
        program: Program,
        given_per_output: tuple[bool, ...],
        fields: int,
        *addresses: Any,
    ) -> None:
        settings, state, given, self.results = addresses
        self.builder, self.program, self.fields = builder, program, fields
        self.settings = _Settings(*read_numbers(builder, settings, 0, len(_Settings._fields)))
        self.state, self.given = typed(builder, state, FLOAT), typed(builder, given, FLOAT)
        self.given_per_output = given_per_output
        self.has_invalid_codes = self._has_invalid_codes()

    def emit(self, per_output: tuple[bool, ...]) -> None:
        builder, (graph, results), settings = self.builder, self.program, self.settings
        groups = builder.select(is_set(builder, settings.groups), settings.groups, ONE)
        known = parameters_of(builder, graph, settings.parameters)
        with loop(builder, ZERO, groups) as self.group:
            for reductions in graph.passes(results):
                known |= self._reduce(reductions, known)
            start, places = ZERO, []
            for is_per_output in per_output:
                width = settings.outputs if is_per_output else ONE
                places.append(builder.add(start, builder.mul(self.group, width)))
                start = builder.add(start, builder.mul(groups, width))
            for wanted, count in ((True, settings.outputs), (False, ONE)):
                chosen = [i for i, each in enumerate(per_output) if each == wanted]
                with loop(builder, ZERO, count, is_scalar=True) as output:
                    values = self._values([results[i] for i in chosen], known, output)
                    for i, value in zip(chosen, values, strict=True):
                        self._store(builder.add(places[i], output), value)

    def _reduce(self, reductions: list[int], known: dict[int, Any]) -> dict[int, Any]:
        builder, nodes = self.builder, self.program.graph.nodes
        names = [nodes[i].operation for i in reductions]
        kinds = [REDUCTIONS[COMPENSATED_SUM if name == SUM else name] for name in names]
        slots = [variable(builder, kind.start.type) for kind in kinds]
        for kind, slot in zip(kinds, slots, strict=True):
            builder.store(kind.start, slot)
        with loop(builder, ZERO, self.settings.outputs) as output:
            needed = [j for i in reductions for j in nodes[i].operands]
            values = dict(zip(needed, self._values(needed, known, output), strict=True))
            for i, kind, slot in zip(reductions, kinds, slots, strict=True):
                operands = [values[j] for j in nodes[i].operands]
                builder.store(kind.step(builder, builder.load(slot), *operands), slot)
        found = [
            kind.result(builder, builder.load(s)) for kind, s in zip(kinds, slots, strict=True)
        ]
        return dict(zip(reductions, found, strict=True))

    def _values(self, wanted: list[int], known: dict[int, Any], output: Any) -> list[Any]:
        builder = self.builder

        def load(detail: tuple[str, int]) -> Any:
            kind, i = detail
            if kind == FIELD:
                value = self._field(self.group, output, i)
                is_weight = i == WEIGHT_FIELD
                return (
                    builder.select(self.has_invalid_codes, FLOAT(float("nan")), value)
                    if is_weight
                    else value
                )
            before = self.given_per_output[:i]
            vectors = builder.mul(INTEGER(sum(before)), self.settings.outputs)
            start = builder.add(vectors, INTEGER(len(before) - sum(before)))
            place = builder.add(start, output) if self.given_per_output[i] else start
            return builder.load(builder.gep(self.given, [place]))

        return compute(builder, self.program.graph, wanted, known, load)

    def _field(self, group: Any, output: Any, i: int) -> Any:
        builder = self.builder
        cell = builder.add(builder.mul(group, self.settings.outputs), output)
        place = builder.add(builder.mul(cell, INTEGER(self.fields)), INTEGER(i))
        return builder.load(builder.gep(self.state, [place]))

    def _has_invalid_codes(self) -> Any:
        builder, (groups, outputs, *_) = self.builder, self.settings
        count = variable(builder, FLOAT)
        builder.store(FLOAT(0), count)
        with builder.if_then(is_set(builder, groups)), loop(builder, ZERO, outputs) as output:
            builder.store(builder.fadd(builder.load(count), self._field(groups, output, 0)), count)
        return builder.fcmp_unordered("!=", builder.load(count), FLOAT(0))

    def _store(self, place: Any, value: Any) -> None:
        builder = self.builder
        with builder.if_else(is_set(builder, self.settings.is_float32)) as branches:
            for branch, kind in zip(branches, (ir.FloatType(), FLOAT), strict=True):
                with branch:
                    target = builder.gep(typed(builder, self.results, kind), [place])
                    builder.store(builder.fptrunc(value, kind), target)

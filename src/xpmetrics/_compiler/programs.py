"""Trace the statistics' `summarize` and `merge` and the formulas, so that none is written twice."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._compiler.graph import (
    ANY,
    CONDITIONAL_MAX,
    COUNT,
    MAX,
    PICK_SAMPLE,
    SUM,
    Graph,
    Program,
    Scope,
)
from xpmetrics._compiler.namespace import NAMESPACE, OVER_OUTPUTS
from xpmetrics._compiler.traced import Traced, apply, lift
from xpmetrics._definitions.averaging import WEIGHTED
from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.plan import Plan, finish
from xpmetrics._inputs.containers import BFLOAT16_BITS
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import GROUPS
from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.pairs import Number, high
from xpmetrics._statistics.screening import screen, sort_by_role
from xpmetrics._statistics.summary import (
    Statistic,
    Summary,
    fewest_members,
    field_names,
    merge,
    pack,
    summarize,
    unpack,
)
from xpmetrics._typing import Array, DType, NanPolicy

ONE_SAMPLE = Layout((1,), (0,), (), ())
# The inputs of the step to scores: a field of the summary, or an array that the caller gives.
FIELD, GIVEN = "field", "given"


class Input(NamedTuple):
    """An array of shape (samples, outputs, members)."""

    key: str
    dtype: DType
    members: int  # 0 if it has no such axis, which then has length 1
    is_shared: bool  # whether one row serves all the samples


def is_bfloat16(dtype: DType) -> bool:
    return bool(dtype == BFLOAT16_BITS or dtype.name == "bfloat16")


class Form(NamedTuple):
    """All that a summarising kernel depends on. It has no length, so one kernel serves any."""

    statistics: tuple[Statistic, ...]
    inputs: tuple[Input, ...]
    nan_policy: NanPolicy
    is_upcast_to_float64: bool

    @property
    def codes(self) -> int | None:
        """Where the groups' codes stand among the inputs."""
        return next((i for i, given in enumerate(self.inputs) if given.key == GROUPS), None)


class _TracedBatch(Batch):
    is_grouped = False

    def _heaviest_sample(self, values: Array) -> Array:
        if self.weight is None and not (self.is_grouped and self.is_upcast_to_float64):
            return self._any_sample(values)
        # Use the mean, which takes one pass where finding the heaviest sample takes two. Rounded to
        # the data's precision, it equals the value of a constant column exactly.
        mean = self._sum(values) / self.divisor
        return mean.astype(self.xp.float32) if self.is_upcast_to_float64 else mean

    def _full(self, value: int) -> Array:
        return _reduced(COUNT, self.xp.ones_like(high(self.columns["y_true"])))

    def _add_up(self, values: Array) -> Array:
        return self._dot(values, 1.0)

    def _dot(self, a: Array, b: Array) -> Array:
        return _reduced(SUM, a, b)

    def _fast_max(self, values: Array) -> Array:
        return _reduced(MAX, values)

    def _max_if_out_of_range(self, total: Array, magnitudes: Array) -> Array:
        # A group without samples sums to 0 too, and must not cost all the others a pass.
        is_needed = ((total == 0) & (self.count > 0)) | self.xp.isinf(total)
        return _reduced(CONDITIONAL_MAX, is_needed, magnitudes, flags=1)

    def _any(self, condition: Array) -> Array:
        return _reduced(ANY, condition, flags=1)

    def _any_sample(self, values: Array) -> Array:
        return _reduced(PICK_SAMPLE, values)


def _reduced(operation: str, *operands: Any, flags: int = 0) -> Array:
    return apply(operation, *operands, flags=flags)[0]


def trace_samples(graph: Graph, form: Form) -> tuple[dict[str, Number], Array | None]:
    """Return the screened columns and weight of one sample."""
    arrays = {}
    for i, (key, dtype, members, _) in enumerate(form.inputs):
        loads = [
            graph.leaf("input", (i, member), Scope.SAMPLE, dtype.kind == "b")
            for member in range(members or 1)
        ]
        arrays[key] = Traced(graph, [loads] if members else loads)
    arrays.pop(GROUPS, None)
    samples = sort_by_role(NAMESPACE, arrays, float, Traced.astype, Traced.astype)
    return screen(NAMESPACE, samples, form.nan_policy, fewest_members(form.statistics))


@lru_cache(maxsize=1024)
def trace_summarize(form: Form) -> Program:
    graph = Graph()
    columns, weight = trace_samples(graph, form)
    batch = _TracedBatch(NAMESPACE, columns, weight, ONE_SAMPLE, form.is_upcast_to_float64)
    batch.is_grouped = form.codes is not None
    return _program(graph, summarize(form.statistics, batch))


@lru_cache(maxsize=1024)
def trace_merge(statistics: tuple[Statistic, ...]) -> Program:
    graph = Graph()
    sides = [
        [
            Traced(graph, graph.leaf("input", (side, i), Scope.CELL))
            for i in range(len(field_names(statistics)))
        ]
        for side in range(2)
    ]
    a, b = [unpack(statistics, fields) for fields in sides]
    return _program(graph, merge(NAMESPACE, statistics, a, b))


def _program(graph: Graph, summary: Summary) -> Program:
    fields = [lift(graph, field).positions.item() for field in pack(summary, 0.0)]
    return Program(graph, tuple(fields)).rewritten()


class Scoring(NamedTuple):
    """All that the step from a summary to scores depends on. No shape is part of it."""

    definitions: tuple[Definition, ...]
    averagings: tuple[str, ...]
    statistics: tuple[Statistic, ...]
    is_resample: bool


class ScoreProgram(NamedTuple):
    """From the fields of each output and some given arrays, to scores or gradient factors."""

    program: Program
    # Whether each result, and each given array, has a value for each output or one in all.
    per_output: tuple[bool, ...]
    given_per_output: tuple[bool, ...]
    fields: int


def trace_scores(graph: Graph, scoring: Scoring) -> list[Any]:
    """Return the scores as `finish` does. Here the outputs take the place of the samples."""

    def each_output(kind: str, i: int) -> Traced:
        return Traced(graph, [graph.leaf("input", (kind, i), Scope.SAMPLE)])

    definitions, averagings, statistics, is_resample = scoring
    fields = [each_output(FIELD, i) for i in range(len(field_names(statistics)))]
    weights = [
        each_output(GIVEN, averagings[:i].count(WEIGHTED)) if averaging == WEIGHTED else None
        for i, averaging in enumerate(averagings)
    ]
    layout = Layout((), (), (1,), ())
    plan = Plan(definitions, averagings, statistics, layout, "propagate", is_resample)
    return finish(OVER_OUTPUTS, plan, unpack(statistics, fields), weights, np.finfo(np.float64))

"""The traced step from a state to scores, and how its results make up the scores."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any

from xpmetrics._compiler.graph import Graph, Program
from xpmetrics._compiler.namespace import Stacked
from xpmetrics._compiler.programs import ScoreProgram, Scoring, trace_scores
from xpmetrics._compiler.traced import Traced
from xpmetrics._definitions.averaging import WEIGHTED
from xpmetrics._definitions.plan import Plan
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.summary import field_names, leaves
from xpmetrics._typing import Array, Shape


class Scorer:
    """The traced formulas for states of one shape. Their kernel writes one vector of results."""

    def __init__(self, scoring: Scoring, layout: Layout) -> None:
        program, self._examples = _traced(scoring)
        self.program = ScoreProgram(
            program,
            tuple([score.ndim > 0 for score in leaves(self._examples)]),
            (True,) * scoring.averagings.count(WEIGHTED),
            len(field_names(scoring.statistics)),
        )
        self.groups, self.outputs = layout.groups, prod(layout.outputs)
        self.shapes = [
            shape
            for example, averaging in zip(self._examples, scoring.averagings, strict=True)
            for shape in _shapes(example, averaging, layout)
        ]
        self.sizes = list(map(prod, self.shapes))
        self.has_fields = any([isinstance(example, tuple) for example in self._examples])

    def split(self, results: Array) -> list[Array]:
        """Cut the results into each field of each score."""
        parts, start = [], 0
        for shape, size in zip(self.shapes, self.sizes, strict=True):
            parts.append(results[start : start + size].reshape(shape) if shape else results[start])
            start += size
        return parts

    def arranged(self, parts: Sequence[Any], stack: Callable[..., Array]) -> list[Any]:
        """Put the fields of each score back together."""
        if not self.has_fields:
            return list(parts)
        remaining = iter(parts)
        return [_filled(example, remaining, stack) for example in self._examples]


def scoring_of(plan: Plan) -> Scoring:
    return Scoring(plan.definitions, plan.averagings, plan.statistics, plan.is_resample)


def scorer_for(plan: Plan) -> Scorer | None:
    """Return None if a formula is the user's own and is not to be compiled, or cannot be."""
    if not all([definition.is_compiled for definition in plan.definitions]):
        return None
    return _scorer(scoring_of(plan), plan.layout.outputs, plan.layout.groups)


@lru_cache(maxsize=1024)
def _scorer(scoring: Scoring, outputs: Shape, groups: int) -> Scorer | None:
    try:
        _traced(scoring)
    except Exception:  # a user's formula may use anything, and then runs uncompiled
        if all([definition.is_built_in for definition in scoring.definitions]):
            raise
        return None
    return Scorer(scoring, Layout((), (), outputs, (), groups=groups))


@lru_cache(maxsize=1024)
def _traced(scoring: Scoring) -> tuple[Program, list[Any]]:
    graph = Graph()
    scores = trace_scores(graph, scoring)
    results = [score.astype(float).positions.item() for score in leaves(scores)]
    return Program(graph, tuple(results)), scores


def _shapes(example: Any, averaging: str, layout: Layout) -> list[Shape]:
    """Return the shape that `finish` gives each field of a score."""
    groups = (layout.groups,) * bool(layout.groups)
    per_output = layout.summary_shape or (() if hasattr(example, "_fields") else (1,))
    if averaging != "raw_values":
        per_output = (*groups, prod(layout.outputs))
    return [per_output if score.ndim else groups for score in leaves([example])]


def _filled(example: Any, parts: Iterator[Any], stack: Callable[..., Array]) -> Any:
    if isinstance(example, Traced):
        return next(parts)
    fields = [_filled(field, parts, stack) for field in example]
    if isinstance(example, Stacked):
        return stack(fields, -1)
    return tuple(fields) if type(example) is tuple else type(example)(*fields)

"""The summaries of all groups and outputs in one array, as kernels read and write them."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._compiler.cpu.scores import ScoreKernel
from xpmetrics._compiler.graph import Graph, Program
from xpmetrics._compiler.programs import Scoring, trace_scores
from xpmetrics._compiler.traced import Traced
from xpmetrics._definitions.averaging import WEIGHTED
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.host.memory import address_of
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.summary import WEIGHT_FIELD, field_names, leaves
from xpmetrics._typing import Array, Score, Shape


def packed(fields: Sequence[Array], layout: Layout) -> Array:
    """Return a state of shape (groups, outputs, fields), the last group for invalid codes."""
    cells = (layout.groups or 1, prod(layout.outputs))
    state = np.zeros((layout.groups + 1, cells[1], len(fields)))
    state[: cells[0]] = np.reshape(fields, (len(fields), *cells)).transpose(1, 2, 0)
    return state


def unpacked(state: Array, shape: Shape) -> Array:
    """Return a copy of the fields, stacked. An invalid code that counts spoils every weight."""
    groups = len(state) - 1
    fields = state[: groups or 1].transpose(2, 0, 1).copy()
    if groups and state[-1, :, 0].any():
        fields[WEIGHT_FIELD] = np.nan
    return fields.reshape(-1, *shape)


class Scorer:
    """Scores states of one shape in a kernel."""

    def __init__(self, scoring: Scoring, layout: Layout, is_float32: bool) -> None:
        program, self._examples = _traced(scoring)
        self.per_output = tuple([score.ndim > 0 for score in leaves(self._examples)])
        given = (True,) * scoring.averagings.count(WEIGHTED)
        shape = (layout.groups, prod(layout.outputs), len(field_names(scoring.statistics)))
        self._state_shape = (layout.groups + 1, *shape[1:])
        self.kernel = ScoreKernel(program, self.per_output, given, shape, is_float32)
        self.shapes = [
            shape
            for example, averaging in zip(self._examples, scoring.averagings, strict=True)
            for shape in _shapes(example, averaging, layout)
        ]
        self.has_fields = any([isinstance(example, tuple) for example in self._examples])

    def __call__(self, state: Array, output_weights: Sequence[Array | None] = ()) -> list[Any]:
        """Return the scores in float64."""
        if state.shape != self._state_shape:  # a kernel would read past its end
            raise ValueError(f"The state has shape {state.shape}, not {self._state_shape}.")
        weights = [np.ravel(each) for each in output_weights if each is not None]
        results = np.empty(self.kernel.size)
        given = np.concatenate(weights, dtype=np.float64) if weights else results
        kernel = self.kernel
        kernel.code.call(kernel.settings.address, *map(address_of, (state, given, results)))
        return self.arranged(self.split(results))

    def split(self, results: Array) -> list[Array]:
        """Cut the results in a row into each field of each score."""
        parts, start = [], 0
        for shape, size in zip(self.shapes, self.kernel.sizes, strict=True):
            parts.append(results[start : start + size].reshape(shape) if shape else results[start])
            start += size
        return parts

    def arranged(self, parts: Sequence[Any]) -> list[Any]:
        """Put the fields of each score back together."""
        if not self.has_fields:
            return list(parts)
        remaining = iter(parts)
        return [_filled(example, remaining) for example in self._examples]


class Delivery(NamedTuple):
    """How the results of a kernel become the scores of one library."""

    scorer: Scorer
    allocate: Callable[[], Array]
    scores: Callable[[Array], list[Any]]


def numpy_delivery(scorer: Scorer, deliver: Callable[[Array], Score]) -> Delivery:
    @np.errstate(over="ignore")
    def scores(results: Array) -> list[Any]:
        return scorer.arranged([*map(deliver, scorer.split(results))])

    are_floats = not (scorer.has_fields or any(scorer.shapes))
    allocate = partial(np.empty, scorer.kernel.size)
    as_floats: Any = np.ndarray.tolist
    return Delivery(scorer, allocate, as_floats if are_floats else scores)


def scoring_of(plan: Plan) -> Scoring:
    return Scoring(plan.definitions, plan.averagings, plan.statistics, plan.is_resample)


def scorer_for(plan: Plan, is_float32: bool = False) -> Scorer | None:
    """Return None if a formula is the user's own and is not to be compiled, or cannot be."""
    if not all([definition.is_compiled for definition in plan.definitions]):
        return None
    return _scorer(scoring_of(plan), plan.layout.outputs, plan.layout.groups, is_float32)


@lru_cache(maxsize=1024)
def _scorer(scoring: Scoring, outputs: Shape, groups: int, is_float32: bool) -> Scorer | None:
    try:
        _traced(scoring)
    except Exception:  # a user's formula may use anything, and then runs in NumPy
        if all([definition.is_built_in for definition in scoring.definitions]):
            raise
        return None
    return Scorer(scoring, Layout((), (), outputs, (), groups=groups), is_float32)


@lru_cache(maxsize=1024)
def _traced(scoring: Scoring) -> tuple[Program, list[Any]]:
    graph = Graph()
    scores = trace_scores(graph, scoring)
    results = [score.astype(float).positions.item() for score in leaves(scores)]
    return Program(graph, tuple(results)), scores


def _shapes(example: Any, averaging: str, layout: Layout) -> list[Shape]:
    """Return the shape that `finish` gives each field of a score."""
    groups = (layout.groups,) * bool(layout.groups)
    per_output = layout.summary_shape or (() if isinstance(example, tuple) else (1,))
    if averaging != "raw_values":
        per_output = (*groups, prod(layout.outputs))
    return [per_output if score.ndim else groups for score in leaves([example])]


def _filled(example: Any, parts: Iterator[Any]) -> Any:
    if isinstance(example, Traced):
        return next(parts)
    fields = [_filled(field, parts) for field in example]
    return tuple(fields) if type(example) is tuple else type(example)(*fields)

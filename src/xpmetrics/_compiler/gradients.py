"""Differentiate the traced graphs in reverse mode.

The formulas give a factor for each sum of a summary. A sample's gradient is then that of its own
terms, times those factors: one elementwise pass.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, cast

from xpmetrics._compiler.graph import SUM, Graph, Node, Program, Scope
from xpmetrics._compiler.namespace import NAMESPACE as xp
from xpmetrics._compiler.programs import (
    FIELD,
    GIVEN,
    ONE_SAMPLE,
    Form,
    ScoreProgram,
    Scoring,
    trace_samples,
    trace_scores,
)
from xpmetrics._compiler.traced import Traced, apply, lift, where
from xpmetrics._statistics.batch import Batch, LazyValues
from xpmetrics._statistics.summary import Mergeable, Summary, field_names, leaves, pack, unpack
from xpmetrics._typing import Array

_FACTOR = "factor"


class Backward(NamedTuple):
    # Computes the factors of each output, from its summary and the gradients of the scores.
    factors: ScoreProgram
    # Computes one sample's gradients from those factors: one for each member of each wanted input.
    samples: Program


@lru_cache(maxsize=1024)
def trace_backward(
    form: Form, scoring: Scoring, seeded: tuple[bool, ...], wanted: tuple[int, ...]
) -> Backward:
    """`seeded` tells which scores have a gradient, and `wanted` which inputs need one."""
    of_outputs = Graph()
    scores = [
        each
        for each, used in zip(leaves(trace_scores(of_outputs, scoring)), seeded, strict=True)
        if used
    ]
    seeds = [
        Traced(
            of_outputs,
            of_outputs.leaf("input", (GIVEN, i), Scope.SAMPLE if score.ndim else Scope.CELL),
        )
        for i, score in enumerate(scores)
    ]
    factors = _pull_back(of_outputs, list(zip(scores, seeds, strict=True)))

    graph, count = Graph(), len(field_names(form.statistics))

    def of_output(kind: str, i: int) -> Traced:
        return Traced(graph, graph.leaf("output", (kind, i), Scope.CELL))

    batch = _OneSample(xp, *trace_samples(graph, form), ONE_SAMPLE, True)
    whole = unpack(form.statistics, [of_output(FIELD, i) for i in range(count)])
    states = [
        cast("Mergeable", statistic).contribution(batch, state)
        for statistic, state in zip(form.statistics, whole.states, strict=True)
    ]
    terms = pack(Summary(0.0, batch.total_weight, tuple(states)), 0.0)
    gradients = _pull_back(
        graph,
        [
            (term, of_output(_FACTOR, i))
            for i, term in enumerate(terms)
            if isinstance(term, Traced) and (FIELD, i) in factors
        ],
    )
    results = [
        lift(graph, gradients.get((i, member), 0.0)).positions.item()
        for i in wanted
        for member in range(form.inputs[i].members or 1)
    ]

    needed: list[int] = []

    def numbered(graph: Graph, node: Node) -> int:
        if node.operation != "output":
            return graph.add(node)
        kind, i = cast("tuple[str, int]", node.detail)
        field = of_outputs.leaf("input", (FIELD, i), Scope.SAMPLE)
        needed.append(field if kind == FIELD else factors[FIELD, i].positions.item())
        return graph.leaf("output", len(needed) - 1, Scope.CELL)

    samples = Program(graph, tuple(results)).rewritten(numbered)
    program = Program(of_outputs, tuple(needed)).rewritten()
    given = tuple([score.ndim > 0 for score in scores])
    return Backward(ScoreProgram(program, (True,) * len(needed), given, count), samples)


class _OneSample(Batch):
    """A batch that does not reduce, so that each sum stays the term of one sample."""

    def nan_if_any(self, condition: Array) -> Array:
        return 0.0

    def _range_checked(self, total: Array, values: LazyValues) -> Array:
        return total

    def _full(self, value: int) -> Array:
        return 1.0

    def _add_up(self, values: Array) -> Array:
        return values


def _pull_back(graph: Graph, seeds: list[tuple[Traced, Traced]]) -> dict[Any, Traced]:
    """Return the gradient of each input that has one, by its `detail`."""
    gradients: dict[int, Any] = {}

    def add(i: int, part: Any, is_from_each: bool) -> None:
        node = graph.nodes[i]
        if part is not None and not node.is_flag and node.scope is not Scope.CONSTANT:
            part = apply(SUM, part, 1.0) if is_from_each and node.scope is Scope.CELL else part
            gradients[i] = gradients[i] + part if i in gradients else part

    for result, seed in seeds:
        add(result.positions.item(), seed, graph.nodes[seed.positions.item()].scope is Scope.SAMPLE)
    for i in reversed(range(len(graph.nodes))):
        node = graph.nodes[i]
        if i in gradients and node.operands:
            operands = [Traced(graph, j) for j in node.operands]
            more = [node.detail] if node.operation == "power" else []
            parts = _RULES[node.operation](gradients[i], Traced(graph, i), *operands, *more)
            for j, part in zip(node.operands, parts, strict=False):
                add(j, part, node.scope is Scope.SAMPLE or node.operation == SUM)
    return {
        graph.nodes[i].detail: gradient
        for i, gradient in gradients.items()
        if graph.nodes[i].operation == "input"
    }


def _of_extreme(g: Any, a: Any, b: Any, a_loses: Any, b_loses: Any) -> tuple[Any, Any]:
    shared = where(a == b, g / 2, g)
    return where(a_loses, 0.0, shared), where(b_loses, 0.0, shared)


def _none(*_: Any) -> tuple[()]:
    return ()


# Each takes the gradient g of the result z, then z and the operands. At kinks they follow PyTorch.
_RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda g, z, a, b: (g, g),
    "sub": lambda g, z, a, b: (g, -g),
    "neg": lambda g, z, x: (-g,),
    "mul": lambda g, z, a, b: (g * b, g * a),
    SUM: lambda g, z, a, b: (g * b, g * a),
    "truediv": lambda g, z, a, b: (g / b, -g * (z / b)),
    "select": lambda g, z, flag, a, b: (None, where(flag, g, 0.0), where(flag, 0.0, g)),
    "maximum": lambda g, z, a, b: _of_extreme(g, a, b, a < b, a > b),
    "minimum": lambda g, z, a, b: _of_extreme(g, a, b, a > b, a < b),
    "fabs": lambda g, z, x: (g * where(x > 0, 1.0, where(x < 0, -1.0, 0.0)),),
    "copysign": lambda g, z, a, b: (g * where(a == 0, 0.0, z / a),),
    "sqrt": lambda g, z, x: (g / (2 * z),),
    "power": lambda g, z, x, k: (g * (k * x ** (k - 1)),) if k else (),
    "pow": lambda g, z, x, k: (
        where(k == 0, 0.0, g * (k * x ** (k - 1))),
        g * where((x == 0) & (k >= 0), 0.0, z * xp.log(x)),
    ),
    "log": lambda g, z, x: (g / x,),
    "log1p": lambda g, z, x: (g / (1 + x),),
    "exp": lambda g, z, x: (g * z,),
    "expm1": lambda g, z, x: (g * (z + 1),),
    "sin": lambda g, z, x: (g * xp.cos(x),),
    "cos": lambda g, z, x: (-g * xp.sin(x),),
    "tan": lambda g, z, x: (g * (1 + z * z),),
    "asin": lambda g, z, x: (g / xp.sqrt(1 - x * x),),
    "acos": lambda g, z, x: (-g / xp.sqrt(1 - x * x),),
    "atan": lambda g, z, x: (g / (1 + x * x),),
    "atan2": lambda g, z, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    "hypot": lambda g, z, a, b: (g * (a / z), g * (b / z)),
    "sinh": lambda g, z, x: (g * xp.cosh(x),),
    "cosh": lambda g, z, x: (g * xp.sinh(x),),
    "tanh": lambda g, z, x: (g * (1 - z * z),),
    "asinh": lambda g, z, x: (g / xp.sqrt(x * x + 1),),
    "acosh": lambda g, z, x: (g / xp.sqrt(x * x - 1),),
    "atanh": lambda g, z, x: (g / (1 - x * x),),
    "to_float32": lambda g, z, x: (g,),
    **dict.fromkeys(("to_float", "floor", "ceil", "trunc", "rint"), _none),
    # A maximum over the outputs is used only as a scale that cancels, so it has no gradient.
    "max": _none,
}

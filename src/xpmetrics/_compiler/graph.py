"""The scalar operations of a traced function, and the order in which they can run."""

from collections.abc import Callable, Container, Hashable, Iterable
from enum import IntEnum
from math import inf
from sys import float_info
from typing import Any, NamedTuple

# Reductions over the samples of a cell. A sum takes two factors.
SUM, COUNT, MAX, ANY, PICK_SAMPLE = "sum", "count", "max", "any", "pick sample"
# A maximum whose first operand says whether a cell needs it. If none does, its pass is skipped.
CONDITIONAL_MAX = "conditional max"
REDUCTIONS = (SUM, COUNT, MAX, ANY, PICK_SAMPLE, CONDITIONAL_MAX)
# Elementwise operations that are named as in the C library.
TRIGONOMETRIC = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
LOGARITHMIC = ("log", "log1p", "exp", "expm1")


class Scope(IntEnum):
    """Whether a value is constant, or varies from cell to cell, or from sample to sample."""

    CONSTANT = 0
    CELL = 1  # one output of one group
    SAMPLE = 2


class Node(NamedTuple):
    operation: str
    operands: tuple[int, ...]  # positions in the graph, all before this node's
    is_flag: bool  # a boolean; anything else is a float64
    scope: Scope
    detail: Hashable  # which constant, parameter or input it is, or the exponent of a power


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._positions: dict[Node, int] = {}

    def leaf(self, operation: str, detail: Hashable, scope: Scope, is_flag: bool = False) -> int:
        return self.add(Node(operation, (), is_flag, scope, detail))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.nodes == other.nodes

    def __hash__(self) -> int:
        return hash(tuple(self.nodes))

    def apply(
        self, operation: str, operands: tuple[int, ...], is_flag: bool, detail: Hashable = None
    ) -> int:
        scopes = [self.nodes[i].scope for i in operands]
        scope = Scope.CELL if operation in REDUCTIONS else max(scopes)
        return self.add(Node(operation, operands, is_flag, scope, detail))

    def needed_for(self, results: Iterable[int], known: Container[int] = ()) -> list[int]:
        """Return, in order, the nodes that must be computed when some are known."""
        needed, pending = set(), list(results)
        while pending:
            if (i := pending.pop()) not in needed and i not in known:
                needed.add(i)
                pending += self.nodes[i].operands
        return sorted(needed)

    def evaluate(
        self, results: Iterable[int], known: dict[int, Any], emit: Callable[..., Any]
    ) -> list[Any]:
        """Call `emit(node, *operands)` for each node that the results need, and return those."""
        results, values = list(results), dict(known)
        for i in self.needed_for(results, known):
            values[i] = emit(self.nodes[i], *[values[j] for j in self.nodes[i].operands])
        return [values[i] for i in results]

    def passes(self, results: Iterable[int]) -> list[list[int]]:
        """Sort the reductions into passes over the samples: each as late as it can be."""
        later_passes = dict.fromkeys(self.needed_for(results), 0)
        passes: dict[tuple[int, bool], list[int]] = {}
        for i in reversed(later_passes):
            node, later = self.nodes[i], later_passes[i]
            if node.operation in REDUCTIONS:
                passes.setdefault((later, node.operation == CONDITIONAL_MAX), []).append(i)
                later += 1
            for operand in node.operands:
                later_passes[operand] = max(later_passes[operand], later)
        return [passes[key] for key in sorted(passes, reverse=True)]

    def add(self, node: Node) -> int:
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]


class Program(NamedTuple):
    """A finished graph. Equal programs share one kernel."""

    graph: Graph
    results: tuple[int, ...]

    def rewritten(self, replace: Callable[[Graph, Node], int] = Graph.add) -> Program:
        """Copy the nodes that the results need, each through `replace`."""
        graph = Graph()
        places: dict[int, int] = {}
        for i in self.graph.needed_for(self.results):
            node = self.graph.nodes[i]
            places[i] = replace(
                graph, node._replace(operands=tuple(map(places.__getitem__, node.operands)))
            )
        return Program(graph, tuple([places[i] for i in self.results]))

    def count_operations_on_samples(self) -> int:
        return sum([node.scope is Scope.SAMPLE for node in self.graph.nodes])

    def with_parameters(self) -> tuple[Program, list[float]]:
        """Replace constants with parameters, so that one kernel serves all values of an option."""
        values: list[float] = []

        def replace(graph: Graph, node: Node) -> int:
            if node.operation != "constant" or node.is_flag or node.detail in _KEPT_CONSTANTS:
                return graph.add(node)
            values.append(float.fromhex(str(node.detail)))
            return graph.leaf("parameter", len(values) - 1, Scope.CONSTANT)

        return self.rewritten(replace), values


# These stay constants, because a compiler can simplify arithmetic on them.
_KEPT_CONSTANTS = {
    "nan",
    *[(sign * x).hex() for sign in (1, -1) for x in (0.0, 0.5, 1.0, 2.0, inf, float_info.min)],
}

"""Rewrite the operations that no processor has an instruction for in terms of others."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from xpmetrics._compiler.graph import Graph, Node, Program
from xpmetrics._compiler.traced import Traced, apply, where

_MAX_MULTIPLIED = 8  # higher powers are left to the maths library

_EXTREMES: dict[str, Callable[..., Any]] = {
    "maximum": lambda a, b: where((b > a) | (b != b), b, a),
    "minimum": lambda a, b: where((b < a) | (b != b), b, a),
}


def rewritten_with(program: Program, own: dict[str, Callable[..., Any]]) -> Program:
    """Rewrite powers, maxima and minima, and each operation that the target defines in `own`."""
    functions = _EXTREMES | own

    def call(name: str, x: Any) -> Any:
        return functions[name](x) if name in functions else apply(name, x)

    def replace(graph: Graph, node: Node) -> int:
        operands = [Traced(graph, i) for i in node.operands]
        if node.operation == "power":
            return int(_power(operands[0], node.detail, call).positions)
        if node.operation in functions:
            return int(functions[node.operation](*operands).positions)
        return graph.add(node)

    return program.rewritten(replace)


def _power(x: Any, exponent: Any, call: Callable[[str, Any], Any]) -> Any:
    if not abs(exponent) <= _MAX_MULTIPLIED:
        return apply("pow", x, exponent)
    whole, rest = divmod(abs(exponent), 1)
    if rest not in (0, 0.5):
        # The error, in units of the last place, is about the size of `exponent * log(x)`.
        return call("exp", exponent * call("log", x))
    base = x * 1.0 if exponent >= 0 else 1 / x
    factors = [base] * int(whole) + [apply("sqrt", base)] * (rest > 0)
    return reduce(operator.mul, factors) if factors else apply("pow", x, 0.0)

"""Let ensembles of two sizes share one array, so that their rows can change places."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache, partial
from typing import Any

from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.plan import Plan, statistics_of
from xpmetrics._engines import engine_for
from xpmetrics._inputs.names import COUNTED_MEMBERS, LOW
from xpmetrics._statistics.summary import Statistic, fewest_members
from xpmetrics._statistics.terms import Column, Elementwise
from xpmetrics._typing import Array, Arrays, Namespace

# The column that holds how many of a sample's members are real. No keyword can have this name.
ENSEMBLE_SIZE = "ensemble size"


def padded_to_one_size(plan: Plan, chunks: list[Arrays]) -> tuple[Plan, list[Arrays]]:
    """Pad the smaller ensemble, and return a plan whose terms read only the real members."""
    sizes = sorted({chunk["y_pred"].shape[-1] for chunk in chunks})
    if not plan.layout.members or len(sizes) == 1:
        return plan, chunks
    if fewest_members(plan.statistics):  # whose terms can leave members out already
        plan = plan._replace(layout=plan.layout._replace(members=sizes[-1]))
        return plan, [_with_uncounted_members(chunk, sizes[-1]) for chunk in chunks]
    definition = _for_two_sizes(plan.definitions[0], sizes[0])
    plan = plan._replace(
        definitions=(definition,),
        statistics=statistics_of((definition,)),
        layout=plan.layout._replace(members=sizes[-1]),
    )
    return plan, [_padded(chunk, sizes[-1]) for chunk in chunks]


def _with_uncounted_members(chunk: Arrays, size: int) -> Arrays:
    xp, y_pred = engine_for(chunk).xp, chunk["y_pred"]
    counted = chunk.get(COUNTED_MEMBERS, xp.ones_like(y_pred))
    padding = [xp.zeros_like(counted[..., :1])] * (size - y_pred.shape[-1])
    return {**_padded(chunk, size), COUNTED_MEMBERS: xp.concat([counted, *padding], axis=-1)}


def _padded(chunk: Arrays, size: int) -> Arrays:
    xp, members = engine_for(chunk).xp, chunk["y_pred"].shape[-1]
    # Copies of a real member pass the same checks of NaN and of domains.
    padded = {
        name: xp.concat([array, *[array[..., -1:]] * (size - members)], axis=-1)
        for name, array in chunk.items()
        if name.removesuffix(LOW) == "y_pred"
    }
    return {**chunk, **padded, ENSEMBLE_SIZE: xp.full_like(chunk["y_true"], members)}


@lru_cache(maxsize=32)  # JAX and fused kernels compile anew for each definition
def _for_two_sizes(definition: Definition, small: int) -> Definition:
    def adapt(statistic: Statistic) -> Statistic:
        term = statistic.term
        if not isinstance(term, Elementwise):
            return statistic
        statistic = copy(statistic)
        statistic.name = None  # a name stands for the original term
        function = partial(_term_of_real_members, term.function, small)
        statistic.term = Elementwise(function, (Column(ENSEMBLE_SIZE), *term.arguments))
        return statistic

    adapted = copy(definition)
    adapted.statistics = tuple(map(adapt, definition.statistics))
    return adapted


def _term_of_real_members(
    term: Callable[..., Array], small: int, xp: Namespace, *operands: Any
) -> Array:
    y, p, e, size, *arguments = operands
    # This call gets copies, because a user's term may change its operands.
    few = (y, p[..., :small], e[..., :small], *arguments)
    of_small = term(xp, *[x * 1 if hasattr(x, "ndim") else x for x in few])
    return xp.where(size == small, of_small, term(xp, y, p, e, *arguments))

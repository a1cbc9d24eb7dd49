"""Keep XLA's CPU back end from writing temporaries the size of large inputs."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import cast

import jax
import jax.numpy as jnp
from jax import lax

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.jax.batch import JaxBatch, barrier, is_sharded, known_size
from xpmetrics._engines.jax.gradients import NAMESPACE
from xpmetrics._statistics.batch import Centred, LazyValues, Term
from xpmetrics._statistics.moments import Spread, SpreadOfDifference
from xpmetrics._statistics.pairs import Number, difference
from xpmetrics._statistics.summary import (
    Statistic,
    Summary,
    empty_summary,
    merge,
    needs_all_samples,
    summarize,
)
from xpmetrics._statistics.sums import AbsoluteSum, SquaredSum, Sum
from xpmetrics._statistics.terms import Elementwise
from xpmetrics._typing import Array, Arrays, DType

_BLOCK = 2**18
# Smaller temporaries stay in the cache, and cost less than a branch does.
_FITS_CACHE = 2**15
# XLA vectorises along the last axis. If that is shorter than this, the sample axis is moved last.
_NARROW = 32
# The statistics whose terms can be recomputed for each sum, so that none has to be stored.
_RECOMPUTED = (Sum, AbsoluteSum, SquaredSum, Spread, SpreadOfDifference)


def applies(plan: Plan, arrays: Arrays) -> bool:
    return (
        known_size(arrays["y_pred"]) > _FITS_CACHE
        and not needs_all_samples(plan.statistics)
        and jax.default_backend() == "cpu"
        and not any(map(is_sharded, arrays.values()))
    )


def summarize_large(
    plan: Plan, arrays: Arrays, dtype: DType, whole: Callable[[Plan, Arrays], Summary]
) -> Summary:
    plain = len(arrays) == 2 and all(array.dtype == dtype for array in arrays.values())
    if (
        plain
        and all([_is_recomputed(s) for s in plan.statistics])
        and plan.nan_policy == "propagate"
        and (prod(plan.layout.outputs) == 1 or plan.layout.shape[-1] >= _NARROW)
    ):
        return summarize(
            plan.statistics, _RecomputingBatch(NAMESPACE, arrays, None, plan.layout, False)
        )
    if arrays["y_pred"].size <= _BLOCK:
        return whole(plan, arrays)

    @jax.custom_jvp
    def in_blocks(arrays: Arrays) -> Summary:
        return _summarize_blocks(plan, arrays, dtype, whole)

    # Differentiating the loop would add up a full-size gradient for every block.
    def at_once(arrays: Arrays) -> Summary:
        return merge(jnp, plan.statistics, _empty(plan, dtype), whole(plan, arrays))

    in_blocks.defjvp(partial(jax.jvp, at_once))
    return in_blocks(arrays)


def _is_recomputed(statistic: Statistic) -> bool:
    is_elementwise = isinstance(statistic.term, Elementwise)
    return type(statistic) in _RECOMPUTED and not (statistic.domains or is_elementwise)


class _RecomputingBatch(JaxBatch):
    """Recomputes the term of each sum. XLA stores a full-size term if two sums share it."""

    _subtractions = 0

    def pivot(self, name: str) -> Number:
        """Guess the mean from a few samples, which saves a pass over the rest."""
        column, axes = self.columns[name], self.layout.axes
        steps = [(n // 32) | 1 if i in axes else 1 for i, n in enumerate(column.shape)]
        few = column[tuple([slice(None, None, step) for step in steps])]
        first = self._any_sample(column)
        return self.anchor_at(first + jnp.mean(few - self.per_output(first), axes))

    def centre(self, name: str, about: Callable[[Number], Centred]) -> Centred:
        """Sum about a guess, and again only if that lies far from the mean."""
        guess = about(self.pivot(name))
        is_far = guess.offset * self.divisor * guess.offset > 2 * guess.squares

        def improved(found: Centred) -> Centred:
            return about(self.moved(found.anchor, found.offset))

        return cast("Centred", lax.cond(jnp.any(is_far), improved, lambda same: same, guess))

    def difference(self, left: str, right: str) -> Array:
        return self._subtract(self.columns[left], self.columns[right])

    def _lazy_values(self, term: Term) -> LazyValues:
        return partial(term, self)

    def _subtract(self, a: Number, b: Number) -> Array:
        # A different number of barriers each time keeps XLA from merging equal subtractions.
        self._subtractions += 1
        for _ in range(self._subtractions):
            b = barrier(b)
        return difference(a, b)

    def _range_correction(self, total: Array, values: LazyValues) -> Array:
        mark = partial(super()._range_correction, total, values)
        in_range = jnp.all((total > 0) & (total < jnp.inf))
        return lax.cond(in_range, lambda: jnp.zeros_like(total), mark)


def _empty(plan: Plan, dtype: DType) -> Summary:
    return empty_summary(plan.statistics, jnp.zeros(plan.layout.summary_shape, dtype))


def _summarize_blocks(
    plan: Plan, arrays: Arrays, dtype: DType, whole: Callable[[Plan, Arrays], Summary]
) -> Summary:
    layout = plan.layout
    axis = max(layout.axes, key=lambda i: layout.shape[i])
    length = layout.shape[axis]
    step = min(max(_BLOCK * length // arrays["y_pred"].size, 16), length)
    order = list(range(len(layout.shape)))
    if layout.shape[-1] < _NARROW:
        order.append(order.pop(axis))

    def add_block(summary: Summary, start: Array, size: int) -> Summary:
        block = {
            key: _slice(array, start, size, axis).transpose(*order, *range(len(order), array.ndim))
            for key, array in arrays.items()
        }
        axes = tuple(sorted(map(order.index, layout.axes)))
        block_plan = plan._replace(layout=layout._replace(shape=block["y_true"].shape, axes=axes))
        return merge(jnp, plan.statistics, summary, whole(block_plan, block))

    steps, rest = divmod(length, step)
    summary: Summary = lax.fori_loop(
        0, steps, lambda i, summary: add_block(summary, i * step, step), _empty(plan, dtype)
    )
    return add_block(summary, steps * step, rest) if rest else summary


def _slice(array: Array, start: Array, size: int, axis: int) -> Array:
    if array.shape[axis] == 1:
        return array
    if array.dtype != jnp.bfloat16:
        return lax.dynamic_slice_in_dim(array, start, size, axis)
    # XLA would widen the whole array before the loop, or without the barrier copy its bits.
    array, start = barrier((array, start))
    return _slice(array.view(jnp.uint16), start, size, axis).view(jnp.bfloat16)

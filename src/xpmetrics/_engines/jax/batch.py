"""Reductions for XLA."""

from collections.abc import Callable
from math import nan

import jax
import jax.numpy as jnp

from xpmetrics._engines.jax.ordering import JaxOrdering
from xpmetrics._engines.jax.sums import sum_over
from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.ordering import Ordering
from xpmetrics._typing import Array

# Hides where values came from, so that XLA cannot rewrite arithmetic across it.
barrier: Callable[[Array], Array] = jax.lax.optimization_barrier


def is_sharded(array: Array) -> bool:
    return not jax.typeof(array).sharding.mesh.empty


def known_size(array: Array) -> float:
    """Return NaN, which is neither small nor large, if `jax.export` has left a length symbolic."""
    size = array.size
    return size if isinstance(size, int) else nan


def is_split(array: Array) -> bool:
    """Tell an array that an explicit mesh splits."""
    return any(jax.typeof(array).sharding.spec)


class JaxBatch(Batch):
    ordering_type = JaxOrdering

    def constant(self, value: Array) -> Array:
        return jax.lax.stop_gradient(value)

    def _any_sample(self, values: Array) -> Array:
        # Indexing across shards moves data; a maximum moves one value for each output.
        return values.max(self.layout.axes) if is_sharded(values) else super()._any_sample(values)

    def ordering(self) -> Ordering:
        return self.ordering_type(self.xp, self.count.dtype, None)

    def to_rows(self, values: Array) -> Array:
        # Sorting needs every sample on each device, and explicit meshes must be told so.
        if is_split(values):
            values = jax.reshard(values, jax.typeof(values).sharding.update(spec=jax.P()))
        return super().to_rows(values)

    def _max(self, values: Array) -> Array:
        # XLA's CPU back end loses NaN in a long maximum.
        return jnp.where(jnp.isnan(values).any(self.layout.axes), jnp.nan, super()._max(values))

    def _add_up(self, values: Array) -> Array:
        return sum_over(values, self.layout.axes)

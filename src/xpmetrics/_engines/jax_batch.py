"""Reductions for XLA, whose sums are trees already."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from xpmetrics._engines.jax_gradients import magnitude
from xpmetrics._statistics.batch import Batch
from xpmetrics._typing import Array

# Hides where values came from, so that XLA cannot rewrite arithmetic across it.
barrier: Callable[[Array], Array] = jax.lax.optimization_barrier


def is_sharded(array: Array) -> bool:
    return not jax.typeof(array).sharding.mesh.empty


class JaxBatch(Batch):
    def anchor_at(self, value: Array) -> Array:
        return jax.lax.stop_gradient(value)

    def _any_sample(self, values: Array) -> Array:
        # Indexing across shards moves data; a maximum moves one value for each output.
        return values.max(self.layout.axes) if is_sharded(values) else super()._any_sample(values)

    def _abs(self, values: Array) -> Array:
        return magnitude(values)

    def _add_up(self, values: Array) -> Array:
        return jnp.sum(values, self.layout.axes)

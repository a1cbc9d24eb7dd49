"""Orderings that XLA compiles and runs quickly."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp

from xpmetrics._engines.jax.sums import sum_over
from xpmetrics._statistics.ordering import Ordering
from xpmetrics._typing import Array


class JaxOrdering(Ordering):
    def true_first(self, flags: Array) -> Array:
        rows, length = flags.shape
        positions, trues = self.positions(length), jnp.cumsum(flags, axis=1)
        places = jnp.where(flags, trues - 1, trues[:, -1:] + positions - trues)
        order = jnp.zeros_like(places).at[jnp.arange(rows)[:, None], places]
        return order.set(jnp.broadcast_to(positions, places.shape), unique_indices=True)

    def add_up(self, values: Array, places: Array | None = None) -> Array:
        return sum_over(values, (1,))

    def repeat[Carry](
        self, times: int, step: Callable[[Array, Carry], Carry], carry: Carry
    ) -> Carry:
        return cast("Carry", jax.lax.fori_loop(0, times, step, carry))

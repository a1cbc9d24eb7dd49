"""Sums and maxima by cell, with XLA's scatter."""

import jax

from xpmetrics._statistics.segments import ScatteredSegments
from xpmetrics._typing import Array


class JaxSegments(ScatteredSegments):
    def constant(self, values: Array) -> Array:
        return jax.lax.stop_gradient(values)

    def maximum(self, values: Array) -> Array:
        return jax.ops.segment_max(values, self.cells, self.size)

    def _scatter(self, values: Array, cells: Array, size: int) -> Array:
        return jax.ops.segment_sum(values, cells, size)

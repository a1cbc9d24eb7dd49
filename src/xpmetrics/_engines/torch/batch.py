"""Reductions for PyTorch."""

import torch

from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.ordering import Ordering
from xpmetrics._statistics.segments import ScatteredSegments
from xpmetrics._typing import Array


class _TorchOrdering(Ordering):
    def add_up(self, values: Array, places: Array | None = None) -> Array:
        return values.sum(1)


class TorchBatch(Batch):
    ordering_type = _TorchOrdering

    def constant(self, value: Array) -> Array:
        return value.detach()

    def _dot(self, a: Array, b: Array) -> Array:
        # `dot` needs no temporary array. Autocast and TF32 do not affect float64, and float32 data
        # that is held in float64 is accurate enough in any order of summation.
        if (
            self.is_upcast_to_float64
            and not self.layout.outputs
            and not torch.compiler.is_compiling()
        ):
            return torch.dot(a.flatten(), b.flatten())
        return self._add_up(a * b)

    def _add_up(self, values: Array) -> Array:
        return values.sum(self.layout.axes)


class TorchSegments(ScatteredSegments):
    def constant(self, values: Array) -> Array:
        return values.detach()

    def maximum(self, values: Array) -> Array:
        lowest = values.new_full((self.size,), -torch.inf)
        return lowest.scatter_reduce(0, self.cells, values, "amax")

    def _scatter(self, values: Array, cells: Array, size: int) -> Array:
        return values.new_zeros(size).scatter_add(0, cells, values)

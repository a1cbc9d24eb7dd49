"""Join the axes of an aligned array into those a kernel reads, with as little copying as can be."""

from functools import lru_cache
from itertools import pairwise
from math import inf, prod
from typing import NamedTuple

import numpy as np

from xpmetrics._typing import Array, Shape


class Join(NamedTuple):
    """The steps from an array to its table of (samples, outputs, members)."""

    firsts: tuple[slice, ...]  # which take one of the values that a broadcast repeats
    full: Shape
    order: Shape  # of the axes in memory, so that a copy reads and writes in sequence
    joined: Shape
    restored: Shape
    table: Shape
    copied: int  # how many values the steps copy

    @property
    def size(self) -> int:
        return prod(self.table)

    def applied(self, array: Array) -> Array:
        array = _broadcast(array[self.firsts], self.full).transpose(self.order)
        return _broadcast(array.reshape(self.joined).transpose(self.restored), self.table)


def _broadcast(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape)


@lru_cache(maxsize=4096)
def join_for(found: Shape, strides: Shape, shape: Shape, axes: Shape, is_shared: bool) -> Join:
    """Plan for an array of the shape `found` among data of `shape`, with samples along `axes`."""
    steps = [0 if length == 1 else step for length, step in zip(found, strides, strict=True)]
    lengths = (*shape, *found[len(shape) :])
    outputs = tuple([i for i in range(len(shape)) if i not in axes])
    parts = (axes, outputs, tuple(range(len(shape), len(found))))
    repeated = [i for part in parts if not any([steps[j] for j in part]) for i in part]
    full = tuple([1 if i in repeated else length for i, length in enumerate(lengths)])
    has_gaps = any(
        steps[i] != steps[j] * full[j]
        for part in parts
        for i, j in pairwise([k for k in part if full[k] > 1])
    )
    nearest = [min([abs(steps[i]) for i in part if steps[i]], default=inf) for part in parts]
    in_memory = sorted(range(3), key=nearest.__getitem__, reverse=True)
    samples, *others = [prod([lengths[i] for i in part]) for part in parts]
    return Join(
        firsts=tuple([slice(1 if i in repeated else None) for i in range(len(found))]),
        full=full,
        order=tuple([i for part in in_memory for i in parts[part]]),
        joined=tuple([prod([full[i] for i in parts[part]]) for part in in_memory]),
        restored=tuple(map(in_memory.index, range(3))),
        table=(1 if is_shared else samples, *others),
        copied=prod(full) if has_gaps else 0,
    )

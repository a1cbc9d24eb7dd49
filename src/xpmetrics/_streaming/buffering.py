"""Buffer small batches that no kernel takes, so that many are summarised in one call."""

from collections.abc import Iterator
from copy import copy
from math import prod
from typing import Any, Self

from xpmetrics._engines.base import BufferOps
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import is_own
from xpmetrics._typing import Array, ArrayLike, Arrays

# The buffer's capacity, in elements. Merging costs more with each output and group, so the capacity
# grows with their number.
_MIN_CAPACITY, _CAPACITY_PER_CELL, _MAX_CAPACITY = 2**18, 128, 2**21
# A batch counts as at least this many elements, to allow for the Python objects that hold it.
_MIN_BATCH_SIZE = 2**8
_MAX_SIGNATURES = 2**10


class BatchBuffer:
    """Copies of batches, sorted into buckets of those that can be joined along their first axis."""

    def __init__(self, buffer_ops: BufferOps, cells: int) -> None:
        self._ops = buffer_ops
        self._signature = buffer_ops.signature
        self._capacity = min(max(_CAPACITY_PER_CELL * cells, _MIN_CAPACITY), _MAX_CAPACITY)
        # Each bucket lists the arrays of one batch after another. Batches share a bucket if their
        # arguments have the same names, and the same signatures but for their length.
        self._buckets: dict[int, list[Array]] = {}
        self._numbers: dict[tuple[Any, ...], int] = {}
        # For each kind of batch that passed its checks: the number of its bucket, and its size.
        self._admitted: dict[Any, tuple[int, int]] = {}
        self.is_full = False
        self._size = 0

    def admit(self, arrays: Arrays, layout: Layout) -> bool:
        """Let batches like this one skip their checks, unless joining them could change a score."""
        rows, size = layout.shape[0], prod(layout.shape) * (layout.members or 1)
        if (
            size > self._capacity // 8
            or 0 not in layout.axes
            or any(type(array) is not self._ops.array_type for array in arrays.values())
            # The values of an object array would have to be checked each time.
            or any(array.dtype == object for array in arrays.values())
            or any(array.shape[:1] != (rows,) for array in arrays.values())
            # A metric's own array of lower rank is per output, even if as long as the batch.
            or any(is_own(key) and a.ndim < len(layout.shape) for key, a in arrays.items())
        ):
            return False
        signatures = list(map(self._signature, arrays.values()))
        key = (tuple(arrays), *[(shape[1:], *rest) for shape, *rest in signatures])
        number = self._numbers.setdefault(key, len(self._numbers))
        self._admitted[(*arrays, *signatures)] = (number, max(size, _MIN_BATCH_SIZE))
        return True

    def add(self, arguments: dict[str, ArrayLike]) -> bool:
        """Keep a copy of the batch if one like it was admitted, and there is room."""
        values = arguments.values()
        try:
            number, size = self._admitted[(*arguments, *map(self._signature, values))]
        except KeyError, AttributeError, RuntimeError:  # the last two if it is no dense array
            return False
        if self.is_full:
            return False
        copies = [*map(self._ops.copy, values)]
        self._size += size
        self.is_full = self._size >= self._capacity
        self._buckets.setdefault(number, []).extend(copies)
        return True

    def with_batch(self, arguments: dict[str, ArrayLike]) -> Self:
        """Return a new buffer that also holds this admitted batch."""
        larger = copy(self)
        larger._buckets = {number: list(bucket) for number, bucket in self._buckets.items()}
        larger.add(arguments)
        return larger

    def joined(self) -> Iterator[Arrays]:
        """Yield each bucket as one batch."""
        for (names, *_), number in self._numbers.items():
            if bucket := self._buckets.get(number):
                yield {n: self._ops.join(bucket[i :: len(names)]) for i, n in enumerate(names)}

    def emptied(self) -> Self:
        """Return an empty buffer that admits the same batches."""
        empty = copy(self)
        empty._buckets, empty._size, empty.is_full = {}, 0, False
        if len(self._admitted) > _MAX_SIGNATURES:
            empty._admitted, empty._numbers = {}, {}
        return empty

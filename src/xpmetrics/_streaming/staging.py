"""Buffer small batches that no kernel takes, so that many are summarised in one call."""

from collections.abc import Iterator
from copy import copy
from math import prod
from typing import Any, Self

from xpmetrics._engines.base import Stager
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import is_own
from xpmetrics._typing import Array, ArrayLike, Arrays

# The buffer's capacity, in elements. Merging costs more with each output and group, so the capacity
# grows with their number.
_LEAST_ROOM, _ROOM_PER_CELL, _MOST_ROOM = 2**18, 128, 2**21
# A batch counts as at least this many elements, to allow for the Python objects that hold it.
_LEAST_CHARGE = 2**8
_MOST_SIGNATURES = 2**10


class Staging:
    """Copies of batches, sorted into buckets of those that can be joined along their first axis."""

    def __init__(self, stager: Stager, cells: int) -> None:
        self._stager = stager
        self._signature = stager.signature
        self._room = min(max(_ROOM_PER_CELL * cells, _LEAST_ROOM), _MOST_ROOM)
        # Each bucket lists the arrays of one batch after another. Batches share a bucket if their
        # arguments have the same names, and the same signatures but for their length.
        self._piles: dict[int, list[Array]] = {}
        self._numbers: dict[tuple[Any, ...], int] = {}
        # For each kind of batch that passed its checks: the number of its bucket, and its size.
        self._admitted: dict[Any, tuple[int, int]] = {}
        self.is_full = False
        self._charged = 0

    def admit(self, arrays: Arrays, layout: Layout) -> bool:
        """Let batches like this one be added without checks, if joining them changes nothing."""
        rows, size = layout.shape[0], prod(layout.shape) * (layout.members or 1)
        if (
            size > self._room // 8
            or 0 not in layout.axes
            or any(type(array) is not self._stager.array_type for array in arrays.values())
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
        self._admitted[(*arrays, *signatures)] = (number, max(size, _LEAST_CHARGE))
        return True

    def add(self, arguments: dict[str, ArrayLike]) -> bool:
        """Keep a copy of the batch if one like it was admitted, and there is room."""
        values = arguments.values()
        try:
            number, charge = self._admitted[(*arguments, *map(self._signature, values))]
        except (KeyError, AttributeError, RuntimeError):  # the last two: not a dense array
            return False
        if self.is_full:
            return False
        copies = [*map(self._stager.copy, values)]
        self._charged += charge
        self.is_full = self._charged >= self._room
        self._piles.setdefault(number, []).extend(copies)
        return True

    def with_batch(self, arguments: dict[str, ArrayLike]) -> Self:
        """Return a new buffer that also holds this admitted batch."""
        larger = copy(self)
        larger._piles = {number: list(pile) for number, pile in self._piles.items()}
        larger.add(arguments)
        return larger

    def joined(self) -> Iterator[Arrays]:
        """Yield each bucket as one batch."""
        for (names, *_), number in self._numbers.items():
            if pile := self._piles.get(number):
                yield {n: self._stager.join(pile[i :: len(names)]) for i, n in enumerate(names)}

    def emptied(self) -> Self:
        """Return an empty buffer that admits the same batches."""
        empty = copy(self)
        empty._piles, empty._charged, empty.is_full = {}, 0, False
        if len(self._admitted) > _MOST_SIGNATURES:
            empty._admitted, empty._numbers = {}, {}
        return empty

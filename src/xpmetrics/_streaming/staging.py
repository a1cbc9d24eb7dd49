"""Set small batches aside, to summarise many at the cost of one."""

from collections.abc import Callable, Iterator
from math import prod
from operator import call
from typing import Any

from xpmetrics._engines.base import Shelf, Stager
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import is_own
from xpmetrics._typing import Array, ArrayLike, Arrays

# How many elements may wait. A merge costs more with each output and group, so they add room.
_LEAST_ROOM, _ROOM_PER_CELL, _MOST_ROOM = 2**18, 128, 2**21
# Each batch is charged at least this many elements, for the objects around its copies.
_LEAST_CHARGE = 2**8
_MOST_SIGNATURES = 2**10


class Staging:
    """Copies of batches, in piles that can be joined along their first axis."""

    def __init__(self, stager: Stager, cells: int) -> None:
        self._stager = stager
        self._signature = stager.signature
        self._room = min(max(_ROOM_PER_CELL * cells, _LEAST_ROOM), _MOST_ROOM)
        # By the names and row signatures of the arguments: their copies, batch after batch.
        self._piles: dict[tuple[Any, ...], tuple[list[Any], Shelf]] = {}
        # For each kind of batch that passed its checks: its pile, how to copy it and its charge.
        self._admitted: dict[Any, tuple[list[Any], list[Callable[[Array], Any]], int]] = {}
        self.is_full = False
        self._charged = 0

    def admit(self, arrays: Arrays, layout: Layout) -> None:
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
            return
        signatures = list(map(self._signature, arrays.values()))
        key = (tuple(arrays), *[(shape[1:], *rest) for shape, *rest in signatures])
        if key not in self._piles:
            self._piles[key] = ([], self._stager.shelf_for(arrays))
        pile, shelf = self._piles[key]
        copiers = list(map(shelf.copier_for, arrays.values()))
        self._admitted[(*arrays, *signatures)] = (pile, copiers, max(size, _LEAST_CHARGE))

    def add(self, arguments: dict[str, ArrayLike]) -> bool:
        """Keep a copy of the batch if one like it was admitted."""
        values = arguments.values()
        try:
            pile, copiers, charge = self._admitted[(*arguments, *map(self._signature, values))]
        except (KeyError, AttributeError, RuntimeError):  # the last two: not a dense array
            return False
        pile += [*map(call, copiers, values)]
        self._charged += charge
        self.is_full = self._charged >= self._room
        return True

    def joined(self) -> Iterator[Arrays]:
        """Yield each pile as one batch."""
        for (names, *signatures), (pile, shelf) in self._piles.items():
            if pile:
                yield {
                    name: shelf.join(pile[i :: len(names)], *signatures[i][:2])
                    for i, name in enumerate(names)
                }

    def clear(self) -> None:
        if len(self._admitted) > _MOST_SIGNATURES:
            self._admitted, self._piles = {}, {}
        for pile, _ in self._piles.values():
            pile.clear()
        self._charged, self.is_full = 0, False

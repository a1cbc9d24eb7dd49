"""Set small batches aside, to summarise many at the cost of one."""

from collections.abc import Iterator
from math import prod
from typing import Any

from xpmetrics._engines.base import Stager
from xpmetrics._inputs.names import BASELINE
from xpmetrics._streaming.stream import CheckedBatch
from xpmetrics._typing import ArrayLike, Arrays

_MOST_ELEMENTS = 2**17
# Each batch is charged at least this many elements, for the objects around its copies.
_LEAST_CHARGE = 2**7
_MOST_SIGNATURES = 2**10


class Staging:
    """Copies of batches, in piles that can be joined along their first axis."""

    def __init__(self, stager: Stager) -> None:
        self._stager = stager
        self._piles: dict[Any, tuple[tuple[str, ...], list[list[Any]]]] = {}
        # For each kind of batch that passed its checks: its pile's key and its charge.
        self._admitted: dict[Any, tuple[Any, int]] = {}
        self._charged = 0

    @property
    def is_full(self) -> bool:
        return self._charged >= _MOST_ELEMENTS

    def admit(self, arrays: Arrays, checked: list[CheckedBatch]) -> None:
        """Let batches like this one be added without checks, if joining them changes nothing."""
        layout = checked[0].job.layout
        rows, size = layout.shape[0], prod(layout.shape)
        if (
            size > _MOST_ELEMENTS // 4
            or 0 not in layout.axes
            or (signature := self._signature(arrays)) is None
            or any(array.shape[:1] != (rows,) for array in arrays.values())
            or not all(_baseline_joins(batch, BASELINE in arrays) for batch in checked)
        ):
            return
        if len(self._admitted) >= _MOST_SIGNATURES:
            self._admitted.clear()
        pile = tuple((name, shape[1:], *rest) for name, (shape, *rest) in signature)
        self._admitted[signature] = (pile, max(size, _LEAST_CHARGE))

    def add(self, arguments: dict[str, ArrayLike]) -> bool:
        """Keep a copy of the batch if one like it was admitted."""
        if (admitted := self._admitted.get(self._signature(arguments))) is None:
            return False
        key, charge = admitted
        copies = list(map(self._stager.copy, arguments.values()))
        if (pile := self._piles.get(key)) is None:
            pile = self._piles[key] = (tuple(arguments), [])
        pile[1].append(copies)
        self._charged += charge
        return True

    def joined(self) -> Iterator[Arrays]:
        """Yield each pile as one batch."""
        for names, batches in self._piles.values():
            if len(batches) > 1:
                batches[:] = [list(map(self._stager.concatenate, zip(*batches, strict=True)))]
            yield dict(zip(names, batches[0], strict=True))

    def clear(self) -> None:
        self._piles = {}
        self._charged = 0

    def _signature(self, arguments: dict[str, ArrayLike]) -> tuple[Any, ...] | None:
        array_type, signature, _, _ = self._stager
        found = []
        for name, value in arguments.items():
            if type(value) is not array_type:
                return None
            found.append((name, signature(value)))
        return tuple(found)


def _baseline_joins(batch: CheckedBatch, per_batch: bool) -> bool:
    """A batch's own baseline must have a row for each sample, and a bound one must not."""
    if BASELINE not in batch.arrays:
        return True
    shape, rank = batch.arrays[BASELINE].shape, len(batch.job.layout.shape)
    has_rows = len(shape) >= rank and shape[0] == batch.job.layout.shape[0]
    return has_rows if per_batch else len(shape) < rank

"""Cache prepared calls by the types, dtypes, shapes and strides of their arrays."""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any

from xpmetrics._engines import KERNEL_ENGINES
from xpmetrics._engines.kernels.engine import KernelEngine
from xpmetrics._engines.kernels.outlines import Outlines, aligned, sample_axes
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import is_own
from xpmetrics._typing import ArrayLike, Arrays

_MAX_ENTRIES = 2**12
_UNPREPARED = None, 0


class Prepared:
    """A checked and compiled call or update, whose kernel reads the arrays in place."""

    def __init__(self, layout: Layout, outlines: Outlines) -> None:
        self.samples = prod([layout.shape[i] for i in layout.axes])
        self.samples_per_row = self.samples // layout.shape[0]
        rank = len(layout.shape)
        # Such a shape may line up with other axes at another length, so each length is checked.
        ranks = {key: len(outline.shape) for key, outline in outlines.items()}
        may_be_ambiguous = any([0 < n < rank and (n > 1 or is_own(k)) for k, n in ranks.items()])
        outermost = sample_axes(aligned(layout, outlines)["y_true"], layout.axes)[0]
        self.serves_other_lengths = outermost == 0 and not may_be_ambiguous


def with_numbers_as_arrays(arguments: dict[str, ArrayLike]) -> dict[str, ArrayLike]:
    """Turn a float argument such as `std=1.0` into an array, whose address a kernel can take."""
    engine = KERNEL_ENGINES[type(arguments["y_true"])]
    if engine is None or float not in map(type, arguments.values()) or not engine.is_eager():
        return arguments
    if (engine := engine.for_device_of(arguments["y_true"])) is None:
        return arguments
    return {k: engine.scalar(v) if type(v) is float else v for k, v in arguments.items()}


class SignatureTable[Work: Prepared]:
    """A cache of `prepare(engine, settings, arguments)`, which gives None if no kernel applies.

    A call that differs from an earlier one only in its first length reuses that work, if the two
    lengths have the same number of bits.
    """

    def __init__(self, prepare: Callable[[KernelEngine, Any, Arrays], Work | None]) -> None:
        self._prepare = prepare
        self._exact: dict[Hashable, tuple[Work | None, int]] = {}
        self._by_bit_length: dict[Hashable, Work] = {}

    def find(self, settings: Any, arguments: dict[str, ArrayLike]) -> tuple[Work | None, int]:
        """Return the prepared work, if there is any, and the number of samples of an output."""
        engine = KERNEL_ENGINES[type(arguments["y_true"])]
        if engine is None or not engine.is_eager():
            return _UNPREPARED
        try:
            key = (settings, *arguments, *map(engine.signature, arguments.values()))
            found = self._exact.get(key)
        except AttributeError, TypeError, RuntimeError:  # not dense arrays of one library
            return _UNPREPARED
        if found is None:
            if len(self._exact) >= _MAX_ENTRIES:
                self.clear()
            found = self._exact[key] = self._for_new_length(engine, key, arguments)
        return found

    def clear(self) -> None:
        self._exact, self._by_bit_length = {}, {}

    def _for_new_length(
        self, engine: KernelEngine, key: tuple[Any, ...], arguments: Arrays
    ) -> tuple[Work | None, int]:
        count = len(arguments)
        first = key[-count][0][:1]
        rows = sum(first)
        others = [(s[0][:1] == first or s[0][:1], tuple(s[0])[1:], s[1:]) for s in key[-count:]]
        loose = (key[:-count], rows.bit_length(), *others)
        if work := self._by_bit_length.get(loose):
            return work, rows * work.samples_per_row
        on_device = engine.for_device_of(arguments["y_true"])
        if on_device is None or (work := self._prepare(on_device, key[0], arguments)) is None:
            return _UNPREPARED
        if work.serves_other_lengths:
            self._by_bit_length[loose] = work
        return work, work.samples

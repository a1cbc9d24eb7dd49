"""Cut arrays into blocks that fit the processor's cache."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from xpmetrics._inputs.layout import Layout
from xpmetrics._typing import Shape

# Narrower tiles would read short runs from memory; wider ones would merge too often.
_TILE_WIDTH = 2048


def block_shape(layout: Layout, innermost_first: Sequence[int], size: int) -> Shape:
    """Return a shape of at most `size` elements that is long where memory is contiguous."""
    samples = prod([layout.shape[i] for i in layout.axes])
    output_room = max(_TILE_WIDTH, size // samples)
    extents = [1] * len(layout.shape)
    for i in innermost_first:
        extents[i] = min(layout.shape[i], size)
        if i not in layout.axes:
            extents[i] = min(extents[i], output_room)
            output_room //= extents[i]
        size //= extents[i]
    return tuple(extents)


def cuts(shape: Shape, block: Shape, axes: Sequence[int]) -> Iterator[dict[int, slice]]:
    """Yield each block's slices along `axes`."""
    along = [
        [(i, slice(start, start + block[i])) for start in range(0, shape[i], block[i])]
        for i in axes
    ]
    return map(dict, product(*along))

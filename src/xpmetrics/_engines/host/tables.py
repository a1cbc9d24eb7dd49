"""Cut blocks from aligned arrays, and lay their samples out in rows."""

from collections.abc import Iterable
from math import prod

import numpy as np

from xpmetrics._inputs.names import MISSING, is_own
from xpmetrics._typing import Array, Arrays


def by_stride(array: Array, axes: Iterable[int]) -> list[int]:
    strides = array.strides
    return sorted(axes, key=lambda i: abs(strides[i]))


def sample_axes(y_true: Array, axes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the axes in the order of memory, outermost first."""
    return axes if len(axes) == 1 else tuple(reversed(by_stride(y_true, axes)))


def cut_block(arrays: Arrays, slices: dict[int, slice]) -> Arrays:
    return {
        key: array[
            tuple(
                [
                    slices[i] if n > 1 and i in slices else slice(None)
                    for i, n in enumerate(array.shape)
                ]
            )
        ]
        for key, array in arrays.items()
    }


def as_table(arrays: Arrays, axes: tuple[int, ...]) -> Arrays:
    """Reshape a block to (samples,) or (samples, outputs): a view wherever memory allows."""
    shape = arrays["y_true"].shape
    order = (*axes, *[i for i in range(len(shape)) if i not in axes])
    width = prod([shape[i] for i in order[len(axes) :]])
    table = {}
    for key, array in arrays.items():
        # A metric's own array stays one row if all samples share it.
        one_row = is_own(key) and not key.endswith(MISSING)
        one_row = one_row and all([array.shape[i] == 1 for i in axes])
        members = array.shape[len(shape) :]
        full = (*[1 if one_row and i in axes else n for i, n in enumerate(shape)], *members)
        view = array if array.shape == full else np.broadcast_to(array, full)
        if len(shape) > 1:
            view = view.transpose((*order, len(shape)) if members else order)
            view = view.reshape((-1, width, *members) if width > 1 else (-1, *members))
        table[key] = view
    return table

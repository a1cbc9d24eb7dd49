"""Cut blocks from aligned arrays, and lay their samples out in rows."""

from functools import lru_cache
from itertools import pairwise
from math import prod

import numpy as np

from xpmetrics._engines.kernels.outlines import sample_axes
from xpmetrics._inputs.names import MASK, MISSING, WEIGHT, is_own
from xpmetrics._typing import Arrays, Shape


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


def without_absent_rows(table: Arrays) -> Arrays:
    """Apply and remove a mask or weight that only selects whole rows, since weights slow sorts."""
    for key in (MASK, WEIGHT):
        if key not in table or table[key].dtype.kind == "V":
            continue
        factor = table[key].reshape(len(table[key]), -1)
        counts = factor[:, 0] == 1
        if counts.any() and (factor == counts[:, None]).all():
            table = {name: array for name, array in table.items() if name != key}
            if not counts.all():
                table |= {name: a.compress(counts, 0) for name, a in table.items() if len(a) > 1}
    return table


def is_shared(key: str, shape: Shape, axes: tuple[int, ...]) -> bool:
    """Tell whether this is a metric's own array whose one row applies to all the samples."""
    return is_own(key) and not key.endswith(MISSING) and all([shape[i] == 1 for i in axes])


def as_table(arrays: Arrays, axes: tuple[int, ...]) -> Arrays:
    """Reshape a block to (samples,) or (samples, outputs): a view wherever memory allows."""
    shape, table = arrays["y_true"].shape, {}
    for key, array in arrays.items():
        full, order, rows = _steps_to_table(key, array.shape, shape, axes)
        view = np.broadcast_to(array, full) if full else array
        view = view.transpose(order) if order else view
        table[key] = view.reshape(rows) if rows else view
    return table


def table_strides(arrays: Arrays, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return each array's strides along the samples, outputs and members.

    Return None if some array's sample axes or output axes cannot be walked with one stride.
    """
    shape, axes = arrays["y_true"].shape, sample_axes(arrays["y_true"], axes)
    outputs, found = [i for i in range(len(shape)) if i not in axes], []
    for array in arrays.values():
        steps = [0 if n == 1 else step for n, step in zip(array.shape, array.strides, strict=True)]
        for joined in (axes, outputs):
            longer = [i for i in joined if shape[i] > 1]
            if any([steps[i] != steps[j] * shape[j] for i, j in pairwise(longer)]):
                return None
            found.append(steps[longer[-1]] if longer else 0)
        found.append(steps[-1] if len(steps) > len(shape) else 0)
    return tuple(found)


@lru_cache(maxsize=4096)
def _steps_to_table(
    key: str, found: Shape, shape: Shape, axes: tuple[int, ...]
) -> tuple[Shape, Shape, Shape]:
    """Return the arguments for broadcasting, transposing and reshaping. () skips that step."""
    order = (*axes, *[i for i in range(len(found)) if i not in axes])
    width, members = prod([shape[i] for i in order[len(axes) : len(shape)]]), found[len(shape) :]
    one_row = is_shared(key, found, axes)
    full = (*[1 if one_row and i in axes else n for i, n in enumerate(shape)], *members)
    rows = (prod([full[i] for i in axes]), *[width] * (width > 1), *members)
    return (
        () if full == found else full,
        () if order == tuple(sorted(order)) else order,
        () if rows == tuple([full[i] for i in order]) else rows,
    )

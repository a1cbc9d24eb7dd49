"""Decide which axes hold samples, and how each argument lines up with them."""

from numbers import Integral
from typing import NamedTuple

from xpmetrics._inputs.names import MASK, MISSING, WEIGHT
from xpmetrics._typing import Arrays, Axis, Shape


class Layout(NamedTuple):
    shape: Shape
    axes: tuple[int, ...]  # the sample axes, ascending
    outputs: Shape  # the shape of the other axes
    # The arrays that need axes of length 1 added or dropped to broadcast against `shape`.
    reshapes: tuple[tuple[str, Shape], ...]


def resolve_layout(arrays: Arrays, axis: Axis, uses_spread: bool) -> Layout:
    shape = tuple(arrays["y_true"].shape)
    paired = shape == arrays["y_pred"].shape
    if not paired:
        shape = _common_shape(shape, tuple(arrays["y_pred"].shape))
    _check_has_samples(shape)

    if isinstance(axis, str) and axis == "auto":
        axes = (0,) if len(shape) == 1 else _automatic_axes(arrays, shape, uses_spread)
    else:
        axes = _named_axes(axis, len(shape))
    outputs = () if len(axes) == len(shape) else _without(shape, axes)
    if paired and len(arrays) == 2:
        return Layout(shape, axes, outputs, ())

    reshapes = []
    for key, array in arrays.items():
        name, found = key.partition(":")[0], tuple(array.shape)
        if name in ("y_true", "y_pred"):
            aligned = shape
        elif name in (WEIGHT, MASK):
            aligned = _align_with_samples(name, found, shape, axes)
        else:
            aligned = _align_with_outputs(name, found, shape, axes)
        if aligned != found:
            reshapes.append((key, aligned))
    return Layout(shape, axes, outputs, tuple(reshapes))


def _without(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple([size for i, size in enumerate(shape) if i not in axes])


def _common_shape(true: Shape, predicted: Shape) -> Shape:
    if true == (*predicted, 1):
        return predicted
    if predicted == (*true, 1):
        return true
    _check_has_samples(true)
    _check_has_samples(predicted)
    raise ValueError(
        f"y_true has shape {true} but y_pred has shape {predicted}. They are never broadcast: "
        "give both one shape (a trailing axis of length 1 may differ)."
    )


def _check_has_samples(shape: Shape) -> None:
    if not shape:
        raise ValueError(
            "y_true and y_pred must each have an axis of samples, but one is a single number. "
            "Pass a list or an array."
        )
    for size in shape:
        if size == 0:
            raise ValueError(
                f"y_true or y_pred is empty (shape {shape}). Pass at least one sample."
            )
        if size is None or size != size:
            raise ValueError(
                f"y_true or y_pred has a length that is not known yet (shape {shape}). "
                "With Dask, call `compute_chunk_sizes()` first."
            )


def _automatic_axes(arrays: Arrays, shape: Shape, uses_spread: bool) -> tuple[int, ...]:
    rank = len(shape)
    if rank > 2:
        if uses_spread:
            raise ValueError(
                f"axis must be given for data of shape {shape}, because pooled and per-channel "
                f"scores differ widely. Pass axis={tuple(range(rank - 1))} to score each channel "
                "of the last axis, axis=0 to score each position, or axis=None to pool all values."
            )
        return tuple(range(rank))
    for key, array in arrays.items():
        selects = key in (WEIGHT, MASK) or key.endswith(MISSING)
        if selects and shape[1] > 1 and tuple(array.shape)[:2] == shape:
            what = key if key in (WEIGHT, MASK) else f"the mask of {key.removesuffix(MISSING)}"
            raise ValueError(
                f"axis must be given, because {what} has the data's full shape {shape}. Pass "
                "axis=0 if the columns are outputs, or axis=None if the rows are padded sequences."
            )
    return (0,)


def _named_axes(axis: object, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    given = axis if isinstance(axis, tuple | list) else (axis,)
    if not all(isinstance(i, Integral) and not isinstance(i, bool) for i in given):
        raise TypeError(f"axis must be an int, a tuple of ints, None or 'auto', but is {axis!r}.")
    axes = sorted({int(i) % rank for i in given if -rank <= i < rank})
    if not axes or len(axes) != len(given):
        raise ValueError(
            f"axis={axis!r} does not fit data with {rank} dimension(s). "
            f"Name one or more different axes between {-rank} and {rank - 1}."
        )
    return tuple(axes)


def _broadcasts(found: Shape, shape: Shape) -> bool:
    return len(found) == len(shape) and all(
        size == 1 or size == full for size, full in zip(found, shape, strict=True)
    )


def _align_with_samples(name: str, found: Shape, shape: Shape, axes: tuple[int, ...]) -> Shape:
    rank = len(shape)
    aligned = found[:-1] if found[rank:] == (1,) else found + (1,) * (rank - len(found))
    if not _broadcasts(aligned, shape):
        raise ValueError(
            f"{name} has shape {found}, which does not fit data of shape {shape}. It must match "
            f"the leading axes, such as {shape[:1]}, or have the data's rank and broadcast."
        )
    if len(found) < rank and axes[: len(found)] != tuple(range(len(found))):
        raise ValueError(
            f"{name} has shape {found}, so it lines up with the leading axes of {shape}, but the "
            f"sample axes are {axes}. Give it the data's rank, with length 1 where it broadcasts."
        )
    return aligned


def _align_with_outputs(name: str, found: Shape, shape: Shape, axes: tuple[int, ...]) -> Shape:
    outputs = _without(shape, axes)
    if found == outputs or (not found and all(size == 1 for size in outputs)):
        return tuple([1 if i in axes else size for i, size in enumerate(shape)])
    if _broadcasts(found, shape):
        return found
    if found == (*shape, 1) or (*found, 1) == shape:
        return shape
    if not found:
        raise ValueError(
            f"{name} is a single number, but the outputs have shape {outputs}. Give one value per "
            "output, such as `y_train.mean(0)`. The only number that serves all is a plain 0."
        )
    raise ValueError(
        f"{name} has shape {found}. Give it the outputs' shape {outputs}, "
        f"or the rank of the data {shape} so that it broadcasts."
    )

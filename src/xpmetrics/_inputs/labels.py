"""Refuse labelled data that pairing by position would get wrong."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from xpmetrics._inputs.names import TRAINING, is_own
from xpmetrics._typing import ArrayLike, Axis, Shape

Labels: TypeAlias = dict[str, list[str]]


def check_label_order(arguments: dict[str, ArrayLike], axis: Axis) -> None:
    """Raise if two arguments carry the same labels or dimension names in different places."""
    rank = max(len(getattr(arguments.get(name), "shape", ())) for name in ("y_true", "y_pred"))
    sample_axes = [i % max(rank, 1) for i in axis] if isinstance(axis, tuple) else [0]
    output_axes = [i for i in range(rank) if i not in sample_axes]
    labels, dimensions = {}, {}
    for name, source in arguments.items():
        axes = _labels_by_axis(source)
        per_output = is_own(name) and len(axes) < rank and name not in ("X", "clusters")
        places = output_axes if per_output else range(len(axes))
        labels[name] = dict(zip(places, axes, strict=False))
        if name.startswith(TRAINING):  # its samples are other samples
            labels[name] = {i: along for i, along in labels[name].items() if i in output_axes}
        if name == "X":  # its columns are predictors, not outputs
            labels[name].pop(1, None)
        dimensions[name] = dict(zip(_dimension_names(source), places, strict=False))

    for name, other in combinations(arguments, 2):
        for dimension, place in dimensions[name].items():
            if dimension is not None and dimensions[other].get(dimension, place) != place:
                raise ValueError(
                    f"{name} and {other} have dimension names that do not line up: {dimension!r} "
                    f"is axis {place} of one and would be axis {dimensions[other][dimension]} of "
                    "the other. Values are paired by position, so use `transpose` or "
                    "`broadcast_like`."
                )
        for place, ours in labels[name].items():
            if _is_reordering(ours, theirs := labels[other].get(place, ())):
                raise ValueError(
                    f"{name} and {other} have the same labels on axis {place} in different orders "
                    f"(starting {list(ours[:3])} and {list(theirs[:3])}), and values are paired "
                    "by position. Put them in one order (`reindex_like` or `select`), or pass "
                    "`.to_numpy()` if the positions are right."
                )


def output_labels(sources: Iterable[ArrayLike], sample_axes: tuple[int, ...]) -> Labels:
    """Return the labels that later batches of a stream must not reorder."""
    labels = {}
    for source in sources:
        for i, along in enumerate(_labels_by_axis(source)):
            if i not in sample_axes and len(along):
                labels[f"labels on axis {i}"] = [str(label) for label in along]
        if _is_xarray(source):
            labels["dimension names"] = [str(name) for name in source.dims]
    return labels


def join_labels(earlier: Labels, later: Labels) -> Labels:
    for what, found in later.items():
        if _is_reordering(found, expected := earlier.get(what, [])):
            raise ValueError(
                f"The {what} start {found[:3]}, but earlier samples had the same in another order "
                f"({expected[:3]}), and values are paired by position. Keep one order throughout."
            )
    return later | earlier


def column_names(source: ArrayLike, outputs: Shape) -> tuple[str, ...]:
    """Return a name for each output: a table's column labels, or else their positions."""
    labels = _labels_by_axis(source)[1:]
    if len(labels) == 1 and (len(labels[0]),) == outputs:
        return tuple(map(str, labels[0]))
    return (
        tuple(f"output {', '.join(map(str, at))}" for at in np.ndindex(outputs)) if outputs else ()
    )


def is_labelled(source: ArrayLike) -> bool:
    return bool(_labels_by_axis(source))


def _dimension_names(source: ArrayLike) -> list[Any]:
    # xarray calls an unnamed axis after its position, which says nothing of its meaning.
    names = source.dims if _is_xarray(source) else ()
    return [None if name == f"dim_{i}" else name for i, name in enumerate(names)]


def _is_xarray(source: ArrayLike) -> bool:
    return hasattr(type(source), "dims")


def _labels_by_axis(source: ArrayLike) -> list[Any]:
    # Asking the type avoids frames, which answer any attribute that names a column.
    if _is_xarray(source):
        return [source.indexes.get(dim, ()) for dim in source.dims]
    if hasattr(type(source), "axes"):  # pandas
        return list(source.axes)
    if hasattr(type(source), "columns"):  # Polars
        return [(), source.columns]
    return []


def _is_reordering(a: Any, b: Any) -> bool:
    if len(a) != len(b) or len(a) < 2:
        return False
    same_order = a.equals(b) if type(a) is type(b) and hasattr(a, "equals") else list(a) == list(b)
    # Trying the ends first spares most unrelated labels the sets.
    return not same_order and a[0] in b and a[-1] in b and set(a) == set(b)

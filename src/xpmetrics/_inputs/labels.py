"""Refuse labelled arguments that pairing by position might get wrong."""

from itertools import combinations

import numpy as np

from xpmetrics._inputs.axis_labels import AxisLabels, disagreement, first_difference, labels_of
from xpmetrics._inputs.containers import data_shape
from xpmetrics._inputs.frames import is_from_frame_library
from xpmetrics._inputs.names import (
    BASELINE,
    REFERENCE,
    TRAIN_GROUPS,
    TRAINING,
    is_own,
    is_prediction,
)
from xpmetrics._inputs.units import is_xarray, unit_of
from xpmetrics._typing import ArrayLike, Axis, Shape

# An argument's labels, by the axis of the data that they lie on.
type LabelsByAxis = dict[int, AxisLabels]

_IN_UNITS_OF_THE_TARGET = (
    "y_true",
    "y_pred",
    REFERENCE,
    BASELINE,
    "std",
    "climatology",
    TRAINING,
    "fitted_small",
)
_ADVICE = (
    "Values are paired by position. To pair them by label, align them first (`align` with "
    "join='inner', `select` or `transpose`). If the positions are right, pass `.to_numpy()`."
)


def is_labelled(source: ArrayLike) -> bool:
    """Tell whether this kind of container may have labels or a unit."""
    if type(source) is np.ndarray:
        return False
    return is_from_frame_library(source) or is_xarray(source) or unit_of(source) is not None


def check_labels(arguments: dict[str, ArrayLike], axis: Axis) -> None:
    """Raise if two arguments disagree in their labels, dimension names or units."""
    labelled = {name: source for name, source in arguments.items() if is_labelled(source)}
    if len(labelled) < 2:
        return
    placed, units = placed_labels(arguments, axis), units_of(labelled)
    for name, other in combinations(labelled, 2):
        check_pair(f"{name} and {other}", placed[name], placed[other])
        if name in units and other in units:
            check_units(f"{name} and {other}", units[name], units[other])
        if not any([each.startswith((TRAINING, TRAIN_GROUPS)) for each in (name, other)]):
            _check_other_coordinates(f"{name} and {other}", labelled[name], labelled[other])


def check_along(name: str, source: ArrayLike, others: dict[str, LabelsByAxis], place: int) -> None:
    """Raise if a vector's labels disagree with those of the other arguments on axis `place`."""
    own = dict(enumerate(labels_of(source)[:1]))
    for other, placed in others.items():
        if own and place in placed:
            check_pair(f"{other} and {name}", {place: placed[place]}, {place: own[0]})


def check_pair(pair: str, ours: LabelsByAxis, theirs: LabelsByAxis) -> None:
    their_places = {labels.dimension: place for place, labels in theirs.items()}
    for place, labels in ours.items():
        if labels.dimension and their_places.get(labels.dimension, place) != place:
            raise ValueError(
                f"{pair} have dimension names that do not line up: {labels.dimension!r} is axis "
                f"{place} of one and would be axis {their_places[labels.dimension]} of the other. "
                "Values are paired by position, so use `transpose` or `broadcast_like`."
            )
    for place in sorted(ours.keys() & theirs.keys()):
        if found := disagreement(ours[place], theirs[place]):
            raise ValueError(f"{pair} have {found.replace('{}', f'axis {place}', 1)}. {_ADVICE}")


def check_units(pair: str, ours: str, theirs: str) -> None:
    if ours != theirs:
        raise ValueError(
            f"{pair} have different units ({ours} and {theirs}). Convert one of them. If these "
            "are two names of one unit, pass the plain numbers of one, as with `.values`. "
            "In xarray, give one the other's name with `assign_attrs(units=...)`."
        )


def units_of(arguments: dict[str, ArrayLike]) -> dict[str, str]:
    """Return the units of the arguments that must share one."""
    comparable = [name for name in arguments if name.startswith(_IN_UNITS_OF_THE_TARGET)]
    return {name: unit for name in comparable if (unit := unit_of(arguments[name])) is not None}


def placed_labels(arguments: dict[str, ArrayLike], axis: Axis) -> dict[str, LabelsByAxis]:
    """Assign each argument's labels to the axes of the data that its values will lie on."""
    placed = {}
    for name, source in arguments.items():
        axes = labels_of(source)
        places: list[int | None] = list(range(len(axes)))
        if name.startswith(TRAIN_GROUPS):  # they lie along the training steps, not the data
            places = []
        elif name == "X":  # its columns are predictors, not outputs
            places = [0]
        elif axes and is_own(name) and not is_prediction(name):
            places = _places_of_own_array(name, axes, data_shape(arguments), axis)
        placed[name] = {i: each for i, each in zip(places, axes, strict=False) if i is not None}
    return placed


def _places_of_own_array(
    name: str, axes: list[AxisLabels], shape: Shape, axis: Axis
) -> list[int | None]:
    rank = max(len(shape), 1)
    named = range(rank) if axis is None else axis if isinstance(axis, tuple) else [0]
    outputs = [i for i in range(rank) if i not in [j % rank for j in named]]
    if name.startswith(TRAINING):  # its steps are not the data's samples
        if len(outputs) == rank - 1:
            return [i if i in outputs else None for i in range(rank)]
        return [None, *outputs]
    lengths = [labels.length for labels in axes]
    is_per_output = len(axes) < rank and lengths == [shape[i] for i in outputs]
    return [*outputs] if is_per_output else [*range(len(axes))]


def _check_other_coordinates(pair: str, a: ArrayLike, b: ArrayLike) -> None:
    """Compare the coordinates that are no index, such as the latitudes of a curved grid."""
    if not (is_xarray(a) and is_xarray(b) and hasattr(a, "coords") and hasattr(b, "coords")):
        return
    for name in a.coords:
        if name in b.coords and name not in a.xindexes:
            ours, theirs = a.coords[name].variable, b.coords[name].variable
            is_alike = ours.ndim and (ours.dims, ours.shape) == (theirs.dims, theirs.shape)
            if (
                is_alike
                and first_difference(ours.values.ravel(), theirs.values.ravel()) is not None
            ):
                raise ValueError(
                    f"{pair} have different values of the coordinate {name!r}. {_ADVICE}"
                )


def column_names(source: ArrayLike, outputs: Shape, word: str = "output") -> tuple[str, ...]:
    """Return a name for each output: a table's column labels, or else their positions."""
    if not outputs:
        return ()
    axes = labels_of(source)[1:]
    if len(axes) == 1 and axes[0].values is not None and (axes[0].length,) == outputs:
        return tuple(map(str, axes[0].values))
    return tuple(f"{word} {', '.join(map(str, at))}" for at in np.ndindex(outputs))

"""Line DataArrays up by the names of their dimensions and by their coordinates."""

from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import xarray as xr

from xpmetrics._calls.named.coordinates import KnownCoordinates
from xpmetrics._engines import engine_for
from xpmetrics._inputs.frames import is_from_frame_library
from xpmetrics._inputs.layout import has_names
from xpmetrics._inputs.names import (
    CLUSTERS,
    GROUPS,
    MULTIOUTPUT,
    TRAIN_GROUPS,
    TRAINING,
    is_prediction,
)
from xpmetrics._inputs.units import without_unit
from xpmetrics._typing import Array, ArrayLike, Axis, Dimension

Names = tuple[Hashable, ...]


class Dimensions:
    """The order in which all the arrays of a call are laid out, and which of them hold samples."""

    def __init__(
        self, names: Names, samples: Names, member: Hashable | None, known: KnownCoordinates
    ) -> None:
        self.names, self.samples, self.member, self.known = names, samples, member, known
        self.outputs = tuple([name for name in names if name not in samples])
        self.axis = tuple(map(names.index, samples))
        self.rows = samples[0]  # along which the bootstrap draws

    @classmethod
    def of(
        cls, data: dict[str, ArrayLike], axis: Axis, member_axis: Dimension | None
    ) -> Dimensions:
        """Use the first prediction's order, so that the largest array is usually not copied."""
        sides = {name: data[name] for name in (*filter(is_prediction, data), "y_true")}
        for name, side in sides.items():
            _check_has_names(name, side)
        member = _member_dimension(sides, member_axis)
        own = {key: [n for n in side.dims if n != member] for key, side in sides.items()}
        widest = max(own, key=lambda key: len(own[key]))
        for key in own:
            if extra := [name for name in own[key] if name not in own[widest]]:
                lacking = [name for name in own[widest] if name not in own[key]]
                raise ValueError(
                    f"{key} has the dimension {extra[0]!r}, and {widest} has {lacking[0]!r} "
                    "instead. If these are one dimension, `rename` it. To score every combination "
                    "of the two, pass both through `xarray.broadcast`."
                )
        names = tuple(own[widest])
        return cls(names, _sample_dimensions(axis, names), member, KnownCoordinates())

    def placed(self, arguments: dict[str, Any], stays_lazy: bool = True) -> dict[str, Any]:
        """Replace each array by plain values, laid out as a call by position takes them."""
        placed = dict(arguments)
        for name in sorted(arguments, key=lambda name: not is_prediction(name)):
            source = arguments[name]
            if isinstance(source, xr.DataArray):
                # Finding the labels of groups means reading them.
                are_few_labels = name == GROUPS and source.ndim < len(self.names)
                if (are_few_labels or not stays_lazy) and source.chunks is not None:
                    source = source.compute()
                placed[name] = self._placed(name, source, arguments)
            elif (
                not isinstance(source, str | None)
                and np.ndim(source)
                and not (name == MULTIOUTPUT and len(self.outputs) == 1)
            ):
                _check_has_names(name, source)
        if "y_true" in placed:
            placed |= self._broadcast_sides(placed)
        return placed

    def _placed(self, name: str, source: xr.DataArray, others: dict[str, Any]) -> Array:
        if name == TRAIN_GROUPS:
            return source.values
        if name == TRAINING:
            return self._history(source, others.get(TRAIN_GROUPS))
        if name == MULTIOUTPUT:
            return self._broadcast(self._values(name, source, self.outputs), self.outputs)
        if name == CLUSTERS:
            return np.asarray(self._values(name, source, (self.rows,)))
        if self.member is None or not is_prediction(name):
            return self._values(name, source, self.names)
        # Two ensembles need not have the same members, but two models' quantile levels must agree.
        if self.member in self.known.sizes and source[self.member].dtype.kind != "f":
            return self._with_private_dimension(
                name, source, self.member, self.names, len(self.names)
            )
        return self._values(name, source, (*self.names, self.member))

    def _with_private_dimension(
        self, name: str, source: xr.DataArray, own: Hashable, others: Names, at: int
    ) -> Array:
        """Lay out an array with one dimension that is compared with no other array's."""
        private = (name, own)
        along = [key for key, each in source.coords.items() if own in each.dims]
        source = source.drop_vars(along).rename({own: private})
        values = self._values(name, source, (*others[:at], private, *others[at:]))
        del self.known.sizes[private]
        return values

    def _values(self, name: str, source: xr.DataArray, names: Names) -> Array:
        """Return a view with these dimensions, of length 1 along those that the source lacks."""
        for dimension in source.dims:
            if dimension not in names:
                raise ValueError(
                    f"{name} has the dimension {dimension!r}, but may have only {names}. "
                    "Select from that dimension, or `rename` it."
                )
        source = self.known.aligned(name, source)
        values, own = without_unit(source.data), source.dims
        if is_from_frame_library(values):  # such as a categorical, which has only one dimension
            values = np.asarray(values)
        if own == names:
            return values
        order = [own.index(each) for each in names if each in own]
        values = engine_for({name: values}).xp.permute_dims(values, tuple(order))
        return values[tuple([slice(None) if each in own else None for each in names])]

    def _broadcast(self, values: Array, names: Names, xp: Any = None) -> Array:
        """Give an array the known lengths along its first dimensions, which have these names."""
        sizes = self.known.sizes
        shape = tuple([sizes.get(name, n) for name, n in zip_longest(names, values.shape)])
        if shape == tuple(values.shape):
            return values
        xp = xp or engine_for({"values": values}).xp
        return xp.broadcast_to(xp.asarray(values), shape)

    def _broadcast_sides(self, placed: dict[str, Any]) -> dict[str, Array]:
        sides = {name: placed[name] for name in ("y_true", *filter(is_prediction, placed))}
        # Dask would copy a NumPy array that had been broadcast already.
        xp = engine_for(placed).xp
        return {key: self._broadcast(side, self.names, xp) for key, side in sides.items()}

    def _history(self, source: xr.DataArray, train_groups: ArrayLike) -> Array:
        """Lay out a training series, whose steps have their own length and coordinates."""
        steps = [name for name in source.dims if name not in self.outputs]
        if len(steps) != 1:
            raise ValueError(
                f"y_train has the dimensions {source.dims}, but needs one for time, and otherwise "
                f"only those of the outputs: {self.outputs}."
            )
        (time,) = steps
        if np.ndim(train_groups) == 0 and time in source.xindexes:
            if not (index := source.indexes[time]).is_unique:
                raise ValueError(
                    f"y_train has {time} = {index[index.duplicated()][0]} twice. Remove the "
                    f"repeats with `drop_duplicates({time!r})`."
                )
            source = in_order_of_time(source, time)
        at = self.axis[0] if len(self.axis) == 1 else 0
        values = self._with_private_dimension(TRAINING, source, time, self.outputs, at)
        return self._broadcast(values, (*self.outputs[:at], None, *self.outputs[at:]))


def in_order_of_time(source: xr.DataArray, time: Hashable) -> xr.DataArray:
    """Sort along a dimension whose labels have an order of their own, as text does not."""
    index = source.indexes.get(time)
    if index is None or index.inferred_type == "string" or index.is_monotonic_increasing:
        return source
    return source.isel({time: index.argsort()}) if index.is_unique else source


def _check_has_names(name: str, source: ArrayLike) -> None:
    if not isinstance(source, xr.DataArray):
        raise TypeError(
            f"The axes are named, but {name} is a {type(source).__name__}, whose dimensions have "
            "no names. Wrap it with `xarray.DataArray(values, dims=...)`."
        )


def _member_dimension(sides: dict[str, Any], member_axis: Dimension | None) -> Hashable | None:
    if member_axis is None:
        return None
    first = next(iter(sides.values())).dims
    is_position = isinstance(member_axis, int) and -len(first) <= member_axis < len(first)
    member: Hashable = first[member_axis] if is_position else member_axis
    for name, side in sides.items():
        if (member in side.dims) != is_prediction(name):
            raise ValueError(
                f"member_axis is {member_axis!r}, but {name} has the dimensions {side.dims}. "
                "The predictions must have that dimension, and y_true must not."
            )
    return member


def _sample_dimensions(axis: Axis, names: Names) -> Names:
    if axis is None or (axis == "auto" and len(names) == 1):
        return names
    given: Sequence[Any] = axis if isinstance(axis, tuple | list) else (axis,)
    if not all([has_names(each) for each in given]):
        raise TypeError(
            f"axis is {axis!r}, but must name the dimensions that hold samples, among {names}. "
            "Pass axis=None to pool them all."
        )
    if not given or len(set(given)) < len(given) or not set(given) <= set(names):
        raise ValueError(f"axis is {axis!r}. Name one or more different dimensions among {names}.")
    return tuple(given)

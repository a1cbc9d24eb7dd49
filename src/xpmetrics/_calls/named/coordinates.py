"""Compare the coordinates of several DataArrays, and put equal ones in one order."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xpmetrics._inputs.axis_labels import first_difference
from xpmetrics._typing import Array


class _Coordinate(NamedTuple):
    owner: str  # the argument that brought it
    variable: Any
    among: xr.Coordinates  # which know its index, if it has one


class KnownCoordinates:
    """The sizes and coordinates of the arguments so far, to which later ones must conform."""

    def __init__(self) -> None:
        self.sizes: dict[Hashable, int] = {}
        self._owners: dict[Hashable, str] = {}
        self._coordinates: dict[Hashable, _Coordinate] = {}
        self._conflicting: set[Hashable] = set()

    def add(self, owner: str, sizes: dict[Hashable, int], coordinates: xr.Coordinates) -> None:
        for dimension, size in sizes.items():
            if dimension not in self.sizes:
                self.sizes[dimension], self._owners[dimension] = size, owner
        for name, variable in coordinates.variables.items():
            if name not in self._coordinates:
                self._coordinates[name] = _Coordinate(owner, variable, coordinates)

    def aligned(self, owner: str, source: xr.DataArray) -> xr.DataArray:
        """Return the source in the known order of its coordinates, or raise if they differ."""
        sizes, variables = dict(source.sizes), source.coords.variables
        orders = {}
        for dimension, size in sizes.items():
            known, ours = self._coordinates.get(dimension), variables.get(dimension)
            if known and ours is not None and ours.dims == known.variable.dims == (dimension,):
                if _are_identical(known.variable, ours):
                    continue
                pair, theirs = f"{known.owner} and {owner}", known.variable.to_index()
                if (order := _order(pair, dimension, theirs, ours.to_index())) is not None:
                    orders[dimension] = order
            elif self.sizes.get(dimension, size) != size:
                raise ValueError(
                    f"{self._owners[dimension]} and {owner} have different lengths along "
                    f"{dimension!r} ({self.sizes[dimension]} and {size})."
                )
        if orders:
            source = source.isel(orders)
            variables = source.coords.variables
        for name, variable in variables.items():
            if name not in sizes and name in self._coordinates:
                self._compare(owner, name, variable)
        if not (variables.keys() <= self._coordinates.keys() and sizes.keys() <= self.sizes.keys()):
            self.add(owner, sizes, source.coords)
        return source

    def labels(self, dimension: Hashable) -> Any:
        """Return the pandas index along a dimension, or None if no argument has one."""
        known = self._coordinates.get(dimension)
        return known.variable.to_index() if known and known.variable.dims == (dimension,) else None

    def over(self, dimensions: Iterable[Hashable]) -> xr.Coordinates:
        """Return the coordinates that lie along these dimensions alone."""
        allowed = set(dimensions)
        kept = {
            name: each
            for name, each in self._coordinates.items()
            if allowed.issuperset(each.variable.dims) and name not in self._conflicting
            if each.variable.ndim or name not in self.sizes
        }
        found = {name: each.among.xindexes.get(name) for name, each in kept.items()}
        indexes = {name: index for name, index in found.items() if index is not None}
        return xr.Coordinates({name: each.variable for name, each in kept.items()}, indexes)

    def _compare(self, owner: str, name: Hashable, variable: Any) -> None:
        """Compare a coordinate that is no index, such as the latitudes of a curved grid."""
        known = self._coordinates[name]
        if set(variable.dims) != set(known.variable.dims):
            return
        theirs = known.variable.values.ravel()
        ours = variable.transpose(*known.variable.dims).values.ravel()
        if (at := _first_difference(theirs, ours)) is None:
            return
        if variable.ndim:
            raise ValueError(
                f"{known.owner} and {owner} have different values of the coordinate {name!r} "
                f"along {variable.dims}, first {theirs[at]} and {ours[at]}. If only their order "
                "differs, `sortby` it in both, or `unstack` a stacked dimension. If it does not "
                "say where a sample lies, remove it from one of them with `drop_vars`."
            )
        self._conflicting.add(name)  # as in xarray's arithmetic, results leave it out


def _are_identical(a: Any, b: Any) -> bool:
    """Tell quickly whether two variables of plain numbers or dates have the same bytes."""
    is_plain = isinstance(a.dtype, np.dtype) and a.dtype != object
    return bool(is_plain and a.dtype == b.dtype and a.values.tobytes() == b.values.tobytes())


def _first_difference(known: Any, found: Any) -> int | None:
    try:
        at = first_difference(known, found)
    except TypeError:  # as between the dates of two calendars
        return 0
    # A checkpoint holds labels of unusual types as text.
    if at is not None and isinstance(known[0], str) and not isinstance(found[0], str):
        return first_difference(list(known), list(map(str, found)))
    return at


def _spelled(label: Any) -> str:
    calendar = getattr(label, "calendar", None)
    return f"{label} ({calendar})" if calendar else str(label)


def _order(pair: str, dimension: Hashable, known: Any, found: Any) -> Array | slice | None:
    """Return what puts the labels that were found in the known order, or None if they are in it."""
    shared = min(len(known), len(found))
    if len(known) != len(found):
        at = _first_difference(known[:shared], found[:shared]) if shared else None
    elif (at := _first_difference(known, found)) is None:
        return None
    elif known.is_unique and found.is_unique:
        if _first_difference(known, found[::-1]) is None:
            return slice(None, None, -1)  # a view, as for latitudes from north to south
        order = np.empty(shared, np.intp)
        order[known.argsort()] = found.argsort()
        if _first_difference(known, found[order]) is None:
            return order
    at = shared if at is None else at
    first = " and ".join(
        [_spelled(each[at]) if at < len(each) else "none" for each in (known, found)]
    )
    raise ValueError(
        f"{pair} have different coordinates along {dimension!r} ({len(known)} and {len(found)} "
        f"values), first at position {at}: {first}. Select the same ones from both, for example "
        "with `xarray.align`."
    )

"""Give scores the dimensions and coordinates of their outputs."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xpmetrics._calls.metric_lists import Request
from xpmetrics._calls.named.dimensions import Dimensions, Names
from xpmetrics._definitions.averaging import averaging_of
from xpmetrics._definitions.plan import convert_scores
from xpmetrics._engines import as_host_data, engine_for
from xpmetrics._typing import Score, Shape


class Outputs(NamedTuple):
    """The dimensions that a score for each output has."""

    names: Names
    shape: Shape
    coordinates: xr.Coordinates

    @classmethod
    def of(cls, dimensions: Dimensions, names: Names) -> Outputs:
        known = dimensions.known
        return cls(names, tuple([known.sizes[name] for name in names]), known.over(names))

    def averaged(self) -> Outputs:
        if not self.names:
            return self
        variables = self.coordinates.variables
        scalars = {name: each for name, each in variables.items() if not each.ndim}
        return Outputs((), (), xr.Coordinates(scalars, {}))

    def without_scalars(self) -> Outputs:
        scalars = [name for name, each in self.coordinates.variables.items() if not each.ndim]
        return self._replace(coordinates=self.coordinates.drop_vars(scalars))

    def with_dimension(self, name: Hashable, labels: Any, is_first: bool) -> Outputs:
        if name in self.names:
            raise ValueError(f"The result gets a dimension {name!r}, so `rename` that of the data.")
        coordinates = self.coordinates.assign({name: (name, _plain(labels))})
        if is_first:
            return Outputs((name, *self.names), (len(labels), *self.shape), coordinates)
        return Outputs((*self.names, name), (*self.shape, len(labels)), coordinates)


def _plain(labels: Any) -> Any:
    """Keep a simple pandas index as it is, since NumPy would lose its time zone."""
    return labels if getattr(labels, "nlevels", 0) == 1 else np.asarray(labels)


def is_for_each_output(request: Request) -> bool:
    return averaging_of(request.multioutput, request.definition) == "raw_values"


def labelled(
    scores: dict[str, Score], requests: dict[str, Request], outputs: Outputs, group: Hashable
) -> dict[str, Score]:
    """Turn the results of `evaluate` into DataArrays. `group` names the dimension of groups."""
    found = {}
    if "group" in scores:
        groups = np.asarray(as_host_data("group", scores["group"]))
        found["group"] = xr.DataArray(groups, {group: groups}, [group], name=group)
    for key, request in requests.items():
        own = outputs if is_for_each_output(request) else outputs.averaged()
        if "group" in scores:
            own = own.with_dimension(group, groups, is_first=True)
        if last := request.definition.last_axis:
            own = own.with_dimension(last.name, last.labels, is_first=False)
        (found[key],) = convert_scores([scores[key]], _as_data_array, own, key)
    return found


def _as_data_array(score: Score, outputs: Outputs, name: str) -> xr.DataArray:
    values = engine_for({name: score}).xp.reshape(score, outputs.shape)
    return xr.DataArray(values, outputs.coordinates, outputs.names, name)

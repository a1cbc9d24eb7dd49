"""The stored form of an accumulator with named axes, described in docs/checkpoints.md."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xpmetrics._calls.named.results import Outputs
from xpmetrics._streaming import checkpoint
from xpmetrics._typing import Array


class Variable(NamedTuple):
    """What a stream holds for one variable."""

    outputs: Outputs
    unit: str | None
    group: Hashable  # the name of the dimension of groups
    # If the scores of each batch's rows are kept, their labels, or else how many there are.
    rows: tuple[Any, ...]
    accumulator: Any


def write(settings: dict[str, Any], variables: dict[Hashable, Variable]) -> dict[str, Any]:
    stored = [
        {
            "name": name,
            "dimensions": list(each.outputs.names),
            "shape": list(each.outputs.shape),
            "coordinates": [
                {"name": key, "dimensions": list(values.dims), "labels": _encoded(values.values)}
                for key, values in each.outputs.coordinates.variables.items()
            ],
            "unit": each.unit,
            "group": each.group,
            "rows": [rows if isinstance(rows, int) else _encoded(rows) for rows in each.rows],
            "checkpoint": each.accumulator.state_dict(),
        }
        for name, each in variables.items()
    ]
    return checkpoint.with_checksum(checkpoint.NAMED_FORMAT, {**settings, "variables": stored})


def read(
    stored: object, settings: dict[str, Any], new_accumulator: Callable[[Hashable, Outputs], Any]
) -> dict[Hashable, Variable]:
    content = checkpoint.verified_content(stored, settings["window"], has_names=True)
    if (found := {key: content[key] for key in settings}) != settings:
        raise ValueError(
            f"state_dict has the axes {found}, but this accumulator has {settings}. "
            "Build both with the same axes."
        )
    variables = {}
    for each in content["variables"]:
        coordinates = xr.Coordinates(
            {c["name"]: (c["dimensions"], _decoded(**c["labels"])) for c in each["coordinates"]}
        )
        outputs = Outputs(tuple(each["dimensions"]), tuple(each["shape"]), coordinates)
        accumulator = new_accumulator(each["name"], outputs)
        accumulator.load_state_dict(each["checkpoint"])
        rows = tuple([rows if isinstance(rows, int) else _decoded(**rows) for rows in each["rows"]])
        variables[each["name"]] = Variable(outputs, each["unit"], each["group"], rows, accumulator)
    return variables


def _encoded(labels: Array) -> dict[str, Any]:
    """Store numbers, dates and time spans exactly, and all other labels as text."""
    if labels.dtype.kind not in "biufMm":
        labels = np.array(list(map(str, labels.flat))).reshape(labels.shape)
    plain = labels.astype(np.int64) if labels.dtype.kind in "Mm" else labels
    return {"dtype": labels.dtype.str, "values": plain.tolist()}


def _decoded(dtype: str, values: list[Any]) -> Array:
    return np.array(values, dtype)

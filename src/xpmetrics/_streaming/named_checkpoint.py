"""The stored form of an accumulator with named axes, described in docs/checkpoints.md."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import pandas as pd

from xpmetrics._calls.named.results import Outputs
from xpmetrics._streaming import checkpoint
from xpmetrics._streaming.coordinates import (
    restored_coordinates,
    restored_labels,
    stored_coordinates,
    stored_labels,
)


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
            "coordinates": stored_coordinates(each.outputs.coordinates),
            "unit": each.unit,
            "group": each.group,
            "rows": [rows if isinstance(rows, int) else stored_labels(rows) for rows in each.rows],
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
        coordinates = restored_coordinates(each["coordinates"])
        outputs = Outputs(tuple(each["dimensions"]), tuple(each["shape"]), coordinates)
        accumulator = new_accumulator(each["name"], outputs)
        accumulator.load_state_dict(each["checkpoint"])
        rows = tuple(
            [
                rows if isinstance(rows, int) else _as_index(restored_labels(rows))
                for rows in each["rows"]
            ]
        )
        variables[each["name"]] = Variable(outputs, each["unit"], each["group"], rows, accumulator)
    return variables


def _as_index(labels: Any) -> Any:
    return labels if isinstance(labels, pd.Index) else pd.Index(labels)

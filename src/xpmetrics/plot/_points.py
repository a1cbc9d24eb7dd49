"""Read the arrays of a plot as vectors on the host."""

from datetime import date
from typing import NamedTuple

import numpy as np

from xpmetrics._definitions.faults import raise_first_fault
from xpmetrics._engines import as_host_data, engine_for
from xpmetrics._engines.host.engine import HOST
from xpmetrics._extras import require
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.labels import check_labels
from xpmetrics._inputs.names import MASK, WEIGHT
from xpmetrics._inputs.units import without_unit
from xpmetrics._statistics.pairs import Number, high, map_parts
from xpmetrics._statistics.screening import find_present
from xpmetrics._typing import Array, ArrayLike


class Points(NamedTuple):
    """The samples that count and can be drawn."""

    columns: dict[str, Number]
    weight: Array | None
    not_finite: int  # how many others count
    has_dates: bool  # whether the column "x" stands for dates

    def values(self, name: str) -> Array:
        return high(self.columns[name])


def read_points(given: dict[str, ArrayLike], sample_weight: ArrayLike, mask: ArrayLike) -> Points:
    optional = {WEIGHT: sample_weight, MASK: mask}
    given = {**given, **{name: value for name, value in optional.items() if value is not None}}
    given = {name: in_memory(value) for name, value in given.items()}
    check_labels(given, "auto")
    has_dates = False
    if "x" in given:
        given["x"], has_dates = _dates_as_numbers(given["x"])
    arrays = HOST.read({name: as_host_data(name, value) for name, value in given.items()})
    length = arrays["y_true"].shape[:1]
    for key, array in arrays.items():
        if not array.size or not array.ndim or array.shape not in (length, (*length, 1)):
            raise ValueError(
                f"{key.partition(':')[0]} has shape {array.shape} and y_true "
                f"{arrays['y_true'].shape}. A plot takes one value for each sample: choose a "
                "column, or `ravel` all the arrays."
            )
    samples = HOST.load({key: array.reshape(-1) for key, array in arrays.items()}, np.float64)
    with np.errstate(invalid="ignore"):
        raise_first_fault(np, "propagate", samples)
    present = find_present(np, samples, "propagate")
    counted = length[0] if present is None else np.count_nonzero(present)
    drawn = np.ones(length, bool) if present is None else present
    for values in (*samples.columns.values(), *[samples.weight] * (samples.weight is not None)):
        drawn = drawn & np.isfinite(high(values))
    if not drawn.any():
        raise ValueError("There is nothing to draw: no sample both counts and is finite.")
    rows = slice(None) if drawn.all() else drawn
    columns = {name: map_parts(lambda part: part[rows], c) for name, c in samples.columns.items()}
    weight = None if samples.weight is None else samples.weight[rows]
    return Points(columns, weight, int(counted - np.count_nonzero(drawn)), has_dates)


def _dates_as_numbers(x: ArrayLike) -> tuple[ArrayLike, bool]:
    """Return dates as Matplotlib's numbers, or anything else as it is, and tell which."""
    values = None if engine_for({"x": x}).owns(x) else np.asarray(without_unit(x))
    if values is None or not (
        values.dtype.kind == "M" or (values.size and isinstance(values.flat[0], date))
    ):
        return x, False
    return require("matplotlib.dates", "plot").date2num(values), True


def label_of(source: ArrayLike, default: str) -> str:
    name = getattr(source, "name", None) if hasattr(type(source), "name") else None
    return name if isinstance(name, str) and name else default

"""Read the arrays of a plot as vectors on the host."""

from datetime import date
from typing import NamedTuple

import numpy as np

from xpmetrics._engines import engine_for
from xpmetrics._engines.host.engine import HOST
from xpmetrics._extras import require
from xpmetrics._faults import raise_first_fault
from xpmetrics._inputs.labels import check_label_order
from xpmetrics._inputs.names import MASK, WEIGHT
from xpmetrics._statistics.pairs import Number, high, map_parts
from xpmetrics._statistics.screening import find_present
from xpmetrics._typing import Array, ArrayLike


class Points(NamedTuple):
    """The samples that count and can be drawn."""

    columns: dict[str, Number]
    weight: Array | None
    not_finite: int  # how many others count

    def values(self, name: str) -> Array:
        return high(self.columns[name])


def read_points(given: dict[str, ArrayLike], sample_weight: ArrayLike, mask: ArrayLike) -> Points:
    optional = {WEIGHT: sample_weight, MASK: mask}
    given = {**given, **{name: value for name, value in optional.items() if value is not None}}
    check_label_order(given, "auto")
    arrays = HOST.read({name: _on_host(name, value) for name, value in given.items()})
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
    present = find_present(np, samples, omit_nan=False)
    counted = length[0] if present is None else np.count_nonzero(present)
    drawn = np.ones(length, bool) if present is None else present
    for values in (*samples.columns.values(), *[samples.weight] * (samples.weight is not None)):
        drawn = drawn & np.isfinite(high(values))
    if not drawn.any():
        raise ValueError("There is nothing to draw: no sample both counts and is finite.")
    rows = slice(None) if drawn.all() else drawn
    columns = {name: map_parts(lambda part: part[rows], c) for name, c in samples.columns.items()}
    weight = None if samples.weight is None else samples.weight[rows]
    return Points(columns, weight, int(counted - np.count_nonzero(drawn)))


def dates_as_numbers(x: ArrayLike) -> tuple[ArrayLike, bool]:
    """Return dates as Matplotlib's numbers, or anything else as it is, and tell which."""
    values = None if engine_for({"x": x}).owns(x) else np.asarray(x)
    if values is None or not (
        values.dtype.kind == "M" or (values.size and isinstance(values.flat[0], date))
    ):
        return x, False
    return require("matplotlib.dates", "plot").date2num(values), True


def label_of(source: ArrayLike, default: str) -> str:
    name = getattr(source, "name", None) if hasattr(type(source), "name") else None
    return name if isinstance(name, str) and name else default


def _on_host(name: str, value: ArrayLike) -> ArrayLike:
    engine = engine_for({name: value})
    if not engine.owns(value):
        return value
    value = engine.read({name: engine.detach(value)})[name]
    if engine.is_short_float(value):  # NumPy has no bfloat16
        value = engine.xp.astype(value, engine.xp.float32, copy=False)
    return engine.to_host(value)

"""xarray's coordinates as plain Python values, for a checkpoint."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_PARTS_OF_A_DATE = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def stored_coordinates(coordinates: xr.Coordinates) -> list[dict[str, Any]]:
    stored = []
    for name, variable in coordinates.variables.items():
        labels = variable.to_index() if variable.ndim == 1 else variable.values
        entry = {"name": name, "dimensions": list(variable.dims)}
        if isinstance(labels, pd.MultiIndex):  # whose levels are coordinates too
            stored.append(entry | {"levels": list(labels.names)})
        else:
            stored.append(entry | {"labels": stored_labels(labels)})
    return stored


def restored_coordinates(stored: list[dict[str, Any]]) -> xr.Coordinates:
    plain = [each for each in stored if "labels" in each]
    restored = xr.Dataset(
        coords={
            each["name"]: (each["dimensions"], restored_labels(each["labels"])) for each in plain
        }
    )
    for each in stored:
        if "levels" in each:
            restored = restored.set_index({each["name"]: each["levels"]})
    return restored.coords


def stored_labels(labels: Any) -> dict[str, Any]:
    if isinstance(labels, xr.CFTimeIndex):
        dates = [[getattr(date, part) for part in _PARTS_OF_A_DATE] for date in labels]
        return {"calendar": labels.calendar, "values": dates}
    if isinstance(labels, pd.PeriodIndex):
        return {"period": labels.freqstr, "values": labels.astype("int64").tolist()}
    if (zone := getattr(labels, "tz", None)) is not None:
        return {"zone": str(zone), **stored_labels(labels.tz_convert(None))}
    labels = np.asarray(labels)
    if labels.dtype.kind not in "biufMm":
        labels = np.array(list(map(str, labels.flat))).reshape(labels.shape)
    plain = labels.astype(np.int64) if labels.dtype.kind in "Mm" else labels
    return {"dtype": labels.dtype.str, "values": plain.tolist()}


def restored_labels(stored: dict[str, Any]) -> Any:
    values = stored["values"]
    if "calendar" in stored:
        example = xr.date_range("2000", periods=1, calendar=stored["calendar"], use_cftime=True)
        return xr.CFTimeIndex([type(example[0])(*parts) for parts in values])
    if "period" in stored:
        return pd.PeriodIndex.from_ordinals(values, freq=stored["period"])
    labels = np.array(values, stored["dtype"])
    if "zone" in stored:
        return pd.DatetimeIndex(labels, tz="UTC").tz_convert(stored["zone"])
    return labels

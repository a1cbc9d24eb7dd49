"""Scale each series of a long frame by its own rows of a training frame."""

from typing import Any, cast

import numpy as np

from xpmetrics._calls.naive_scale import ScaledDefinition, lies_in_runs, scales_by_group
from xpmetrics._definitions.definition import Definition
from xpmetrics._inputs.frames import Table
from xpmetrics._inputs.long_frames import (
    Series,
    codes_among,
    column_names,
    numbers_of,
    series_of,
    with_columns,
)
from xpmetrics._typing import Array, NanPolicy


class History:
    """The training rows, with each series together and in its order of time."""

    def __init__(
        self,
        train: Any,
        names: tuple[str, str],  # of the columns of values and of time
        table: Table,
        groups: list[str],
        series: Series,
        nan_policy: NanPolicy,
    ) -> None:
        # A group such as a fold or a horizon shares the history of its series.
        keys = [name for name in groups if name in column_names("train", train)] or groups
        train = with_columns("train", train, [*names, *keys])
        self._series = series if keys == groups else series_of(table, keys)
        self._nan_policy = nan_policy
        self._scales: dict[tuple[Definition, int], Array] = {}
        self.values = numbers_of(train, names[0])
        self.codes, times = codes_among(train, keys, self._series), _times(train, names[1])
        if not (lies_in_runs(self.codes) and self._first_step_back(times) is None):
            order = np.lexsort((times, self.codes))
            self.codes, times = self.codes[order], times[order]
            self.values = (
                self.values.take(order) if hasattr(self.values, "take") else self.values[order]
            )
            if (at := self._first_step_back(times)) is not None:
                series_name = f" for the series {self._series.name(self.codes[at])}" if keys else ""
                raise ValueError(
                    f"train has {names[1]} = {times[at]} twice{series_name}. Drop the repeated "
                    "rows, or name in `groups` all the columns that tell its series apart."
                )

    def _first_step_back(self, times: Array) -> int | None:
        codes = self.codes
        faults = (times[1:] <= times[:-1]) & (codes[1:] == codes[:-1]) & (codes[1:] >= 0)
        return int(faults.argmax()) if faults.any() else None

    def scale_of_each_row(self, definition: Definition) -> Array:
        scaled = cast("ScaledDefinition", definition)
        key = (scaled.naive_error, scaled.season_length)
        if key not in self._scales:
            series = self._series
            table = scales_by_group(
                scaled,
                self.values,
                self.codes,
                len(series.first_rows),
                series.name,
                self._nan_policy,
            )
            self._scales[key] = table[series.codes]
        return self._scales[key]


def _times(train: Table, name: str) -> Array:
    column = train.get_column(name)
    if column.null_count():
        raise ValueError(f"The column {name!r} of train has nulls, so its rows have no order.")
    if hasattr(native := column.to_native(), "dt") and str(native.dtype).startswith("period"):
        return native.dt.start_time.to_numpy()
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
        raise TypeError(
            f"The column {name!r} of train has dtype {column.dtype}, whose order need not be that "
            "of time. Convert it to dates or numbers."
        )
    return column.to_numpy()

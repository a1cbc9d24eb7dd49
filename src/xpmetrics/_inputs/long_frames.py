"""Read the columns of a long frame, and number the series that its rows belong to."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from xpmetrics._inputs.containers import read_host
from xpmetrics._inputs.frames import Table, in_memory, is_dask_frame, is_from_frame_library
from xpmetrics._inputs.groups import encode, places_among, renumbered
from xpmetrics._typing import Array, ArrayLike

_PROBED_ROWS = 1000


def _as_frame(name: str, source: Any) -> Table:
    is_batch = is_from_frame_library(source) and type(source).__name__ == "RecordBatch"
    table = nw.from_native(in_memory(source) if is_batch else source, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.LazyFrame):
        raise TypeError(
            f"{name} must be a frame of pandas, Polars or Arrow, but is a {type(source).__name__}."
        )
    return table


def column_names(name: str, source: Any) -> list[str]:
    table = source if is_dask_frame(source) else _as_frame(name, source)
    return list(table.collect_schema() if isinstance(table, nw.LazyFrame) else table.columns)


def with_columns(name: str, source: Any, wanted: Iterable[str]) -> Table:
    """Return a frame in Narwhals that has these columns. Of a lazy one, only those are read."""
    names, wanted = column_names(name, source), list(dict.fromkeys(wanted))
    for column in wanted:
        if column not in names:
            raise ValueError(f"{name} has no column {column!r}. Its columns are {names!r:.300}.")
    table = _as_frame(name, source[wanted].compute() if is_dask_frame(source) else source)
    if isinstance(table, nw.LazyFrame):
        # Polars would take a name such as "^a$" for a pattern.
        table = table.select(nw.nth([names.index(column) for column in wanted])).collect()
    if not len(table):
        raise ValueError(f"{name} has no rows. Pass at least one sample.")
    return table


def numbers_of(table: Table, column: str) -> ArrayLike:
    """Return a column as an array, or as a series if an array would round its long integers."""
    wrapped = table.get_column(column)
    if wrapped.dtype.is_float():  # which holds no integers to search for
        return wrapped.to_numpy()
    series = wrapped.to_native()
    parts = read_host(f"The column {column!r}", series)
    return next(iter(parts.values())) if len(parts) == 1 else series


class Runs(NamedTuple):
    """Stretches of neighbouring rows with equal keys, so that each key is looked up only once."""

    starts: Array | None  # None if each row is taken by itself
    length: int

    @classmethod
    def of(cls, table: Table, keys: Sequence[str]) -> Runs:
        length = len(table)
        # Finding the runs pays only if there are many rows and few runs.
        if length <= 2 * _PROBED_ROWS or _changes(table, keys, _PROBED_ROWS).mean() > 0.5:
            return cls(None, length)
        return cls(np.flatnonzero(np.append(True, _changes(table, keys, length))), length)

    def of_column(self, column: Table) -> Table:
        return column if self.starts is None else column[self.starts]

    def for_each_row(self, values: Array) -> Array:
        if self.starts is None:
            return values
        return values.repeat(np.diff(self.starts, append=self.length))


def _changes(table: Table, keys: Sequence[str], length: int) -> Array:
    """Return whether each row but the first has other keys than the one before it."""
    changes = np.zeros(length - 1, bool)
    for key in keys:
        column = table.get_column(key)
        if table.implementation.is_pandas_like():  # which would pair the rows by their index
            values = column.to_native().array
            differs = values[1:length] != values[: length - 1]
            differs = (
                differs if type(differs) is np.ndarray else differs.to_numpy(bool, na_value=True)
            )
        else:
            unequal = column[1:length] != column[: length - 1]
            differs = (unequal.fill_null(True) if unequal.null_count() else unequal).to_numpy()
        changes |= differs
    return changes


class Series(NamedTuple):
    """The groups of a frame's rows, numbered in the order of their sorted keys."""

    codes: Array  # for each row; -1 where a key is null
    first_rows: Array  # for each group, a row that has its keys
    labels: list[Array]  # for each key column, its sorted distinct values, maybe as a series
    places: list[Array]  # for each key column, where each group's value is among those

    def name(self, group: int) -> str:
        keys = [own[int(at[group])] for own, at in zip(self.labels, self.places, strict=True)]
        return ", ".join([repr(str(key)) for key in keys]) or "of all rows"


def series_of(table: Table, keys: Sequence[str]) -> Series:
    if not keys:
        return Series(np.zeros(len(table), np.intp), np.zeros(1, np.intp), [], [])
    runs = Runs.of(table, keys)
    encoded = [_encoded(table, key, runs, len(keys) == 1) for key in keys]
    labels, places = [each for each, _ in encoded], [each for _, each in encoded]
    codes, count = _joint_codes(places, list(map(len, labels)))
    examples = np.zeros(count + 1, np.intp)  # the last takes the nulls
    examples[codes] = np.arange(len(codes))
    examples = examples[:-1]
    rows = examples if runs.starts is None else runs.starts[examples]
    return Series(runs.for_each_row(codes), rows, labels, [each[examples] for each in places])


def codes_among(table: Table, keys: Sequence[str], known: Series) -> Array:
    """Return each row's number among the series of another frame, or -1 if it is none of them."""
    if not keys:
        return np.zeros(len(table), np.intp)
    runs, places = Runs.of(table, keys), []
    for key, labels, theirs in zip(keys, known.labels, known.places, strict=True):
        own, codes = _encoded(table, key, runs, len(keys) == 1)
        among_known = places_among(np.asarray(own), np.asarray(labels))
        places.append(np.append(theirs, renumbered(among_known, codes)))
    codes, count = _joint_codes(places, list(map(len, known.labels)))
    groups = len(known.first_rows)
    numbers = np.full(count + 1, -1)
    numbers[codes[:groups]] = np.arange(groups)
    return runs.for_each_row(numbers[codes[groups:]])


def _encoded(table: Table, key: str, runs: Runs, is_only_key: bool) -> tuple[Array, Array]:
    column = runs.of_column(table.get_column(key))
    # Neighbouring runs differ, so sorted ones are the labels, and their text need not be hashed.
    are_distinct = is_only_key and runs.starts is not None
    if (
        are_distinct
        and column.dtype == nw.String
        and not column.null_count()
        and column.is_sorted()
    ):
        return column, np.arange(len(column))
    return encode(f"The column {key!r}", column.to_native())


def _joint_codes(places: list[Array], sizes: list[int]) -> tuple[Array, int]:
    """Number the combinations of several codes that occur, with -1 where any of them is -1."""
    codes, count = places[0], sizes[0]
    for more, size in zip(places[1:], sizes[1:], strict=True):
        is_null = (codes < 0) | (more < 0)
        labels, codes = encode("groups", np.ma.masked_array(codes * size + more, is_null))
        count = len(labels)
    return codes, count

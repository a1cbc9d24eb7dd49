"""Read frames and series through Narwhals, which is imported when the first one arrives."""

import sys
from math import prod
from typing import Any

from xpmetrics._typing import Array, ArrayLike

# A `narwhals.DataFrame` or `narwhals.Series`.
type Table = Any

_LIBRARIES = ("pandas", "polars", "pyarrow", "dask.dataframe", "modin", "cudf", "narwhals")
# Up to this many values, wrapping a frame in Narwhals costs more than scoring it.
_MAX_SMALL_SIZE = 2**16


def is_from_frame_library(source: ArrayLike) -> bool:
    for base in type(source).__mro__:  # noqa: SIM110 (faster than `any`, and runs on every batch)
        if base.__module__.startswith(_LIBRARIES):
            return True
    return False


def _is_pandas(source: ArrayLike) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(source, (pandas.Series, pandas.DataFrame))


def is_dask_frame(source: ArrayLike) -> bool:
    dask = sys.modules.get("dask.dataframe")
    return dask is not None and isinstance(source, dask.DataFrame | dask.Series | dask.Index)


def values_if_small(source: ArrayLike) -> Array | None:
    """Convert a small container without Narwhals, or return None.

    Only containers whose own `to_numpy` never turns dates into numbers take this shortcut.
    """
    polars = sys.modules.get("polars")
    is_safe = _is_pandas(source) or (polars is not None and isinstance(source, polars.Series))
    return source.to_numpy() if is_safe and prod(source.shape) <= _MAX_SMALL_SIZE else None


def in_memory(source: ArrayLike) -> ArrayLike:
    """Compute a lazy frame or series, and convert Arrow's batches and arrays for Narwhals."""
    if not is_from_frame_library(source) or _is_pandas(source):
        return source
    import narwhals as nw

    if isinstance(source, nw.DataFrame | nw.LazyFrame | nw.Series):
        source = source.to_native()
    if is_dask_frame(source):
        return source.compute()
    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(source, arrow.RecordBatch):
        return arrow.table(source)
    if arrow and isinstance(source, arrow.Array):
        return arrow.chunked_array([source])
    return source.collect() if nw.dependencies.is_polars_lazyframe(source) else source


def as_table(source: ArrayLike) -> Table | None:
    """Return a frame or series in Narwhals, or None for anything else."""
    if not is_from_frame_library(source):
        return None
    import narwhals as nw

    source = in_memory(source)
    if nw.dependencies.is_pandas_like_dataframe(source) and not source.columns.is_unique:
        source = source.set_axis(range(source.shape[1]), axis=1)  # Narwhals needs distinct names
    table = nw.from_native(source, pass_through=True, allow_series=True)
    return None if table is source else table


def is_series(table: Table) -> bool:
    return isinstance(table, sys.modules["narwhals"].Series)


def columns_of(table: Table) -> list[Table]:
    return [table] if is_series(table) else list(table.iter_columns())


def dtypes_of(table: Table) -> list[Any]:
    return [table.dtype] if is_series(table) else table.schema.dtypes()


def is_pandas_extension(source: ArrayLike) -> bool:
    """Tell a pandas series, index or array whose dtype is not one of NumPy's."""
    pandas = sys.modules.get("pandas")
    return (
        pandas is not None
        and isinstance(source, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray)
        and isinstance(source.dtype, pandas.api.extensions.ExtensionDtype)
    )


def ordered_categories(series: Table) -> list[Any] | None:
    nw = sys.modules["narwhals"]
    if series.dtype == nw.Enum:
        return list(series.dtype.categories)
    native = series.to_native()
    if nw.dependencies.is_pyarrow_chunked_array(native) and getattr(native.type, "ordered", False):
        return list(native.combine_chunks().dictionary.to_pylist())
    return None


def labels_by_axis(source: ArrayLike) -> list[Array | None]:
    """Return the index and the column names. An axis without labels has None."""
    if not is_from_frame_library(source):
        return []
    source = in_memory(source)
    if _is_pandas(source):
        return list(source.axes)
    import narwhals as nw

    if nw.dependencies.is_polars_series(source) or (table := as_table(source)) is None:
        return []
    index = nw.maybe_get_index(table)
    return [index] if is_series(table) else [index, table.columns]

"""Read lists, frames and other host containers as NumPy arrays."""

import sys
from collections.abc import Iterable
from itertools import chain
from numbers import Complex, Integral, Number, Real
from typing import Any

import numpy as np

from xpmetrics._inputs import frames
from xpmetrics._inputs.names import GROUPS, LOW, MISSING, is_prediction
from xpmetrics._inputs.units import is_dataset, unit_of, without_unit
from xpmetrics._typing import Array, ArrayLike, Arrays, Shape

LARGEST_EXACT_INTEGER = 2**53
# NumPy has no bfloat16, so a NumPy view of such a tensor has this dtype until it is converted.
BFLOAT16_BITS = np.dtype([("bfloat16 bits", np.uint16)])
NULL_TYPES = {"NoneType", "NAType", "MaskedConstant"}
_KINDS = {"c": "complex numbers", "M": "dates", "m": "time spans", **dict.fromkeys("STU", "text")}
_ADVICE_FOR_TIMES = (
    "Convert it to numbers of one unit, as with `.dt.total_seconds()`. From dates, subtract a "
    "common start first."
)


def not_real(name: str, found: object, is_time: bool = False) -> TypeError:
    advice = _ADVICE_FOR_TIMES if is_time else "Convert it to floats first."
    if name == GROUPS:
        advice = "With `num_groups`, turn the labels into codes from 0, the same in every batch."
    return TypeError(f"{name} must hold real numbers, but holds {found}. {advice}")


def shape_of(source: ArrayLike) -> Shape:
    # Arrays skip the search for frames, which `torch.compile` cannot follow in PyTorch 2.11.
    if not (hasattr(source, "__dlpack__") and hasattr(source, "shape")):
        source = frames.in_memory(source)
    return tuple(source.shape if hasattr(source, "shape") else np.shape(source))


def data_shape(arguments: dict[str, ArrayLike]) -> Shape:
    """Return the shape of y_true or a prediction, whichever lacks any extra last axis."""
    sides = [name for name in ("y_true", *filter(is_prediction, arguments)) if name in arguments]
    return min([shape_of(arguments[name]) for name in sides], key=len, default=())


def read_host(name: str, source: ArrayLike) -> Arrays:
    """Return `source` as an array of real numbers, with a MISSING or LOW array if it needs one."""
    source = without_unit(source)
    few = frames.values_if_small(source)
    if few is not None and few.dtype.kind in "fiub" and not _may_hold_rounded_integers(few):
        return {name: few}
    if (table := frames.as_table(source)) is not None:
        return _read_table(name, table)
    array = _as_numpy(name, source)
    arrays = {name: _as_real(name, np.asarray(array))}
    # NumPy loads `ma` on first use, and until then nothing can be masked.
    if "numpy.ma" in sys.modules:
        hidden = _numpy_mask(source if isinstance(source, list | tuple) else array, array.ndim)
        arrays |= {} if hidden is None else {name + MISSING: hidden}
    declared = getattr(source, "dtype", None)
    if getattr(declared, "kind", None) != "f" and _may_hold_rounded_integers(arrays[name]):
        items = np.array(source, dtype=object)
        arrays[name + LOW] = _integer_remainders(items.flat, arrays[name])
    return arrays


def _read_table(name: str, table: frames.Table) -> Arrays:
    dtypes = frames.dtypes_of(table)
    for dtype in dtypes:
        if dtype.is_temporal():  # beside a column of numbers, Polars would convert it to one
            raise not_real(name, f"dates or time spans (dtype {dtype})", is_time=True)
    values = _as_real(name, table.to_numpy())
    if all([dtype.is_float() for dtype in dtypes]) or not _may_hold_rounded_integers(values):
        return {name: values}
    rows = zip(*[column.to_list() for column in frames.columns_of(table)], strict=True)
    return {name: values, name + LOW: _integer_remainders(chain.from_iterable(rows), values)}


def _as_real(name: str, values: Array) -> Array:
    if values.dtype == object:
        return _objects_to_floats(name, values)
    if not _is_real(values.dtype):
        found = f"{_KINDS.get(values.dtype.kind, 'records')} (dtype {values.dtype})"
        raise not_real(name, found, is_time=values.dtype.kind in "mM")
    return values


def _numpy_mask(source: ArrayLike, rank: int) -> Array | None:
    """Return the mask of a masked array, or of the masked arrays in a list."""
    if not isinstance(source, list | tuple):
        mask = np.ma.getmask(np.asanyarray(source))
        return None if mask is np.ma.nomask else mask
    if rank < 2 or (rank == 2 and set(map(type, source)) <= {list, tuple, np.ndarray}):
        return None
    masks = [_numpy_mask(row, rank - 1) for row in source]
    if (example := next((mask for mask in masks if mask is not None), None)) is None:
        return None
    return np.stack([np.zeros_like(example) if mask is None else mask for mask in masks])


def _is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "fiub" or dtype == BFLOAT16_BITS or np.can_cast(dtype, np.float32)


def _as_numpy(name: str, source: ArrayLike) -> Array:
    first: Any = source[0] if isinstance(source, list | tuple) and source else None
    if hasattr(first, "__dlpack__") and not isinstance(first, np.ndarray) and first.ndim:
        raise ValueError(
            f"{name} is a list of tensors, which may be batches or rows. Join it with "
            "`concatenate` for batches or `stack` for rows. For the members of an ensemble or the "
            "ends of an interval, use `stack(..., -1)`."
        )
    if isinstance(source, list | tuple) and unit_of(first) is not None:
        raise ValueError(f"{name} is a list of quantities. Join them in one, with one unit.")
    if is_dataset(source):
        raise TypeError(
            f"{name} is a Dataset, but one array is needed here. Choose one of its variables. "
            "An Accumulator takes Datasets if `axis` names their dimensions."
        )
    try:
        values = np.asanyarray(source)  # which keeps the mask of a netCDF variable
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{name} cannot be read as one array: {error} "
            "Give rows of equal length (pad them and pass `mask`), and join a list of "
            "tensors with `stack` or `concatenate`."
        ) from error
    if values.dtype == object and values.ndim == 0 and not isinstance(source, Number):
        raise TypeError(
            f"{name} must be a dense array, list, Series or frame, "
            f"but is a {type(source).__name__}. Convert it to one of those."
        )
    return values


def _objects_to_floats(name: str, objects: Array) -> Array:
    nulls = set()
    for kind in set(map(type, objects.flat)):
        is_complex = issubclass(kind, Complex) and not issubclass(kind, Real)
        if kind.__name__ in NULL_TYPES:
            nulls.add(kind)
        elif is_complex or not issubclass(kind, Number | np.bool_):
            example = next(item for item in objects.flat if type(item) is kind)
            found = "text" if issubclass(kind, str | bytes) else f"a {kind.__name__}"
            raise not_real(name, f"{found} ({example!r:.40})")
    if nulls:
        filled = [np.nan if type(item) in nulls else item for item in objects.flat]
        return np.array(filled, dtype=np.float64).reshape(objects.shape)
    return objects.astype(np.float64)


def _may_hold_rounded_integers(values: Array) -> bool:
    """Integers beside nulls or floats reach NumPy as float64, which rounds long timestamps."""
    return values.dtype == np.float64 and bool((np.abs(values) >= LARGEST_EXACT_INTEGER).any())


def _integer_remainders(items: Iterable[Any], values: Array) -> Array:
    remainders = [
        int(item) - int(rounded) if isinstance(item, Integral) else 0
        for item, rounded in zip(items, values.flat, strict=True)
    ]
    return np.array(remainders, dtype=np.float64).reshape(values.shape)

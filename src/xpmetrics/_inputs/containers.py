"""Read lists, frames and other host containers as NumPy arrays."""

import sys
from numbers import Complex, Integral, Number, Real
from typing import Any

import numpy as np

from xpmetrics._inputs.names import LOW, MISSING
from xpmetrics._typing import Array, ArrayLike, Arrays

LARGEST_EXACT_INTEGER = 2**53
# NumPy has no bfloat16, so a view of such a tensor has this dtype until a block is widened.
BFLOAT16_BITS = np.dtype([("bfloat16 bits", np.uint16)])
NULL_TYPES = {"NoneType", "NAType", "MaskedConstant"}
_KINDS = {"c": "complex numbers", "M": "dates", "m": "time spans", **dict.fromkeys("STU", "text")}


def not_real(name: str, found: object) -> TypeError:
    return TypeError(
        f"{name} must hold real numbers, but holds {found}. Convert it to floats first."
    )


def read_host(name: str, source: ArrayLike) -> Arrays:
    """Return `source` as an array of real numbers, with any companions it needs."""
    values = _as_numpy(name, source)
    arrays = {}
    # NumPy loads `ma` on first use, and until then nothing can be masked.
    if "numpy.ma" in sys.modules and (hidden := _hidden(source, values.ndim)) is not None:
        arrays[name + MISSING] = hidden
    if values.dtype == object:
        values = _objects_to_floats(name, values)
    elif not _is_real(values.dtype):
        raise not_real(name, f"{_KINDS.get(values.dtype.kind, 'records')} (dtype {values.dtype})")
    if values.dtype == np.float64 and _may_hold_rounded_integers(source, values):
        arrays[name + LOW] = _integer_remainders(source, values)
    return {name: values, **arrays}


def _hidden(source: ArrayLike, rank: int) -> Array | None:
    """Return the mask of a masked array, or of the masked arrays in a list."""
    if isinstance(source, np.ma.MaskedArray):
        return None if source.mask is np.ma.nomask else source.mask
    if rank < 2 or not isinstance(source, list | tuple):
        return None
    if rank == 2 and not any(
        issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, source))
    ):
        return None
    masks = [_hidden(row, rank - 1) for row in source]
    if (example := next((mask for mask in masks if mask is not None), None)) is None:
        return None
    return np.stack([np.zeros_like(example) if mask is None else mask for mask in masks])


def _is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "fiub" or dtype == BFLOAT16_BITS or np.can_cast(dtype, np.float32)


def _as_numpy(name: str, source: ArrayLike) -> Array:
    first: Any = source[0] if isinstance(source, list | tuple) and source else None
    if hasattr(first, "__dlpack__") and not isinstance(first, np.ndarray) and first.ndim:
        raise ValueError(
            f"{name} is a list of tensors, which may be batches or rows. "
            "Join it with `concatenate` for batches or `stack` for rows."
        )
    try:
        values = np.asarray(source)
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


def _may_hold_rounded_integers(source: ArrayLike, values: Array) -> bool:
    """Integers beside nulls or floats reach NumPy as float64, which rounds long timestamps."""
    declared = source.dtypes if hasattr(source, "columns") else [getattr(source, "dtype", object)]
    if all(dtype == np.float64 or str(dtype).lower().startswith("float") for dtype in declared):
        return False
    return bool(np.any(np.abs(values) >= LARGEST_EXACT_INTEGER))


def _integer_remainders(source: ArrayLike, values: Array) -> Array:
    if hasattr(source, "columns"):
        columns = [source[label] for label in source.columns]
        return np.stack(list(map(_integer_remainders, columns, values.T)), axis=1)
    items = np.array(source.to_list() if hasattr(source, "to_list") else source, dtype=object)
    remainders = [
        int(item) - int(rounded) if isinstance(item, Integral) else 0
        for item, rounded in zip(items.flat, values.flat, strict=True)
    ]
    return np.array(remainders, dtype=np.float64).reshape(values.shape)

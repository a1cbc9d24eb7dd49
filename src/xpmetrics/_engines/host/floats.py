"""Prepare host data to join another library without losing digits."""

import numpy as np

from xpmetrics._definitions.plan import Inputs, Plan, pooled_if_equivalent
from xpmetrics._inputs.containers import LARGEST_EXACT_INTEGER
from xpmetrics._inputs.names import GROUPS, LOW, MASK, MISSING, WEIGHT
from xpmetrics._statistics.pairs import Number, Pair, high, split_floats, split_integers
from xpmetrics._typing import Array, Arrays, DType


def is_float32_or_less(dtype: DType) -> bool:
    # Extension types such as bfloat16 have the kind "V".
    return bool(dtype.kind in "fV" and dtype.itemsize <= 4)


def as_scored(plan: Plan, inputs: Inputs) -> tuple[Plan, bool]:
    """Return the plan, pooled if that is safe, and whether the data is at most float32."""
    gives_float32 = all(
        [is_float32_or_less(d) for key, d, _ in inputs if key in ("y_true", "y_pred")]
    )
    return pooled_if_equivalent(plan, inputs) if gives_float32 else plan, gives_float32


def can_upcast_to_float64(dtypes: dict[str, DType]) -> bool:
    """Tell whether all numeric arrays are at most float32, so that float64 has digits to spare."""
    numbers = [dtype for key, dtype in dtypes.items() if key not in (GROUPS, MASK)]
    return all([is_float32_or_less(dtype) or dtype.kind == "b" for dtype in numbers])


def exact_floats(array: Array, dtype: DType) -> Number:
    """Convert to `dtype`, as a pair if one float cannot hold the values."""
    found, size = array.dtype, np.dtype(dtype).itemsize
    if found.itemsize > size and found.kind == "f":
        return split_floats(np, array, dtype)
    if found.itemsize >= size and found.kind in "iu":
        largest = LARGEST_EXACT_INTEGER if size == 8 else 2**24
        if array.max() > largest or array.min() < -largest:
            return split_integers(np, array, dtype)
    return array.astype(dtype, copy=False)


@np.errstate(all="ignore")
def portable(key: str, arrays: Arrays, widest: DType) -> Arrays:
    """Return one host argument as booleans or floats that any library takes."""
    array = arrays[key]
    if key.endswith(MISSING) or (key == MASK and array.dtype == bool):
        return {key: array}
    dtype = np.float32 if is_float32_or_less(array.dtype) else widest
    if key in (WEIGHT, MASK, GROUPS):
        rounded = array.astype(dtype, copy=False)
        if key == WEIGHT and rounded.itemsize < array.itemsize and (rounded != array).any():
            return {key: rounded, key + LOW: (array - rounded).astype(dtype)}
        return {key: rounded}
    number = exact_floats(array, dtype)
    if key + LOW in arrays:
        # Such integers have more than 53 bits, which two float32 cannot hold.
        low = arrays[key + LOW]
        if dtype == np.float32:
            low = np.where(np.abs(array) > 2.0**48, np.nan, number.low).astype(dtype)
        number = Pair(high(number), low)
    return {key: number.high, key + LOW: number.low} if isinstance(number, Pair) else {key: number}

"""Work out which samples count, and keep the rest out of all arithmetic."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from xpmetrics._inputs.names import COUNTED_MEMBERS, GROUPS, LOW, MASK, MISSING, WEIGHT
from xpmetrics._statistics.pairs import Number, Pair, high, map_parts
from xpmetrics._typing import Array, Arrays, DType, Namespace, NanPolicy, Shape


class Samples(NamedTuple):
    """A call's arrays in one floating dtype, all broadcasting to the shape of `y_true`.

    Only `y_pred` and its companions may have one more axis, for the members of an ensemble.
    """

    columns: dict[str, Number]  # y_true, y_pred and the metrics' own arrays
    weight: Array | None
    mask: Array | None
    missing: list[Array]
    groups: Array = None  # in any dtype
    has_rounded_weights: bool = False
    rank: int | None = None  # of the samples, if it is not that of `y_true`

    def shape(self) -> Shape:
        return tuple(high(self.columns["y_true"]).shape)[: self.rank]


def sort_by_role(
    xp: Namespace,
    arrays: Arrays,
    dtype: DType,
    as_number: Callable[[Array, DType], Number],
    as_factor: Callable[[Array, DType], Array],
) -> Samples:
    """Convert the columns with `as_number`, and the weight and mask with `as_factor`."""
    columns, weight, mask, missing = {}, None, None, []
    for key, array in arrays.items():
        if key == WEIGHT:
            weight = as_factor(array, dtype)
        elif key == MASK:
            mask = array if array.dtype == xp.bool else as_factor(array, dtype)
        elif key == GROUPS:
            continue
        elif key.endswith(MISSING):
            missing.append(array)
        elif key + LOW in arrays:
            columns[key] = Pair(array, arrays[key + LOW])
        elif not key.endswith(LOW):
            columns[key] = as_number(array, dtype)
    return Samples(columns, weight, mask, missing, arrays.get(GROUPS), WEIGHT + LOW in arrays)


def any_member(xp: Namespace, condition: Array, rank: int) -> Array:
    return xp.any(condition, axis=-1) if condition.ndim > rank else condition


def find_present(
    xp: Namespace, samples: Samples, nan_policy: NanPolicy, fewest_members: int = 0
) -> Array | None:
    """Return where samples count, or None if nothing can rule one out.

    With `fewest_members`, "omit" keeps a sample that has at least that many members that are not
    NaN.
    """
    rank = len(samples.shape())
    tests = [xp.logical_not(any_member(xp, missing, rank)) for missing in samples.missing]
    if samples.mask is not None:
        tests.append(samples.mask if samples.mask.dtype == xp.bool else samples.mask != 0)
    if samples.weight is not None:
        tests.append(samples.weight != 0)
    omitted = [samples.columns["y_true"]] if nan_policy == "omit_target" else []
    if nan_policy == "omit":
        columns = dict(samples.columns)
        if fewest_members:
            members = high(columns.pop("y_pred"))
            tests.append(xp.sum(_is_number(xp, members), axis=-1) >= fewest_members)
        omitted = [*columns.values(), samples.weight, _float_codes(xp, samples)]
    for values in omitted:
        if values is not None:
            tests.append(xp.logical_not(any_member(xp, xp.isnan(high(values)), rank)))
    present = None
    for test in tests:
        present = test if present is None else present & test
    return present


def _is_number(xp: Namespace, values: Array) -> Array:
    return xp.astype(values == values, values.dtype)


def _float_codes(xp: Namespace, samples: Samples) -> Array | None:
    codes = samples.groups
    return codes if codes is not None and codes.dtype in (xp.float32, xp.float64) else None


def invalid_selections(xp: Namespace, samples: Samples) -> Iterator[tuple[str, Array]]:
    """Yield where the weight and the mask hold values that they must not."""
    if samples.weight is not None:
        yield WEIGHT, (samples.weight < 0) | xp.isinf(samples.weight)
    if samples.mask is not None and samples.mask.dtype != xp.bool:
        yield MASK, (samples.mask != 0) & (samples.mask != 1)


def invalid_codes(xp: Namespace, codes: Array, groups: int) -> Array:
    if codes.dtype == xp.bool:
        codes = xp.astype(codes, xp.uint8)
    if xp.isdtype(codes.dtype, "integral"):
        # Clamp the last code to the dtype's range, where a larger number would wrap around.
        last = min(groups - 1, xp.iinfo(codes.dtype).max)
        return (codes < 0) | (codes > last)
    codes = codes if codes.dtype == xp.float64 else xp.astype(codes, xp.float32)
    return (codes < 0) | (codes > groups - 1) | (codes != xp.floor(codes))


def screen(
    xp: Namespace, samples: Samples, nan_policy: NanPolicy, fewest_members: int = 0
) -> tuple[dict[str, Number], Array | None]:
    """Return the columns and one weight, both 0 at absent samples. Invalid weights are NaN."""
    present = find_present(xp, samples, nan_policy, fewest_members)
    if present is None:
        return samples.columns, None

    def clear(values: Array) -> Array:
        return xp.where(present[..., None] if values.ndim > present.ndim else present, values, 0.0)

    columns = {name: map_parts(clear, column) for name, column in samples.columns.items()}
    if fewest_members and nan_policy == "omit":
        counted = columns[COUNTED_MEMBERS] = _is_number(xp, high(columns["y_pred"]))
        columns["y_pred"] = map_parts(lambda p: xp.where(counted != 0, p, 0.0), columns["y_pred"])
    y_true = high(columns["y_true"])
    weight = xp.astype(present, y_true.dtype) if samples.weight is None else clear(samples.weight)
    for _, invalid in invalid_selections(xp, samples):
        weight = xp.where(invalid & present, xp.nan, weight)
    return columns, xp.broadcast_to(weight, samples.shape())

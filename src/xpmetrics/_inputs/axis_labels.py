"""The labels along one axis of a container, and whether two sets of them may be paired."""

from typing import Any, NamedTuple

import numpy as np

from xpmetrics._inputs import frames
from xpmetrics._inputs.units import is_xarray
from xpmetrics._typing import Array, ArrayLike


class AxisLabels(NamedTuple):
    values: Any  # a pandas index, an array or a list; None if the axis has no labels
    length: int | None  # None if it is not to be compared with other axes
    dimension: str | None = None  # its name in xarray
    is_coordinate: bool = False  # whether it is from xarray, whose labels must always agree
    levels: tuple[str, ...] = ()  # the names of the levels of a MultiIndex


def labels_of(source: ArrayLike) -> list[AxisLabels]:
    """Return the labels of each axis, or nothing for a plain array."""
    if not is_xarray(source):
        return [_labels(values) for values in frames.labels_by_axis(source)]
    indexes = getattr(source, "indexes", {})
    return [
        # xarray calls an unnamed axis after its position, which says nothing of its meaning.
        _labels(indexes.get(name))._replace(
            length=length, dimension=None if name == f"dim_{i}" else str(name), is_coordinate=True
        )
        for i, (name, length) in enumerate(source.sizes.items())
    ]


def _labels(values: Any) -> AxisLabels:
    levels = tuple(map(str, values.names)) if getattr(values, "nlevels", 1) > 1 else ()
    return AxisLabels(values, None if values is None else len(values), levels=levels)


def disagreement(a: AxisLabels, b: AxisLabels) -> str | None:
    """Describe a difference that makes pairing two axes by position unsafe, or return None.

    The caller puts the name of the axis in place of the `{}` in the text.
    """
    if a.length != b.length or not a.length:  # they broadcast, or their shapes are refused
        return None
    if a.levels != b.levels and sorted(a.levels) == sorted(b.levels):
        return f"the index levels on {{}} in different orders ({a.levels} and {b.levels})"
    if a.values is None or b.values is None:
        are_two_names = a.dimension and b.dimension and a.dimension != b.dimension
        names = f"{a.dimension!r} and {b.dimension!r}"
        return f"different dimension names on {{}} ({names})" if are_two_names else None
    a, b = _made_comparable(a, b)
    at = first_difference(a.values, b.values)
    if at is None or _are_unrelated(a, b):
        return None
    ours, theirs = ([str(label) for label in each.values[at : at + 3]] for each in (a, b))
    # Only short axes are checked for a reordering, because building large sets is slow.
    is_reordered = len(a.values) <= 10_000 and set(a.values) == set(b.values)
    what = "the same labels on {} in different orders" if is_reordered else "different labels on {}"
    return f"{what} (from position {at}: {ours} and {theirs})"


def _made_comparable(a: AxisLabels, b: AxisLabels) -> tuple[AxisLabels, AxisLabels]:
    """Convert two pandas indexes to text if their types differ too much for labels to be equal."""
    pair = (a.values, b.values)
    if not all([getattr(index, "nlevels", 0) == 1 for index in pair]) or pair[0] is pair[1]:
        return a, b
    zones = [getattr(index, "tz", None) is not None for index in pair]
    kinds = {index.dtype.kind for index in pair}
    is_alike = a.values.dtype == b.values.dtype or kinds <= set("iuf") or kinds in ({"M"}, {"m"})
    if is_alike and zones[0] == zones[1]:
        return a, b
    ours, theirs = (
        (index.tz_localize(None) if has_zone else index).astype(str)
        for index, has_zone in zip(pair, zones, strict=True)
    )
    is_default_index = [
        index.dtype.kind in "iu" and _counts_from_zero(np.asarray(index)) for index in pair
    ]
    return (a, b) if any(is_default_index) else (a._replace(values=ours), b._replace(values=theirs))


def first_difference(a: Any, b: Any) -> int | None:
    """Return the first position at which equally many labels differ, if there is one."""
    if a is b or (hasattr(a, "equals") and hasattr(b, "equals") and a.equals(b)):
        return None
    x, y = _as_array(a), _as_array(b)
    kinds = {x.dtype.kind, y.dtype.kind}
    if kinds <= set("iuf") and "f" in kinds:
        differs = _differ_beyond_rounding(x.astype(np.float64), y.astype(np.float64))
    elif kinds <= set("iu") or kinds in ({"M"}, {"m"}):
        differs = (x != y) & ((x == x) | (y == y))
    else:
        return next((i for i, pair in enumerate(zip(a, b, strict=True)) if _differ(*pair)), None)
    return int(differs.argmax()) if differs.any() else None


def _as_array(labels: Any) -> Array:
    return np.fromiter(labels, object) if isinstance(labels, list) else np.asarray(labels)


def _differ(a: Any, b: Any) -> bool:
    # Nulls equal nothing, not even themselves, and pandas' NA has no truth value.
    return type(unequal := a != b) not in (bool, np.bool_) or (unequal and str(a) != str(b))


@np.errstate(invalid="ignore", over="ignore")
def _differ_beyond_rounding(x: Array, y: Array) -> Array:
    """Tell which labels differ by more than float32 rounding.

    The tolerance is at most a quarter of the gap to a neighbour, so a shift by one step is found.
    """
    rounding = np.finfo(np.float32).eps * np.abs(x[np.isfinite(x)]).max(initial=0)
    steps = np.abs(np.diff(x))
    steps = np.concatenate([[np.inf], np.where(steps > 0, steps, np.inf), [np.inf]])
    allowed = np.minimum(rounding, np.minimum(steps[:-1], steps[1:]) / 4)
    return ~((np.abs(x - y) <= allowed) | (x == y) | (np.isnan(x) & np.isnan(y)))


def _are_unrelated(a: AxisLabels, b: AxisLabels) -> bool:
    """Tell whether two differing sets of labels say nothing about how the values pair up.

    That is so if one is a default index 0, 1, 2, ... and the other is no shuffle of it, or if two
    frames share no label. Coordinates of xarray always have to agree.
    """
    x, y = _as_array(a.values), _as_array(b.values)
    for labels, own, other in ((a, x, y), (b, y, x)):
        if not labels.is_coordinate and own.dtype.kind in "iu" and _counts_from_zero(own):
            may_be_shuffled = other.dtype.kind in "iuf" and other.max() == len(other) - 1
            return not (may_be_shuffled and _counts_from_zero(np.sort(other)))
    if a.is_coordinate or b.is_coordinate:
        return False
    if x.dtype == y.dtype and x.dtype.kind in "iufMm":
        return not np.isin(x, y).any()
    return set(a.values).isdisjoint(b.values)


def _counts_from_zero(labels: Array) -> bool:
    return bool(labels[0] == 0) and np.array_equal(labels, np.arange(len(labels)))

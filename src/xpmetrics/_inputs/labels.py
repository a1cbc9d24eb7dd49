"""Refuse labelled data that pairing by position would get wrong."""

from itertools import combinations
from typing import Any

from xpmetrics._inputs.names import BASELINE, MULTIOUTPUT
from xpmetrics._typing import ArrayLike

# These may have the outputs' shape, and then line up with the last axes.
_PER_OUTPUT = (BASELINE, MULTIOUTPUT)


def check_label_order(arguments: dict[str, ArrayLike]) -> None:
    """Raise if two arguments carry the same labels in different orders."""
    rank = len(
        getattr(arguments.get("y_true"), "shape", getattr(arguments.get("y_pred"), "shape", ()))
    )
    labelled = {}
    for name, source in arguments.items():
        if axes := _labels_by_axis(source):
            first = max(rank - len(axes), 0) if name.startswith(_PER_OUTPUT) else 0
            labelled[name] = {f"labels on axis {first + i}": axis for i, axis in enumerate(axes)}
            labelled[name]["dimension names"] = source.dims if _is_xarray(source) else ()

    for (name, labels), (other_name, other_labels) in combinations(labelled.items(), 2):
        for what, ours in labels.items():
            if _is_reordering(ours, theirs := other_labels.get(what, ())):
                raise ValueError(
                    f"{name} and {other_name} have the same {what} in different orders "
                    f"(starting {list(ours[:3])} and {list(theirs[:3])}), and values are paired "
                    "by position. Put them in one order (`reindex_like`, `select` or "
                    "`transpose`), or pass `.to_numpy()` if the positions are right."
                )


def _is_xarray(source: ArrayLike) -> bool:
    return hasattr(type(source), "dims")


def _labels_by_axis(source: ArrayLike) -> list[Any]:
    # Asking the type avoids frames, which answer any attribute that names a column.
    if _is_xarray(source):
        return [source.indexes.get(dim, ()) for dim in source.dims]
    if hasattr(type(source), "axes"):  # pandas
        return list(source.axes)
    if hasattr(type(source), "columns"):  # Polars
        return [(), source.columns]
    return []


def _is_reordering(a: Any, b: Any) -> bool:
    if len(a) != len(b) or len(a) < 2:
        return False
    same_order = a.equals(b) if type(a) is type(b) and hasattr(a, "equals") else list(a) == list(b)
    # Trying the ends first spares most unrelated labels the sets.
    return not same_order and a[0] in b and a[-1] in b and set(a) == set(b)

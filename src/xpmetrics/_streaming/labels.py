"""The labels that a stream remembers, to notice when a later batch has other outputs."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from xpmetrics._inputs.axis_labels import AxisLabels
from xpmetrics._inputs.labels import LabelsByAxis, check_pair, check_units, placed_labels, units_of
from xpmetrics._typing import ArrayLike, Axis

# Each distinct labelling so far, as the JSON that docs/checkpoints.md describes.
type Labels = tuple[str, ...]

# Batches with unrelated labels may keep coming, so a limit keeps the memory from growing.
_MAX_REMEMBERED = 16


def labels_of_batch(arguments: dict[str, ArrayLike], axis: Axis, outputs: list[int]) -> Labels:
    """Return the labels on the axes `outputs`, all dimension names, and the unit."""
    found: list[dict[str, Any]] = [{"unit": unit} for unit in units_of(arguments).values()]
    for placed in placed_labels(arguments, axis).values():
        axes = {
            i: labels if i in outputs else AxisLabels(None, None, labels.dimension)
            for i, labels in placed.items()
        }
        found.append(_described(axes))
    return tuple(dict.fromkeys([json.dumps(each, sort_keys=True) for each in found if each]))


def _described(axes: LabelsByAxis) -> dict[str, Any]:
    return {
        str(i): labels._asdict()
        | {"values": None if labels.values is None else [str(label) for label in labels.values]}
        for i, labels in axes.items()
        if labels.dimension or labels.values is not None
    }


def from_version_2(stored: dict[str, list[str]]) -> Labels:
    """Convert the labels of a checkpoint of version 1 or 2."""
    names = stored.get("dimension names", [])
    axes = {i: AxisLabels(None, None, n) for i, n in enumerate(names) if n != f"dim_{i}"}
    for key, values in stored.items():
        if key.startswith("labels on axis "):
            i = int(key.rpartition(" ")[2])
            axes[i] = AxisLabels(values, len(values), (i in axes and names[i]) or None, bool(names))
    return (json.dumps(_described(axes), sort_keys=True),) if axes else ()


def join_labels(earlier: Labels, later: Labels, newcomer: str = "This batch") -> Labels:
    """Return the labels of both, or raise if they disagree."""
    new = tuple([each for each in later if each not in earlier])
    for ours in new:
        for theirs in earlier:
            _check(f"{newcomer} and earlier samples", ours, theirs)
    joined = earlier + new
    half = _MAX_REMEMBERED // 2
    return joined if len(joined) <= _MAX_REMEMBERED else joined[:half] + joined[-half:]


@lru_cache(maxsize=256)
def _check(pair: str, ours: str, theirs: str) -> None:
    a, b = json.loads(ours), json.loads(theirs)
    if "unit" in a and "unit" in b:
        check_units(pair, a["unit"], b["unit"])
    elif "unit" not in a and "unit" not in b:
        check_pair(pair, _placed(a), _placed(b))


def _placed(described: dict[str, Any]) -> LabelsByAxis:
    return {
        int(i): AxisLabels(**fields | {"values": _with_numbers(fields["values"])})
        for i, fields in described.items()
    }


def _with_numbers(texts: list[str] | None) -> Any:
    """Read numeric labels as numbers again, so that they compare as in a single call."""
    for dtype in (np.int64, np.float64) if texts else ():
        with suppress(ValueError, OverflowError):
            return np.array(texts).astype(dtype)
    return texts

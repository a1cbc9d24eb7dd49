"""A picture of scores with their intervals."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._inference.bootstrap import Interval
from xpmetrics._inference.compare import Comparison
from xpmetrics._inference.delivery import on_host
from xpmetrics._inference.shares import R2Shares
from xpmetrics._typing import Array, Score
from xpmetrics.plot import _drawing as draw
from xpmetrics.plot._drawing import Axes

# More names than this would overlap, in a figure made for them and in given axes.
_MOST_LABELS, _MOST_IN_GIVEN_AXES = 200, 40


class _Row(NamedTuple):
    name: str
    estimate: float
    low: float
    high: float


def scores(
    results: Mapping[Any, Interval | Comparison | Score] | R2Shares,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a row for each group, model or predictor, from the top down.

    `results` maps a name to a result of `bootstrap` or `compare`, or to a plain score. It may also
    be the result of `r2_shares`, which is drawn from the largest share down. `label` names the
    axis. Comparisons and shares get a line at 0.
    """
    if isinstance(results, R2Shares):
        table, usual_label, marks_zero = _rows_of_shares(results), "Share of R²", True
    else:
        results = dict(results.items()) if hasattr(results, "items") else {}  # also from a Series
        table = [_Row(_name(*item), *_ends(*item)) for item in results.items()]
        usual_label = "Score"
        marks_zero = any(isinstance(result, Comparison) for result in results.values())
    if not table:
        raise TypeError(
            "results must be a dict from names to scores or results of `bootstrap`, or the result "
            "of `r2_shares`."
        )
    names, estimates, lows, highs = zip(*table, strict=True)
    rows = np.arange(len(table))
    is_new, ax = ax is None, draw.axes_or_new(ax)
    if is_new:
        ax.figure.set_figheight(1.2 + 0.25 * min(len(rows) + 1, _MOST_LABELS))
    most = _MOST_LABELS if is_new else _MOST_IN_GIVEN_AXES
    is_crowded = len(rows) > most
    ax.hlines(rows, lows, highs, color=draw.POINTS, linewidth=0.7 if is_crowded else 2)
    ax.plot(estimates, rows, "o", color=draw.POINTS, markersize=2 if is_crowded else 6)
    if marks_zero:
        ax.axvline(0, color=draw.GUIDE, linewidth=1)
    step = -(-len(rows) // most)
    ax.set_yticks(rows[::step], names[::step], parse_math=False)
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.grid(axis="x", color="0.9")
    ax.set_axisbelow(True)
    draw.label(ax, usual_label if label is None else label, "")
    return ax


def _rows_of_shares(found: R2Shares) -> list[_Row]:
    shares, margins = on_host(found.shares), 2 * on_host(found.standard_error)
    names = map(_name, found.names, shares)
    rows = map(_Row, names, shares, shares - margins, shares + margins)
    return sorted(rows, key=lambda row: -row.estimate)


def _name(name: Any, result: Any) -> str:
    """Spell a row's name, and say what is missing from the row."""
    text, (estimate, *ends) = (
        str(name.item() if hasattr(name, "item") else name),
        _ends(name, result),
    )
    if not np.isfinite(estimate):
        return f"{text} ({estimate})"
    is_open = isinstance(result, Interval | Comparison) and not np.isfinite(ends).all()
    return f"{text} (no interval)" if is_open else text


def _ends(name: object, result: Any) -> list[Array]:
    parts = result[:3] if isinstance(result, Interval | Comparison) else (result, np.nan, np.nan)
    if isinstance(parts[0], tuple | list) or prod(getattr(parts[0], "shape", ())) != 1:
        raise ValueError(
            f"results[{name!r}] holds several values, but a row shows one. For the result of "
            "`evaluate` with groups, pass `dict(zip(found['group'], found['r2_score']))`."
        )
    return [on_host(part).item() for part in parts]

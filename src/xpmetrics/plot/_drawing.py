"""Draw any number of points, and label the axes."""

from typing import Any

import numpy as np

from xpmetrics._extras import require
from xpmetrics._typing import Array

type Axes = Any
type Span = tuple[float, float]

POINTS, LINE, GUIDE = "#1f6fb2", "#d95f02", "0.35"
BOX = {"facecolor": "white", "edgecolor": "0.8", "alpha": 0.85, "boxstyle": "round"}
# More points than this are shown as a density.
MOST_DOTS = 5000
_BINS = 150
_SAMPLES_AT_ONCE = 2**16
# Spans and trends are judged from about this many points.
_ENOUGH = 200_000


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def label(ax: Axes, x: str, y: str) -> None:
    # A dollar sign in a column's name is not mathematics.
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def legend(ax: Axes, place: str) -> None:
    for text in ax.legend(loc=place, fontsize="small", framealpha=BOX["alpha"]).get_texts():
        text.set_parse_math(False)


def as_dates(ax: Axes) -> None:
    dates = require("matplotlib.dates", "plot")
    ax.xaxis_date()
    ax.xaxis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=7))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def span_of(axis: Any, *columns: Array) -> Span:
    """Return the range of the points, less a few far ones that would flatten a crowd."""
    if axis.get_scale() == "log":
        columns = tuple(column[column > 0] for column in columns if (column > 0).any()) or columns
    ends = np.array([min(c.min() for c in columns), max(c.max() for c in columns)])
    if max(map(len, columns)) <= MOST_DOTS:
        return float(ends[0]), float(ends[1])
    low, high = scaled(axis, ends)
    sample = scaled(axis, np.concatenate([some(column) for column in columns]))
    inner_low, inner_high = np.quantile(sample, [0.001, 0.999])
    if reach := inner_high - inner_low:
        low = inner_low - reach / 2 if low < inner_low - reach else low
        high = inner_high + reach / 2 if high > inner_high + reach else high
    margin = (high - low) * 0.02 or abs(high) * 0.02 or 1.0
    low, high = _unscaled(axis, np.array([low - margin, high + margin]))
    return float(low), float(high)


def cloud(ax: Axes, x: Array, y: Array, x_span: Span, y_span: Span, not_finite: int) -> None:
    """Draw the points on the scales that the axes have, and say how many are missing."""
    if len(x) <= MOST_DOTS:
        few = len(x) <= 500
        ax.scatter(x, y, s=18 if few else 7, color=POINTS, alpha=0.6 if few else 0.35, linewidths=0)
        ax.update_datalim(list(zip(x_span, y_span, strict=True)))
        ax.autoscale_view()
        shown = int(np.count_nonzero(is_on_scale(ax.xaxis, x) & is_on_scale(ax.yaxis, y)))
    else:
        shown = _density(ax, x, y, x_span, y_span)
    counts = {"off the axes": len(x) - shown, "not finite": not_finite}
    if missing := ", ".join(f"{count:,} {why}" for why, count in counts.items() if count):
        corner = {"ha": "right", "va": "bottom", "size": "small", "color": GUIDE}
        ax.text(0.97, 0.03, f"Not shown: {missing}", transform=ax.transAxes, bbox=BOX, **corner)


def _density(ax: Axes, x: Array, y: Array, x_span: Span, y_span: Span) -> int:
    side = _BINS + 2
    counts = np.zeros(side * side, int)
    for rows in pieces(len(x)):
        across = bin_numbers(ax.xaxis, x[rows], x_span, _BINS)
        cells = bin_numbers(ax.yaxis, y[rows], y_span, _BINS) * side + across
        counts += np.bincount(cells, minlength=len(counts))
    inside = np.ma.masked_equal(counts.reshape(side, side)[1:-1, 1:-1], 0)
    colors = require("matplotlib.colors", "plot")
    shades = colors.LinearSegmentedColormap.from_list("", ["#b9d5ec", POINTS, "#08213f"])
    edges = steps(ax.xaxis, x_span, _BINS + 1), steps(ax.yaxis, y_span, _BINS + 1)
    mesh = ax.pcolormesh(*edges, inside, cmap=shades, norm="log", vmin=1, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="Samples")
    ax.set(xlim=x_span, ylim=y_span)
    return int(inside.filled(0).sum())


def bin_numbers(axis: Any, values: Array, span: Span, bins: int) -> Array:
    """Number the bins from 1, with one more at each end for what lies outside."""
    low, high = scaled(axis, np.array(span))
    places = (scaled(axis, values) - low) * (bins / (high - low)) + 1
    return places.clip(0, bins + 1).astype(np.intp)


def steps(axis: Any, span: Span, count: int) -> Array:
    low, high = scaled(axis, np.array(span))
    return _unscaled(axis, np.linspace(low, high, count))


def scaled(axis: Any, values: Array) -> Array:
    return axis.get_transform().transform(values)


def _unscaled(axis: Any, values: Array) -> Array:
    return axis.get_transform().inverted().transform(values)


def is_on_scale(axis: Any, values: Array) -> Array:
    return (values > 0) | (axis.get_scale() != "log")


def pieces(length: int) -> list[slice]:
    return [slice(i, i + _SAMPLES_AT_ONCE) for i in range(0, length, _SAMPLES_AT_ONCE)]


def some(values: Array) -> Array:
    # An odd step keeps clear of the most common periods.
    return values[:: (len(values) // _ENOUGH) | 1]

"""Draw any number of points, and trends through them."""

from typing import Any, TypeAlias

import numpy as np

from xpmetrics._extras import require
from xpmetrics._typing import Array

Axes: TypeAlias = Any
Span: TypeAlias = tuple[float, float]

POINTS, LINE, GUIDE = "#1f6fb2", "#d95f02", "0.35"
# More points than this are shown as a density.
_MOST_DOTS = 5000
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


def span_of(*columns: Array) -> Span:
    """Return limits that hold the points, less a few far ones that would flatten a crowd."""
    low, high = min(c.min() for c in columns), max(c.max() for c in columns)
    if len(columns[0]) > _MOST_DOTS:
        some = np.concatenate([_some(column) for column in columns])
        inner_low, inner_high = np.quantile(some, [0.001, 0.999])
        if reach := inner_high - inner_low:
            low = inner_low - reach / 4 if low < inner_low - reach else low
            high = inner_high + reach / 4 if high > inner_high + reach else high
    margin = (high - low) * 0.04 or abs(high) * 0.04 or 1.0
    return float(low - margin), float(high + margin)


def cloud(ax: Axes, x: Array, y: Array, x_span: Span, y_span: Span, not_finite: int) -> None:
    """Draw the points, and say how many are missing from the picture."""
    outside = 0
    if len(x) <= _MOST_DOTS:
        few = len(x) <= 500
        ax.scatter(x, y, s=18 if few else 7, color=POINTS, alpha=0.6 if few else 0.35, linewidths=0)
    else:
        counts = _histogram(x, y, x_span, y_span)
        outside = len(x) - counts.sum()
        colors = require("matplotlib.colors", "plot")
        shades = colors.LinearSegmentedColormap.from_list("", ["#b9d5ec", POINTS, "#08213f"])
        image = ax.imshow(
            np.ma.masked_equal(counts, 0),
            **{"extent": (*x_span, *y_span), "origin": "lower", "aspect": "auto"},
            **{"cmap": shades, "norm": "log", "vmin": 1, "interpolation": "nearest"},
        )
        ax.figure.colorbar(image, ax=ax, label="Samples")
    ax.set(xlim=x_span, ylim=y_span)
    missing = [
        f"{n:,} {why}" for n, why in ((outside, "off the axes"), (not_finite, "not finite")) if n
    ]
    if missing:
        text = f"Not shown: {', '.join(missing)}"
        ax.text(
            0.98,
            0.02,
            text,
            transform=ax.transAxes,
            ha="right",
            va="bottom",
            size="small",
            color=GUIDE,
        )


def trend(x: Array, y: Array, weight: Array | None, span: Span, bins: int) -> tuple[Array, Array]:
    """Return the mean x and y of each bin of x. Bins hold about equally many points."""
    edges = np.unique(np.quantile(_some(x), np.linspace(0, 1, bins + 1)[1:-1]))
    # Finding each point's bin by arithmetic is far quicker than by searching.
    fine = 4096 if len(x) > _MOST_DOTS else 0
    of_fine = edges.searchsorted(np.linspace(*span, fine))
    sums = np.zeros((3, len(edges) + 1))
    for rows in _pieces(len(x)):
        own = np.ones(len(x[rows])) if weight is None else weight[rows]
        if fine:
            places = _places(x[rows], span, fine)
            own = own * ((places > 0) & (places <= fine))
            cells = of_fine.take(places - 1, mode="clip")
        else:
            cells = edges.searchsorted(x[rows])
        sums += [np.bincount(cells, t, sums.shape[1]) for t in (own, own * x[rows], own * y[rows])]
    total, of_x, of_y = sums[:, sums[0] > 0]
    return of_x / total, of_y / total


def _histogram(x: Array, y: Array, x_span: Span, y_span: Span) -> Array:
    side = _BINS + 2
    counts = np.zeros(side * side, int)
    for rows in _pieces(len(x)):
        cells = _places(y[rows], y_span, _BINS) * side + _places(x[rows], x_span, _BINS)
        counts += np.bincount(cells, minlength=len(counts))
    return counts.reshape(side, side)[1:-1, 1:-1]


def _places(values: Array, span: Span, bins: int) -> Array:
    """Number the bins from 1, with one more at each end for what lies outside."""
    places = (values - span[0]) * (bins / (span[1] - span[0])) + 1
    return places.clip(0, bins + 1).astype(np.intp)


def _pieces(length: int) -> list[slice]:
    return [slice(i, i + _SAMPLES_AT_ONCE) for i in range(0, length, _SAMPLES_AT_ONCE)]


def _some(values: Array) -> Array:
    # An odd step keeps clear of the most common periods.
    return values[:: (len(values) // _ENOUGH) | 1]

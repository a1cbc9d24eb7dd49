"""Find the lines that are drawn through points."""

from typing import Any

import numpy as np

from xpmetrics._typing import Array
from xpmetrics.plot._drawing import (
    MOST_DOTS,
    Span,
    bin_numbers,
    is_on_scale,
    pieces,
    scaled,
    some,
    steps,
)

# More than there are pixels across a figure.
_FINE_BINS = 4096
_MOST_TREND_POINTS = 60
# Noise changes direction at two points in three, and a curve at few.
_MOST_TURNS = 0.5


def trend(axis: Any, x: Array, y: Array, weight: Array | None, span: Span) -> tuple[Array, Array]:
    """Return a line through the local mean of y."""
    if len(x) > MOST_DOTS:
        return _means_of_bins(axis, x, y, weight, span)
    shown = is_on_scale(axis, x)
    if not shown.any():
        return x[shown], y[shown]
    return _local_regression(axis, x[shown], y[shown], 1.0 if weight is None else weight[shown])


def _local_regression(axis: Any, x: Array, y: Array, weight: Array) -> tuple[Array, Array]:
    """Fit a straight line to the neighbours of some of the points, with tricube weights."""
    ranks = np.linspace(0, len(x) - 1, _MOST_TREND_POINTS).round().astype(int)
    knots = np.unique(np.sort(x)[ranks])
    offsets = scaled(axis, x) - scaled(axis, knots)[:, None]
    # At most half of the points, or a bend across all of them would be averaged away.
    neighbours = min(max(len(x) // 2, 4), round(7 * len(x) ** 0.5), len(x) - 1)
    reach = np.partition(np.abs(offsets), neighbours, axis=1)[:, [neighbours]]
    offsets = np.divide(offsets, reach, out=np.sign(offsets), where=reach > 0)
    share = weight * (1 - np.abs(offsets).clip(max=1) ** 3) ** 3
    share /= share.sum(axis=1, keepdims=True)
    centre, level = np.vecdot(share, offsets), share @ y
    deviations = offsets - centre[:, None]
    spread = np.vecdot(share, deviations**2)
    products = np.vecdot(share * deviations, y - level[:, None])
    return knots, level - centre * products / np.where(spread > 0, spread, 1.0)


def _means_of_bins(
    axis: Any, x: Array, y: Array, weight: Array | None, span: Span
) -> tuple[Array, Array]:
    """Return the mean x and y of bins of x that hold about equally many points."""
    bins = min(round(len(x) ** 0.5 / 2), _MOST_TREND_POINTS)
    edges = np.unique(np.quantile(some(x), np.linspace(0, 1, bins + 1)[1:-1]))
    # Finding each point's bin by arithmetic is far quicker than by searching.
    of_fine = edges.searchsorted(steps(axis, span, _FINE_BINS))
    sums = np.zeros((3, len(edges) + 1))
    for rows in pieces(len(x)):
        places = bin_numbers(axis, x[rows], span, _FINE_BINS)
        own = ((places > 0) & (places <= _FINE_BINS)) * (1.0 if weight is None else weight[rows])
        cells = of_fine.take(places - 1, mode="clip")
        sums += [np.bincount(cells, t, sums.shape[1]) for t in (own, own * x[rows], own * y[rows])]
    total, of_x, of_y = sums[:, sums[0] > 0]
    return of_x / total, of_y / total


def is_curve(x: Array, y: Array, has_dates: bool) -> bool:
    """Tell whether y has one value at each x, and either is a series in x or moves smoothly."""
    x, y = _in_order(some(x), some(y))
    gaps, rises = np.diff(x), np.diff(y)
    # A model may round its predictions for two equal rows differently.
    rises[np.abs(rises) <= 1e-6 * np.ptp(y)] = 0
    if rises[gaps == 0].any():
        return False
    gaps, rises = gaps[gaps > 0], rises[gaps > 0]
    if has_dates or len(gaps) < 2:
        return True
    is_evenly_spaced = np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15) >= 0.9
    turns = np.sign(rises[1:]) * np.sign(rises[:-1]) < 0
    return bool(is_evenly_spaced or turns.mean() <= _MOST_TURNS)


def curve(axis: Any, x: Array, y: Array, span: Span) -> tuple[Array, Array]:
    """Return the points from left to right: of many, the lowest and highest in each narrow bin."""
    if len(x) <= MOST_DOTS:
        return _in_order(x, y)
    lows, highs = np.full(_FINE_BINS + 2, np.inf), np.full(_FINE_BINS + 2, -np.inf)
    chosen = np.full((2, _FINE_BINS + 2), -1)
    for rows in pieces(len(x)):
        places = bin_numbers(axis, x[rows], span, _FINE_BINS)
        for extreme, records, holders in zip(
            (np.minimum, np.maximum), (lows, highs), chosen, strict=True
        ):
            extreme.at(records, places, y[rows])
            found = np.flatnonzero(y[rows] == records[places])
            holders[places[found]] = rows.start + found
    kept = np.unique(chosen[chosen >= 0])
    return _in_order(x[kept], y[kept])


def _in_order(x: Array, y: Array) -> tuple[Array, Array]:
    order = np.argsort(x)
    return x[order], y[order]

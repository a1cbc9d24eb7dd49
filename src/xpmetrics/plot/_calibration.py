"""Pictures of how well quantile and ensemble forecasts are calibrated.

Each takes arrays of any library, with a last axis on y_pred, and pools all the other axes.
"""

import numpy as np

from xpmetrics._calls.recipe import as_option
from xpmetrics._engines import as_host_data
from xpmetrics._extras import require
from xpmetrics._metrics import ensembles
from xpmetrics._metrics.quantiles import Levels, quantile_coverage
from xpmetrics._typing import Array, ArrayLike, NanPolicy, Score
from xpmetrics.plot import _drawing as draw
from xpmetrics.plot._drawing import Axes

# Marks the diagonal, so that a second forecast on the same axes does not draw it again.
_DIAGONAL = "calibrated"


def calibration(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    levels: Levels,
    label: str | None = None,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    nan_policy: NanPolicy = "propagate",
    ax: Axes | None = None,
) -> Axes:
    """Draw `quantile_coverage` against the levels. A calibrated forecast lies on the diagonal.

    A line above the diagonal means that the quantiles are too high, and a flatter one that they are
    too close together. To compare forecasts, draw each on the same `ax` with a `label`.
    """
    levels = as_option("levels", levels)
    coverage = _finite(
        quantile_coverage(
            y_true,
            y_pred,
            sample_weight=sample_weight,
            mask=mask,
            axis=None,
            nan_policy=nan_policy,
            levels=levels,
        )
    )
    ax, order = draw.axes_or_new(ax), np.argsort(levels)
    is_first = all(line.get_gid() != _DIAGONAL for line in ax.lines)
    if is_first:
        ax.plot([0, 1], [0, 1], "--", color=draw.GUIDE, linewidth=1, gid=_DIAGONAL)
    style = {"marker": "o", "markersize": 5 if len(order) <= 25 else 2, "clip_on": False}
    ax.plot(np.take(levels, order), coverage[order], label=label, **style)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    draw.label(ax, "Quantile level", "Share at or below the quantile")
    if label:
        draw.legend(ax, "upper left")
    return ax


def rank_histogram(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    nan_policy: NanPolicy = "propagate",
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of samples at each rank in an ensemble. Equal shares mean calibration.

    A U shape means that the members are too close together, a hump that they are too far apart, and
    a slope that they are biased.
    """
    shares = _finite(
        ensembles.rank_histogram(
            y_true, y_pred, sample_weight=sample_weight, mask=mask, axis=None, nan_policy=nan_policy
        )
    )
    ax, count = draw.axes_or_new(ax), len(shares)
    ax.bar(np.arange(1, count + 1), shares, 0.85 if count <= 40 else 1, color=draw.POINTS)
    ax.axhline(1 / count, color=draw.LINE, linewidth=1.5, linestyle="--", label="Calibrated")
    ax.xaxis.set_major_locator(
        require("matplotlib.ticker", "plot").MaxNLocator("auto", integer=True)
    )
    ax.set(xlim=(0.3, count + 0.7), ylim=(0, 1.2 * shares.max()))
    draw.label(ax, "Rank of the truth among the members", "Share of samples")
    draw.legend(ax, "upper center")
    return ax


def _finite(score: Score) -> Array:
    shares = np.asarray(as_host_data("score", score), np.float64)
    if not np.isfinite(shares).all():
        raise ValueError(
            "There is nothing to draw: the data holds NaN, or no sample counts. To leave NaN out, "
            "pass nan_policy='omit'."
        )
    return shares

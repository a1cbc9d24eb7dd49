"""Pictures of a model's predictions.

Each takes arrays of any library, with one value for each sample. Above 5,000 samples the dots give
way to a density. Samples that are masked or have weight 0 are absent; those that are not finite,
and a few far off in a density, are counted in a corner.
"""

import numpy as np

from xpmetrics._calls.evaluate import evaluate
from xpmetrics._calls.metric_lists import Metrics
from xpmetrics._inference.delivery import on_host
from xpmetrics._statistics.pairs import difference
from xpmetrics._typing import Array, ArrayLike
from xpmetrics.plot import _drawing as draw
from xpmetrics.plot._drawing import Axes
from xpmetrics.plot._lines import curve, is_curve, trend
from xpmetrics.plot._points import Points, label_of, read_points

_USUAL_METRICS = {"R²": "r2_score", "RMSE": "root_mean_squared_error", "MAE": "mean_absolute_error"}
_PREDICTIONS_OVER_DENSITY = 2000


def predicted_vs_actual(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    metrics: Metrics = _USUAL_METRICS,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the predictions against the truth, with the diagonal and scores in a corner.

    `metrics` is as in `evaluate`, or empty for none. Weights count in the scores, not in the dots.
    """
    points = read_points({"y_true": y_true, "y_pred": y_pred}, sample_weight, mask)
    scores, ax = _scores(metrics, points), draw.axes_or_new(ax)
    span = draw.span_of(ax.xaxis, points.values("y_true"), points.values("y_pred"))
    draw.cloud(ax, points.values("y_true"), points.values("y_pred"), span, span, points.not_finite)
    ax.plot(span, span, color=draw.LINE, linewidth=1.2)
    ax.set_aspect("equal")
    draw.label(ax, _titled("Actual", y_true), _titled("Predicted", y_true))
    _write(ax, scores)
    return ax


def fit(
    x: ArrayLike,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    metrics: Metrics = _USUAL_METRICS,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the truth and the predictions over one feature, with scores in a corner.

    A line joins the predictions if they follow x alone, or form a series along it. Those of a model
    with other features are dots. They are never averaged.
    """
    points = read_points({"x": x, "y_true": y_true, "y_pred": y_pred}, sample_weight, mask)
    scores, ax = _scores(metrics, points), draw.axes_or_new(ax)
    along, actual, predicted = map(points.values, ("x", "y_true", "y_pred"))
    span = draw.span_of(ax.xaxis, along)
    lows, highs = zip(*[draw.span_of(ax.yaxis, y) for y in (actual, predicted)], strict=True)
    draw.cloud(ax, along, actual, span, (min(lows), max(highs)), points.not_finite)
    if is_curve(along, predicted, points.has_dates):
        _join_predictions(ax, *curve(ax.xaxis, along, predicted, span))
    else:
        _scatter_predictions(ax, along, predicted)
    if points.has_dates:
        draw.as_dates(ax)
    draw.label(ax, label_of(x, "Feature"), label_of(y_true, "Target"))
    _write(ax, scores)
    return ax


def residuals(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    x: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw y - p over the prediction, or over the feature `x`, with a line through its local mean.

    A model that misses nothing leaves that line near 0.
    """
    given = {"y_true": y_true, "y_pred": y_pred} | ({} if x is None else {"x": x})
    points, ax = read_points(given, sample_weight, mask), draw.axes_or_new(ax)
    along = points.values("y_pred" if x is None else "x")
    errors = difference(points.columns["y_true"], points.columns["y_pred"])
    span, reach = draw.span_of(ax.xaxis, along), max(map(abs, draw.span_of(ax.yaxis, errors)))
    draw.cloud(ax, along, errors, span, (-reach, reach), points.not_finite)
    ax.axhline(0, color=draw.GUIDE, linewidth=1)
    ax.plot(*trend(ax.xaxis, along, errors, points.weight, span), color=draw.LINE, linewidth=2)
    if points.has_dates:
        draw.as_dates(ax)
    name = _titled("Predicted", y_true) if x is None else label_of(x, "Feature")
    draw.label(ax, name, "Residual (actual - predicted)")
    return ax


def _join_predictions(ax: Axes, x: Array, y_pred: Array) -> None:
    # A line with many turns would hide the truth, unless it is thin.
    turns = int(np.count_nonzero(np.diff(np.diff(y_pred) < 0)))
    width = float(np.clip(8 / max(turns, 1) ** 0.5, 0.5, 2))
    marker = "o" if x[0] == x[-1] else ""
    ax.plot(x, y_pred, color=draw.LINE, linewidth=width, marker=marker, label="Predicted")


def _scatter_predictions(ax: Axes, x: Array, y_pred: Array) -> None:
    name = "Predicted"
    if len(x) > draw.MOST_DOTS:
        # Evenly spaced rows might all fall on one phase of a cycle.
        rows = np.random.default_rng(0).choice(len(x), _PREDICTIONS_OVER_DENSITY, replace=False)
        x, y_pred, name = x[rows], y_pred[rows], f"Predicted ({len(rows):,} at random)"
    size = 3 if len(x) <= 500 else 1.5
    ax.plot(x, y_pred, "o", color=draw.LINE, markersize=size, markeredgewidth=0, label=name)
    draw.legend(ax, "upper right")


def _titled(word: str, source: ArrayLike) -> str:
    return f"{word} {label_of(source, '')}".rstrip()


def _scores(metrics: Metrics, points: Points) -> list[str]:
    if not metrics:
        return []
    y_true, y_pred = points.values("y_true"), points.values("y_pred")
    lines = []
    for key, score in evaluate(metrics, y_true, y_pred, sample_weight=points.weight).items():
        fields = score._asdict() if hasattr(score, "_asdict") else {key: score}
        lines += [f"{name} = {on_host(value).item():.4g}" for name, value in fields.items()]
    return lines


def _write(ax: Axes, lines: list[str]) -> None:
    if lines:
        ax.text(
            0.03,
            0.97,
            "\n".join(lines),
            transform=ax.transAxes,
            va="top",
            bbox=draw.BOX,
            parse_math=False,
        )

"""Pictures of a model's predictions.

Each takes arrays of any library, with one value for each sample. Above 5,000 samples the dots give
way to a density. Samples that are masked or have weight 0 are absent; those that are not finite,
and a few far off in a density, are counted in a corner.
"""

from xpmetrics._calls.evaluate import evaluate
from xpmetrics._calls.metric_lists import Metrics
from xpmetrics._inference.delivery import on_host
from xpmetrics._statistics.pairs import difference
from xpmetrics._typing import ArrayLike
from xpmetrics.plot import _drawing as draw
from xpmetrics.plot._drawing import Axes
from xpmetrics.plot._points import Points, label_of, read_points

_USUAL_METRICS = {"R²": "r2_score", "RMSE": "root_mean_squared_error", "MAE": "mean_absolute_error"}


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
    """Draw the truth over one feature, with a line through the predictions and scores in a corner.

    The line joins the mean predictions of up to 60 bins of x, so the model may have other features.
    """
    points = read_points({"x": x, "y_true": y_true, "y_pred": y_pred}, sample_weight, mask)
    scores, ax = _scores(metrics, points), draw.axes_or_new(ax)
    along, span = points.values("x"), draw.span_of(ax.xaxis, points.values("x"))
    line = draw.trend(ax.xaxis, along, points.values("y_pred"), points.weight, span, bins=60)
    lows, highs = zip(
        *[draw.span_of(ax.yaxis, y) for y in (points.values("y_true"), line[1])], strict=True
    )
    y_span = min(lows), max(highs)
    draw.cloud(ax, along, points.values("y_true"), span, y_span, points.not_finite)
    ax.plot(*line, color=draw.LINE, linewidth=2, label="Predicted")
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
    bins = min(max(round(len(along) ** 0.5 / 2), 1), 60)
    ax.plot(
        *draw.trend(ax.xaxis, along, errors, points.weight, span, bins),
        color=draw.LINE,
        linewidth=2,
    )
    if points.has_dates:
        draw.as_dates(ax)
    name = _titled("Predicted", y_true) if x is None else label_of(x, "Feature")
    draw.label(ax, name, "Residual (actual - predicted)")
    return ax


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

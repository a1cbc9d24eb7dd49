"""Choose what is drawn: samples, or the rows of data that is scored row by row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._calls.call import Call
from xpmetrics._calls.metric_lists import Metric, as_partials, bind, build_requests
from xpmetrics._calls.positions import by_position
from xpmetrics._calls.shared_samples import score_on_shared_samples
from xpmetrics._definitions.averaging import averaging_of
from xpmetrics._engines import engine_for
from xpmetrics._inference.clusters import read_clusters
from xpmetrics._inference.delivery import on_host
from xpmetrics._inference.study import Study
from xpmetrics._inputs.containers import data_shape, shape_of
from xpmetrics._inputs.layout import check_axis
from xpmetrics._inputs.names import CLUSTERS, MASK, MULTIOUTPUT, WEIGHT, is_prediction
from xpmetrics._metrics.errors import mean_error
from xpmetrics._streaming.axes import StreamAxes
from xpmetrics._typing import ArrayLike, Axis, Dimension, Multioutput, NanPolicy, Score


class _StudyArguments(NamedTuple):
    metric: Metric
    y_true: ArrayLike
    models: dict[str, ArrayLike]
    data: dict[str, ArrayLike]
    axis: Axis
    multioutput: Multioutput
    nan_policy: NanPolicy
    clusters: ArrayLike | None


def infer_by_position[Result](
    infer: Callable[[Study], Result],
    metric: Metric,
    data: dict[str, ArrayLike],
    settings: tuple[Axis, Multioutput, Dimension | None, Dimension | None],
    nan_policy: NanPolicy,
    has_blocks: bool,
) -> Result:
    """Convert any named axes to positions, build a `Study`, and return what `infer` makes of it.

    The settings are the last fields of a `Call`.
    """

    def of_arrays(call: Call) -> dict[str, Result]:
        ((key, metric),) = as_partials(call.bindings).items()
        models = call.predictions
        others = {k: v for k, v in call.data.items() if k not in ("y_true", CLUSTERS, *models)}
        arguments = _StudyArguments(
            metric,
            call.data["y_true"],
            models,
            others,
            call.axis,
            call.multioutput,
            nan_policy,
            call.data.get(CLUSTERS),
        )
        return {key: infer(_study_of(arguments, call.batch_axis, has_blocks))}

    given = {k: v for k, v in data.items() if v is not None or k == "y_true" or is_prediction(k)}
    call = Call(bind([metric]), given, *settings)
    result: Result = next(iter(by_position(of_arrays, call, stays_lazy=False).values()))
    return result


def _study_of(call: _StudyArguments, batch_axis: Any, has_blocks: bool) -> Study:
    axis = check_axis(call.axis)
    is_of_images = isinstance(axis, tuple) and len(axis) > 1
    if batch_axis is None and not (is_of_images and call.clusters is None and not has_blocks):
        return Study(*call)
    shape = data_shape({"y_true": call.y_true, **call.models}) or (1,)
    axes = StreamAxes.checked(axis, batch_axis or 0)
    resolved = axes.resolved(len(shape))
    if batch_axis is None:
        if resolved.rows is not None and shape[0] > 1 and _averaging(call) != "raw_values":
            raise ValueError(
                f"batch_axis must be given, because axis={axis} scores each row by itself. Pass "
                "batch_axis=0 to draw those rows, such as images, or a sample axis to draw along "
                "that and keep all the rows."
            )
        return Study(*call)
    axes.check_batch(shape, resolved.samples)
    if resolved.rows is not None:
        return _study_of_scores(call, resolved.rows, resolved.samples)
    first = axes.position(len(shape))
    order = (first, *[i for i in resolved.samples if i != first])
    return Study(*(call if axis == "auto" else call._replace(axis=order)))


def _averaging(call: _StudyArguments) -> str:
    own = {name: value for name, value in call.data.items() if name not in (WEIGHT, MASK)}
    y_pred = next(iter(call.models.values()))
    (request,) = build_requests(
        bind({"metric": call.metric}), call.multioutput, own, y_pred
    ).values()
    return averaging_of(request.multioutput, request.definition)


def _study_of_scores(call: _StudyArguments, rows: int, samples: tuple[int, ...]) -> Study:
    """Score each row once, and study the mean of those scores."""
    if (averaging := _averaging(call)) != "uniform_average":
        raise ValueError(
            f"Rows that are scored one by one are drawn for their plain average, not for "
            f"{averaging!r}. Pass multioutput='uniform_average', or axis=None to pool the rows."
        )
    ((recipe, bound),) = bind([call.metric]).values()
    data = {"y_true": call.y_true, **call.models, **call.data}

    def score(multioutput: Multioutput) -> dict[str, Score]:
        bindings = {recipe.name: (recipe, {**bound, MULTIOUTPUT: multioutput})}
        found = score_on_shared_samples(
            call.nan_policy, None, Call(bindings, data, call.axis, None)
        )
        return {name: each[recipe.name] for name, each in found.items()}

    averages = score("uniform_average").values()
    if any([isinstance(average, tuple) or shape_of(average) for average in averages]):
        raise TypeError(f"{recipe.name} gives several numbers for a row. Choose one metric.")
    has_nan_average = any([np.isnan(on_host(average)) for average in averages])
    scores = score("raw_values")
    clusters = call.clusters
    if clusters is not None:
        clusters = read_clusters(clusters, data, (rows,)).codes.ravel()
    like = next(iter(scores.values()))
    first = rows - len([i for i in samples if i < rows])
    order = (first, *[i for i in range(like.ndim) if i != first])
    # If the average is a number, a NaN score marks a row without samples, which is left out.
    policy: NanPolicy = "propagate" if has_nan_average else "omit"
    zeros = engine_for({"like": like}).xp.zeros_like(like)
    return Study(mean_error, zeros, scores, {}, order, None, policy, clusters)

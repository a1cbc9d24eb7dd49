"""Score one model or two on the samples that count for each of them."""

from typing import Any

import numpy as np

from xpmetrics._calls.call import Call
from xpmetrics._calls.evaluate import score_call
from xpmetrics._definitions.definition import Definition
from xpmetrics._engines import engine_for
from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.labels import check_labels
from xpmetrics._inputs.layout import check_axis, resolve_layout, with_unknown
from xpmetrics._inputs.names import MISSING, renamed_in_errors
from xpmetrics._statistics.summary import fewest_members
from xpmetrics._typing import ArrayLike, Arrays, NanPolicy, Score


def score_on_shared_samples(
    nan_policy: NanPolicy, num_groups: int | None, call: Call
) -> dict[str, dict[str, Score]]:
    """Return what `score_call` gives for each of the predictions of a call with one metric."""
    models, (request,) = call.predictions, call.requests().values()
    check_labels({"y_true": call.data["y_true"], **models}, check_axis(call.axis))
    shared = {name: value for name, value in call.data.items() if name not in models}
    scores = {}
    for name, y_pred in models.items():
        gaps: Arrays = {}
        for other in models.keys() - {name}:
            with renamed_in_errors(other):
                gaps = _gaps(shared["y_true"], models[other], request.definition, nan_policy)
        with renamed_in_errors(name):
            own = call._replace(data=shared | {"y_pred": y_pred})
            scores[name] = score_call(nan_policy, num_groups, own, gaps)
    return scores


def _gaps(
    y_true: ArrayLike, y_pred: ArrayLike, definition: Definition, nan_policy: NanPolicy
) -> Arrays:
    """Return extra columns that drop the samples which this model lacks from the other's score."""
    name, has_members = "y_pred", definition.demands.members
    engine = engine_for({name: y_pred})
    parts = engine.read({name: engine.detach(y_pred)})
    # Check the shapes first, so that an error names the model and not these columns.
    shapes = {"y_true": shape_of(y_true), name: parts[name].shape}
    resolve_layout(
        {key: with_unknown(each) for key, each in shapes.items()}, None, definition.demands
    )
    gaps: dict[str, Any] = {}
    if (hidden := parts.get(name + MISSING)) is not None:
        hidden = hidden.any(axis=-1) if has_members else hidden
        gaps["the other model"] = np.ma.masked_array(np.zeros(hidden.shape, np.float32), hidden)
    if nan_policy == "omit":
        xp, values = engine.xp, parts[name]
        present, needed = xp.astype(values == values, xp.float32), 1
        if has_members:
            present = xp.sum(present, axis=-1)
            needed = fewest_members(definition.statistics) or values.shape[-1]
        gaps["the numbers of the other model"] = xp.where(present >= needed, present, xp.nan)
    return gaps

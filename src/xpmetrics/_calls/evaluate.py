"""Several metrics from one read of the data."""

from functools import partial

import numpy as np

from xpmetrics._calls.call import Call
from xpmetrics._calls.groups import check_num_groups, read_labels, with_labels
from xpmetrics._calls.metric_lists import Metrics, Request, bind, build_requests, optional_arrays
from xpmetrics._calls.naive_scale import is_scaled_by_group, with_scale
from xpmetrics._calls.one_shot import collect, score_together
from xpmetrics._calls.positions import by_position, is_xarray_or_dask
from xpmetrics._definitions.definition import demands_of
from xpmetrics._engines import no_autograph
from xpmetrics._inputs.names import GROUPS, SELECTORS
from xpmetrics._typing import ArrayLike, Arrays, Axis, Dimension, Multioutput, NanPolicy, Score

_COMMON = ("y_true", "y_pred", *SELECTORS)


@no_autograph
def evaluate(
    metrics: Metrics,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    member_axis: Dimension | None = None,
    multioutput: Multioutput = None,
    nan_policy: NanPolicy = "propagate",
    groups: ArrayLike | None = None,
    num_groups: int | None = None,
    baseline: ArrayLike | None = None,
    std: ArrayLike | None = None,
    **per_sample: ArrayLike,
) -> dict[str, Score]:
    """Return several metrics, computing each sum that they share once.

    Parameters
    ----------
    metrics : list or dict
        Metric functions, their names, or `functools.partial` objects that bind a metric's own
        keywords and `multioutput`. A dict gives the result's keys; otherwise the names do.
        The short names "r2", "mse", "rmse", "mae" and "mape" are known too.
    y_true, y_pred, sample_weight, mask, axis, member_axis, nan_policy
        As in `r2_score`, for all the metrics.
    multioutput : optional
        For each metric that does not bind its own. None leaves each its default.
    groups : array, optional
        A label for each sample, lined up like a mask: numbers, strings or categoricals. Each
        score gains a first axis for the groups, whose sorted labels are under "group".
    num_groups : int, optional
        Says that `groups` holds codes from 0 to `num_groups` - 1. Then nothing is read back from
        the device, and the call can be compiled. An empty group scores NaN.
    baseline, std, **per_sample : array, optional
        For each metric that takes such an array and does not bind its own. Metrics with
        different arrays take separate reads of the data. `y_train` beside `groups` needs
        `train_groups`: a label for each training row, or "shared".

    Examples
    --------
    >>> from functools import partial
    >>> y_true, y_pred = [0, 1, 2, 3], [0, 1, 2, 4]
    >>> xm.evaluate([xm.r2_score, "mean_absolute_error"], y_true, y_pred)
    {'r2_score': 0.8, 'mean_absolute_error': 0.25}
    >>> xm.evaluate({"adj": partial(xm.adjusted_r2_score, n_predictors=1)}, y_true, y_pred)
    {'adj': 0.7}
    >>> xm.evaluate([xm.max_error], y_true, y_pred, groups=["b", "a", "a", "b"])
    {'group': array(['a', 'b'], dtype=object), 'max_error': array([0., 1.])}
    """
    data = collect(y_true, y_pred, sample_weight, mask, groups)
    data.update(optional_arrays(baseline, std, per_sample))
    call = Call(bind(metrics), data, axis, multioutput, member_axis)
    if member_axis is None and not is_xarray_or_dask(y_true, y_pred):
        return score_call(nan_policy, num_groups, call)
    return by_position(partial(score_call, nan_policy, num_groups), call)


def score_call(
    nan_policy: NanPolicy, num_groups: int | None, call: Call, columns: Arrays | None = None
) -> dict[str, Score]:
    """Evaluate a call whose axes are given by position.

    `columns` holds extra arrays that no metric reads. A masked value in one drops its sample, and
    so does a NaN under "omit".
    """
    arguments: Arrays = {}
    own_arrays: Arrays = {}
    for name, value in call.data.items():
        (arguments if name in _COMMON else own_arrays)[name] = value
    arguments.update(columns or {})
    axis, groups = call.axis, arguments.pop(GROUPS, None)
    requests = build_requests(call.bindings, call.multioutput, own_arrays, arguments["y_pred"])
    count, labels = check_num_groups(num_groups), None
    if groups is None and count:
        raise TypeError("num_groups is given without groups. Pass each sample's code as `groups`.")
    if groups is not None and not count:
        labels, groups = read_labels(GROUPS, groups, arguments, axis, nan_policy)
        count = check_num_groups(max(labels.shape[0], 1))
    if count:
        arguments[GROUPS] = groups
    known = None if not count else np.arange(count) if labels is None else labels
    own = {
        key: with_scale(request.arrays, request.definition, arguments, axis, nan_policy, known)
        for key, request in requests.items()
    }
    scores = score_requests(requests, own, arguments, axis, nan_policy, count)
    return with_labels(scores, count, labels)


def score_requests(
    requests: dict[str, Request],
    own: dict[str, Arrays],
    arguments: Arrays,
    axis: Axis,
    nan_policy: NanPolicy,
    groups: int,
) -> dict[str, Score]:
    """Score the metrics, reading the data once for all that have the same arrays of their own."""
    demands = demands_of([request.definition for request in requests.values()], groups)
    # A NaN in one metric's own array must not drop samples from the others.
    results: dict[str, Score] = {}
    pending = list(requests)
    while pending:
        is_compiled = requests[pending[0]].definition.is_compiled
        keys = [
            key
            for key in pending
            if _are_same(own[key], own[pending[0]])
            and requests[key].definition.is_compiled == is_compiled
        ]
        scores = score_together(
            tuple([requests[key].definition for key in keys]),
            tuple([requests[key].multioutput for key in keys]),
            {**arguments, **own[keys[0]]},
            axis,
            nan_policy,
            demands._replace(is_scaled_by_group=is_scaled_by_group(requests[keys[0]].arrays)),
        )
        results.update(zip(keys, scores, strict=True))
        pending = [key for key in pending if key not in results]
    return {key: results[key] for key in requests}


def _are_same(a: dict[str, ArrayLike], b: dict[str, ArrayLike]) -> bool:
    return list(a) == list(b) and all([a[name] is b[name] for name in a])

"""Several metrics from one read of the data."""

from xpmetrics._one_shot import collect, score_together
from xpmetrics._requests import Metrics, bind, describe
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy, Score


def evaluate(
    metrics: Metrics,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = None,
    nan_policy: NanPolicy = "propagate",
    baseline: ArrayLike | None = None,
) -> dict[str, Score]:
    """Return several metrics, computing each sum that they share once.

    Parameters
    ----------
    metrics : list or dict
        Metric functions, their names, or `functools.partial` objects that bind a metric's own
        keywords and `multioutput`. A dict gives the result's keys; otherwise the names do.
    y_true, y_pred, sample_weight, mask, axis, nan_policy
        As in `r2_score`, for all the metrics.
    multioutput : optional
        For each metric that does not bind its own. None leaves each its default.
    baseline : array or 0, optional
        For each metric that takes a baseline and does not bind its own. Each baseline array
        costs one more read of the data.

    Examples
    --------
    >>> from functools import partial
    >>> y_true, y_pred = [0, 1, 2, 3], [0, 1, 2, 4]
    >>> xm.evaluate([xm.r2_score, "mean_absolute_error"], y_true, y_pred)
    {'r2_score': 0.8, 'mean_absolute_error': 0.25}
    >>> xm.evaluate({"adj": partial(xm.adjusted_r2_score, n_predictors=1)}, y_true, y_pred)
    {'adj': 0.7}
    """
    requests = describe(bind(metrics), multioutput, baseline)
    uses_spread = any([request.definition.uses_spread for request in requests.values()])

    # A NaN in a baseline must not drop samples from the metrics that do not use it.
    results: dict[str, Score] = {}
    pending = list(requests)
    while pending:
        shared = requests[pending[0]].baseline
        keys = [key for key in pending if requests[key].baseline is shared]
        scores = score_together(
            tuple([requests[key].definition for key in keys]),
            [requests[key].multioutput for key in keys],
            collect(y_true, y_pred, sample_weight, mask, shared),
            axis,
            nan_policy,
            uses_spread,
        )
        results.update(zip(keys, scores, strict=True))
        pending = [key for key in pending if key not in results]
    return {key: results[key] for key in requests}

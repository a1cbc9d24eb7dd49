"""Several metrics from one read of the data."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from xpmetrics._definition import METRICS
from xpmetrics._one_shot import DESCRIBE, Request, collect, score_together
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy, Score

Metric: TypeAlias = Callable[..., Any] | str

_SHARED_KEYWORDS = ("y_true", "y_pred", "sample_weight", "mask", "axis", "nan_policy")


def evaluate(
    metrics: Iterable[Metric] | Mapping[str, Metric],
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
    requests = _describe_all(metrics, multioutput, baseline)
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


def _describe_all(
    metrics: Iterable[Metric] | Mapping[str, Metric],
    multioutput: Multioutput,
    baseline: ArrayLike | None,
) -> dict[str, Request]:
    if isinstance(metrics, str) or not isinstance(metrics, Iterable):
        raise TypeError(
            f"metrics must be a list or a dict, but is {metrics!r:.60}. Put it in a list."
        )
    entries = metrics.items() if isinstance(metrics, Mapping) else [(None, m) for m in metrics]
    requests = {}
    baseline_used = False
    for given_key, entry in entries:
        function, keywords = _unwrap(entry)
        key = function.__name__ if given_key is None else given_key
        if key in requests:
            raise ValueError(f"metrics holds {key!r} twice. Pass a dict to give each its own key.")
        if key == "group":
            raise ValueError("metrics has the key 'group', which is reserved. Use another key.")
        if multioutput is not None:
            keywords.setdefault("multioutput", multioutput)
        if (
            baseline is not None
            and "baseline" in function.__kwdefaults__
            and "baseline" not in keywords
        ):
            keywords["baseline"], baseline_used = baseline, True
        try:
            requests[key] = function(DESCRIBE, DESCRIBE, **keywords)
        except TypeError as error:
            raise TypeError(
                f"metrics[{key!r}]: {error} (bind a metric's keywords with `functools.partial`)"
            ) from None
    if not requests:
        raise ValueError("metrics is empty. Name at least one, such as [xm.r2_score].")
    if baseline is not None and not baseline_used:
        raise TypeError("baseline is given, but none of the metrics would use it. Leave it out.")
    return requests


def _unwrap(entry: Metric) -> tuple[Any, dict[str, Any]]:
    """Return the metric function behind a name or partial, and the keywords bound to it."""
    keywords = {}
    if isinstance(entry, partial):
        keywords = dict(entry.keywords)
        shared = [name for name in _SHARED_KEYWORDS if name in keywords]
        if shared or entry.args:
            raise TypeError(
                f"metrics holds a partial that binds {', '.join(shared) or 'data'}, which all "
                "metrics of a call share. Pass that to `evaluate` itself."
            )
        entry = entry.func
    name = entry if isinstance(entry, str) else getattr(entry, "__name__", "")
    if name in METRICS and (isinstance(entry, str) or METRICS[name] is entry):
        return METRICS[name], keywords
    error = ValueError if isinstance(entry, str) else TypeError
    raise error(
        f"metrics holds {entry!r:.80}, which is not a metric of xpmetrics. "
        f"Use one of these functions, its name or a partial of it: {', '.join(sorted(METRICS))}."
    )

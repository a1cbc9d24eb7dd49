"""Turn a list or dict of metrics into their definitions."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from xpmetrics._definition import METRICS
from xpmetrics._one_shot import DESCRIBE, Request
from xpmetrics._typing import ArrayLike, Multioutput

Metric: TypeAlias = Callable[..., Any] | str
Metrics: TypeAlias = Iterable[Metric] | Mapping[str, Metric]
# By result key: a metric function and the keywords bound to it.
Bindings: TypeAlias = dict[str, tuple[Any, dict[str, Any]]]

_SHARED_KEYWORDS = ("y_true", "y_pred", "sample_weight", "mask", "axis", "nan_policy")


def bind(metrics: Metrics) -> Bindings:
    if isinstance(metrics, str) or not isinstance(metrics, Iterable):
        raise TypeError(
            f"metrics must be a list or a dict, but is {metrics!r:.60}. Put it in a list."
        )
    entries = metrics.items() if isinstance(metrics, Mapping) else [(None, m) for m in metrics]
    bindings = {}
    for given_key, entry in entries:
        function, keywords = _unwrap(entry)
        key = function.__name__ if given_key is None else given_key
        if key in bindings:
            raise ValueError(f"metrics holds {key!r} twice. Pass a dict to give each its own key.")
        if key == "group":
            raise ValueError("metrics has the key 'group', which is reserved. Use another key.")
        bindings[key] = (function, keywords)
    if not bindings:
        raise ValueError("metrics is empty. Name at least one, such as [xm.r2_score].")
    return bindings


def baseline_takers(bindings: Bindings) -> list[str]:
    """Return the keys of the metrics that take a baseline and bind none."""
    return [
        key
        for key, (function, keywords) in bindings.items()
        if "baseline" in function.__kwdefaults__ and "baseline" not in keywords
    ]


def unused_baseline() -> TypeError:
    return TypeError("baseline is given, but none of the metrics would use it. Leave it out.")


def describe(
    bindings: Bindings, multioutput: Multioutput, baseline: ArrayLike | None
) -> dict[str, Request]:
    """Apply each metric's keywords, and the shared ones that it does not bind."""
    takers = [] if baseline is None else baseline_takers(bindings)
    if baseline is not None and not takers:
        raise unused_baseline()
    requests = {}
    for key, (function, keywords) in bindings.items():
        shared = {} if multioutput is None else {"multioutput": multioutput}
        if key in takers:
            shared["baseline"] = baseline
        try:
            requests[key] = function(DESCRIBE, DESCRIBE, **{**shared, **keywords})
        except TypeError as error:
            raise TypeError(
                f"metrics[{key!r}]: {error} (bind a metric's keywords with `functools.partial`)"
            ) from None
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
                "metrics of a call share. Pass that beside the metrics instead."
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

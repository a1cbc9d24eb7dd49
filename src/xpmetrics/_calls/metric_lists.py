"""Turn a list or dict of metrics into their definitions."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from xpmetrics._calls.recipe import METRICS, Recipe, recipe_of
from xpmetrics._definitions.definition import Definition
from xpmetrics._inputs.keywords import suggestion
from xpmetrics._inputs.names import BASELINE, MULTIOUTPUT, TRAIN_GROUPS
from xpmetrics._typing import ArrayLike, Multioutput

type Metric = Callable[..., Any] | str
# These hold `Any` because mypy infers `list[object]` for metrics with different options.
type Metrics = Iterable[Any] | Mapping[str, Any]
# By result key: a metric and the keywords bound to it.
type Bindings = dict[str, tuple[Recipe, dict[str, Any]]]

SHORT_NAMES = {
    "r2": "r2_score",
    "mse": "mean_squared_error",
    "rmse": "root_mean_squared_error",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
}
_SHARED_KEYWORDS = (
    "y_true",
    "y_pred",
    "sample_weight",
    "mask",
    "axis",
    "member_axis",
    "nan_policy",
)
_STREAM_SETTINGS = ("axis", "batch_axis", "member_axis", MULTIOUTPUT, "nan_policy", "num_groups")


class Request(NamedTuple):
    """A metric with its own keywords applied."""

    definition: Definition
    multioutput: Multioutput
    arrays: dict[str, ArrayLike]  # those of its own keywords


def bind(metrics: Metrics) -> Bindings:
    if isinstance(metrics, str) or not isinstance(metrics, Iterable):
        raise TypeError(
            f"metrics must be a list or a dict, but is {metrics!r:.60}. Put it in a list."
        )
    entries = metrics.items() if isinstance(metrics, Mapping) else [(None, m) for m in metrics]
    bindings = {}
    for given_key, entry in entries:
        recipe, keywords = unwrap(entry)
        key = given_key
        if key is None:
            key = entry if isinstance(entry, str) else recipe.name
        if key in bindings:
            raise ValueError(f"metrics holds {key!r} twice. Pass a dict to give each its own key.")
        if key == "group":
            raise ValueError("metrics has the key 'group', which is reserved. Use another key.")
        bindings[key] = (recipe, keywords)
    if not bindings:
        raise ValueError("metrics is empty. Name at least one, such as [xm.r2_score].")
    return bindings


def as_partials(bindings: Bindings) -> dict[str, Metric]:
    """Undo `bind`."""
    return {key: partial(recipe.function, **own) for key, (recipe, own) in bindings.items()}


def optional_arrays(
    baseline: ArrayLike | None, std: ArrayLike | None, others: dict[str, ArrayLike]
) -> dict[str, ArrayLike]:
    """Return the per-sample arguments that are not None."""
    arrays = {BASELINE: baseline, "std": std, **others}
    return {name: value for name, value in arrays.items() if value is not None}


def unbound(bindings: Bindings) -> dict[str, bool]:
    """Return the per-sample keywords that some metric does not bind, and if each is required."""
    needed: dict[str, bool] = {}
    for recipe, keywords in bindings.values():
        for name in recipe.per_sample:
            if name not in keywords:
                needed[name] = needed.get(name, False) or name not in recipe.defaults
    return needed


def per_batch_keywords(bindings: Bindings) -> dict[str, bool]:
    """Return those of the `unbound` keywords that the batches of a stream may bring."""
    return {name: needed for name, needed in unbound(bindings).items() if name != TRAIN_GROUPS}


def unused_keyword_error(name: str, bindings: Bindings) -> TypeError:
    known = tuple([each for recipe, _ in bindings.values() for each in recipe.keywords])
    if name == "fuse":
        advice = "Pass `xpmetrics.fuse(metrics)` as the metrics."
    elif name in _STREAM_SETTINGS:
        advice = "For a stream, give it to the Accumulator or MetricSet, and not with a batch."
    elif name in known:
        advice = "Bind it to its metric with `functools.partial`, unless it is bound already."
    else:
        advice = suggestion(name, known)
    return TypeError(f"{name} is given, but none of the metrics would use it here. {advice}")


def check_are_used(keywords: Iterable[str], bindings: Bindings) -> None:
    """Refuse a shared per-sample keyword that no metric takes."""
    for name in keywords:
        if name not in unbound(bindings):
            raise unused_keyword_error(name, bindings)


def build_requests(
    bindings: Bindings,
    multioutput: Multioutput,
    arrays: dict[str, ArrayLike],
    y_pred: ArrayLike = None,
) -> dict[str, Request]:
    """Apply each metric's keywords, and the shared ones that it does not bind."""
    check_are_used(arrays, bindings)
    requests = {}
    for key, (recipe, keywords) in bindings.items():
        own = {**{n: value for n, value in arrays.items() if n in recipe.per_sample}, **keywords}
        averaging = own.pop(MULTIOUTPUT) if MULTIOUTPUT in own else multioutput
        try:
            definition, own_arrays = recipe.define(own, y_pred)
        except TypeError as error:
            if len(bindings) > 1:
                error.add_note(f"This is about metrics[{key!r}].")
            raise
        if averaging is None and MULTIOUTPUT not in keywords:
            averaging = recipe.multioutput
        requests[key] = Request(definition, averaging, own_arrays)
    return requests


def unwrap(entry: Metric) -> tuple[Recipe, dict[str, Any]]:
    """Return the metric behind a function, name or partial, and the keywords bound to it."""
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
    recipe = recipe_of(
        METRICS.get(SHORT_NAMES.get(entry, entry)) if isinstance(entry, str) else entry
    )
    if recipe is not None:
        return recipe, keywords
    if isinstance(entry, str):
        known = ", ".join(sorted([*METRICS, *SHORT_NAMES]))
        raise ValueError(
            f"metrics holds {entry!r:.80}, which is not a metric of xpmetrics. Pass a metric of "
            f"your own as its function, or use one of these names: {known}."
        )
    if isinstance(entry, list | tuple | Mapping):
        raise TypeError(f"One metric is needed here, but {entry!r:.80} is given. Pass it alone.")
    origin = f" from {entry.__module__}" if hasattr(entry, "__module__") else ""
    raise TypeError(
        f"metrics holds {entry!r:.80}{origin}, which is not a metric of xpmetrics. Use one of its "
        "functions, a name or a partial of one, or define your own with `xpmetrics.metric`."
    )

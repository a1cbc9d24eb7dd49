"""A metric for Flax NNX."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from inspect import signature
from typing import Any, NamedTuple, Never

import jax.numpy as jnp
from flax import nnx

from xpmetrics._calls.metric_lists import Metric
from xpmetrics._inputs.layout import check_axis
from xpmetrics._streaming.metric_set import MetricSet
from xpmetrics._streaming.stream import State
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy, Score
from xpmetrics.integrations._callers import callers
from xpmetrics.integrations._chosen import Chosen
from xpmetrics.integrations._keywords import check_unread
from xpmetrics.integrations._names import Names

__all__ = ["FlaxMetric"]


class _Setup(NamedTuple):
    """All that never changes, as one attribute, because `nnx.jit` visits each on every call."""

    metric_set: MetricSet
    name: str
    # For each array: its name, its keyword in `update`, and whether it must be given.
    arguments: tuple[tuple[str, str, bool], ...]
    names: Names = Names()
    options: tuple[str, ...] = ()


class FlaxMetric(nnx.metrics.Metric):
    """Any metric of fixed size as an NNX metric, alone or in a `MultiMetric`, jitted or not.

    `update` reads the keywords `y_true` and `y_pred`, and any of `sample_weight`, `mask` and the
    metric's own arrays. It ignores others, which a `MultiMetric` sends for its other members,
    but refuses one such as `sample_weights` that looks meant for it and that no member reads.

    Parameters
    ----------
    metric : function, name or functools.partial
    y_batch : array, optional
        An example batch of y_true, which is not counted. It is needed for several outputs, and for
        float64 results.
    argnames : dict, optional
        The keyword of `update` that holds each array, such as `{"y_true": "labels"}`. Name a
        `baseline` here if the batches will bring one.
    axis, multioutput, nan_policy
        As in `evaluate`.
    batch_axis, num_groups
        As in `Accumulator`, but `batch_axis` is 0 by default.
    output_names, group_names : sequence, optional
        With either, `compute` gives a dict from each name to its score. They stand in for
        `y_batch` and `num_groups`, and `multioutput` is then "raw_values" unless it is given.
    """

    def __init__(
        self,
        metric: Metric,
        *,
        y_batch: ArrayLike | None = None,
        argnames: Mapping[str, str] | None = None,
        axis: Axis = "auto",
        batch_axis: int = 0,
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
        output_names: Iterable[Any] | None = None,
        group_names: Iterable[Any] | None = None,
    ) -> None:
        names = Names.checked(output_names, group_names, num_groups)
        num_groups = names.num_groups(num_groups)
        chosen = Chosen(metric)
        chosen.check_fixed_size("Flax", axis, batch_axis)
        arrays = {"y_true": True, "y_pred": True, "sample_weight": False, "mask": False}
        arrays |= chosen.arrays | ({"groups": True} if num_groups else {})
        argnames = argnames or {}
        if unknown := [name for name in argnames if name not in arrays]:
            raise ValueError(f"argnames has the keys {unknown}. Use some of {list(arrays)}.")
        arguments = tuple(
            (name, argnames.get(name, name), needed or name in argnames)
            for name, needed in arrays.items()
        )
        settings = (axis, batch_axis, names.multioutput(multioutput), nan_policy, num_groups)
        metric_set = _metric_set_for(chosen, settings)
        self._setup = nnx.static(_Setup(metric_set, chosen.name, arguments, names, chosen.options))
        if y_batch is None:
            outputs = [] if names.outputs is None else [len(names.outputs)]
            y_batch = jnp.zeros([1] * _least_rank(axis, batch_axis) + outputs, jnp.float32)
        example = jnp.asarray(y_batch)
        own = {name: example for name in chosen.arrays if name in argnames}
        with _advice():
            empty = metric_set.init(example, **own)
        self.fields = nnx.data(
            {key: nnx.metrics.MetricState(zeros) for key, zeros in empty.items()}
        )

    def update(self, *positional: Never, **given: Any) -> None:
        """Add a batch."""
        if positional:
            raise TypeError("Pass the batch by keyword, as `y_true=..., y_pred=...`.")
        batch = {}
        for name, keyword, needed in self._setup.arguments:
            if given.get(keyword) is not None:
                batch[name] = given[keyword]
            elif needed:
                raise TypeError(
                    f"update needs the keyword {keyword!r}, but got {list(given)}. Pass it, "
                    f"or name another with `argnames={{{name!r}: ...}}`."
                )
        taken = _keywords_of(self)
        check_unread(given.keys() - taken, self._setup.options, taken, _keywords_of_collection)
        with _advice():
            self._store(self._setup.metric_set.update(self._state(), **batch))

    def compute(self) -> Score:
        """Return the score of the batches since the last `reset`: NaN if there are none."""
        setup = self._setup
        scores = setup.metric_set.compute(self._state())
        if not setup.names.are_given:
            return scores[setup.name]
        flat = setup.names.flattened(scores)
        return {key.removeprefix(f"{setup.name}_"): score for key, score in flat.items()}

    def reset(self) -> None:
        self._store({key: jnp.zeros_like(array) for key, array in self._state().items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_setup" not in state:  # an older pickle, with an attribute for each field
            fields = {key: state.pop(f"_{key}") for key in _Setup._fields if f"_{key}" in state}
            state["_setup"] = _Setup(**fields)
        vars(self).update(state)

    def _state(self) -> State:
        return {key: variable.get_value() for key, variable in self.fields.items()}

    def _store(self, state: State) -> None:
        for key, array in state.items():
            self.fields[key].set_value(array)


def _metric_set_for(chosen: Chosen, settings: tuple[Any, ...]) -> MetricSet:
    """Share one MetricSet among equal adapters, because `nnx.jit` retraces for each new one."""
    arguments = (chosen.name, chosen.function, tuple(chosen.keywords.items()), *settings)
    try:
        hash(arguments)
    except TypeError:  # a bound array
        return _metric_set.__wrapped__(*arguments)
    return _metric_set(*arguments)


@lru_cache(maxsize=256)
def _metric_set(name: str, function: Any, keywords: Any, *settings: Any) -> MetricSet:
    names = ("axis", "batch_axis", "multioutput", "nan_policy", "num_groups")
    metrics = {name: partial(function, **dict(keywords))}
    return MetricSet(metrics, **dict(zip(names, settings, strict=True)))


def _least_rank(axis: Axis, batch_axis: int) -> int:
    named = checked if isinstance(checked := check_axis(axis), tuple) else (0,)
    return max(len(named), *[i + 1 if i >= 0 else -i for i in (*named, batch_axis)])


def _keywords_of(metric: nnx.metrics.Metric) -> set[str]:
    if isinstance(metric, FlaxMetric):
        return {keyword for _, keyword, _ in metric._setup.arguments}
    # Flax's own metrics hold their keyword as `argname`, and others follow them.
    held = [value for value in vars(metric).values() if isinstance(value, str)]
    return {*held, *signature(metric.update).parameters}


def _keywords_of_collection() -> set[str]:
    """Return what is read by the members of each metric whose `update` led to this call."""
    holders = [
        frame.f_locals.get("self") for frame in callers() if frame.f_code.co_name == "update"
    ]
    return {
        keyword
        for holder in holders
        if isinstance(holder, nnx.metrics.Metric)
        for _, member in nnx.iter_graph(holder)
        if isinstance(member, nnx.metrics.Metric)
        for keyword in _keywords_of(member)
    }


@contextmanager
def _advice() -> Iterator[None]:
    """Explain errors that stem from the example batch, which the caller may never have given."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.add_note(
            "A FlaxMetric has one output unless it is built with an example `y_batch`, and takes a "
            "baseline with each batch only if `argnames` names one."
        )
        raise

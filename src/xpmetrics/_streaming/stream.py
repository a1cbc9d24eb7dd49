"""The pure operations on the state of some metrics: a flat dict of arrays of one shape."""

from copy import deepcopy
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeAlias

from xpmetrics._definition import Definition
from xpmetrics._engines import engine_for
from xpmetrics._engines.base import Engine
from xpmetrics._engines.host import HOST
from xpmetrics._faults import check_nan_policy
from xpmetrics._inputs.labels import check_label_order, is_labelled
from xpmetrics._inputs.layout import Layout, check_axis
from xpmetrics._inputs.names import BASELINE, MULTIOUTPUT
from xpmetrics._job import Job, inputs_of, plan, statistics_of
from xpmetrics._multioutput import WEIGHTED, averaging_of, check_weights_shape, take_weights
from xpmetrics._one_shot import Request
from xpmetrics._requests import Bindings, Metrics, baseline_takers, bind, describe, unused_baseline
from xpmetrics._statistics.summary import (
    Statistic,
    Summary,
    assemble,
    field_names,
    leaves,
    shaped_like,
)
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, Multioutput, NanPolicy, Score, Shape

State: TypeAlias = dict[str, Array]

# Stands in a request for the baseline that comes with each batch.
_PER_BATCH = object()


class _Part(NamedTuple):
    """The metrics that see the same columns, and so count the same samples."""

    keys: tuple[str, ...]
    definitions: tuple[Definition, ...]
    averagings: tuple[str, ...]
    statistics: tuple[Statistic, ...]
    names: Summary
    baseline: ArrayLike | None


class CheckedBatch(NamedTuple):
    engine: Engine
    arrays: Arrays
    job: Job

    def is_narrow(self) -> bool:
        """Tell whether the data is at most float32, as its scores then are."""
        columns = [self.arrays["y_true"], self.arrays["y_pred"]]
        return all(
            [(self.engine if self.engine.owns(c) else HOST).is_short_float(c) for c in columns]
        )


class Stream:
    def __init__(
        self,
        bindings: Bindings,
        axis: Axis,
        multioutput: Multioutput,
        nan_policy: NanPolicy,
        per_batch_baseline: bool,
    ) -> None:
        check_nan_policy(nan_policy)
        self.axis = check_axis(axis)
        self.nan_policy = nan_policy
        self.per_batch_baseline = per_batch_baseline
        self.requests = describe(bindings, multioutput, _PER_BATCH if per_batch_baseline else None)
        self.uses_spread = any(r.definition.uses_spread for r in self.requests.values())
        by_prefix: dict[str, dict[str, Request]] = {}
        for key, request in self.requests.items():
            prefix = "baseline/" if request.baseline is _PER_BATCH else f"baseline of {key}/"
            by_prefix.setdefault("" if request.baseline is None else prefix, {})[key] = request
        self.parts = [_part(prefix, requests) for prefix, requests in by_prefix.items()]
        self.fields = [name for part in self.parts for name in leaves(part.names)]
        self._labelled_weights = {
            f"{MULTIOUTPUT} of {key}": request.multioutput
            for key, request in self.requests.items()
            if is_labelled(request.multioutput)
        }
        self.weight_shapes = [
            tuple(_read_weights(request.multioutput).shape)
            for request in self.requests.values()
            if averaging_of(request.multioutput, True) == WEIGHTED
        ]

    def first(self, state: State) -> Array:
        """Return an array that shows the state's library, device, dtype and outputs."""
        return state[self.fields[0]]

    def check_weights_fit(self, outputs: Shape) -> None:
        for shape in self.weight_shapes:
            check_weights_shape(shape, outputs)

    def empty(self, engine: Engine, like: Array, outputs: Shape) -> State:
        self.check_weights_fit(outputs)
        dtype = engine.widest_float(like)
        return {name: engine.zeros(outputs, dtype, like) for name in self.fields}

    def inspect(self, arguments: dict[str, ArrayLike], state: State | None) -> list[CheckedBatch]:
        """Check a batch, and return it as each part sees it. An empty batch gives nothing."""
        if (BASELINE in arguments) != self.per_batch_baseline:
            raise TypeError(
                "baseline must come with every batch of a stream or with none, but this stream "
                f"began {'with' if self.per_batch_baseline else 'without'} one."
            )
        if self._labelled_weights:
            check_label_order({**arguments, **self._labelled_weights}, self.axis)
        batches = []
        for part in self.parts:
            own = {name: value for name, value in arguments.items() if name != BASELINE}
            if part.baseline is not None:
                own[BASELINE] = (
                    arguments[BASELINE] if part.baseline is _PER_BATCH else part.baseline
                )
            if state is not None:
                own["the state"] = self.first(state)
            engine = engine_for(own)
            arrays = engine.read({name: engine.detach(v) for name, v in own.items()}, self.axis)
            arrays.pop("the state", None)
            if 0 in arrays["y_true"].shape and 0 in arrays["y_pred"].shape:
                return []
            settings = (self.axis, self.nan_policy, self.uses_spread)
            job = plan(inputs_of(arrays), part.definitions, part.averagings, *settings)
            if part.baseline is not None and part.baseline is not _PER_BATCH:
                _check_bound_baseline(tuple(arrays[BASELINE].shape), job.layout)
            if state is not None:
                check_outputs("This batch", job.layout.outputs, tuple(self.first(state).shape))
            batches.append(CheckedBatch(engine, arrays, job))
        return batches

    def absorb(self, state: State, batches: list[CheckedBatch]) -> State:
        updated = dict(state)
        for part, (owner, arrays, job) in zip(self.parts, batches, strict=False):
            engine, views = owner.delegate(
                {**arrays, **{name: state[name] for name in self.fields}}
            )
            batch = {key: views[key] for key in arrays}
            summary = engine.absorb(job, assemble(part.names, views), batch)
            updated.update(_named(engine, part.names, summary))
        return updated

    def merge(self, a: State, b: State) -> State:
        check_outputs("The other state", tuple(self.first(b).shape), tuple(self.first(a).shape))
        pair = {"the first state": self.first(a), "the second state": self.first(b)}
        engine = engine_for(pair)
        engine.read(pair)
        merged = {}
        for part in self.parts:
            ours = assemble(part.names, a)
            theirs = shaped_like(engine.xp, assemble(part.names, b), ours)
            merged.update(_named(engine, part.names, engine.merge(part.statistics, ours, theirs)))
        return merged

    def compute(self, state: State, narrow: bool) -> dict[str, Score]:
        layout = Layout((), (), tuple(self.first(state).shape), ())
        results: dict[str, Score] = {}
        for part in self.parts:
            arguments = {name: state[name] for name in leaves(part.names)}
            weighted = [k for k, a in zip(part.keys, part.averagings, strict=True) if a == WEIGHTED]
            for key in weighted:
                arguments[f"{MULTIOUTPUT} of {key}"] = self.requests[key].multioutput
            engine, views = engine_for(arguments).delegate(arguments)
            arrays = engine.read(views)
            weights = [
                take_weights(arrays, f"{MULTIOUTPUT} of {key}", False) if key in weighted else None
                for key in part.keys
            ]
            job = Job(part.definitions, part.averagings, part.statistics, layout, "propagate")
            scores = engine.scores(job, assemble(part.names, arrays), weights, narrow)
            results.update(zip(part.keys, scores, strict=True))
        return {key: results[key] for key in self.requests}


class Streams:
    """The stream of some metrics without a baseline in each batch, and the one with."""

    def __init__(
        self, metrics: Metrics, axis: Axis, multioutput: Multioutput, nan_policy: NanPolicy
    ) -> None:
        self.bindings = {
            key: (function, {name: _owned(value) for name, value in keywords.items()})
            for key, (function, keywords) in bind(metrics).items()
        }
        multioutput = _owned(multioutput)
        bound = {key: partial(f, **keywords) for key, (f, keywords) in self.bindings.items()}
        self.arguments = (bound, axis, multioutput, nan_policy)  # to build these again
        settings = (self.bindings, axis, multioutput, nan_policy)
        self._without = Stream(*settings, per_batch_baseline=False)
        self._with = Stream(*settings, True) if baseline_takers(self.bindings) else None

    def choose(self, per_batch_baseline: bool) -> Stream:
        if not per_batch_baseline:
            return self._without
        if self._with is None:
            raise unused_baseline()
        return self._with

    def of(self, state: State) -> Stream:
        return self.choose("baseline/count.high" in state)


def check_outputs(what: str, found: Shape, expected: Shape) -> None:
    if found != expected and not prod(found) == prod(expected) == 1:
        raise ValueError(
            f"{what} has outputs of shape {found}, but the stream has {expected}. If a length "
            "varies between batches, name it as a sample axis in `axis`."
        )


def _part(prefix: str, requests: dict[str, Request]) -> _Part:
    definitions = tuple(request.definition for request in requests.values())
    averagings = tuple(
        averaging_of(r.multioutput, r.definition.uses_spread) for r in requests.values()
    )
    statistics = statistics_of(definitions)
    names = field_names(statistics, prefix)
    baseline = next(iter(requests.values())).baseline
    return _Part(tuple(requests), definitions, averagings, statistics, names, baseline)


def _owned(option: Any) -> Any:
    """Copy an option, so that changing it in place cannot rescore earlier batches."""
    return deepcopy(engine_for({"option": option}).detach(option))


def _check_bound_baseline(shape: Shape, layout: Layout) -> None:
    if len(shape) >= len(layout.shape) and shape[layout.axes[0]] > 1:
        raise ValueError(
            f"baseline has a value for each row (shape {shape}), but is bound to the metric and "
            "would serve every batch. Pass each batch's part to `update` instead."
        )


def _read_weights(weights: ArrayLike) -> Array:
    arguments = {MULTIOUTPUT: weights}
    return take_weights(engine_for(arguments).read(arguments), MULTIOUTPUT, True)


def _named(engine: Engine, names: Summary, summary: Summary) -> State:
    return dict(zip(leaves(names), map(engine.keep, leaves(summary)), strict=True))

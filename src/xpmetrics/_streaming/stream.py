"""The pure operations on the state of some metrics: a flat dict of arrays of one shape."""

from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

from xpmetrics._definition import demands_of
from xpmetrics._engines import engine_for
from xpmetrics._engines.base import Engine, Fields
from xpmetrics._faults import check_nan_policy
from xpmetrics._groups import with_labels
from xpmetrics._inputs.labels import check_label_order, is_labelled
from xpmetrics._inputs.layout import Layout, check_axis
from xpmetrics._inputs.names import GROUPS, MULTIOUTPUT, TRAINING, is_own
from xpmetrics._job import Job, inputs_of, plan
from xpmetrics._multioutput import WEIGHTED, averaging_of, check_weights_shape, take_weights
from xpmetrics._requests import Bindings, Request, describe
from xpmetrics._statistics.summary import leaves, shaped_like, unpack
from xpmetrics._streaming import samples
from xpmetrics._streaming.parts import PER_BATCH, Group, part_of, prefix_of
from xpmetrics._streaming.samples import Kept
from xpmetrics._training import with_scale
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, Multioutput, NanPolicy, Score, Shape

State: TypeAlias = dict[str, Array]
_STATE = "the state"
_remembered_plan = lru_cache(maxsize=1024)(plan)


class CheckedBatch(NamedTuple):
    engine: Engine
    arrays: Arrays
    job: Job


class Stream:
    def __init__(
        self,
        bindings: Bindings,
        axis: Axis,
        multioutput: Multioutput,
        nan_policy: NanPolicy,
        groups: int,
        per_batch: tuple[str, ...],
    ) -> None:
        check_nan_policy(nan_policy)
        self.axis = check_axis(axis)
        self.nan_policy = nan_policy
        self.per_batch = per_batch
        self.requests = describe(bindings, multioutput, dict.fromkeys(per_batch, PER_BATCH))
        self.demands = demands_of(
            [request.definition for request in self.requests.values()], groups
        )
        self.groups = groups
        by_prefix: dict[str, dict[str, Request]] = {}
        self._labelled: dict[str, ArrayLike] = {}
        # In sorted order, statistics without a name get the same number in every stream.
        for key, request in sorted(self.requests.items(), key=lambda item: str(item[0])):
            bound = {MULTIOUTPUT: request.multioutput, TRAINING: request.arrays.get(TRAINING)}
            self._labelled |= {f"{name} of {key}": v for name, v in bound.items() if is_labelled(v)}
            arrays = with_scale(request.arrays, request.definition, {}, axis, nan_policy)
            by_prefix.setdefault(prefix_of(key, arrays), {})[key] = request._replace(arrays=arrays)
        self.parts = [part_of(prefix, requests) for prefix, requests in by_prefix.items()]
        self.fields = [name for part in self.parts for name in part.fields]
        self.keeping = [key for part in self.parts for key in part.keeping.keys]
        self.weight_shapes = [
            tuple(_read_weights(request.multioutput).shape)
            for request in self.requests.values()
            if averaging_of(request.multioutput, request.definition) == WEIGHTED
        ]

    def first(self, state: State) -> Array:
        """Return an array that shows the state's library, device, dtype and outputs."""
        return state[self.fields[0]]

    def outputs(self, state: State) -> Shape:
        return tuple(self.first(state).shape)[1 if self.groups else 0 :]

    def check_weights_fit(self, outputs: Shape) -> None:
        for shape in self.weight_shapes:
            check_weights_shape(shape, outputs)

    def empty(self, engine: Engine, like: Array, outputs: Shape) -> State:
        self.check_weights_fit(outputs)
        dtype = engine.widest_float(like)
        shape = (self.groups, *outputs) if self.groups else outputs
        return {name: engine.zeros(shape, dtype, like) for name in self.fields}

    def inspect(self, arguments: dict[str, ArrayLike], state: State | None) -> list[CheckedBatch]:
        """Check a batch, and return it as each part sees it. An empty batch gives nothing."""
        if (GROUPS in arguments) != bool(self.groups):
            raise TypeError(
                "groups and num_groups go together. Give `num_groups` to the stream, and codes "
                "from 0 as `groups` with each batch."
            )
        data = {name: value for name, value in arguments.items() if not is_own(name)}
        for name in [*self.per_batch, *arguments]:
            if name not in data and (name in arguments) != (name in self.per_batch):
                raise TypeError(
                    f"{name} must come with every batch of a stream or with none, but this stream "
                    f"began {'without' if name in arguments else 'with'} one."
                )
        if self._labelled:
            check_label_order({**arguments, **self._labelled}, self.axis)
        batches = []
        for part in self.parts:
            own = dict(data)
            for name, value in part.arrays.items():
                own[name] = arguments[name] if value is PER_BATCH else value
            if state is not None:
                own[_STATE] = self.first(state)
            engine = engine_for(own)
            arrays = engine.read({name: engine.detach(v) for name, v in own.items()}, self.axis)
            arrays.pop(_STATE, None)
            if 0 in arrays["y_true"].shape and 0 in arrays["y_pred"].shape:
                return []
            settings = (self.axis, self.nan_policy, self.demands)
            group = part.summarized
            planner = _remembered_plan if engine.can_remember() else plan
            job = planner(inputs_of(arrays), group.definitions, group.averagings, *settings)
            if job.nan_policy == "raise":  # so that a batch outside a domain is refused now
                checked = tuple([s for s in part.keeping.statistics if s.domains])
                job = job._replace(statistics=job.statistics + checked)
            if self.demands.auto_rank == 1 and 0 not in job.layout.axes:
                raise ValueError(
                    "A stream would join the first rows of all batches into one vector, the second "
                    "rows into another, and so on. To compare rows, score each batch with "
                    "multioutput='raw_values' and average those. If each row does continue from "
                    "batch to batch, transpose the batches and pass axis=0."
                )
            for name, value in part.arrays.items():
                if value is not PER_BATCH:
                    _check_bound(name, tuple(arrays[name].shape), job.layout)
            if state is not None:
                check_outputs("This batch", job.layout.outputs, self.outputs(state))
            batches.append(CheckedBatch(engine, arrays, job))
        return batches

    def absorb(self, state: State, batches: list[CheckedBatch]) -> State:
        updated = dict(state)
        for part, (owner, arrays, job) in zip(self.parts, batches, strict=False):
            fields = [state[name] for name in part.fields]
            engine, views = owner.delegate({**arrays, _STATE: fields[0]})
            del views[_STATE]
            fields = engine.absorb(job, part.summarized.statistics, fields, views)
            updated.update(zip(part.fields, fields, strict=True))
        return updated

    def merge(self, a: State, b: State) -> State:
        check_outputs("The other state", self.outputs(b), self.outputs(a))
        pair = {"the first state": self.first(a), "the second state": self.first(b)}
        engine = engine_for(pair)
        engine.read(pair)
        merged: State = {}
        for part in self.parts:
            statistics = part.summarized.statistics
            ours, theirs = [unpack(statistics, [s[name] for name in part.fields]) for s in (a, b)]
            summary = engine.merge(statistics, ours, shaped_like(engine.xp, theirs, ours))
            merged.update(zip(part.fields, map(engine.keep, leaves(summary)), strict=True))
        return merged

    def compute(self, state: State, narrow: bool, kept: Kept = ()) -> dict[str, Score]:
        outputs = self.outputs(state)
        results: dict[str, Score] = {}
        for i, part in enumerate(self.parts):
            if part.summarized.keys:
                fields, like = [state[name] for name in part.fields], {_STATE: self.first(state)}
                results.update(self._scores(part.summarized, like, outputs, narrow, fields))
            if part.keeping.keys:
                members = (self.demands.members or (0,))[0]
                own = [*part.arrays, *[GROUPS] * bool(self.groups)]
                table = samples.joined(
                    kept[i] if kept else (), self.first(state), outputs, own, members
                )
                results.update(self._scores(part.keeping, table, outputs, narrow, None))
        return with_labels({key: results[key] for key in self.requests}, self.groups)

    def _scores(
        self, group: Group, arrays: Arrays, outputs: Shape, narrow: bool, fields: Fields | None
    ) -> dict[str, Score]:
        """Score the fields of a summary, which `arrays` shows, or else a table of samples."""
        weighted = [k for k, a in zip(group.keys, group.averagings, strict=True) if a == WEIGHTED]
        arguments = dict(arrays)
        for key in weighted:
            arguments[f"{MULTIOUTPUT} of {key}"] = self.requests[key].multioutput
        engine, views = engine_for(arguments).delegate(arguments, group.definitions)
        arrays = engine.read(views)
        weights = [
            take_weights(arrays, f"{MULTIOUTPUT} of {key}", False) if key in weighted else None
            for key in group.keys
        ]
        layout = Layout((), (), outputs, ()) if fields else samples.layout_of(arrays)
        layout = layout._replace(groups=self.groups)
        job = Job(group.definitions, group.averagings, group.statistics, layout, "propagate")
        if fields:
            scores = engine.score_fields(job, fields, weights, narrow)
        else:
            scores = engine.scores(job, engine.summarize_kept(job, arrays), weights, narrow)
        return dict(zip(group.keys, scores, strict=True))

    def keep(self, state: State, kept: Kept, batches: list[CheckedBatch]) -> Kept:
        """Add a copy of a batch to the samples of each part that needs them all."""
        like = self.first(state)
        return tuple(
            samples.extended(chunks, samples.chunk_of(batch.arrays, batch.job, like))
            if part.keeping.keys
            else ()
            for part, chunks, batch in zip(
                self.parts, kept or [()] * len(batches), batches, strict=True
            )
        )


def check_outputs(what: str, found: Shape, expected: Shape) -> None:
    if found != expected and not prod(found) == prod(expected) == 1:
        raise ValueError(
            f"{what} has outputs of shape {found}, but the stream has {expected}. If a length "
            "varies between batches, name it as a sample axis in `axis`."
        )


def _check_bound(name: str, shape: Shape, layout: Layout) -> None:
    if len(shape) >= len(layout.shape) and shape[layout.axes[0]] > 1:
        raise ValueError(
            f"{name} has a value for each row (shape {shape}), but is bound to the metric and "
            "would serve every batch. Pass each batch's part to `update` instead."
        )


def _read_weights(weights: ArrayLike) -> Array:
    arguments = {MULTIOUTPUT: weights}
    return take_weights(engine_for(arguments).read(arguments), MULTIOUTPUT, True)

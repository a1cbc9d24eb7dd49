"""The pure operations on the state of some metrics: a flat dict of arrays of one shape."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from xpmetrics._calls.groups import with_labels
from xpmetrics._calls.metric_lists import Bindings, Request, build_requests
from xpmetrics._calls.naive_scale import (
    ScalesByGroup,
    is_scaled_by_group,
    scale_of_each_sample,
    with_scale,
)
from xpmetrics._definitions.averaging import (
    WEIGHTED,
    averaging_of,
    check_weights_shape,
    take_weights,
)
from xpmetrics._definitions.definition import demands_of
from xpmetrics._definitions.faults import check_nan_policy
from xpmetrics._definitions.plan import Plan, inputs_of, make_plan
from xpmetrics._engines import engine_for, is_compiling
from xpmetrics._engines.base import Engine, Fields
from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.labels import check_labels, is_labelled
from xpmetrics._inputs.layout import Demands, Layout
from xpmetrics._inputs.names import GROUPS, MULTIOUTPUT, TRAINING, is_own
from xpmetrics._statistics.summary import leaves, shaped_like, unpack
from xpmetrics._streaming import samples
from xpmetrics._streaming.axes import StreamAxes
from xpmetrics._streaming.labels import Labels, labels_of_batch
from xpmetrics._streaming.parts import PER_BATCH, MetricBundle, Part, part_of, prefix_of
from xpmetrics._streaming.samples import Chunks, Kept
from xpmetrics._typing import Array, ArrayLike, Arrays, Multioutput, NanPolicy, Score, Shape

type State = dict[str, Array]
# The name of the state among the arguments of an engine.
STATE = "the state"
_cached_plan = lru_cache(maxsize=1024)(make_plan)


class CheckedBatch(NamedTuple):
    engine: Engine
    arrays: Arrays
    plan: Plan
    demands: Demands


class Stream:
    """The metrics of a stream in which each batch brings more samples of the same outputs."""

    is_by_rows = False

    def __init__(
        self,
        bindings: Bindings,
        axes: StreamAxes,
        multioutput: Multioutput,
        nan_policy: NanPolicy,
        groups: int,
        per_batch: tuple[str, ...],
    ) -> None:
        check_nan_policy(nan_policy)
        self.axes = axes
        self.nan_policy = nan_policy
        self.per_batch = per_batch
        self.requests = build_requests(bindings, multioutput, dict.fromkeys(per_batch, PER_BATCH))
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
            if bound[TRAINING] is not PER_BATCH:
                request = request._replace(arrays=self._with_scale(request, {}))
            by_prefix.setdefault(prefix_of(key, request.arrays), {})[key] = request
        self.parts = [part for each in by_prefix.items() for part in self._parts_of(*each)]
        self.fields = [name for part in self.parts for name in part.fields]
        self.weight_shapes = [
            tuple(_read_weights(request.multioutput).shape)
            for request in self.requests.values()
            if averaging_of(request.multioutput, request.definition) == WEIGHTED
        ]

    def _parts_of(self, prefix: str, requests: dict[str, Request]) -> list[Part]:
        return [part_of(prefix, requests)]

    def _with_scale(self, request: Request, data: dict[str, ArrayLike]) -> dict[str, ArrayLike]:
        codes = np.arange(self.groups) if self.groups else None
        return with_scale(
            request.arrays, request.definition, data, self.axes.axis, self.nan_policy, codes
        )

    def check_usable(self) -> None:
        """Raise if the metrics cannot be streamed in this way."""
        if TRAINING in self.per_batch:
            raise TypeError(
                "y_train is missing. If all batches continue the same series, bind it to its "
                "metric with `functools.partial`. If each brings new series, set `batch_axis` to "
                "the axis of the series and `axis` to that of time, as in batch_axis=0, axis=1."
            )

    def growing_metrics(self) -> list[str]:
        """Return the keys of the metrics whose memory grows with the stream."""
        return [key for part in self.parts for key in part.on_all_samples.keys]

    def can_buffer(self) -> bool:
        """Tell whether batches may be summarised later. They may only if that cannot raise."""
        are_built_in = [request.definition.is_built_in for request in self.requests.values()]
        return self.nan_policy != "raise" and not self.is_by_rows and all(are_built_in)

    def state_outputs(self, layout: Layout) -> Shape:
        return layout.outputs

    def example_array(self, state: State) -> Array:
        """Return an array that shows the state's library, device, dtype and outputs."""
        return state[self.fields[0]]

    def outputs(self, state: State) -> Shape:
        return tuple(self.example_array(state).shape)[1 if self.groups else 0 :]

    def check_weights_fit(self, outputs: Shape) -> None:
        for shape in self.weight_shapes:
            check_weights_shape(shape, outputs)

    def empty(self, engine: Engine, like: Array, outputs: Shape) -> State:
        self.check_weights_fit(outputs)
        dtype = engine.widest_float(like)
        shape = (self.groups, *outputs) if self.groups else outputs
        return {name: engine.zeros(shape, dtype, like) for name in self.fields}

    def read_batch(
        self, arguments: dict[str, ArrayLike], state: State | None, leading: tuple[str, ...]
    ) -> list[CheckedBatch]:
        """Check a batch, and return it as each part sees it. An empty batch gives nothing.

        `leading` is as in `Demands`.
        """
        data = self._check_arguments(arguments)
        batches = []
        for part in self.parts:
            own = {**data, **self._arrays_of(part, arguments, data)}
            if state is not None:
                own[STATE] = self.example_array(state)
            engine = engine_for(own)
            arrays = engine.read(
                {name: engine.detach(v) for name, v in own.items()}, self.axes.axis
            )
            arrays.pop(STATE, None)
            if 0 in arrays["y_true"].shape and 0 in arrays["y_pred"].shape:
                return []
            is_by_group = TRAINING in part.arrays and self._is_scaled_by_group(part)
            demands = Demands(*self.demands[:3], leading, is_by_group)
            settings = (self.axes.axis, self.nan_policy, demands)
            bundle = part.on_batch
            planner = _cached_plan if engine.can_cache() else make_plan
            plan = planner(inputs_of(arrays), bundle.definitions, bundle.averagings, *settings)
            if plan.nan_policy == "raise":  # so that a batch outside a domain is refused now
                checked = tuple([s for s in part.on_all_samples.statistics if s.domains])
                plan = plan._replace(statistics=plan.statistics + checked)
            if part.trials:
                plan = plan._replace(statistics=plan.statistics + part.trials)
            self._check_layout(part, arrays, plan.layout)
            if state is not None:
                check_outputs("This batch", self.state_outputs(plan.layout), self.outputs(state))
            batches.append(CheckedBatch(engine, arrays, plan, demands))
        return batches

    def _check_arguments(self, arguments: dict[str, ArrayLike]) -> dict[str, ArrayLike]:
        """Return the arguments that all metrics share."""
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
            check_labels({**arguments, **self._labelled}, self.axes.axis)
        return data

    def _arrays_of(
        self, part: Part, arguments: dict[str, ArrayLike], data: dict[str, ArrayLike]
    ) -> dict[str, ArrayLike]:
        """Return the part's own arrays for this batch."""
        own = {n: arguments[n] if value is PER_BATCH else value for n, value in part.arrays.items()}
        history = part.arrays.get(TRAINING)
        if history is not PER_BATCH and not isinstance(history, ScalesByGroup):
            return own
        if 0 in shape_of(data["y_true"]):
            return {}
        if isinstance(history, ScalesByGroup):
            return {TRAINING: scale_of_each_sample(history, data, self.axes.axis)}
        return self._with_scale(self.requests[part.on_batch.keys[0]]._replace(arrays=own), data)

    def _is_scaled_by_group(self, part: Part) -> bool:
        return is_scaled_by_group(self.requests[part.on_batch.keys[0]].arrays)

    def _check_layout(self, part: Part, arrays: Arrays, layout: Layout) -> None:
        self.axes.check_batch(layout.shape, layout.axes)
        at = self.axes.position(len(layout.shape))
        if (at in layout.axes) == self.is_by_rows:
            raise ValueError(
                f"In this batch of shape {layout.shape}, batch_axis is "
                f"{'' if self.is_by_rows else 'not '}a sample axis, unlike in earlier ones. "
                "Give all batches the same number of dimensions."
            )
        for name, value in part.arrays.items():
            if name != TRAINING and name in arrays and value is not PER_BATCH:
                shape = tuple(arrays[name].shape)
                if layout.aligned_shapes.get(name, shape)[at] > 1:
                    raise ValueError(
                        f"{name} has a value for each row (shape {shape}), but is bound to the "
                        "metric and would serve every batch. Pass each batch's part to `update` "
                        "instead."
                    )

    def labels_of(self, arguments: dict[str, ArrayLike], layout: Layout) -> Labels:
        """Return the labels of a batch that later ones must agree with."""
        if is_compiling() or not any(map(is_labelled, arguments.values())):
            return ()
        at = self.axes.position(len(layout.shape))
        outputs = [i for i in range(len(layout.shape)) if i != at and i not in layout.axes]
        return labels_of_batch(arguments, layout.axes, outputs)

    def add(self, state: State, kept: Kept, batches: list[CheckedBatch]) -> tuple[State, Kept]:
        """Merge a batch into the state, and keep a copy for each part that needs all samples."""
        updated, chunks = dict(state), []
        for part, batch in zip(self.parts, batches, strict=False):
            fields = self._with_batch(part, [state[name] for name in part.fields], batch)
            updated.update(zip(part.fields, fields, strict=True))
            is_kept = bool(part.on_all_samples.keys)
            chunks.append(
                (samples.chunk_of(batch.arrays, batch.plan, fields[0]),) if is_kept else ()
            )
        return updated, self.join_kept(kept, tuple(chunks))

    def _with_batch(self, part: Part, fields: Fields, batch: CheckedBatch) -> Fields:
        engine, views = batch.engine.delegate({**batch.arrays, STATE: fields[0]})
        del views[STATE]
        return engine.add_batch(batch.plan, part.in_state.statistics, fields, views)

    def join_kept(self, a: Kept, b: Kept) -> Kept:
        if not any([len(chunks) > 0 for chunks in b]):
            return a
        return tuple(map(samples.extended, a or [()] * len(b), b))

    def merge(self, a: State, b: State) -> State:
        check_outputs("The other state", self.outputs(b), self.outputs(a))
        pair = {"the first state": self.example_array(a), "the second state": self.example_array(b)}
        engine = engine_for(pair)
        engine.read(pair)
        merged: State = {}
        for part in self.parts:
            statistics = part.in_state.statistics
            ours, theirs = [unpack(statistics, [s[name] for name in part.fields]) for s in (a, b)]
            summary = engine.merge(statistics, ours, shaped_like(engine.xp, theirs, ours))
            merged.update(zip(part.fields, map(engine.keep, leaves(summary)), strict=True))
        return merged

    def compute(self, state: State, is_float32_or_less: bool, kept: Kept = ()) -> dict[str, Score]:
        results: dict[str, Score] = {}
        for i, part in enumerate(self.parts):
            results.update(
                self._scores_of(part, state, is_float32_or_less, kept[i] if kept else ())
            )
        return with_labels({key: results[key] for key in self.requests}, self.groups)

    def _scores_of(
        self, part: Part, state: State, is_float32_or_less: bool, chunks: Chunks
    ) -> dict[str, Score]:
        outputs, scores = self.outputs(state), {}
        if part.in_state.keys:
            fields, like = [state[name] for name in part.fields], {STATE: self.example_array(state)}
            scores.update(self._scores(part.in_state, like, outputs, is_float32_or_less, fields))
        if part.on_all_samples.keys:
            members = (self.demands.members or (0,))[0]
            own = [*part.arrays, *[GROUPS] * bool(self.groups)]
            table = samples.joined(chunks, self.example_array(state), outputs, own, members)
            scores.update(
                self._scores(part.on_all_samples, table, outputs, is_float32_or_less, None)
            )
        return scores

    def _scores(
        self,
        bundle: MetricBundle,
        arrays: Arrays,
        outputs: Shape,
        is_float32_or_less: bool,
        fields: Fields | None,
    ) -> dict[str, Score]:
        """Score `fields`, or if they are None the samples in `arrays`.

        With `fields`, `arrays` only shows the state's library and device.
        """
        weighted = [k for k, a in zip(bundle.keys, bundle.averagings, strict=True) if a == WEIGHTED]
        arguments = dict(arrays)
        for key in weighted:
            arguments[f"{MULTIOUTPUT} of {key}"] = self.requests[key].multioutput
        engine, views = engine_for(arguments).delegate(arguments, bundle.definitions)
        arrays = engine.read(views)
        weights = [
            take_weights(arrays, f"{MULTIOUTPUT} of {key}", False) if key in weighted else None
            for key in bundle.keys
        ]
        layout = Layout((), (), outputs, ()) if fields else samples.layout_of(arrays)
        layout = layout._replace(groups=self.groups)
        plan = Plan(bundle.definitions, bundle.averagings, bundle.statistics, layout, "propagate")
        if fields:
            scores = engine.score_fields(plan, fields, weights, is_float32_or_less)
        else:
            scores = engine.scores(
                plan, engine.summarize_kept(plan, arrays), weights, is_float32_or_less
            )
        return dict(zip(bundle.keys, scores, strict=True))


def check_outputs(what: str, found: Shape, expected: Shape) -> None:
    if found != expected and not prod(found) == prod(expected) == 1:
        raise ValueError(
            f"{what} has outputs of shape {found}, but the stream has {expected}. If a length "
            "varies between batches, name it as a sample axis in `axis`."
        )


def _read_weights(weights: ArrayLike) -> Array:
    arguments = {MULTIOUTPUT: weights}
    return take_weights(engine_for(arguments).read(arguments), MULTIOUTPUT, True)

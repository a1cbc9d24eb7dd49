"""Streaming as pure functions of a state."""

import json
import zlib
from typing import Any

from xpmetrics._calls.explanations import has_nan_on_cpu
from xpmetrics._calls.metric_lists import Metrics, optional_arrays
from xpmetrics._calls.one_shot import collect
from xpmetrics._engines import engine_for, is_compiling, no_autograph
from xpmetrics._engines.base import Engine
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.kernels.signatures import SignatureTable
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.layout import resolve_layout
from xpmetrics._inputs.names import SELECTORS
from xpmetrics._streaming import faults
from xpmetrics._streaming.labels import Labels, join_labels
from xpmetrics._streaming.packing import Packing
from xpmetrics._streaming.running import UpdateStep, prepare_step
from xpmetrics._streaming.stream import CheckedBatch, State, Stream
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, NanPolicy, Score

# Static facts about a state, such as its labels, are stored in its keys, where `jit` can see them.
# The values under those keys are zeros.
_LABELS = "labels: "


class _Leading:
    """Records whether a batch has shown that each of these arguments lies on the leading axes.

    The state cannot record this, because its keys must not change within a `scan`.
    """

    sample_weight = mask = groups = False


class MetricSet:
    """Metrics over batches, without mutation: for `jit`, `scan`, `shard_map` and `torch.compile`.

    A state is a dict of arrays whose shapes and dtypes never change. The result equals that of
    `evaluate` on all the batches together.

    Parameters
    ----------
    metrics, axis, multioutput, nan_policy
        As in `evaluate`. Metrics that need all the samples are refused, unless each batch brings
        new outputs to average.
    batch_axis : int, optional
        The axis along which the batches would be joined. It is needed unless axis 0 is a sample
        axis. If it is not in `axis`, each batch brings new outputs, such as images to score.
    num_groups : int, optional
        Scores each of this many groups. Every batch then brings codes from 0 as `groups`.

    Examples
    --------
    >>> metrics = xm.MetricSet([xm.r2_score])
    >>> state = metrics.init([0.0])
    >>> state = metrics.update(state, [0, 1], [0, 1])
    >>> state = metrics.update(state, [2, 3], [2, 4])
    >>> metrics.compute(state)
    {'r2_score': 0.8}
    """

    def __init__(
        self,
        metrics: Metrics,
        *,
        axis: Axis = "auto",
        batch_axis: int | None = None,
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
    ) -> None:
        self._set_up(Streams(metrics, axis, multioutput, nan_policy, num_groups, batch_axis))

    def _set_up(self, streams: Streams) -> None:
        if streams.is_decided:
            _check_fixed_size(streams.default_stream)
        self._streams = streams
        # The key that identifies this set's states. Its value is a zero in the dtype of the
        # results.
        self._id_key = f"metrics {_digest(streams)}"
        self._leading = _Leading()
        self._packing = Packing(streams)
        self._steps = SignatureTable(prepare_step)
        self._last_step: UpdateStep | None = None
        self._jitted: Any = None
        self._captured: list[
            UpdateStep
        ] = []  # keeps alive the bound arrays that a CUDA graph reads

    def __getstate__(self) -> tuple[Any, ...]:
        return self._streams.arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        self._set_up(Streams.from_pickle(arguments))

    @no_autograph
    def init(
        self, y_batch: ArrayLike, *, baseline: ArrayLike | None = None, **per_sample: ArrayLike
    ) -> State:
        """Return an empty state. The example batch of y_true is not counted.

        It gives the library, the device, the outputs and the dtype of the results. Pass an example
        `baseline`, or other optional array, if each batch will bring one.
        """
        per_sample = optional_arrays(baseline, None, per_sample)
        y_batch = y_batch if is_compiling() else in_memory(y_batch)
        stream = self._streams.choose(list(per_sample), [y_batch])
        _check_fixed_size(stream)
        engine = engine_for({"y_batch": y_batch})
        like = engine.read({"y_batch": y_batch})["y_batch"]
        shape = tuple([size or 1 for size in like.shape])
        demands = stream.demands._replace(members=None)
        layout = resolve_layout({"y_true": shape, "y_pred": shape}, stream.axes.axis, demands)
        stream.axes.check_batch(layout.shape, layout.axes)
        state = stream.empty(engine, like, stream.state_outputs(layout))
        dtype = (
            engine.xp.float32
            if engine.is_float32_or_less(like)
            else stream.example_array(state).dtype
        )
        state[self._id_key] = engine.zeros((), dtype, like)
        labels = stream.labels_of({"y_true": y_batch}, layout)
        return self._packing.packed(self._with_labels(state, labels))

    @no_autograph
    def update(
        self,
        state: State,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        baseline: ArrayLike | None = None,
        std: ArrayLike | None = None,
        **per_sample: ArrayLike,
    ) -> State:
        """Return the state with one more batch, which may be empty. Tensors are detached."""
        arguments = collect(y_true, y_pred, sample_weight, mask, groups)
        arguments |= optional_arrays(baseline, std, per_sample)
        if not is_compiling() and (updated := self._update_by_kernel(state, arguments)):
            return updated
        names, arrays = tuple(arguments), list(arguments.values())
        if not is_compiling() and self._streams.default_stream.nan_policy != "raise":
            engine = engine_for({"y_true": y_true})
            if (
                engine.jit
                and isinstance(state, dict)
                and all(map(engine.owns, [*state.values(), *arrays]))
            ):
                self._jitted = self._jitted or engine.jit(self._update_packed)
                return dict(self._jitted(names, state, arrays))
        return self._update_packed(names, state, arrays)

    def _update_packed(self, names: tuple[str, ...], state: State, arrays: list[Array]) -> State:
        arguments = dict(zip(names, arrays, strict=True))
        return self._packing.like(state, self._update(self._packing.unpacked(state), arguments))

    def _update_by_kernel(self, state: State, arguments: dict[str, ArrayLike]) -> State | None:
        step, samples = self._steps.find(self._streams, arguments)
        if step is None or (fields := self._fields_for(step, state)) is None:
            return None
        engine = step.kind.engine
        updated = engine.empty_like(fields)
        if step.add(samples, engine.address(fields), engine.address(updated), arguments) < 0:
            return None
        self._last_step = step
        if engine.is_asynchronous and engine.is_capturing():
            self._captured.append(step)
        return {**state, self._packing.key_of(step.kind.stream): updated}

    def _compute_by_kernel(self, step: UpdateStep, state: State) -> dict[str, Score] | None:
        if (fields := self._fields_for(step, state)) is None:
            return None
        marker, engine = state[self._id_key], engine_for({"state": fields})
        if engine.is_float32_or_less(marker) != step.kind.is_float32_or_less:
            return None
        scores = step.scores(step.kind.engine.address(fields))
        return None if scores is None or has_nan_on_cpu(engine, scores.values()) else scores

    def _fields_for(self, step: UpdateStep, state: State) -> Array | None:
        """Return the state's packed fields, or None if the step's kernels cannot read them."""
        stream, engine, outputs, *_ = step.kind
        key = self._packing.key_of(stream)
        is_usual = (
            type(state) is dict and len(state) == 2 and self._id_key in state and key in state
        )
        if not is_usual or stream.groups or step.kind.leading or not engine.is_eager():
            return None
        return state[key] if engine.is_state(state[key], (*outputs, len(stream.fields))) else None

    def _update(self, state: State, arguments: dict[str, ArrayLike]) -> State:
        stream = self._stream_of(state)
        self._streams.check_given(arguments)
        if not is_compiling():
            arguments = {name: in_memory(value) for name, value in arguments.items()}
        batches = self._inspect(stream, arguments, state)
        for batch in batches:
            _check_same_library(batch.engine, stream.example_array(state))
        if batches and (labels := stream.labels_of(arguments, batches[0].plan.layout)):
            state = self._with_labels(state, join_labels(_labels_of(state), labels))
        return stream.add(state, (), batches)[0]

    def _inspect(
        self, stream: Stream, arguments: dict[str, ArrayLike], state: State
    ) -> list[CheckedBatch]:
        # Read `_leading` only for an ambiguous batch. Otherwise `torch.compile` would recompile
        # each time that it changes.
        batches = stream.read_batch(arguments, state, SELECTORS)
        for batch in batches[:1]:
            if ambiguous := batch.plan.layout.ambiguous:
                known = tuple([name for name in ambiguous if getattr(self._leading, name)])
                batches = stream.read_batch(arguments, state, known)
            for name in batch.plan.layout.leading:
                setattr(self._leading, name, True)
        return batches

    @no_autograph
    def merge(self, a: State, b: State) -> State:
        """Return the state of the samples of `a` and `b` together."""
        form, a, b = a, self._packing.unpacked(a), self._packing.unpacked(b)
        stream = self._stream_of(a)
        self._check_fields(stream, b)
        engine = engine_for({"a": stream.example_array(a), "b": stream.example_array(b)})
        for state in (a, b):
            _check_same_library(engine, stream.example_array(state))
        labels = join_labels(_labels_of(a), _labels_of(b), "The other state")
        merged = {
            **stream.merge(a, b),
            self._id_key: engine.keep(a[self._id_key] + b[self._id_key]),
        }
        return self._packing.like(form, self._with_labels(merged, labels))

    def all_reduce(
        self, state: State, *, axis_name: Any = None, process_group: Any = None
    ) -> State:
        """Merge the states of all devices or ranks, and give each the result.

        With JAX, call it inside `shard_map`, `pmap` or `vmap` with that transform's `axis_name`.
        With PyTorch, it spans `process_group`, by default every rank. Each state must hold only
        its own samples, so do not reduce a reduced state again, and all must have the same outputs.
        """
        form, state = state, self._packing.unpacked(state)
        stream = self._stream_of(state)
        engine = engine_for({"state": stream.example_array(state)})
        stacked = engine.xp.stack([state[name] for name in stream.fields])
        gathered = engine.all_gather(stacked, axis_name, process_group)
        states = [dict(zip(stream.fields, table, strict=True)) for table in gathered]
        while len(states) > 1:
            pairs = zip(states[::2], states[1::2], strict=False)
            states = [*[stream.merge(a, b) for a, b in pairs], *states[len(states) // 2 * 2 :]]
        marker = engine.zeros((), state[self._id_key].dtype, gathered)
        reduced = self._with_labels({**states[0], self._id_key: marker}, _labels_of(state))
        return self._packing.like(form, reduced)

    @no_autograph
    def compute(self, state: State) -> dict[str, Score]:
        """Return each metric's score for the samples so far: NaN if there are none."""
        step = None if is_compiling() else self._last_step
        if step and (found := self._compute_by_kernel(step, state)):
            return found
        state = self._packing.unpacked(state)
        stream = self._stream_of(state)
        marker = state[self._id_key]
        scores = stream.compute(state, engine_for({"state": marker}).is_float32_or_less(marker))
        faults.explain(stream, state, scores, None)
        return scores

    def _with_labels(self, state: State, labels: Labels) -> State:
        marker = state[self._id_key]
        engine = engine_for({"state": marker})
        unlabelled = {key: array for key, array in state.items() if not key.startswith(_LABELS)}
        return unlabelled | {
            _LABELS + each: engine.zeros((), marker.dtype, marker) for each in labels
        }

    def _stream_of(self, state: State) -> Stream:
        if not isinstance(state, dict):
            raise TypeError(
                f"state must come from `init` or `update`, but is a {type(state).__name__}. "
                "Pass it as the first argument."
            )
        stream = self._streams.of(state)
        self._check_fields(stream, state)
        return stream

    def _check_fields(self, stream: Stream, state: State) -> None:
        expected = [*stream.fields, self._id_key]
        is_whole = all([name in state for name in expected])
        others = len(state) - len(expected)
        if not is_whole or (others and others != len(_labels_of(state))):
            raise ValueError(
                "state belongs to other metrics, options or axes: it differs in "
                f"{sorted(set(state) ^ set(expected))}. Use a state from this MetricSet's `init`."
            )
        if stream.groups and tuple(stream.example_array(state).shape[:1]) != (stream.groups,):
            raise ValueError(f"state does not have {stream.groups} groups. Use one from `init`.")


def _labels_of(state: State) -> Labels:
    return tuple([key[len(_LABELS) :] for key in state if key.startswith(_LABELS)])


def _digest(streams: Streams) -> str:
    """Digest the metrics and axes. Fingerprints are rounded, as they vary between machines."""
    metrics = json.loads(json.dumps(streams.identity), parse_float=lambda x: round(float(x), 4))
    axis, batch_axis = streams.axes
    axes = sorted(axis) if isinstance(axis, tuple) else [0] if axis == "auto" else None
    described = [metrics, axes, batch_axis if True in streams.axes.may_be_by_rows() else None]
    return f"{zlib.crc32(json.dumps(described, sort_keys=True).encode()):08x}"


def _check_fixed_size(stream: Stream) -> None:
    if growing := stream.growing_metrics():
        what = "the score of each row" if stream.is_by_rows else "all the samples"
        raise ValueError(
            f"metrics holds {growing}, for which {what} must be kept, but a MetricSet's state has "
            "a fixed size. Use Accumulator for those, or collect the batches and call `evaluate`, "
            "which can be jitted."
        )


def _check_same_library(engine: Engine, array: Array) -> None:
    if engine is not HOST and not engine.owns(array):
        raise TypeError(
            "state holds NumPy arrays, but meets arrays of another library. "
            "Give `init` an example batch of that library, or convert each array of the state."
        )

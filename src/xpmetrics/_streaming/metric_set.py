"""Streaming as pure functions of a state."""

from typing import Any

from xpmetrics._engines import engine_for
from xpmetrics._engines.base import Engine
from xpmetrics._engines.host.engine import HOST
from xpmetrics._inputs.layout import resolve_layout
from xpmetrics._one_shot import collect
from xpmetrics._requests import Metrics, given
from xpmetrics._streaming.stream import State, Stream
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, NanPolicy, Score

# A zero whose dtype is that of the results.
_PRECISION = "precision"


class MetricSet:
    """Metrics over batches, without mutation: for `jit`, `scan`, `shard_map` and `torch.compile`.

    A state is a dict of arrays whose shapes and dtypes never change. The result equals that of
    `evaluate` on all the batches together.

    Parameters
    ----------
    metrics, axis, multioutput, nan_policy
        As in `evaluate`. Metrics that need all the samples are refused: use `Accumulator`.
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
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
    ) -> None:
        self._streams = Streams(metrics, axis, multioutput, nan_policy, num_groups)
        if keeping := self._streams.plainest.keeping:
            raise ValueError(
                f"metrics holds {keeping}, for which all the samples must be kept, but a "
                "MetricSet's state has a fixed size. Use Accumulator for those, or collect the "
                "batches and call `evaluate`, which can be jitted."
            )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._streams.arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        self._streams = Streams(*arguments)

    def init(
        self, y_batch: ArrayLike, *, baseline: ArrayLike | None = None, **per_sample: ArrayLike
    ) -> State:
        """Return an empty state. The example batch of y_true is not counted.

        It gives the library, the device, the outputs and the dtype of the results. Pass an example
        `baseline`, or other optional array, if each batch will bring one.
        """
        stream = self._streams.choose(list(given(baseline, None, per_sample)))
        engine = engine_for({"y_batch": y_batch})
        like = engine.read({"y_batch": y_batch})["y_batch"]
        shape = tuple([size or 1 for size in like.shape])
        demands = stream.demands._replace(members=None)
        layout = resolve_layout({"y_true": shape, "y_pred": shape}, stream.axis, demands)
        state = stream.empty(engine, like, layout.outputs)
        dtype = engine.xp.float32 if engine.is_short_float(like) else stream.first(state).dtype
        return {**state, _PRECISION: engine.zeros((), dtype, like)}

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
        stream = self._stream_of(state)
        own = given(baseline, std, per_sample)
        self._streams.check_given(own)
        batches = stream.inspect(
            {**collect(y_true, y_pred, sample_weight, mask, groups), **own}, state
        )
        for batch in batches:
            _check_same_library(batch.engine, stream.first(state))
        return stream.absorb(state, batches)

    def merge(self, a: State, b: State) -> State:
        """Return the state of the samples of `a` and `b` together."""
        stream = self._stream_of(a)
        _check_fields(stream, b)
        engine = engine_for({"a": stream.first(a), "b": stream.first(b)})
        for state in (a, b):
            _check_same_library(engine, stream.first(state))
        return {**stream.merge(a, b), _PRECISION: engine.keep(a[_PRECISION] + b[_PRECISION])}

    def all_reduce(
        self, state: State, *, axis_name: Any = None, process_group: Any = None
    ) -> State:
        """Merge the states of all devices or ranks, and give each the result.

        With JAX, call it inside `shard_map`, `pmap` or `vmap` with that transform's `axis_name`.
        With PyTorch, it spans `process_group`, by default every rank. Each state must hold only
        its own samples, so do not reduce a reduced state again, and all must have the same outputs.
        """
        stream = self._stream_of(state)
        engine = engine_for({"state": stream.first(state)})
        stacked = engine.xp.stack([state[name] for name in stream.fields])
        gathered = engine.all_gather(stacked, axis_name, process_group)
        states = [dict(zip(stream.fields, table, strict=True)) for table in gathered]
        while len(states) > 1:
            pairs = zip(states[::2], states[1::2], strict=False)
            states = [*[stream.merge(a, b) for a, b in pairs], *states[len(states) // 2 * 2 :]]
        precision = engine.zeros((), state[_PRECISION].dtype, gathered)
        return {**states[0], _PRECISION: precision}

    def compute(self, state: State) -> dict[str, Score]:
        """Return each metric's score for the samples so far: NaN if there are none."""
        stream = self._stream_of(state)
        precision = state[_PRECISION]
        return stream.compute(state, engine_for({"state": precision}).is_short_float(precision))

    def _stream_of(self, state: State) -> Stream:
        if not isinstance(state, dict):
            raise TypeError(
                f"state must come from `init` or `update`, but is a {type(state).__name__}. "
                "Pass it as the first argument."
            )
        stream = self._streams.of(state)
        _check_fields(stream, state)
        return stream


def _check_fields(stream: Stream, state: State) -> None:
    expected = [*stream.fields, _PRECISION]
    if len(state) != len(expected) or not all([name in state for name in expected]):
        raise ValueError(
            f"state belongs to other metrics: it differs in {sorted(set(state) ^ set(expected))}. "
            "Use a state from this MetricSet's `init`."
        )
    if stream.groups and tuple(stream.first(state).shape[:1]) != (stream.groups,):
        raise ValueError(f"state does not have {stream.groups} groups. Use one from `init`.")


def _check_same_library(engine: Engine, array: Array) -> None:
    if engine is not HOST and not engine.owns(array):
        raise TypeError(
            "state holds NumPy arrays, but meets arrays of another library. "
            "Give `init` an example batch of that library, or convert each array of the state."
        )

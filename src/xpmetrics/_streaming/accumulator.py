"""Streaming for eager loops."""

from copy import copy
from functools import partial, reduce
from math import prod
from threading import RLock
from typing import TYPE_CHECKING, Any, Self, cast

from xpmetrics._calls.fuse import fuse_each
from xpmetrics._calls.members import check_take_members, with_members_last
from xpmetrics._calls.metric_lists import Metrics, optional_arrays
from xpmetrics._calls.one_shot import collect
from xpmetrics._engines import are_float32_or_less, engine_for, no_autograph, torch_ranks
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.kernels.engine import cannot_capture
from xpmetrics._engines.kernels.signatures import SignatureTable
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.layout import has_names
from xpmetrics._inputs.names import SELECTORS, is_own
from xpmetrics._inputs.options import flag, whole_number
from xpmetrics._streaming import checkpoint, faults
from xpmetrics._streaming.buffering import BatchBuffer
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.identity import check_same_metrics
from xpmetrics._streaming.labels import join_labels
from xpmetrics._streaming.merging import merged, moved
from xpmetrics._streaming.ranks import over_ranks
from xpmetrics._streaming.replays import Replays
from xpmetrics._streaming.running import RunningState, UpdateStep, prepare_step
from xpmetrics._streaming.stream import CheckedBatch, State
from xpmetrics._streaming.streams import Streams
from xpmetrics._streaming.window import Window, WindowEntry
from xpmetrics._typing import ArrayLike, Axis, Dimension, Multioutput, NanPolicy, Score

if TYPE_CHECKING:  # it loads xarray
    from xpmetrics._streaming.named import NamedStream

_NOTHING = Content()


class Accumulator:
    """Metrics over the batches of a loop, equal to `evaluate` on all of them together.

    The first batch gives the outputs, the library and the device. An update never waits for an
    accelerator. Memory does not grow with the stream, unless a metric needs all the samples
    (medians, quantiles, ranks, the relative absolute error): those share one copy of them. If each
    batch brings new outputs, it grows only with their "raw_values".

    Parameters
    ----------
    metrics, axis, member_axis, multioutput, nan_policy
        As in `evaluate`.
    batch_axis : int or str, optional
        The axis along which the batches would be joined. It is needed unless axis 0 is a sample
        axis or the axes are named. If it is not in `axis`, each batch brings new outputs, such as
        images to score.
    num_groups : int, optional
        Scores each of this many groups. Every batch then brings codes from 0 as `groups`.
    window : int, optional
        Scores only the last so many batches. The cost of an update does not depend on it.
    fuse : bool, default False
        Compiles your own metrics, as `xpmetrics.fuse` does.

    Examples
    --------
    >>> accumulator = xm.Accumulator([xm.r2_score, xm.mean_absolute_error])
    >>> accumulator.update([0, 1, 2], [0, 1, 2])
    >>> accumulator.update([3], [4])
    >>> accumulator.compute()
    {'r2_score': 0.8, 'mean_absolute_error': 0.25}
    """

    # The content so far, and the recent batches that are not yet merged into it. The content never
    # changes in place, and the pair is replaced in one step. So an update that fails has counted
    # its batch once or not at all.
    _current: tuple[Content, RunningState | BatchBuffer | None]
    # With named axes, this does all the work.
    _named: NamedStream | None = None
    _member_axis: Dimension | None = None

    def __init__(
        self,
        metrics: Metrics,
        *,
        axis: Axis = "auto",
        batch_axis: Dimension | None = None,
        member_axis: Dimension | None = None,
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
        window: int | None = None,
        fuse: bool = False,
    ) -> None:
        metrics = fuse_each(metrics) if flag("fuse", fuse) else metrics
        if window is not None:
            window = whole_number("window", window, 1, "the number of batches")
        if any(map(has_names, (axis, batch_axis, member_axis))):
            from xpmetrics._streaming.named import NamedStream

            settings = {
                "axis": axis,
                "batch_axis": batch_axis,
                "member_axis": member_axis,
                "multioutput": multioutput,
                "nan_policy": nan_policy,
                "num_groups": num_groups,
                "window": window,
            }
            self._named = NamedStream(Accumulator, metrics, settings)
            return
        streams = Streams(metrics, axis, multioutput, nan_policy, num_groups, batch_axis)
        if member_axis is not None:
            check_take_members(streams.default_stream.requests.values())
        self._member_axis = member_axis
        self._set_up(streams, window)

    def _set_up(
        self, streams: Streams, window: int | None, steps: SignatureTable[UpdateStep] | None = None
    ) -> None:
        # With a window, `_current` holds only the batch that is being added.
        self._window = Window(streams, window) if window else None
        self._streams, self._steps = streams, steps or SignatureTable(prepare_step)
        self._lock = RLock()
        self._replays: Replays | None = None  # created when a CUDA kernel first takes a batch
        self._current = _NOTHING, None

    def reset(self) -> None:
        """Forget the samples, and with them the outputs, library and device."""
        if self._named:
            self._named.reset()
        else:
            self._start_from(_NOTHING, "reset")

    @no_autograph
    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        baseline: ArrayLike | None = None,
        std: ArrayLike | None = None,
        **per_sample: ArrayLike,
    ) -> None:
        """Add a batch of any size, from any thread. One that is refused changes nothing.

        What is kept is detached and copied, so the caller may reuse its arrays.
        """
        if sample_weight is mask is groups is None:  # skipping `collect` speeds up small batches
            arguments = {"y_true": y_true, "y_pred": y_pred}
        else:
            arguments = collect(y_true, y_pred, sample_weight, mask, groups)
        if baseline is not None or std is not None or per_sample:
            arguments.update(optional_arrays(baseline, std, per_sample))
        if self._named:
            self._named.update(arguments)
            return
        if self._member_axis is not None:
            arguments["y_pred"] = with_members_last("y_pred", y_pred, self._member_axis)
        with self._lock:
            if self._window:
                self._push(self._window, arguments)
                return
            if self._replays and self._try_capture(self._replays, arguments):
                return
            held, recent = self._current
            if type(recent) is BatchBuffer and recent.add(arguments):
                return
            step, samples = self._steps.find(self._streams, arguments)
            if step and type(recent) is RunningState and recent.kind == step.kind:
                if recent.add(step, samples, arguments):
                    return
            elif step:
                if step.kind.engine.is_asynchronous:
                    self._expect_captures(step)
                if held is _NOTHING and (first := RunningState.started(step, samples, arguments)):
                    self._current = step.first_content, first
                    return
            self._check_and_add(arguments, step)

    def compute(self, *, sync: bool | None = None, process_group: Any = None) -> dict[str, Score]:
        """Return each metric's score for the samples so far: NaN if there are none.

        While several torch.distributed ranks run, `sync` must be given. With True, every rank of
        `process_group` (by default all) must call this, and each gets the score of all their
        samples. With False, a rank gets its own. Either way the accumulator is unchanged.
        """
        ranks = 1 if sync is False else torch_ranks.count_ranks(process_group)
        if ranks > 1 and sync is None:
            raise ValueError(
                f"sync must be given while {ranks} ranks are running. Pass sync=True on every "
                "rank for the score of all their samples, or sync=False for this rank's alone."
            )
        if self._named:
            return self._named.compute(ranks > 1, process_group)
        source = self._over_ranks(process_group) if ranks > 1 else self
        with source._lock:
            held, recent = source._window.total if source._window else source._current
            replays = source._replays
            is_whole = not (replays and (replays.steps or replays.is_capturing()))
            if type(recent) is RunningState and is_whole and (found := recent.scores(held)):
                return found
            source._refuse_capture("compute")
            held = source._total()
        if (state := held.state) is None:
            stream = self._streams.default_stream
            state = stream.empty(HOST, None, next(iter(stream.weight_shapes), ()))
        stream = self._streams.of(state)
        scores = stream.compute(state, held.is_float32_or_less, held.kept)
        faults.explain(stream, state, scores, held.fault)
        return scores

    def merge(self, other: Accumulator) -> Self:
        """Add the samples of `other`, which is unchanged and may be on any library or device."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, but is a {type(other).__name__}.")
        if self._named.settings["window"] if self._named else self._window:
            raise ValueError(
                "This accumulator has a window, in which the batches of `other` have no place. "
                "Merge both into one without a window."
            )
        if self._named:
            self._named.merge(other._named)
            return self
        if other._named:
            raise ValueError(
                "other has its axes by name, but this accumulator has them by position. "
                "Build both with the same axes."
            )
        check_same_metrics("other", other._streams.identity, self._streams.identity)
        checkpoint.check_same_groups("other", other._streams.default_stream.groups, self._streams)
        for each in (self, other):
            each._refuse_capture("merge")
        theirs = other._total()
        with self._lock:
            self._current = (
                merged(self._streams, self._checked_against_replays(self._flushed()), theirs),
                None,
            )
        return self

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint of plain Python values, for pickle, `torch.save` or JSON."""
        if self._named:
            return self._named.state_dict()
        if window := self._window:
            batches = [batch.flushed() for batch in window.batches()]
            return checkpoint.write_window(window.length, batches, self._streams)
        return checkpoint.write(self._total(), self._streams)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Replace the samples with a checkpoint's. One that is refused changes nothing.

        The state stays on the host until the next batch takes it to any library or device.
        """
        if self._named:
            self._named.load_state_dict(state_dict)
        elif self._window:
            window = Window(self._streams, self._window.length)
            for held in checkpoint.read_window(state_dict, window.length, self._streams):
                window = window.pushed(WindowEntry(held, None))
            with self._lock:
                self._window = window
        else:
            self._start_from(checkpoint.read(state_dict, self._streams), "load_state_dict")

    def __getstate__(self) -> dict[str, Any]:
        if self._named:
            built = {"metrics": self._named.metrics, "settings": self._named.settings}
            return {**built, "checkpoint": self.state_dict()}
        return {
            "arguments": self._streams.arguments,
            "member_axis": self._member_axis,
            "checkpoint": self.state_dict(),
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if "settings" in stored:
            self._named = Accumulator(stored["metrics"], **stored["settings"])._named
        else:
            window = stored["checkpoint"].get("window")
            self._set_up(Streams.from_pickle(stored["arguments"]), window)
            self._member_axis = stored.get("member_axis")
        self.load_state_dict(stored["checkpoint"])

    def __copy__(self) -> Accumulator:
        if self._named:
            duplicate = Accumulator.__new__(Accumulator)
            duplicate._named = copy(self._named)
            return duplicate
        duplicate = self._blank()
        duplicate._window = self._window  # which never changes
        return duplicate if self._window else duplicate.merge(self)

    def __deepcopy__(self, memo: object) -> Accumulator:
        return self.__copy__()

    def _blank(self) -> Accumulator:
        blank = Accumulator.__new__(Accumulator)
        blank._set_up(self._streams, None, self._steps)
        blank._member_axis = self._member_axis
        return blank

    def _is_empty(self) -> bool:
        held, recent = self._window.total if self._window else self._current
        return held.state is None and recent is None

    def _reset_like(self, other: Accumulator) -> None:
        """Forget the samples, but keep what `other` has learnt about the axes of weights."""
        leading = (other._window.total if other._window else other._current)[0].leading
        self._start_from(Content(leading=leading) if leading else _NOTHING, "reset")

    def _start_from(self, held: Content, method: str) -> None:
        with self._lock:
            self._refuse_capture(method)
            held = self._checked_against_replays(held)
            if self._replays:
                self._replays.clear()
            self._current = held, None
            if self._window:
                self._window = Window(self._streams, self._window.length)

    def _push(self, window: Window, arguments: dict[str, ArrayLike]) -> None:
        step, samples = self._steps.find(self._streams, arguments)
        if step and step.kind.engine.is_capturing():
            raise cannot_capture()
        if step and (running := RunningState.started(step, samples, arguments)):
            self._window = window.pushed(WindowEntry(step.first_content, running))
            return
        self._current = Content(leading=window.total.held.leading), None
        self._check_and_add(arguments, None)
        if (held := self._flushed()).state is not None:
            self._window = window.pushed(WindowEntry(held, None))

    def _try_capture(self, replays: Replays, arguments: dict[str, ArrayLike]) -> bool:
        """Record the update if a CUDA graph is being captured, and return whether one is."""
        if replays.is_capturing():
            replays.capture(*self._steps.find(self._streams, arguments), arguments, *self._current)
            return True
        if self._is_empty():
            self._current = replays.checked_against(self._current[0]), None
        return False

    def _checked_against_replays(self, held: Content) -> Content:
        return self._replays.checked_against(held) if self._replays else held

    def _refuse_capture(self, method: str) -> None:
        state = (self._window.total if self._window else self._current)[0].state
        like = next(iter(state.values())) if state else None
        is_recorded = like is not None and engine_for({"like": like}).is_recorded(like)
        if is_recorded or (self._replays and self._replays.is_capturing()):
            raise RuntimeError(
                f"An Accumulator's `{method}` cannot be captured in a CUDA graph. Capture only "
                f"`update`, and call `{method}` between the replays."
            )

    def _expect_captures(self, step: UpdateStep) -> None:
        if step.kind.engine.is_capturing():
            raise cannot_capture()
        self._replays = self._replays or Replays(self._streams, step.kind.engine)
        self._replays.expect(step)

    def _check_and_add(self, arguments: dict[str, ArrayLike], step: UpdateStep | None) -> None:
        held, recent = self._current
        buffer = recent if isinstance(recent, BatchBuffer) else None
        if buffer is None or step is not None:
            held, buffer = self._flushed(), None
        elif buffer.is_full:
            held, buffer = self._flushed(), buffer.emptied()
        self._streams.check_given(arguments)
        arguments = {name: in_memory(value) for name, value in arguments.items()}
        if held.state:
            stream = self._streams.of(held.state)
        else:
            examples = [arguments["y_true"], arguments["y_pred"]]
            stream = self._streams.choose(list(filter(is_own, arguments)), examples)
        batches = stream.read_batch(arguments, held.state, held.leading)
        if not batches:
            return
        engine, arrays, plan, _ = max(batches, key=lambda batch: batch.engine is not HOST)
        engine.check_keepable(arrays.values())
        labels = join_labels(held.labels, stream.labels_of(arguments, plan.layout))
        like = next(filter(engine.owns, arrays.values()), None)
        if held.state is None:
            held = held._replace(
                state=stream.empty(engine, like, stream.state_outputs(plan.layout))
            )
        elif like is not None and engine_for({"state": stream.example_array(held.state)}) is HOST:
            held, buffer = moved(self._flushed(), like), None
        if any([batch.engine is not engine for batch in batches]):
            # An array bound to one metric moved the state to its library, so read the batch again.
            batches = stream.read_batch(arguments, held.state, held.leading)

        is_float32_or_less = held.is_float32_or_less and are_float32_or_less(
            arrays["y_true"], arrays["y_pred"]
        )
        held = held._replace(
            is_float32_or_less=is_float32_or_less,
            labels=labels,
            axes=held.axes or stream.axes.resolved(len(plan.layout.shape)),
            leading=tuple(sorted({*held.leading, *plan.layout.leading})),
        )
        if step is not None:
            held = self._with_batches(held, batches)
            self._current = held, RunningState.resumed(step, held)
            return

        if buffer is None and engine.buffer_ops and stream.can_buffer():
            buffer = BatchBuffer(engine.buffer_ops, prod(plan.layout.summary_shape))
        if buffer is None or not buffer.admit(arguments, plan.layout):
            self._current = self._with_batches(held, batches), buffer
        else:
            self._current = held, buffer.with_batch(arguments)

    def _with_batches(self, held: Content, batches: list[CheckedBatch]) -> Content:
        before = cast("State", held.state)
        stream = self._streams.of(before)
        state, kept = stream.add(before, held.kept, batches)
        fault = held.fault or faults.first_of(
            held.fault, faults.find(stream, before, state, batches)
        )
        return held._replace(state=state, kept=kept, fault=fault)

    def _flushed(self) -> Content:
        """Return the content with the recent batches merged into it."""
        with self._lock:
            held, recent = self._current
            if isinstance(recent, RunningState):
                return recent.flushed(held)
            if held.state is not None and recent is not None:
                stream = self._streams.of(held.state)
                for arguments in recent.joined():
                    # Each batch was checked alone, and joining must not make a shape ambiguous.
                    held = self._with_batches(
                        held, stream.read_batch(arguments, held.state, SELECTORS)
                    )
            return held

    def _total(self) -> Content:
        """Return the content of all batches, including those that CUDA graphs have replayed."""
        with self._lock:
            if self._window:
                return self._window.content()
            replayed = self._replays.contents() if self._replays else []
            return reduce(partial(merged, self._streams), replayed, self._flushed())

    def _over_ranks(self, process_group: Any) -> Accumulator:
        total = self._blank()
        total._current = over_ranks(self._streams, self._total(), process_group), None
        return total

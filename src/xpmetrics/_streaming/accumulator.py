"""Streaming for eager loops."""

from functools import reduce
from math import prod
from threading import RLock
from typing import Any, Self, cast

from xpmetrics._calls.fuse import fuse_each
from xpmetrics._calls.metric_lists import Metrics, given
from xpmetrics._calls.one_shot import collect
from xpmetrics._engines import are_float32_or_less, engine_for
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.kernels.engine import cannot_capture
from xpmetrics._engines.kernels.signatures import SignatureTable
from xpmetrics._engines.torch import ranks as torch_ranks
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.names import SELECTORS, is_own
from xpmetrics._inputs.options import flag
from xpmetrics._streaming import checkpoint, faults, samples
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.identity import check_same_metrics
from xpmetrics._streaming.labels import join_labels
from xpmetrics._streaming.replays import Replays
from xpmetrics._streaming.running import Running, Step, prepare_step
from xpmetrics._streaming.snapshot import from_host, to_host
from xpmetrics._streaming.staging import Staging
from xpmetrics._streaming.stream import CheckedBatch, State
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, NanPolicy, Score

_NOTHING = Content()


class Accumulator:
    """Metrics over the batches of a loop, equal to `evaluate` on all of them together.

    The first batch gives the outputs, the library and the device. An update never waits for an
    accelerator. Memory does not grow with the stream, unless a metric needs all the samples
    (medians, quantiles, ranks, the relative absolute error): those share one copy of them. If each
    batch brings new outputs, it grows only with their "raw_values".

    Parameters
    ----------
    metrics, axis, multioutput, nan_policy
        As in `evaluate`.
    batch_axis : int, optional
        The axis along which the batches would be joined. It is needed unless axis 0 is a sample
        axis. If it is not in `axis`, each batch brings new outputs, such as images to score.
    num_groups : int, optional
        Scores each of this many groups. Every batch then brings codes from 0 as `groups`.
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

    # The content never changes in place, and the pair is replaced in one step. So an update that
    # fails has counted its batch once or not at all.
    _now: tuple[Content, Running | Staging | None]

    def __init__(
        self,
        metrics: Metrics,
        *,
        axis: Axis = "auto",
        batch_axis: int | None = None,
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
        fuse: bool = False,
    ) -> None:
        metrics = fuse_each(metrics) if flag("fuse", fuse) else metrics
        self._set_up(Streams(metrics, axis, multioutput, nan_policy, num_groups, batch_axis))

    def _set_up(self, streams: Streams, steps: SignatureTable[Step] | None = None) -> None:
        self._streams, self._steps = streams, steps or SignatureTable(prepare_step)
        self._lock = RLock()
        self._replays: Replays | None = None  # from the first batch that a CUDA kernel takes
        self.reset()

    def reset(self) -> None:
        """Forget the samples, and with them the outputs, library and device."""
        self._start_from(_NOTHING, "reset")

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
        if sample_weight is mask is groups is None:  # spares a call, which a small batch feels
            arguments = {"y_true": y_true, "y_pred": y_pred}
        else:
            arguments = collect(y_true, y_pred, sample_weight, mask, groups)
        if baseline is not None or std is not None or per_sample:
            arguments.update(given(baseline, std, per_sample))
        with self._lock:
            held, recent = self._now
            if self._replays and self._replays.is_capturing():
                self._replays.capture(*self._steps.find(self._streams, arguments), arguments)
                return
            if type(recent) is Staging and recent.add(arguments):
                return
            step, samples = self._steps.find(self._streams, arguments)
            if step and type(recent) is Running and recent.kind == step.kind:
                if recent.add(step, samples, arguments):
                    return
            elif step:
                if step.kind.engine.is_asynchronous:
                    self._expect_captures(step)
                if held is _NOTHING and (first := Running.started(step, samples, arguments)):
                    self._now = step.first, first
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
        source = self._over_ranks(process_group) if ranks > 1 else self
        with source._lock:
            (held, recent), replays = source._now, source._replays
            if replays:
                replays.refuse_if_capturing("compute")
            is_whole = not (replays and replays.steps)
            if type(recent) is Running and is_whole and (found := recent.scores(held)):
                return found
            held = source._total()
        if (state := held.state) is None:
            stream = self._streams.plainest
            state = stream.empty(HOST, None, next(iter(stream.weight_shapes), ()))
        stream = self._streams.of(state)
        scores = stream.compute(state, held.is_float32_or_less, held.kept)
        faults.explain(stream, state, scores, held.fault)
        return scores

    def merge(self, other: "Accumulator") -> Self:
        """Add the samples of `other`, which is unchanged and may be on any library or device."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, but is a {type(other).__name__}.")
        check_same_metrics("other", other._streams.identity, self._streams.identity)
        checkpoint.check_same_groups("other", other._streams.plainest.groups, self._streams)
        theirs = other._total()
        with self._lock:
            self._replace(self._merged(self._settled(), theirs))
        return self

    def _merged(self, ours: Content, theirs: Content) -> Content:
        if theirs.state is None:
            return ours
        self._streams.axes.check_same("other", theirs.axes)
        labels = join_labels(ours.labels, theirs.labels, "other")
        stream = self._streams.of(theirs.state)
        checkpoint.check_same_fields("other", list(theirs.state), stream)
        stream.check_usable()
        stream.check_weights_fit(stream.outputs(theirs.state))
        state, kept = theirs.state, theirs.kept
        if ours.state is not None:
            if ours.state.keys() != state.keys():
                raise ValueError(
                    "Only one of the accumulators had a baseline, or another optional array, with "
                    "its batches. Give both one."
                )
            like = stream.first(state if engine_for(ours.state) is HOST else ours.state)
            state = stream.merge(_beside(ours.state, like), _beside(state, like))
            kept = stream.join_kept(samples.moved(ours.kept, like), samples.moved(kept, like))
        is_float32_or_less, axes = (
            ours.is_float32_or_less and theirs.is_float32_or_less,
            ours.axes or theirs.axes,
        )
        leading = tuple(sorted({*ours.leading, *theirs.leading}))
        fault = faults.first_of(ours.fault, theirs.fault)
        return Content(state, kept, is_float32_or_less, labels, axes, leading, fault)

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint of plain Python values, for pickle, `torch.save` or JSON."""
        return checkpoint.write(self._total(), self._streams)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Replace the samples with a checkpoint's. One that is refused changes nothing.

        The state stays on the host until the next batch takes it to any library or device.
        """
        self._start_from(checkpoint.read(state_dict, self._streams), "load_state_dict")

    def __getstate__(self) -> dict[str, Any]:
        return {"arguments": self._streams.arguments, "checkpoint": self.state_dict()}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self._set_up(Streams.from_pickle(stored["arguments"]))
        self.load_state_dict(stored["checkpoint"])

    def __copy__(self) -> "Accumulator":
        return self._blank().merge(self)

    def __deepcopy__(self, memo: object) -> "Accumulator":
        return self.__copy__()

    def _blank(self) -> "Accumulator":
        blank = Accumulator.__new__(Accumulator)
        blank._set_up(self._streams, self._steps)
        return blank

    def _reset_beside(self, other: "Accumulator") -> None:
        """Forget the samples, but read the shapes of weights as `other` has learnt to."""
        leading = other._now[0].leading
        self._start_from(Content(leading=leading) if leading else _NOTHING, "reset")

    def _start_from(self, held: Content, method: str) -> None:
        with self._lock:
            if self._replays:
                self._replays.refuse_if_capturing(method)
                self._replays.clear()
            self._now = held, None

    def _expect_captures(self, step: Step) -> None:
        if step.kind.engine.is_capturing():
            raise cannot_capture()
        self._replays = self._replays or Replays(step.kind.engine)
        self._replays.expect(step)

    def _replace(self, held: Content) -> None:
        with self._lock:
            self._now = held, None

    def _check_and_add(self, arguments: dict[str, ArrayLike], step: Step | None) -> None:
        held, recent = self._now
        staging = recent if isinstance(recent, Staging) else None
        if staging is None or step is not None:
            held, staging = self._settled(), None
        elif staging.is_full:
            held, staging = self._settled(), staging.emptied()
        self._streams.check_given(arguments)
        arguments = {name: in_memory(value) for name, value in arguments.items()}
        if held.state:
            stream = self._streams.of(held.state)
        else:
            examples = [arguments["y_true"], arguments["y_pred"]]
            stream = self._streams.choose(list(filter(is_own, arguments)), examples)
        batches = stream.inspect(arguments, held.state, held.leading)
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
        elif like is not None and engine_for({"state": stream.first(held.state)}) is HOST:
            held, staging = _moved(self._settled(), like), None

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
            held = self._with(held, batches)
            self._now = held, Running.resumed(step, held)
            return

        if staging is None and engine.stager and stream.can_wait():
            staging = Staging(engine.stager, prod(plan.layout.summary_shape))
        if staging is None or not staging.admit(arguments, plan.layout):
            self._now = self._with(held, batches), staging
        else:
            self._now = held, staging.with_batch(arguments)

    def _with(self, held: Content, batches: list[CheckedBatch]) -> Content:
        before = cast("State", held.state)
        stream = self._streams.of(before)
        state, kept = stream.add(before, held.kept, batches)
        fault = held.fault or faults.first_of(
            held.fault, faults.find(stream, before, state, batches)
        )
        return held._replace(state=state, kept=kept, fault=fault)

    def _settled(self) -> Content:
        """Return what is held, with the batches that were set aside."""
        with self._lock:
            held, recent = self._now
            if isinstance(recent, Running):
                return recent.settled(held)
            if held.state is not None and recent is not None:
                stream = self._streams.of(held.state)
                for arguments in recent.joined():
                    # Each batch was checked alone, and joining must not make a shape ambiguous.
                    held = self._with(held, stream.inspect(arguments, held.state, SELECTORS))
            return held

    def _total(self) -> Content:
        """Return what is held, with the batches that CUDA graphs have replayed."""
        with self._lock:
            replayed = self._replays.contents() if self._replays else []
            return reduce(self._merged, replayed, self._settled())

    def _over_ranks(self, process_group: Any) -> "Accumulator":
        like = next(iter((self._total().state or {}).values()), None)
        device_type = getattr(getattr(like, "device", None), "type", None)
        gathered = torch_ranks.gather((self.state_dict(), device_type), process_group)
        total, part = self._blank(), self._blank()
        for rank, (state_dict, _) in enumerate(gathered):
            part._replace(checkpoint.read(state_dict, self._streams, f"Rank {rank}"))
            try:
                total.merge(part)
            except ValueError as error:
                raise ValueError(f"Rank {rank} does not fit the ranks before it. {error}") from None
        # A rank that saw no tensor answers in the same kind as those that did.
        device_types = [found for _, found in gathered if found]
        if device_types and device_type is None:
            like = torch_ranks.tensor_on(device_types[0])
        if like is not None:
            total._replace(_moved(total._settled(), like))
        return total


def _moved(held: Content, like: Array) -> Content:
    state = held.state and _beside(held.state, like)
    return held._replace(state=state, kept=samples.moved(held.kept, like))


def _beside(state: State, like: Array) -> State:
    """Return the state in the library and on the device of `like`."""
    array = next(iter(state.values()))
    source, target = engine_for({"state": array}), engine_for({"like": like})
    if (
        source.xp is target.xp
        and target.on_one_device(array, like)
        and array.dtype == target.widest_float(like)
    ):
        return state
    return from_host(to_host(state), target, like)

"""Streaming for eager loops."""

from functools import cached_property
from typing import Any, Self

from xpmetrics._engines import engine_for, torch_ranks
from xpmetrics._engines.host import HOST
from xpmetrics._inputs.labels import Labels, join_labels, output_labels
from xpmetrics._inputs.names import BASELINE
from xpmetrics._one_shot import collect
from xpmetrics._requests import Metrics
from xpmetrics._streaming import checkpoint
from xpmetrics._streaming.snapshot import from_host, to_host
from xpmetrics._streaming.staging import Staging
from xpmetrics._streaming.stream import State, Streams
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, NanPolicy, Score


class Accumulator:
    """Metrics over the batches of a loop, equal to `evaluate` on all of them together.

    The first batch gives the outputs, the library and the device. Memory does not grow with the
    stream, and an update never waits for an accelerator.

    Parameters
    ----------
    metrics, axis, multioutput, nan_policy
        As in `evaluate`.

    Examples
    --------
    >>> accumulator = xm.Accumulator([xm.r2_score, xm.mean_absolute_error])
    >>> accumulator.update([0, 1, 2], [0, 1, 2])
    >>> accumulator.update([3], [4])
    >>> accumulator.compute()
    {'r2_score': 0.8, 'mean_absolute_error': 0.25}
    """

    def __init__(
        self,
        metrics: Metrics,
        *,
        axis: Axis = "auto",
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
    ) -> None:
        self._streams = Streams(metrics, axis, multioutput, nan_policy)
        self.reset()

    def reset(self) -> None:
        """Forget the samples, and with them the outputs, library and device."""
        self._replace(None, narrow=True, labels={})

    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        baseline: ArrayLike | None = None,
    ) -> None:
        """Add a batch of any size. One that is refused changes nothing.

        What is kept is detached and copied, so the caller may reuse its arrays.
        """
        arguments = collect(y_true, y_pred, sample_weight, mask, baseline)
        staging = self._staging
        if staging is None or not staging.add(arguments):
            self._check_and_add(arguments)
        elif staging.is_full:
            self._flush()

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
        state = source._settled()
        if state is None:
            stream = self._streams.choose(per_batch_baseline=False)
            state = stream.empty(HOST, None, next(iter(stream.weight_shapes), ()))
        return self._streams.of(state).compute(state, source._narrow)

    def merge(self, other: "Accumulator") -> Self:
        """Add the samples of `other`, which is unchanged and may be on any library or device."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, but is a {type(other).__name__}.")
        checkpoint.check_same_metrics("other", other._identity, self._identity)
        theirs = other._settled()
        if theirs is None:
            return self
        labels = join_labels(self._labels, other._labels)
        stream = self._streams.of(theirs)
        stream.check_weights_fit(tuple(stream.first(theirs).shape))
        if (ours := self._settled()) is not None:
            if ours.keys() != theirs.keys():
                raise ValueError(
                    "Only one of the accumulators had a baseline with its batches. Give both one."
                )
            like = stream.first(theirs if engine_for(ours) is HOST else ours)
            theirs = stream.merge(_beside(ours, like), _beside(theirs, like))
        self._replace(theirs, self._narrow and other._narrow, labels)
        return self

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint of plain Python values, for pickle, `torch.save` or JSON."""
        state = self._settled()
        return checkpoint.write(
            self._identity, state and to_host(state), self._narrow, self._labels
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Replace the samples with a checkpoint's. One that is refused changes nothing.

        The state stays on the host until the next batch takes it to any library or device.
        """
        self._replace(*checkpoint.read(state_dict, self._identity, self._streams))

    def __getstate__(self) -> dict[str, Any]:
        return {"arguments": self._streams.arguments, "checkpoint": self.state_dict()}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self._streams = Streams(*stored["arguments"])
        self.load_state_dict(stored["checkpoint"])

    def __copy__(self) -> "Accumulator":
        return self._blank().merge(self)

    def __deepcopy__(self, memo: object) -> "Accumulator":
        return self.__copy__()

    @cached_property
    def _identity(self) -> dict[str, str]:
        return checkpoint.identify(self._streams.bindings)

    def _blank(self) -> "Accumulator":
        blank = Accumulator.__new__(Accumulator)
        blank._streams = self._streams
        blank.reset()
        return blank

    def _replace(self, state: State | None, narrow: bool, labels: Labels) -> None:
        self._labels = labels
        self._state = state  # never changed in place, so it can be shared
        self._narrow = narrow  # whether all the data was at most float32
        self._staging: Staging | None = None

    def _check_and_add(self, arguments: dict[str, ArrayLike]) -> None:
        state = self._state
        stream = self._streams.of(state) if state else self._streams.choose(BASELINE in arguments)
        batches = stream.inspect(arguments, state)
        if not batches:
            return
        engine, arrays, job = max(batches, key=lambda batch: batch.engine is not HOST)
        engine.check_keepable(arrays.values())
        found = output_labels([arguments["y_true"], arguments["y_pred"]], job.layout.axes)
        labels = join_labels(self._labels, found)
        like = next(filter(engine.owns, arrays.values()), None)
        staging = self._staging
        if state is None:
            state = stream.empty(engine, like, job.layout.outputs)
        elif like is not None and engine_for({"state": stream.first(state)}) is HOST:
            state, staging = _beside(self._settled() or state, like), None

        # Under "raise", a batch has to be summarised now to be refused now.
        if staging is None and engine.stager and stream.nan_policy != "raise":
            staging = Staging(engine.stager)
        if staging is not None:
            staging.admit(arguments, job.layout)
        if staging is None or not staging.add(arguments):
            state = stream.absorb(state, batches)
        self._state, self._staging, self._labels = state, staging, labels
        self._narrow = self._narrow and batches[0].is_narrow()
        if staging is not None and staging.is_full:
            self._flush()

    def _flush(self) -> None:
        self._state = self._settled()
        if self._staging is not None:
            self._staging.clear()

    def _settled(self) -> State | None:
        """Return the state with the batches that were set aside."""
        state = self._state
        if state is not None and self._staging is not None:
            stream = self._streams.of(state)
            for arguments in self._staging.joined():
                state = stream.absorb(state, stream.inspect(arguments, state))
        return state

    def _over_ranks(self, process_group: Any) -> "Accumulator":
        like = None if self._state is None else next(iter(self._state.values()))
        device_type = getattr(getattr(like, "device", None), "type", None)
        gathered = torch_ranks.gather((self.state_dict(), device_type), process_group)
        total, part = self._blank(), self._blank()
        for rank, (state_dict, _) in enumerate(gathered):
            checkpoint.check_same_metrics(f"Rank {rank}", state_dict["metrics"], self._identity)
            part.load_state_dict(state_dict)
            try:
                total.merge(part)
            except ValueError as error:
                raise ValueError(f"Rank {rank} does not fit the ranks before it. {error}") from None
        # A rank that saw no tensor answers in the same kind as those that did.
        device_types = [found for _, found in gathered if found]
        if device_types and device_type is None:
            like = torch_ranks.tensor_on(device_types[0])
        if total._state is not None and like is not None:
            total._state = _beside(total._state, like)
        return total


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

"""The fast path of an accumulator: a state in one array, which a kernel updates in place."""

from functools import cached_property
from typing import NamedTuple

from xpmetrics._calls.explanations import find_fault
from xpmetrics._calls.groups import with_labels
from xpmetrics._definitions.averaging import WEIGHTED
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines import are_float32_or_less
from xpmetrics._engines.kernels.engine import Delivery, KernelEngine, Launch, Placed, state_shape
from xpmetrics._engines.kernels.outlines import Outlines
from xpmetrics._engines.kernels.signatures import Prepared
from xpmetrics._inputs.names import is_own
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.faults import first_of
from xpmetrics._streaming.stream import Stream
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Array, Arrays, Score, Shape


class BatchKind(NamedTuple):
    """What batches must have in common to be added to one running state without a check."""

    stream: Stream
    engine: KernelEngine
    outputs: Shape
    rank: int
    is_float32_or_less: bool
    leading: tuple[str, ...]


class UpdateStep(Prepared):
    """An update that has been checked and compiled."""

    def __init__(
        self, kind: BatchKind, plan: Plan, outlines: Outlines, launch: Launch, bound: list[Placed]
    ) -> None:
        super().__init__(plan.layout, outlines)
        self.kind, self.plan, self.launch, self._bound = kind, plan, launch, bound
        self._prepared_call = launch.call, kind.engine.address, [each.address for each in bound]
        self.state_shape = state_shape(plan)
        axes = kind.stream.axes.resolved(kind.rank)
        # An accumulator's content after one such batch, apart from the state.
        self.first_content = Content(None, (), kind.is_float32_or_less, (), axes, kind.leading)
        keys = kind.stream.parts[0].in_state.keys
        self._positions = {key: keys.index(key) for key in kind.stream.requests}

    def add(self, samples: int, before: int, after: int, arguments: Arrays) -> int:
        """Run the kernel, given the addresses of the states.

        Return how many sums suggest an invalid value, or a negative number if nothing was done.
        """
        call, address, bound = self._prepared_call
        try:
            return call(samples, before, after, 0, *map(address, arguments.values()), *bound)
        except RuntimeError:  # a tensor without memory of its own
            return -1

    def scores(self, state: int) -> dict[str, Score] | None:
        """Score the state at this address, or return None if a kernel alone cannot."""
        stream, engine, *_ = self.kind
        if not ((delivery := self._delivery) and engine.is_eager()):
            return None
        results = delivery.allocate()
        if delivery.kernel.call(state, 0, engine.address(results)):
            return None
        scores = delivery.scores(results)
        return with_labels({key: scores[i] for key, i in self._positions.items()}, stream.groups)

    @cached_property
    def _delivery(self) -> Delivery | None:
        if WEIGHTED in self.plan.averagings:
            return None
        return self.kind.engine.delivery(self.plan, self.kind.is_float32_or_less)


def prepare_step(engine: KernelEngine, streams: Streams, arguments: Arrays) -> UpdateStep | None:
    """Compile an update, if one kernel can do all of it regardless of earlier batches."""
    if (outlines := engine.outlines(arguments)) is None:
        return None
    try:
        streams.check_given(arguments)
        examples = [arguments["y_true"], arguments["y_pred"]]
        stream = streams.choose(list(filter(is_own, arguments)), examples)
        if stream.is_by_rows or stream.nan_policy == "raise" or stream.growing_metrics():
            return None
        batches = stream.read_batch(arguments, None, ())
        if len(batches) != 1 or list(batches[0].arrays)[: len(arguments)] != list(arguments):
            return None
        _, arrays, plan, _ = batches[0]
        stream.check_weights_fit(plan.layout.outputs)
    except TypeError, ValueError:  # the full check knows the earlier batches, and reports errors
        return None
    bound = []
    for name in [name for name in arrays if name not in arguments]:
        # With groups, a bound scale is looked up for each sample.
        if stream.groups or (placed := engine.placed(arrays[name])) is None:
            return None
        bound.append(placed)
        outlines[name] = placed.outline
    if (launch := engine.launch_for(plan, outlines, None)) is None:
        return None
    layout, gives_float32 = plan.layout, are_float32_or_less(*examples)
    leading = tuple(sorted(layout.leading))
    kind = BatchKind(stream, engine, layout.outputs, len(layout.shape), gives_float32, leading)
    return UpdateStep(kind, plan, outlines, launch, bound)


class RunningState:
    """A state that kernels update in place. While it exists, it overrides `Content.state`."""

    __slots__ = ("_address", "_array", "_step", "_suspects", "fault", "kind")

    def __init__(self, step: UpdateStep, fault: str | None, array: Array, address: int) -> None:
        self.kind, self.fault, self._step, self._suspects = step.kind, fault, step, 0
        self._array, self._address = array, address

    @classmethod
    def uninitialised(cls, step: UpdateStep) -> RunningState:
        return cls(step, "", *step.kind.engine.new_state(step.state_shape))

    @classmethod
    def started(cls, step: UpdateStep, samples: int, arguments: Arrays) -> RunningState | None:
        """Begin with a batch. Return None if its kernel did nothing."""
        running = cls.uninitialised(step)
        return running if running.add(step, samples, arguments, is_first=True) else None

    @classmethod
    def resumed(cls, step: UpdateStep, held: Content) -> RunningState | None:
        """Continue from the state of `held`, which has just taken a batch of this step's kind."""
        (stream, engine, outputs, *_), state = step.kind, held.state
        if state is None or stream.outputs(state) != outputs:
            return None
        packed = engine.packed([state[name] for name in stream.fields], step.plan.layout)
        return cls(step, held.fault, *packed) if packed else None

    def add(
        self, step: UpdateStep, samples: int, arguments: Arrays, is_first: bool = False
    ) -> bool:
        """Add a batch, and return whether the kernel ran."""
        suspects = step.add(samples, 0 if is_first else self._address, self._address, arguments)
        if suspects > self._suspects:
            self._suspects = suspects
            self._search(arguments)
        return suspects >= 0

    def merged(self, other: RunningState) -> RunningState | None:
        """Return a new state for the samples of both, or None if no kernel can merge them."""
        step = self._step
        if other.kind != self.kind:
            return None
        state = step.kind.engine.merged_states(step.launch, self._array, other._array)
        return RunningState(step, first_of(self.fault, other.fault), *state) if state else None

    def clear(self) -> None:
        # Through `data`, this also works on a tensor that was made in inference mode.
        self._array.data[...] = 0

    def flushed(self, held: Content) -> Content:
        stream, engine, *_ = self.kind
        fields = engine.unpacked(self._array, self._step.plan.layout)
        return held._replace(state=dict(zip(stream.fields, fields, strict=True)), fault=self.fault)

    def scores(self, held: Content) -> dict[str, Score] | None:
        """Return the scores, or None if a kernel alone cannot compute them."""
        is_usual = self.fault == "" and held.is_float32_or_less == self.kind.is_float32_or_less
        return self._step.scores(self._address) if is_usual else None

    def _search(self, arguments: Arrays) -> None:
        if not (known := self.fault):
            self.fault = None  # unknown, in case the search is interrupted
            _, arrays, plan, _ = self.kind.stream.read_batch(arguments, None, ())[0]
            fault = find_fault(plan, arrays)
            self.fault = fault.describe("in a batch") if fault else known

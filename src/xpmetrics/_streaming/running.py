"""A state in one buffer, which a kernel updates in place in one step."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xpmetrics._calls.explanations import find_fault
from xpmetrics._calls.groups import with_labels
from xpmetrics._definitions.averaging import WEIGHTED
from xpmetrics._definitions.plan import Plan, inputs_of
from xpmetrics._engines import KERNEL_ENGINES, are_float32_or_less
from xpmetrics._engines.host.engine import HostEngine
from xpmetrics._engines.host.memory import address_of
from xpmetrics._engines.host.signatures import Prepared
from xpmetrics._inputs.names import is_own
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.stream import Stream
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Array, Arrays, Score, Shape

if TYPE_CHECKING:  # these load llvmlite
    from xpmetrics._engines.host.compiled import KernelReader
    from xpmetrics._engines.host.states import Delivery


class Kind(NamedTuple):
    """What batches must share to follow one another without a check."""

    stream: Stream
    engine: HostEngine
    outputs: Shape
    rank: int
    is_float32_or_less: bool
    leading: tuple[str, ...]


class Step(Prepared):
    """An update that has been checked and compiled."""

    def __init__(
        self,
        kind: Kind,
        reader: "KernelReader",
        arrays: Arrays,
        strides: tuple[int, ...],
        bound: list[Array],
    ) -> None:
        self.kind, self.plan = kind, reader.plan
        super().__init__(self.plan.layout, arrays, kind.engine.align(self.plan.layout, arrays))
        self._bound, self._bound_addresses = bound, tuple(map(address_of, bound))
        self.launch = reader.launch_for(strides)
        axes = kind.stream.axes.resolved(kind.rank)
        # What an accumulator knows after one such batch, besides its state.
        self.first = Content(None, (), kind.is_float32_or_less, (), axes, kind.leading)
        keys = kind.stream.parts[0].summarized.keys
        self._positions = {key: keys.index(key) for key in kind.stream.requests}

    def add(self, samples: int, state: int, arguments: Arrays) -> int:
        """Return how many sums suggest an invalid value, or less than 0 if nothing was done."""
        launch, tables = self.launch, map(self.kind.engine.address, arguments.values())
        try:
            return launch.call(
                launch.settings, samples, state, None, *tables, *self._bound_addresses
            )
        except RuntimeError:  # a tensor without memory of its own
            return -1

    def scores(self, state: int) -> dict[str, Score] | None:
        """Return None if there is more to do than to run a kernel."""
        stream, engine, *_ = self.kind
        if not ((delivery := self._delivery) and engine.is_eager()):
            return None
        results, kernel = delivery.allocate(), delivery.scorer.kernel
        kernel.code.call(kernel.settings.address, state, None, engine.address(results))
        scores = delivery.scores(results)
        return with_labels({key: scores[i] for key, i in self._positions.items()}, stream.groups)

    @cached_property
    def _delivery(self) -> "Delivery | None":
        if WEIGHTED in self.plan.averagings:
            return None
        return self.kind.engine.delivery(self.plan, self.kind.is_float32_or_less)


def prepare_step(engine: HostEngine, streams: Streams, arguments: Arrays) -> Step | None:
    """Return None unless one kernel does all of the update, whatever came before."""
    views = engine.views(arguments)
    if views is None:
        return None
    try:
        streams.check_given(views)
        stream = streams.choose(list(filter(is_own, views)), [views["y_true"], views["y_pred"]])
        if stream.is_by_rows or stream.nan_policy == "raise" or stream.growing():
            return None
        batches = stream.inspect(arguments, None, ())
        if len(batches) != 1 or list(batches[0].arrays)[: len(views)] != list(views):
            return None
        plan: Plan = batches[0].plan
        stream.check_weights_fit(plan.layout.outputs)
    except (TypeError, ValueError):  # earlier batches may settle it, or word it better
        return None
    bound = {name: array for name, array in batches[0].arrays.items() if name not in views}
    # With groups, a bound scale is looked up for each sample.
    if bound and (stream.groups or not all([type(a) is np.ndarray for a in bound.values()])):
        return None
    views |= bound
    reader, layout = engine.kernel_reader(plan, inputs_of(views)), plan.layout
    if reader is None or (strides := reader.strides_of(engine.align(layout, views))) is None:
        return None
    is_short = are_float32_or_less(arguments["y_true"], arguments["y_pred"])
    leading = tuple(sorted(layout.leading))
    kind = Kind(stream, engine, layout.outputs, len(layout.shape), is_short, leading)
    return Step(kind, reader, views, strides, list(bound.values()))


class Running:
    """It stands in for the state of the content beside it."""

    __slots__ = ("_address", "_buffer", "_step", "_suspects", "fault", "kind")

    def __init__(self, step: Step, fault: str | None = "", buffer: Array = None) -> None:
        self.kind, self.fault, self._step, self._suspects = step.kind, fault, step, 0
        self._buffer = np.zeros(step.launch.state_shape) if buffer is None else buffer
        self._address = address_of(self._buffer)

    @classmethod
    def resumed(cls, step: Step, held: Content) -> "Running | None":
        """Go on from a state that has just taken a batch of this step."""
        from xpmetrics._engines.host.states import packed

        (stream, engine, outputs, *_), state = step.kind, held.state
        if state is None or KERNEL_ENGINES[type(stream.first(state))] is not engine:
            return None
        fields = [state[name] for name in stream.fields]
        if stream.outputs(state) != outputs or engine.views({"field": fields[0]}) is None:
            return None
        return cls(step, held.fault, packed(engine.stack(fields), step.plan.layout))

    def add(self, step: Step, samples: int, arguments: Arrays) -> bool:
        """Return False if nothing was done."""
        suspects = step.add(samples, self._address, arguments)
        if suspects > self._suspects:
            self._suspects = suspects
            self._search(arguments)
        return suspects >= 0

    def settled(self, held: Content) -> Content:
        from xpmetrics._engines.host.states import unpacked

        stream, engine, *_ = self.kind
        fields = engine.unstack(unpacked(self._buffer, self._step.plan.layout.summary_shape))
        return held._replace(state=dict(zip(stream.fields, fields, strict=True)), fault=self.fault)

    def scores(self, held: Content) -> dict[str, Score] | None:
        """Return None if there is more to do than to run a kernel."""
        is_usual = self.fault == "" and held.is_float32_or_less == self.kind.is_float32_or_less
        return self._step.scores(self._address) if is_usual else None

    def _search(self, arguments: Arrays) -> None:
        if not (known := self.fault):
            self.fault = None  # if the search is interrupted, the state itself is asked
            _, arrays, plan, _ = self.kind.stream.inspect(arguments, None, ())[0]
            fault = find_fault(plan, arrays)
            self.fault = fault.describe("in a batch") if fault else known

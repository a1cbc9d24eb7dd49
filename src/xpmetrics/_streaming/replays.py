"""Updates of an accumulator that a CUDA graph has captured."""

from xpmetrics._engines.kernels.engine import KernelEngine, cannot_capture
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.merging import merged
from xpmetrics._streaming.running import BatchKind, RunningState, UpdateStep
from xpmetrics._streaming.streams import Streams
from xpmetrics._typing import Arrays


class Replays:
    """The states that captured updates write to.

    A CUDA graph writes to fixed addresses, so these states are never replaced. They are created
    before the capture, since otherwise each replay would clear them.
    """

    def __init__(self, streams: Streams, engine: KernelEngine) -> None:
        self._streams = streams
        self.is_capturing = engine.is_capturing
        self._states: dict[BatchKind, RunningState] = {}
        # These also keep alive the bound arrays that a graph reads.
        self.steps: list[UpdateStep] = []

    def expect(self, step: UpdateStep) -> None:
        if step.kind not in self._states:
            self._states[step.kind] = running = RunningState.uninitialised(step)
            running.clear()

    def capture(
        self,
        step: UpdateStep | None,
        samples: int,
        arguments: Arrays,
        held: Content,
        recent: object,
    ) -> None:
        """Record an update. `held` and `recent` are the accumulator's other samples."""
        running = self._states.get(step.kind) if step else None
        if not (step and running and self._fits(step.kind, held, recent)):
            raise cannot_capture()
        if not running.add(step, samples, arguments):
            raise cannot_capture()
        self.steps.append(step)

    def _fits(self, kind: BatchKind, held: Content, recent: object) -> bool:
        """Tell whether such batches have the outputs of all others, without using the device."""
        kinds = [step.kind for step in self.steps[:1]]
        kinds += [recent.kind] if isinstance(recent, RunningState) else []
        others = [(each.stream, each.outputs) for each in kinds]
        if held.state:
            others.append((stream := self._streams.of(held.state), stream.outputs(held.state)))
        return all([other == (kind.stream, kind.outputs) for other in others])

    def contents(self) -> list[Content]:
        """Return a copy of what the replays have added."""
        by_kind = {step.kind: step for step in self.steps}
        return [self._states[kind].flushed(step.first_content) for kind, step in by_kind.items()]

    def checked_against(self, held: Content) -> Content:
        """Check that `held` fits the captured batches, which may be replayed at any time."""
        if not self.steps:
            return held
        (empty := RunningState.uninitialised(self.steps[0])).clear()
        return merged(
            self._streams, empty.flushed(self.steps[0].first_content), held, "What is loaded"
        )

    def clear(self) -> None:
        for kind in {step.kind for step in self.steps}:
            self._states[kind].clear()

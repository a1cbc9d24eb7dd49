"""Updates of an accumulator that a CUDA graph has captured."""

from xpmetrics._engines.kernels.engine import KernelEngine, cannot_capture
from xpmetrics._streaming.checkpoint import Content
from xpmetrics._streaming.running import Kind, Running, Step
from xpmetrics._typing import Arrays


class Replays:
    """A graph writes to fixed addresses, so its batches go to states that are never replaced.

    They are made beforehand, or else each replay would clear them.
    """

    def __init__(self, engine: KernelEngine) -> None:
        self.is_capturing = engine.is_capturing
        self._states: dict[Kind, Running] = {}
        # These also keep alive the bound arrays that a graph reads.
        self.steps: list[Step] = []

    def expect(self, step: Step) -> None:
        if step.kind not in self._states:
            self._states[step.kind] = running = Running.unfilled(step)
            running.clear()

    def capture(self, step: Step, samples: int, arguments: Arrays) -> None:
        running = self._states.get(step.kind)
        first = self.steps[0].kind if self.steps else step.kind
        is_like_others = (first.stream, first.outputs) == (step.kind.stream, step.kind.outputs)
        if not (running and is_like_others and running.add(step, samples, arguments)):
            raise cannot_capture()
        self.steps.append(step)

    def contents(self) -> list[Content]:
        """Return a copy of what the replays have added."""
        by_kind = {step.kind: step for step in self.steps}
        return [self._states[kind].settled(step.first) for kind, step in by_kind.items()]

    def empty(self) -> Content:
        """Return the content of no samples, with the outputs and the device of the replays."""
        (running := Running.unfilled(self.steps[0])).clear()
        return running.settled(self.steps[0].first)

    def clear(self) -> None:
        for kind in {step.kind for step in self.steps}:
            self._states[kind].clear()

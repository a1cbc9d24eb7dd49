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

    def capture(self, step: Step | None, samples: int, arguments: Arrays) -> None:
        running = self._states.get(step.kind) if step else None
        if not (step and running and running.add(step, samples, arguments)):
            raise cannot_capture()
        self.steps.append(step)

    def contents(self) -> list[Content]:
        """Return a copy of what the replays have added."""
        by_kind = {step.kind: step for step in self.steps}
        return [self._states[kind].settled(step.first) for kind, step in by_kind.items()]

    def clear(self) -> None:
        for kind in {step.kind for step in self.steps}:
            self._states[kind].clear()

    def refuse_if_capturing(self, method: str) -> None:
        if self.is_capturing():
            raise RuntimeError(
                f"An Accumulator's `{method}` cannot be captured in a CUDA graph. Capture only "
                f"`update`, and call `{method}` between the replays."
            )

"""A call that has been checked and compiled, so that only its kernel is left to run."""

from typing import Any

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.kernels.engine import Delivery, KernelEngine, Launch
from xpmetrics._engines.kernels.outlines import Outlines
from xpmetrics._engines.kernels.signatures import Prepared
from xpmetrics._typing import Arrays


class PreparedCall(Prepared):
    def __init__(
        self,
        engine: KernelEngine,
        plan: Plan,
        outlines: Outlines,
        launch: Launch,
        delivery: Delivery,
    ) -> None:
        super().__init__(plan.layout, outlines)
        self.engine, self.plan, self.launch, self.delivery = engine, plan, launch, delivery
        self._steps = delivery.allocate, engine.address, launch.call, delivery.scores

    def run(self, samples: int, arguments: Arrays, state: int = 0) -> list[Any] | None:
        """Return the scores, or None if the kernel did not run or suspects an invalid value."""
        allocate, address, call, scores = self._steps
        results = allocate()
        try:
            status = call(samples, 0, state, address(results), *map(address, arguments.values()))
        except RuntimeError:  # a tensor without memory of its own
            return None
        return None if status else scores(results)

"""A call that has been checked and compiled, so that only its kernel is left to run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.host.signatures import Prepared
from xpmetrics._typing import Arrays

if TYPE_CHECKING:  # these load llvmlite
    from xpmetrics._engines.host.compiled import KernelReader
    from xpmetrics._engines.host.engine import HostEngine
    from xpmetrics._engines.host.states import Delivery


class PreparedCall(Prepared):
    def __init__(
        self,
        engine: "HostEngine",
        reader: "KernelReader",
        delivery: "Delivery",
        arrays: Arrays,
        strides: tuple[int, ...],
    ) -> None:
        self.plan: Plan = reader.plan
        super().__init__(self.plan.layout, arrays, engine.align(self.plan.layout, arrays))
        self.delivery, self.address = delivery, engine.address
        self.launch = reader.launch_for(strides, delivery.scorer.kernel)

    def run(self, samples: int, arguments: Arrays, state: int | None = None) -> list[Any] | None:
        """Return the scores, or None if the data needs a closer look."""
        launch, delivery, address = self.launch, self.delivery, self.address
        results = delivery.allocate()
        try:
            tables = map(address, arguments.values())
            status = launch.call(launch.settings, samples, state, address(results), *tables)
        except RuntimeError:  # a tensor without memory of its own
            return None
        return None if status else delivery.scores(results)


# The general way to the same scores.
Fallback = Callable[[Arrays], list[Any]]

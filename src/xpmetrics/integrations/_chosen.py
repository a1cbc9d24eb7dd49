"""What an adapter needs to know of the one metric that it was given."""

from collections.abc import Mapping
from typing import Any, cast

from xpmetrics._calls.metric import Direction
from xpmetrics._calls.metric_lists import Metric, bind, build_requests, per_batch_keywords
from xpmetrics._streaming.axes import StreamAxes
from xpmetrics._typing import Axis
from xpmetrics.integrations._keywords import options_of


class Chosen:
    """A function, name or partial, taken apart."""

    def __init__(self, metric: Metric) -> None:
        if isinstance(metric, list | tuple | Mapping):
            raise TypeError(
                f"metric must be one metric, but is a {type(metric).__name__}. "
                "Make an adapter for each, or with Lightning use LightningMetrics."
            )
        bindings = bind([metric])
        ((self.key, (recipe, self.keywords)),) = bindings.items()
        self.name = recipe.name
        self.function = recipe.function
        self.is_built_in = recipe.is_built_in
        self.options = options_of(recipe.function)
        self.multioutput = recipe.multioutput
        self.direction: Direction = cast("Any", recipe.function).direction
        # The arrays that a batch may bring, such as `std`, and whether it must.
        self.arrays = per_batch_keywords(bindings)
        stand_ins = {name: object() for name, needed in self.arrays.items() if needed}
        (request,) = build_requests(bindings, None, stand_ins).values()
        self._needs_all_samples = request.definition.needs_all_samples

    def check_fixed_size(self, framework: str, axis: Axis, batch_axis: int) -> None:
        may_score_rows = True in StreamAxes.checked(axis, batch_axis).may_be_by_rows()
        if self._needs_all_samples and not may_score_rows:
            raise ValueError(
                f"{self.name} needs all the samples, but a {framework} metric has a state of fixed "
                "size. Call it on the collected predictions, or feed them to an `Accumulator`."
            )


def check_no_array_needed(arrays: dict[str, bool], caller: str) -> None:
    for name, needed in arrays.items():
        if needed:
            raise TypeError(
                f"{name} is needed, but {caller} has no way to pass it with each batch. "
                "Bind one that all samples share with `functools.partial`."
            )

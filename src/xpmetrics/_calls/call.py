"""The arguments of a call, before and after their names are turned into positions."""

from typing import NamedTuple

from xpmetrics._calls.metric_lists import Bindings, Request, build_requests
from xpmetrics._inputs.names import CLUSTERS, SELECTORS, is_prediction
from xpmetrics._typing import ArrayLike, Axis, Dimension, Multioutput


class Call(NamedTuple):
    bindings: Bindings
    data: dict[str, ArrayLike]  # y_true, the predictions, and the arrays that all metrics share
    axis: Axis
    multioutput: Multioutput
    member_axis: Dimension | None = None
    batch_axis: Dimension | None = None

    @property
    def predictions(self) -> dict[str, ArrayLike]:
        return {name: value for name, value in self.data.items() if is_prediction(name)}

    @property
    def per_sample(self) -> dict[str, ArrayLike]:
        """The shared arrays that are for the metrics' own keywords."""
        common = ("y_true", CLUSTERS, *SELECTORS, *self.predictions)
        return {name: value for name, value in self.data.items() if name not in common}

    def requests(self) -> dict[str, Request]:
        y_pred = next(iter(self.predictions.values()))
        return build_requests(self.bindings, self.multioutput, self.per_sample, y_pred)

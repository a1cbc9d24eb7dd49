"""The settings of an accumulator or metric set, and the streams that they allow."""

from copy import deepcopy
from functools import partial
from itertools import combinations
from typing import Any

from xpmetrics._engines import engine_for
from xpmetrics._groups import check_num_groups
from xpmetrics._inputs.names import TRAINING
from xpmetrics._requests import Metrics, bind, unbound, unused
from xpmetrics._streaming.stream import State, Stream
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy


class Streams:
    """A stream of some metrics for each choice of arrays that its batches may bring."""

    def __init__(
        self,
        metrics: Metrics,
        axis: Axis,
        multioutput: Multioutput,
        nan_policy: NanPolicy,
        num_groups: int | None = None,
    ) -> None:
        self.bindings = {
            key: (recipe, {name: _owned(value) for name, value in keywords.items()})
            for key, (recipe, keywords) in bind(metrics).items()
        }
        multioutput = _owned(multioutput)
        bound = {
            key: partial(r.function, **keywords) for key, (r, keywords) in self.bindings.items()
        }
        self.arguments = (bound, axis, multioutput, nan_policy, num_groups)  # to build these again
        settings = (self.bindings, axis, multioutput, nan_policy, check_num_groups(num_groups))
        needed = {
            name: needed for name, needed in unbound(self.bindings).items() if name != TRAINING
        }
        self._needed = tuple(sorted([name for name in needed if needed[name]]))
        optional = [name for name in needed if not needed[name]]
        self._streams = [
            Stream(*settings, tuple(sorted([*self._needed, *chosen])))
            for count in range(len(optional), -1, -1)
            for chosen in combinations(optional, count)
        ]
        self.plainest = self._streams[-1]

    def choose(self, names: list[str]) -> Stream:
        """Return the stream whose batches bring these arrays, and any that the metrics need."""
        for name in names:
            if name not in self._streams[0].per_batch:
                raise unused(name)
        wanted = tuple(sorted({*names, *self._needed}))
        return next(stream for stream in self._streams if stream.per_batch == wanted)

    def check_given(self, arguments: dict[str, ArrayLike]) -> None:
        for name in self._needed:
            if name not in arguments:
                raise TypeError(
                    f"{name} is missing. Pass it with each batch, or bind one that all samples "
                    "share with `functools.partial`."
                )

    def of(self, state: State) -> Stream:
        for stream in self._streams[:-1]:
            if all([part.fields[0] in state for part in stream.parts]):
                return stream
        return self.plainest


def _owned(option: Any) -> Any:
    """Copy an option, so that changing it in place cannot rescore earlier batches."""
    return deepcopy(engine_for({"option": option}).detach(option))

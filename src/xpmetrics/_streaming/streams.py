"""The settings of an accumulator or metric set, and the streams that they allow."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property, partial
from itertools import combinations
from typing import Any

from xpmetrics._calls.groups import check_num_groups
from xpmetrics._calls.metric_lists import (
    Metrics,
    as_partials,
    bind,
    per_batch_keywords,
    unused_keyword_error,
)
from xpmetrics._calls.naive_scale import SHARED
from xpmetrics._engines import engine_for
from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.names import TRAINING
from xpmetrics._streaming.axes import StreamAxes, a_sample_axis
from xpmetrics._streaming.identity import Identity, identify
from xpmetrics._streaming.rows import RowStream
from xpmetrics._streaming.stream import State, Stream
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy


class Streams:
    """One `Stream` for each kind of batch that may come.

    The kind depends on the optional arrays that a batch brings, and on whether it brings new
    outputs. The first batch chooses the stream.
    """

    def __init__(
        self,
        metrics: Metrics,
        axis: Axis,
        multioutput: Multioutput,
        nan_policy: NanPolicy,
        num_groups: int | None,
        batch_axis: object,
    ) -> None:
        self.bindings = {
            key: (recipe, {name: _private_copy(value) for name, value in keywords.items()})
            for key, (recipe, keywords) in bind(metrics).items()
        }
        multioutput = _private_copy(multioutput)
        bound = as_partials(self.bindings)
        # Pickles store these, to rebuild the streams.
        self.arguments = (bound, axis, multioutput, nan_policy, num_groups, batch_axis)
        self.axes = StreamAxes.checked(axis, batch_axis)
        settings = (self.bindings, self.axes, multioutput, nan_policy, check_num_groups(num_groups))
        needed = per_batch_keywords(self.bindings)
        self._needed = tuple(sorted([name for name in needed if needed[name]]))
        optional = [name for name in needed if not needed[name]]
        self._kinds = self.axes.may_be_by_rows()
        self._streams = [
            (RowStream if by_rows else Stream)(*settings, tuple(sorted([*self._needed, *chosen])))
            for by_rows in self._kinds
            for count in range(len(optional), -1, -1)
            for chosen in combinations(optional, count)
        ]
        self.default_stream = self._streams[-1]
        if self.is_decided:
            self.default_stream.check_usable()

    @classmethod
    def from_pickle(cls, arguments: tuple[Any, ...]) -> Streams:
        """Rebuild from `arguments`, which may be those of an earlier release."""
        if len(arguments) == 6:
            return cls(*arguments)
        metrics, axis, multioutput, nan_policy, *others = arguments
        num_groups = others[0] if others else None
        # In those releases, batches always continued the same outputs and `y_train` was one series.
        metrics = {
            key: partial(m, train_groups=SHARED) if TRAINING in m.keywords else m
            for key, m in metrics.items()
        }
        return cls(metrics, axis, multioutput, nan_policy, num_groups, a_sample_axis(axis))

    @property
    def is_decided(self) -> bool:
        """Whether the settings alone tell if batches bring new outputs."""
        return len(self._kinds) == 1

    @cached_property
    def identity(self) -> Identity:
        return identify(self.bindings, self._streams[0].requests, True in self._kinds)

    def choose(self, names: list[str], examples: list[ArrayLike]) -> Stream:
        """Return the stream whose batches bring these arrays, and any that the metrics need.

        The `examples` are y_true and any y_pred, of which one may have an extra last axis.
        """
        for name in names:
            if name not in self._streams[0].per_batch:
                raise unused_keyword_error(name, self.bindings)
        by_rows = self._kinds[0]
        if not self.is_decided:
            rank = min([len(shape_of(example)) for example in examples])
            by_rows = self.axes.resolved(rank).rows is not None
        wanted = (tuple(sorted({*names, *self._needed})), by_rows)
        stream = next(each for each in self._streams if (each.per_batch, each.is_by_rows) == wanted)
        stream.check_usable()
        return stream

    def check_given(self, arguments: dict[str, ArrayLike]) -> None:
        for name in self._needed:
            if name not in arguments:
                raise TypeError(
                    f"{name} is missing. Pass it with each batch, or bind one that all samples "
                    "share with `functools.partial`."
                )

    def __iter__(self) -> Iterator[Stream]:
        return iter(self._streams)

    def of(self, state: State) -> Stream:
        for stream in self._streams[:-1]:
            if all([part.fields[0] in state for part in stream.parts]):
                return stream
        return self.default_stream


def _private_copy(option: Any) -> Any:
    """Copy an option, so that changing it in place cannot rescore earlier batches."""
    return deepcopy(engine_for({"option": option}).detach(in_memory(option)))

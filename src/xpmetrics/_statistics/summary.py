"""What a statistic is, and the state of several taken over the same samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.pairs import Number, Pair, add, high, map_parts, rounded
from xpmetrics._typing import Array, Namespace


class Statistic(ABC):
    """A summary of fixed size. Metrics share one when they name the same object."""

    def __init__(self, name: str) -> None:
        self.name = name  # of its fields in states and checkpoints, so it must not change

    @abstractmethod
    def empty(self, zero: Pair) -> Any:
        """Return the state of no samples, in the form that `merge` returns."""

    @abstractmethod
    def summarize(self, batch: Batch) -> Any:
        """Return the state of one batch: a `Number`, or a named tuple of them."""

    @abstractmethod
    def merge(self, xp: Namespace, a: Any, b: Any, weight_a: Array, weight_b: Array) -> Any:
        """Return the state of the samples of `a` and `b` together."""

    @abstractmethod
    def value(self, state: Any) -> Array:
        """Return what a formula gets."""


class Summary(NamedTuple):
    """Per output: how many samples counted, their weight, and each statistic's state."""

    size: Number
    weight: Number
    states: tuple[Any, ...]


def empty_summary(statistics: tuple[Statistic, ...], zeros: Array) -> Summary:
    zero = Pair(zeros, zeros)
    return Summary(zero, zero, tuple([statistic.empty(zero) for statistic in statistics]))


def field_names(statistics: tuple[Statistic, ...], prefix: str = "") -> Summary:
    """Return a summary that holds, in place of each array, its name."""

    def pair(name: str) -> Pair:
        return Pair(f"{prefix}{name}.high", f"{prefix}{name}.low")

    states = []
    for statistic in statistics:
        form = statistic.empty(pair(statistic.name))
        if not isinstance(form, Pair):
            form = type(form)(*[pair(f"{statistic.name}.{field}") for field in form._fields])
        states.append(form)
    return Summary(pair("count"), pair("weight"), tuple(states))


def leaves(summary: Any) -> list[Array]:
    if not isinstance(summary, tuple):
        return [summary]
    return [leaf for field in summary for leaf in leaves(field)]


def assemble(names: Summary, arrays: Mapping[str, Array]) -> Summary:
    """Put named arrays in the places that `field_names` gives."""
    summary: Summary = map_numbers(lambda name: Pair(arrays[name.high], arrays[name.low]), names)
    return summary


def summarize(statistics: tuple[Statistic, ...], batch: Batch) -> Summary:
    states = tuple([statistic.summarize(batch) for statistic in statistics])
    return Summary(batch.count, batch.total_weight, states)


def merge(xp: Namespace, statistics: tuple[Statistic, ...], a: Summary, b: Summary) -> Summary:
    weight_a, weight_b = rounded(a.weight), rounded(b.weight)
    states = [
        statistic.merge(xp, state_a, state_b, weight_a, weight_b)
        for statistic, state_a, state_b in zip(statistics, a.states, b.states, strict=True)
    ]
    return Summary(add(xp, a.size, b.size), add(xp, a.weight, b.weight), tuple(states))


def shaped_like(xp: Namespace, batch: Summary, summary: Summary) -> Summary:
    """Give a batch's summary the shape of the one that it is to join."""
    shape = summary.size.high.shape
    if high(batch.size).shape == shape:
        return batch
    reshaped: Summary = map_numbers(
        lambda number: map_parts(lambda part: xp.reshape(part, shape), number), batch
    )
    return reshaped


def map_numbers(function: Callable[..., Number], first: Any, *others: Any) -> Any:
    """Apply `function` to the numbers that stand at the same place in several summaries."""
    if isinstance(first, Pair) or not isinstance(first, tuple):
        return function(first, *others)
    fields = [map_numbers(function, *field) for field in zip(first, *others, strict=True)]
    return tuple(fields) if type(first) is tuple else type(first)(*fields)

"""What a statistic is, and the state of several taken over the same samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, cast

from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.pairs import Addends, Number, Pair, add_each, high, map_parts, rounded
from xpmetrics._statistics.terms import Domain, Elementwise
from xpmetrics._typing import Array, Namespace, Shape


class Statistic(ABC):
    """A quantity that a formula needs, computed from the samples.

    A `Mergeable` statistic can be computed batch by batch. Any other needs all the samples at once.
    """

    # Metrics share a statistic when they hold the same object or one of the same name.
    name: str | None = None
    term: Any = None
    domains: tuple[Domain, ...] = ()
    # Whether it depends only on the errors, so that `axis="auto"` may safely pool all axes.
    is_plain_error = False
    can_pool = False
    # Whether one extreme sample decides it, which resampling cannot imitate.
    is_extreme = False
    # Whether it works if y_pred has an axis of members. An `Elementwise` term always does.
    allows_members = False
    # The fewest members that it needs once NaN members are dropped. None if it cannot drop any.
    fewest_members: int | None = None

    @property
    def is_check(self) -> bool:
        """Whether an invalid value makes it NaN, which tells a call to search for that value."""
        return bool(self.domains) or self.name == "non_finite"

    def named(self, name: str, *options: object) -> Self:
        """Set the permanent checkpoint key, and mark the statistic as built in.

        A built-in statistic is compiled by default, and its term is trusted not to change its
        operands.
        """
        if isinstance(self.term, Elementwise):
            self.term.is_trusted = True
        self.name = f"{name}({', '.join([f'{option}' for option in options])})" if options else name
        return self

    def of_errors(self) -> Self:
        self.is_plain_error = True
        return self

    def allowing_members(self) -> Self:
        self.allows_members = True
        return self

    def of_ensemble(self, fewest_members: int) -> Self:
        self.fewest_members = fewest_members
        return self.allowing_members()

    @abstractmethod
    def summarize(self, batch: Batch) -> Any:
        """Return the state of one batch: a `Number`, or a named tuple of them."""

    def empty(self, zero: Pair) -> Any:
        """Return the state of no samples, in the form that `merge` returns."""
        return zero

    def value(self, xp: Namespace, state: Any) -> Array:
        """Return what a formula gets."""
        return rounded(state)

    def pool(self, xp: Namespace, values: Array, counted: Array) -> Array:
        """Return the value for the samples of all the outputs on the last axis together."""
        raise NotImplementedError


class Shares(NamedTuple):
    """The coefficients for combining the means of two summaries."""

    total: Array  # of the weights, but never zero
    is_a_heavier: Array
    step: Array  # from the heavier mean, as a share of the gap from the first mean to the second
    harmonic: Array  # the product of the two weights over their sum


class Weights:
    """The total weights of two summaries that are being merged."""

    def __init__(self, xp: Namespace, a: Array, b: Array) -> None:
        self._xp, self.a, self.b = xp, a, b
        self._shares: Shares | None = None

    def shares(self) -> Shares:
        if self._shares is None:
            xp, total, is_a_heavier = self._xp, self.a + self.b, self.a >= self.b
            total = xp.where(total > 0, total, 1.0)
            lighter = xp.where(is_a_heavier, self.b, self.a)
            share = lighter / total
            step = xp.where(is_a_heavier, share, -share)
            self._shares = Shares(total, is_a_heavier, step, lighter * (1 - share))
        return self._shares


class Mergeable(Statistic):
    """A statistic of fixed size."""

    @abstractmethod
    def merge(self, xp: Namespace, a: Any, b: Any, weights: Weights) -> Any:
        """Return the state of the samples of `a` and `b` together. It may hold `Addends`."""

    def contribution(self, batch: Batch, whole: Any) -> Any:
        """Return plain sums over the batch that have the same gradient as the state `whole`.

        The gradient kernels differentiate these in place of `summarize`. A part that does not
        affect `value` to first order is 0, such as the mean in a sum of squares about the mean.
        """
        raise NotImplementedError


def needs_all_samples(statistics: tuple[Statistic, ...]) -> bool:
    return not all([isinstance(statistic, Mergeable) for statistic in statistics])


def fewest_members(statistics: tuple[Statistic, ...]) -> int:
    """Return how many members a sample needs under "omit", or 0 if it needs them all."""
    needs = [each.fewest_members for each in statistics if each.term is not None]
    return 0 if None in needs else max([0, *[n for n in needs if n]])


def position(statistics: tuple[Statistic, ...], wanted: Statistic) -> int:
    """Return the index of a statistic among others, or `len(statistics)` if it is not there."""
    for i, statistic in enumerate(statistics):
        if statistic is wanted or (wanted.name is not None and statistic.name == wanted.name):
            return i
    return len(statistics)


def _mergeable(statistics: tuple[Statistic, ...]) -> tuple[Mergeable, ...]:
    return cast("tuple[Mergeable, ...]", statistics)


class Summary(NamedTuple):
    """Per output: how many samples counted, their weight, and each statistic's state."""

    size: Number
    weight: Number
    states: tuple[Any, ...]


def empty_summary(statistics: tuple[Statistic, ...], zeros: Array) -> Summary:
    zero = Pair(zeros, zeros)
    return Summary(zero, zero, tuple([statistic.empty(zero) for statistic in statistics]))


# The index of Σw among a summary's fields. The count comes first, and each number has two fields.
WEIGHT_FIELD = 2


def nan_check_fields(statistics: tuple[Statistic, ...]) -> tuple[int, ...]:
    """Return the indices of the fields that an invalid value turns into NaN.

    A NaN in the data may do so too, so a NaN there is only a reason to search.
    """
    places = unpack(statistics, range(len(field_names(statistics)))).states
    checking = [at.high for s, at in zip(statistics, places, strict=True) if s.is_check]
    return (WEIGHT_FIELD, *checking)


def field_names(statistics: tuple[Statistic, ...], prefix: str = "") -> list[str]:
    """Return a name for each array of a summary."""

    def pair(name: str) -> Pair:
        return Pair(f"{prefix}{name}.high", f"{prefix}{name}.low")

    states = []
    for i, statistic in enumerate(statistics):
        name = statistic.name or f"statistic {i}"
        form = statistic.empty(pair(name))
        if not isinstance(form, Pair):
            form = type(form)(*[pair(f"{name}.{field}") for field in form._fields])
        states.append(form)
    return leaves(Summary(pair("count"), pair("weight"), tuple(states)))


def leaves(summary: Any) -> list[Array]:
    found = []
    for field in summary:
        found += leaves(field) if isinstance(field, tuple) else [field]
    return found


def pack(summary: Summary, zero: Array) -> list[Array]:
    """Return the fields of a summary, with `zero` as the low part of each plain number."""
    return leaves(map_numbers(lambda x: x if isinstance(x, Pair) else Pair(x, zero), summary))


def unpack(statistics: tuple[Statistic, ...], fields: Sequence[Array]) -> Summary:
    """Rebuild a summary from its fields, given in the order of `field_names`."""
    pairs = [Pair(fields[i], fields[i + 1]) for i in range(0, len(fields), 2)]
    summary: Summary = map_numbers(lambda _: pairs.pop(0), empty_summary(statistics, None))
    return summary


def summarize(statistics: tuple[Statistic, ...], batch: Batch) -> Summary:
    states = tuple([statistic.summarize(batch) for statistic in statistics])
    return Summary(batch.count, batch.total_weight, states)


def merge(
    xp: Namespace,
    statistics: tuple[Statistic, ...],
    a: Summary,
    b: Summary,
    add_all: Callable[[Namespace, list[Addends]], list[Pair]] = add_each,
) -> Summary:
    weights = Weights(xp, rounded(a.weight), rounded(b.weight))
    states = [
        statistic.merge(xp, state_a, state_b, weights)
        for statistic, state_a, state_b in zip(
            _mergeable(statistics), a.states, b.states, strict=True
        )
    ]
    merged = Summary(Addends(a.size, b.size), Addends(a.weight, b.weight), tuple(states))
    sums = add_all(xp, [each for each in leaves(merged) if isinstance(each, Addends)])
    summary: Summary = map_numbers(lambda x: sums.pop(0) if isinstance(x, Addends) else x, merged)
    return summary


def merge_batch(
    xp: Namespace,
    statistics: tuple[Statistic, ...],
    fields: Sequence[Array],
    batch: Summary,
    merge_two: Callable[[tuple[Statistic, ...], Summary, Summary], Summary],
) -> list[Array]:
    """Merge a batch's summary into fields, without the extra statistics that only check it."""
    summary = unpack(statistics, fields)
    batch = Summary(batch.size, batch.weight, batch.states[: len(statistics)])
    return leaves(merge_two(statistics, summary, shaped_like(xp, batch, summary)))


def shaped_like(xp: Namespace, batch: Summary, summary: Summary) -> Summary:
    """Give a batch's summary the shape of the one that it is to join."""
    shape = summary.size.high.shape
    return batch if high(batch.size).shape == shape else reshaped(xp, batch, shape)


def reshaped(xp: Namespace, summary: Summary, shape: Shape) -> Summary:
    def reshape(number: Number) -> Number:
        return map_parts(lambda part: xp.reshape(part, shape), number)

    return cast("Summary", map_numbers(reshape, summary))


def map_numbers(function: Callable[..., Number], first: Any, *others: Any) -> Any:
    """Apply `function` to the numbers that stand at the same place in several summaries."""
    if isinstance(first, Pair) or not isinstance(first, tuple):
        return function(first, *others)
    fields = [map_numbers(function, *field) for field in zip(first, *others, strict=True)]
    return tuple(fields) if type(first) is tuple else type(first)(*fields)

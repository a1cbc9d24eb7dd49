"""Statistics for rank correlations, in n log n time. Weights count as repeats."""

from typing import NamedTuple

from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.extremes import largest
from xpmetrics._statistics.ordering import OrderedWeights, Ordering, bits_for
from xpmetrics._statistics.pairs import Number, Pair, choose, map_parts, rounded
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array, Namespace


class Association(NamedTuple):
    """The parts of a correlation: both / √(first · second)."""

    both: Array
    first: Array
    second: Array


class _Table(NamedTuple):
    """Rows of samples that are reordered together."""

    y: Number
    p: Number
    weight: Array | None


class _RankStatistic(Statistic):
    def empty(self, zero: Pair) -> Association:
        return Association(zero, zero, zero)

    def value(self, xp: Namespace, state: Association) -> Association:
        return Association(*map(rounded, state))


class RankProducts(_RankStatistic):
    """Sums of products of the centred average ranks of y and p."""

    def summarize(self, batch: Batch) -> Association:
        ordering, table = batch.ordering(), _table(batch)
        table = _reordered(ordering, table, _order(ordering, table.y))
        table = _Table(_centred_ranks(OrderedWeights(ordering, table.weight), table.y), *table[1:])
        table = _reordered(ordering, table, _order(ordering, table.p))
        ordered = OrderedWeights(ordering, table.weight)
        y, p = table.y, _centred_ranks(ordered, table.p)
        return Association(*[batch.from_rows(ordered.add_up(t)) for t in (y * p, y * y, p * p)])


class PairCounts(_RankStatistic):
    """Concordant minus discordant pairs, the pairs that differ in y, and those that differ in p."""

    def summarize(self, batch: Batch) -> Association:
        ordering, table = batch.ordering(), _table(batch)
        table = _reordered(ordering, table, _order(ordering, table.y))
        ordered, (start, _) = OrderedWeights(ordering, table.weight), ordering.bounds(1)
        differ_in_y = ordered.add_up(ordered.between(start, _ties(ordering, table.y)[0]))

        table = _reordered(ordering, table, _order(ordering, table.p))
        ordered = OrderedWeights(ordering, table.weight)
        tied_in_p, _ = _ties(ordering, table.p)
        tied_in_both, _ = _ties(ordering, table.p, table.y)
        differ_in_p = ordered.add_up(ordered.between(start, tied_in_p))
        differ_only_in_y = ordered.add_up(ordered.between(tied_in_p, tied_in_both))

        # The samples are sorted by p and then y, so sorting by y swaps exactly the discordant
        # pairs.
        order = _order(ordering, table.y)
        weight = None if table.weight is None else ordering.take(table.weight, order)
        balance = differ_in_y - differ_only_in_y - 2 * _inversions(ordering, order, weight)
        return Association(*[batch.from_rows(t) for t in (balance, differ_in_y, differ_in_p)])


def _table(batch: Batch) -> _Table:
    xp, weight = batch.xp, batch.weight
    columns = [batch.columns["y_true"], batch.columns["y_pred"]]
    if weight is not None:
        # Absent samples tie with a counted one, so that a constant column stays constant.
        fills = [map_parts(batch.per_output, largest(batch, column)) for column in columns]
        columns = [
            choose(xp, weight != 0, column, fill)
            if isinstance(column, Pair)
            else xp.where(weight != 0, column, fill)
            for column, fill in zip(columns, fills, strict=True)
        ]
        weight = batch.weight_rows()
    return _Table(
        map_parts(batch.to_rows, columns[0]), map_parts(batch.to_rows, columns[1]), weight
    )


def _order(ordering: Ordering, key: Number) -> Array:
    if not isinstance(key, Pair):
        return ordering.argsort(key)
    by_low = ordering.argsort(key.low)
    return ordering.take(by_low, ordering.argsort(ordering.take(key.high, by_low)))


def _reordered(ordering: Ordering, table: _Table, order: Array) -> _Table:
    def take(part: Array) -> Array:
        return None if part is None else ordering.take(part, order)

    return _Table(*[map_parts(take, number) for number in table])


def _ties(ordering: Ordering, *keys: Number) -> tuple[Array, Array]:
    """Return where the run of samples that tie with each one starts and stops."""
    xp = ordering.xp
    parts = [part for key in keys for part in (key if isinstance(key, Pair) else [key])]
    same = parts[0][:, 1:] == parts[0][:, :-1]
    for part in parts[1:]:
        same = same & (part[:, 1:] == part[:, :-1])
    return ordering.runs(xp.logical_not(ordering.pad(same, 1, 1)))


def _centred_ranks(ordered: OrderedWeights, key: Number) -> Array:
    """Return the weight below each value minus that above it: twice its centred rank."""
    start, stop = _ties(ordered.ordering, key)
    first, last = ordered.ordering.bounds(stop.shape[1])
    return ordered.between(first, start) - ordered.between(stop, last)


def _inversions(ordering: Ordering, order: Array, weight: Array | None) -> Array:
    """Return the weight of the pairs that a permutation holds in falling order.

    A radix sort from the top bit meets each pair at the first bit in which it differs. Padded to
    a power of two, values that agree in the higher bits stand in groups that this bit halves.
    """
    xp = ordering.xp
    rows, length = order.shape
    bits = bits_for(length)
    size, half = 2**bits, 2 ** (bits - 1)
    places = ordering.positions(half)

    def split(done: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, weight, total = carry
        bit = half >> done
        moves = ordering.true_first((values & bit) == 0)
        weight = None if weight is None else ordering.take(weight, moves)
        # Each value without the bit overtakes those with it that stood before it in its group.
        ones = OrderedWeights(ordering, None if weight is None else weight[:, half:])
        overtaken = ones.between(places & -bit, moves[:, :half] - places)
        overtaken = overtaken if weight is None else weight[:, :half] * overtaken
        values = ordering.take(values, moves)
        return values, weight, total + ordering.add_up(overtaken, values[:, :half])

    # Splitting on the top bit gives two shorter permutations, and needs no padding.
    if length > ordering.longest_pass:
        values, weight, total = split(0, (order, weight, 0.0))
        for part in (slice(None, half), slice(half, None)):
            own = None if weight is None else weight[:, part]
            total = total + _inversions(ordering, values[:, part] & (half - 1), own)
        return total

    padding = xp.broadcast_to(ordering.positions(size - length) + length, (rows, size - length))
    values = xp.concat([order, xp.astype(padding, order.dtype)], axis=-1)
    weight = None if weight is None else ordering.pad(weight, 0, size - length)
    none = ordering.add_up(xp.astype(xp.zeros_like(order), ordering.dtype))
    return ordering.repeat(bits, split, (values, weight, none))[2]

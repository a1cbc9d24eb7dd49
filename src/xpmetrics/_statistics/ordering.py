"""Sorting and counting along the rows of a table of shape (outputs, samples)."""

from collections.abc import Callable

from xpmetrics._statistics.pairs import Number, Pair, add, difference, map_parts, two_sum
from xpmetrics._statistics.trees import tree_sum
from xpmetrics._typing import Array, DType, Namespace

# A running total of up to this many equal weights is exact, in whatever order a library adds.
_FLOAT32_RUN, _FLOAT64_RUN = 2**10, 2**24


def bits_for(length: int) -> int:
    """Return how many bits, at least 1, tell this many positions apart."""
    bits = 1
    while 2**bits < length:  # `torch.compile` follows this for a length that varies
        bits += 1
    return bits


class Ordering:
    """Row operations in the array API standard, with static shapes. Engines subclass it."""

    # Whether the rows differ in length, and are therefore stored end to end in one long row.
    is_ragged = False
    # An algorithm of many passes splits its rows down to this length, so that they fit the cache.
    longest_pass = 2**62

    def __init__(self, xp: Namespace, dtype: DType, device: object) -> None:
        self.xp = xp
        self.dtype = dtype  # of counts and weights
        self.device = device

    def positions(self, length: int) -> Array:
        return self.xp.arange(length, device=self.device)[None, :]

    def argsort(self, values: Array) -> Array:
        """Return the order that sorts each row. Ties keep their order."""
        return self.xp.argsort(values, axis=-1, stable=True)

    def argsort_within(self, values: Array, cells: Array) -> Array:
        """Return the order that sorts within each cell, for one row that is sorted by cell."""
        order = self.argsort(values)
        return self.take(order, self.argsort(self.take(cells, order)))

    def sort_within(self, values: Array, cells: Array) -> Array:
        return self.take(values, self.argsort_within(values, cells))

    def true_first(self, flags: Array) -> Array:
        """Return the positions of the true flags, then those of the rest."""
        return self.argsort(self.xp.astype(self.xp.logical_not(flags), self.xp.uint8))

    def take(self, values: Array, order: Array) -> Array:
        rows = max(values.shape[0], order.shape[0])
        values, order = [self.xp.broadcast_to(a, (rows, a.shape[1])) for a in (values, order)]
        return self.xp.take_along_axis(values, order, axis=-1)

    def runs(self, starts: Array) -> tuple[Array, Array]:
        """Return the start and stop of each sample's run.

        `starts` is true where a run begins, and has one more true flag after the last sample.
        """
        xp, edges = self.xp, self.true_first(starts)
        begun = xp.cumulative_sum(xp.astype(starts[:, :-1], edges.dtype), axis=-1)
        return self.take(edges, begun - 1), self.take(edges, begun)

    def select(self, values: Array, lower: int, upper: int) -> tuple[Array, Array]:
        """Return the values that sorting would put at two equal or neighbouring positions."""
        ordered = self.xp.sort(values, axis=-1, stable=False)
        return ordered[:, lower], ordered[:, upper]

    def middle(self, values: Array) -> tuple[Array, Array]:
        """Return the one or two middle values of each row."""
        length = values.shape[1]
        return self.select(values, (length - 1) // 2, length // 2)

    def bounds(self, length: int) -> tuple[Array, Array]:
        """Return the start and stop of each sample's row."""
        start = self.positions(1)
        return start, start + length

    def add_up(self, values: Array, places: Array | None = None) -> Array:
        """Sum each row. If the values were reordered, `places` gives their original positions."""
        return tree_sum(self.xp, values, 1)

    def maximum(self, values: Array) -> Array:
        return self.xp.max(values, axis=-1)

    def per_row(self, values: Array) -> Array:
        """Make one value for each row broadcast against the samples."""
        return values[:, None]

    def running_share(self, weight: Array) -> tuple[Pair, Pair]:
        """Return the weight of its row up to and including each sample, and that of the row."""
        high, low = self.running_total(weight)
        return Pair(high[:, 1:], low[:, 1:]), Pair(high[:, -1:], low[:, -1:])

    def repeat[Carry](
        self, times: int, step: Callable[[Array, Carry], Carry], carry: Carry
    ) -> Carry:
        """Apply `carry = step(i, carry)` for i in `range(times)`. Its shapes must not change."""
        for done in range(times):
            carry = step(done, carry)
        return carry

    def pad(self, values: Array, before: int, after: int) -> Array:
        """Add zeros to both ends of each row."""
        xp, rows = self.xp, values.shape[0]
        ends = [
            xp.zeros((rows, n), dtype=values.dtype, device=self.device) for n in (before, after)
        ]
        return xp.concat([ends[0], values, ends[1]], axis=-1)

    def running_total(self, weight: Array) -> Pair:
        """Return the sum of the weights before each position, followed by the sum of them all."""
        xp = self.xp
        rows, length = weight.shape
        run = _FLOAT32_RUN if weight.dtype == xp.float32 else _FLOAT64_RUN
        if length < run:
            return self._scan(self.pad(weight, 1, 0))
        runs = length // run + 1
        padded = self.pad(weight, 1, runs * run - length - 1)
        within = self._scan(xp.reshape(padded, (rows, runs, run)))
        before = add(xp, *[self.running_total(part[..., -1]) for part in within])
        totals = add(xp, within, map_parts(lambda part: part[:, :-1, None], before))
        return Pair(*[xp.reshape(part, (rows, -1))[:, : length + 1] for part in totals])

    def _scan(self, values: Array) -> Pair:
        # Split each value into a coarse part, rounded to the precision of the total, and a
        # remainder. The coarse parts then add up exactly (Rump's extraction).
        xp = self.xp
        ceiling = 2 * xp.sum(xp.abs(values), axis=-1, keepdims=True)
        coarse = (ceiling + values) - ceiling
        fine = values - coarse
        return two_sum(xp.cumulative_sum(coarse, axis=-1), xp.cumulative_sum(fine, axis=-1))


class OrderedWeights:
    """The weights of ordered samples, for sums over ranges. With None, each sample weighs 1."""

    def __init__(self, ordering: Ordering, weight: Array | None) -> None:
        self.ordering = ordering
        self.weight = weight
        self._totals: Number = None if weight is None else ordering.running_total(weight)

    def between(self, start: Array, stop: Array) -> Array:
        """Return the weight of the samples from one position up to, but without, another."""
        ordering = self.ordering
        if self.weight is None:
            return ordering.xp.astype(stop - start, ordering.dtype)
        first = map_parts(lambda part: ordering.take(part, start), self._totals)
        return difference(map_parts(lambda part: ordering.take(part, stop), self._totals), first)

    def add_up(self, values: Array) -> Array:
        return self.ordering.add_up(values if self.weight is None else self.weight * values)

"""Numbers held as the sum of two floats, for about twice the digits of one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpmetrics._typing import Array, DType, Namespace


class Pair(NamedTuple):
    high: Array
    low: Array


# A plain array stands for a pair whose low part is zero, and costs nothing extra.
type Number = Array


def high(number: Number) -> Array:
    return number.high if isinstance(number, Pair) else number


def rounded(number: Number) -> Array:
    return number.high + number.low if isinstance(number, Pair) else number


def map_parts(function: Callable[[Array], Array], number: Number) -> Number:
    return (
        Pair(*[function(part) for part in number]) if isinstance(number, Pair) else function(number)
    )


def negative(number: Number) -> Number:
    return Pair(-number.high, -number.low) if isinstance(number, Pair) else -number


def choose(xp: Namespace, condition: Array, a: Number, b: Pair) -> Pair:
    low = a.low if isinstance(a, Pair) else 0.0
    return Pair(xp.where(condition, high(a), b.high), xp.where(condition, low, b.low))


def two_sum(a: Array, b: Array) -> Pair:
    """Return a + b and exactly what rounding took from it (Knuth)."""
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def add(xp: Namespace, a: Number, b: Number) -> Pair:
    """Add with compensation. An infinite term stays infinite; an overflow becomes NaN."""
    total, low = two_sum(high(a), high(b))
    for term in (a, b):
        if isinstance(term, Pair):
            low = low + term.low
    exact = two_sum(total, low)
    finite = xp.isfinite(high(a)) & xp.isfinite(high(b))
    return Pair(xp.where(finite, exact.high, total), xp.where(finite, exact.low, 0.0))


class Addends:
    """Two numbers whose sum is put off, so that many sums can be taken at once."""

    def __init__(self, a: Number, b: Number) -> None:
        self.a, self.b = a, b


def add_each(xp: Namespace, sums: Sequence[Addends]) -> list[Pair]:
    return [add(xp, each.a, each.b) for each in sums]


def add_stacked(xp: Namespace, sums: Sequence[Addends]) -> list[Pair]:
    """Stack the sums and add them together, so that an accelerator launches fewer kernels."""
    zero = xp.zeros_like(high(sums[0].a))

    def stacked(numbers: list[Number]) -> Pair:
        lows = [number.low if isinstance(number, Pair) else zero for number in numbers]
        return Pair(xp.stack([high(number) for number in numbers]), xp.stack(lows))

    total = add(xp, stacked([each.a for each in sums]), stacked([each.b for each in sums]))
    return list(map(Pair, xp.unstack(total.high), xp.unstack(total.low)))


def add_to_low_part(number: Number, more: Array) -> Pair:
    """Add a term to the low part without compensation. Pass the result on to `add`."""
    return Pair(high(number), number.low + more if isinstance(number, Pair) else more)


def difference(a: Number, b: Number) -> Array:
    """Return a - b, to the precision of the result however close the two are."""
    if isinstance(a, Pair):
        if isinstance(b, Pair):
            return (a.high - b.high) + (a.low - b.low)
        return (a.high - b) + a.low
    return (a - b.high) - b.low if isinstance(b, Pair) else a - b


def split_integers(xp: Namespace, integers: Array, dtype: DType) -> Pair:
    """Hold integers that are too long for one float in two, or as NaN if two are too few."""
    last_bits = integers & (2**24 - 1)
    leading = xp.astype(integers ^ last_bits, dtype)
    pair = two_sum(leading, xp.astype(last_bits, dtype))
    if dtype != xp.float32:
        return pair
    return Pair(pair.high, xp.where(xp.abs(leading) <= 2.0**48, pair.low, xp.nan))


def split_floats(xp: Namespace, floats: Array, dtype: DType) -> Pair:
    """Hold floats in two of a narrower type."""
    leading = xp.astype(floats, dtype)
    return Pair(leading, xp.astype(xp.where(xp.isfinite(floats), floats - leading, 0.0), dtype))

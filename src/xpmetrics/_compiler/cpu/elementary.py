"""Logarithms and exponentials as plain arithmetic, accurate to about the last bit.

LLVM would call the C library for one value at a time, but it can vectorise this form.
"""

from collections.abc import Sequence
from math import factorial, inf, nan, sqrt
from math import log as _log
from sys import float_info
from typing import Any

from xpmetrics._compiler.graph import Program
from xpmetrics._compiler.lowering import rewritten_with
from xpmetrics._compiler.traced import Traced, apply, where

# ln 2 in two parts. The first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ATANH_SERIES = [2 / (2 * k + 1) for k in range(1, 10)]
_EXP_SERIES = [1 / factorial(k) for k in range(2, 14)]


def lowered(program: Program) -> Program:
    """Return the same program with only the operations that have instructions."""
    return rewritten_with(program, {"log": log, "log1p": log1p, "exp": exp, "expm1": expm1})


def log(x: Any) -> Any:
    subnormal = x < float_info.min
    scaled = where(subnormal, x * 2.0**54, x)
    fraction, exponent = apply("significand", scaled), apply("exponent", scaled)
    is_high = fraction > sqrt(2)
    fraction = where(is_high, fraction / 2, fraction)
    exponent = exponent + is_high - where(subnormal, 54.0, 0.0)
    s = (fraction - 1) / (fraction + 1)
    of_fraction = s * _polynomial(s * s, [2.0, *_ATANH_SERIES])
    found = apply("fmuladd", exponent, _log(2), of_fraction)
    return where(x > 0, where(x < inf, found, x), where(x == 0, -inf, nan))


def log1p(x: Any) -> Any:
    shifted = x + 1
    lost = (x - (shifted - 1)) / shifted
    return log(shifted) + where(lost == lost, lost, 0.0)


def exp(x: Any) -> Any:
    doublings, rest = _reduced(x)
    half = apply("floor", doublings / 2)  # in two steps, to reach the subnormals and infinity
    return (1 + rest) * apply("power_of_two", half) * apply("power_of_two", doublings - half)


def expm1(x: Any) -> Any:
    doublings, rest = _reduced(x)
    return where(doublings == 0, rest, exp(x) - 1)


def _reduced(x: Any) -> tuple[Any, Any]:
    """Return k and r for which exp(x) = 2^k·(1 + r)."""
    x = where(x > 710, 710.0, where(x < -746, -746.0, x))
    doublings = apply("rint", x * (1 / _log(2)))
    r = apply("fmuladd", doublings, -_LN2_LOW, apply("fmuladd", doublings, -_LN2_HIGH, x))
    return doublings, r * _polynomial(r, [1.0, *_EXP_SERIES])


def _polynomial(x: Traced, coefficients: Sequence[Any]) -> Any:
    """Evaluate by Estrin's scheme, whose steps wait less for each other than Horner's."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
    folded = [apply("fmuladd", x, odd, even) for even, odd in pairs]
    return _polynomial(apply("mul", x, x), [*folded, *coefficients[2 * len(folded) :]])

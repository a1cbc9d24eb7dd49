"""Check the options of a metric."""

from math import inf
from numbers import Integral, Real

import numpy as np

STATIC_ADVICE = "Under `jax.jit`, make it a static argument."


def flag(name: str, value: object) -> bool:
    if type(value) is not bool and not isinstance(value, np.bool_):
        raise TypeError(f"{name} must be True or False, but is {value!r}. {STATIC_ADVICE}")
    return bool(value)


def whole_number(name: str, value: object, least: int, meaning: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an int, but is {value!r}. Pass {meaning}.")
    if int(value) < least:
        raise ValueError(f"{name} is {value}. Pass {meaning}: {least} or more.")
    return int(value)


def number(
    name: str, value: object, low: float = -inf, high: float = inf, ends: str = "()"
) -> float:
    """Check a number against an interval, whose `ends` are brackets where it is closed."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, but is {value!r}.")
    found = float(value)
    if not (
        low < found < high or (found, ends[0]) == (low, "[") or (found, ends[1]) == (high, "]")
    ):
        raise ValueError(f"{name} is {value}, but must be in {ends[0]}{low}, {high}{ends[1]}.")
    return found + 0.0  # -0.0 must not name another statistic


def numbers(name: str, value: object, low: float, high: float, ends: str) -> tuple[float, ...]:
    if not isinstance(value, tuple) or not value:
        raise TypeError(f"{name} must be a list of one or more numbers, but is {value!r}.")
    return tuple([number(f"{name}[{i}]", each, low, high, ends) for i, each in enumerate(value)])


def choice(name: str, value: object, known: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{name}={value!r} is not known. Use one of {known}.")
    return value

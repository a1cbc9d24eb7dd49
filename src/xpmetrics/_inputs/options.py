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
    name: str,
    value: object,
    low: float = -inf,
    high: float = inf,
    ends: str = "()",
    advice_for_list: str = "Make a separate call for each value.",
) -> float:
    """Check a number against an interval. In `ends`, a square bracket includes that end."""
    if isinstance(value, tuple | list):
        raise TypeError(
            f"{name} must be one number, but is the list {list(value)!r:.60}. {advice_for_list}"
        )
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, but is {value!r}.")
    found = float(value)
    if not (
        low < found < high or (found, ends[0]) == (low, "[") or (found, ends[1]) == (high, "]")
    ):
        raise ValueError(f"{name} is {value}, but must be in {ends[0]}{low}, {high}{ends[1]}.")
    return found + 0.0  # turns -0.0 into 0.0, so that both give a statistic the same name


def numbers(name: str, value: object, low: float, high: float, ends: str) -> tuple[float, ...]:
    if not isinstance(value, tuple) or not value:
        raise TypeError(f"{name} must be a list of one or more numbers, but is {value!r}.")
    advice = "Pass a flat list of numbers."
    return tuple(
        [number(f"{name}[{i}]", each, low, high, ends, advice) for i, each in enumerate(value)]
    )


def choice(name: str, value: object, known: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{name}={value!r} is not known. Use one of {known}.")
    return value

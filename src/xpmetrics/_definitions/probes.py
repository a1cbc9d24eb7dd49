"""Run a user's terms on fixed samples, to check them and to fingerprint them for checkpoints."""

import warnings
from functools import cache

import numpy as np

from xpmetrics._definitions.definition import Definition
from xpmetrics._statistics.terms import Column, Elementwise
from xpmetrics._typing import Array

# Checkpoints hold fingerprints, so neither these numbers nor the samples may ever change.
_SAMPLES, _SUMS = 8192, 8


def check_elementwise(definition: Definition) -> None:
    """Refuse a term whose value for one sample depends on the others, as with `y.mean()`."""
    members = _members_of(definition)
    for term in _own_terms(definition):
        among_all, among_few = (_values(term, members, count) for count in (64, 16))
        if among_all is None or among_few is None:
            continue
        if not np.allclose(among_all[:16], among_few, rtol=1e-4, atol=1e-4, equal_nan=True):
            raise ValueError(
                f"The term of {definition.name} gives a sample another value beside other samples. "
                "It sees the data in pieces, so it must use that sample alone: take a mean or "
                "another reduction from `xpmetrics.statistics`."
            )


def fingerprint(definition: Definition) -> list[float]:
    """Return a few sums that change with any constant or operation in the terms."""
    sums = []
    for term in _own_terms(definition):
        if (values := _values(term, _members_of(definition), _SAMPLES)) is not None:
            weighted = comparable(values) * (1 + _quasi_random(_SAMPLES, 7))
            sums += weighted.reshape(_SUMS, -1).sum(axis=1).tolist()
    return sums


def comparable(values: Array) -> Array:
    """Map values to finite ones on a logarithmic scale, so that large ones cannot hide small."""
    return np.nan_to_num(np.arcsinh(values), nan=777.0, posinf=999.0, neginf=-888.0)


def ordinary_samples(definition: Definition) -> tuple[Array, Array]:
    """Return a small target and prediction that lie in the usual domains."""
    y, members = 1 + _quasi_random(32, 2), _members_of(definition)
    p = y[:, None] + _quasi_random(32, 3)[:, None] - 0.5 + np.arange(members or 1) / 8
    return y, p if members else p[:, 0]


def _own_terms(definition: Definition) -> list[Elementwise]:
    terms = [statistic.term for statistic in definition.statistics]
    return [term for term in terms if isinstance(term, Elementwise) and not term.is_trusted]


def _members_of(definition: Definition) -> int:
    fewest, most = definition.demands.members or (0, 0)
    return most if most is not None else max(fewest, 3)


def _quasi_random(count: int, prime: int) -> Array:
    """Return numbers that fill [0, 1) evenly, the same on every machine."""
    return np.arange(1, count + 1) * np.sqrt(prime) % 1


@cache
def _samples(members: int) -> tuple[Array, Array, Array]:
    """Return y, p and a positive argument, of sizes from 1e-9 to 1e12 and with some zeros."""
    at = np.arange(_SAMPLES)
    y = 10 ** (21 * _quasi_random(_SAMPLES, 2) - 9) * np.where(at % 4 == 3, -1, 1)
    ratios = 10 ** (3 * _quasi_random(_SAMPLES * (members or 1), 3) - 1.5).reshape(_SAMPLES, -1)
    p = np.sort(y[:, None] * ratios * np.where(at % 7 == 6, -1, 1)[:, None])
    argument = np.abs(y) * 10 ** (2 * _quasi_random(_SAMPLES, 5) - 1)
    y[at % 61 == 60], p[at % 67 == 66] = 0, 0
    p[at % 71 == 70] = y[at % 71 == 70, None]
    # Rounding removes the last digits, in which libraries' powers differ.
    y, p, argument = (each.astype(np.float32).astype(np.float64) for each in (y, p, argument))
    return (y[:, None], p, argument) if members else (y, p[:, 0], argument)


def _values(term: Elementwise, members: int, count: int) -> Array | None:
    """Evaluate the term on the first `count` samples, or return None if it fails on NumPy."""
    y, p, argument = (each[:count].copy() for each in _samples(members))
    arguments = [argument if isinstance(given, Column) else given for given in term.arguments]
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            values = np.asarray(term.function(np, y, p, y - p, *arguments), np.float64)
    except Exception:  # the call itself reports whatever is wrong with the term
        return None
    return values if values.shape == (count,) else None

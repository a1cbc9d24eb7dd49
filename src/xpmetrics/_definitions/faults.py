"""Detect invalid values from a summary, then find and describe the first of them."""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xpmetrics._definitions.averaging import check_weights
from xpmetrics._definitions.plan import Plan
from xpmetrics._inputs.names import GROUPS, MASK, WEIGHT
from xpmetrics._statistics.pairs import high, rounded
from xpmetrics._statistics.screening import Samples, find_present, invalid_codes, invalid_selections
from xpmetrics._statistics.summary import Statistic, Summary, fewest_members
from xpmetrics._typing import Array, Namespace, NanPolicy

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_ADVICE = {
    WEIGHT: "Weights must be finite and 0 or more.",
    MASK: "A mask must be boolean or hold only 0 and 1; other factors go in sample_weight.",
}
_NON_FINITE_ADVICE = (
    "nan_policy='raise' allows only finite values: mask it, or drop NaN with nan_policy='omit'."
)


def check_nan_policy(nan_policy: object) -> None:
    if nan_policy not in ("propagate", "omit", "omit_target", "raise"):
        raise ValueError(
            f"nan_policy={nan_policy!r} is not known. Use 'propagate', 'omit', 'omit_target' or "
            "'raise'."
        )


class Fault(NamedTuple):
    """A value that a call refuses, or that makes its score NaN."""

    name: str
    value: float
    position: tuple[int, ...]
    advice: str

    def describe(self, place: str | None = None) -> str:
        at = self.position[0] if len(self.position) == 1 else self.position
        return f"{self.name} holds {self.value:g} {place or f'at index {at}'}. {self.advice}"

    def as_error(self) -> ValueError:
        """Return the error that refuses the value. Its attribute `fault` tells it from others."""
        error = ValueError(self.describe())
        vars(error)["fault"] = self
        return error


def is_suspect(xp: Namespace, plan: Plan, summary: Summary) -> Array:
    """Tell whether the samples may hold a value that `raise_first_fault` would refuse."""
    suspect = xp.isnan(rounded(summary.weight))
    for statistic, state in zip(plan.statistics, summary.states, strict=True):
        if statistic.is_check:
            suspect = suspect | xp.isnan(rounded(state))
    return xp.any(suspect)


def raise_first_fault(
    xp: Namespace,
    nan_policy: NanPolicy,
    samples: Samples,
    statistics: tuple[Statistic, ...] = (),
    groups: int = 0,
) -> None:
    if fault := first_fault(xp, nan_policy, samples, statistics, groups):
        raise fault.as_error()


def first_fault(
    xp: Namespace,
    nan_policy: NanPolicy,
    samples: Samples,
    statistics: tuple[Statistic, ...] = (),
    groups: int = 0,
) -> Fault | None:
    """Find an invalid value that counts, or under nan_policy="raise" a non-finite one."""
    values = {name: high(column) for name, column in samples.columns.items()}
    values |= {WEIGHT: samples.weight, MASK: samples.mask}
    faults = [(name, where, _ADVICE[name]) for name, where in invalid_selections(xp, samples)]
    if groups:
        advice = f"Codes are whole numbers from 0 to {groups - 1}, and a null label counts as -1."
        faults.append((GROUPS, invalid_codes(xp, samples.groups, groups), advice))
    for statistic in statistics:
        for name, is_invalid, advice in statistic.domains:
            faults.append((name, is_invalid(rounded(samples.columns[name])), advice))
    if nan_policy == "raise":
        faults += [
            (name, xp.logical_not(xp.isfinite(array)), _NON_FINITE_ADVICE)
            for name, array in values.items()
            if array is not None and name != MASK
        ]
    present = find_present(xp, samples, nan_policy, fewest_members(statistics))
    for name, where, advice in faults:
        counted = where
        if present is not None:
            counted = where & (present[..., None] if where.ndim > present.ndim else present)
        if bool(xp.any(counted)):
            index = tuple([int(along[0]) for along in xp.nonzero(counted)])
            array = samples.groups if name == GROUPS else values[name]
            found = array[
                tuple([i if n > 1 else 0 for i, n in zip(index, array.shape, strict=True)])
            ]
            return Fault(name, float(found), index, advice)
    return None


def warn_caller(message: str) -> None:
    """Warn at the caller's line, however deep in the package the cause was found."""
    warnings.warn(message, RuntimeWarning, skip_file_prefixes=(_PACKAGE,))


def warn_of_nan(cause: str) -> None:
    warn_caller(f"A score is NaN because {cause}")


def explain_invalid_weights(output_weights: Array | None) -> None:
    """Warn if the weights of `multioutput`, in NumPy, are invalid."""
    try:
        if output_weights is not None:
            check_weights(np, output_weights)
    except ValueError as error:
        warn_of_nan(str(error))


def cannot_read(situation: str) -> ValueError:
    return ValueError(
        f"nan_policy='raise' has to read the values, which is not possible {situation}. "
        "Use 'propagate' and check the result for NaN, or use 'omit'."
    )

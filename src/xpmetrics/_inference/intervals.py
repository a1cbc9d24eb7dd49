"""Percentile and BCa intervals from resampled scores, and the p-value that agrees with them.

Every array has a first axis for the resamples. A resample without a score counts against whichever
end is being found, so a few of them widen an interval and many make it NaN.
"""

from typing import NamedTuple

import numpy as np

from xpmetrics._typing import Array


class Correction(NamedTuple):
    """Efron's bias correction and acceleration. Zeros give the percentile interval."""

    bias: Array = 0.0
    acceleration: Array = 0.0

    def mirrored(self) -> "Correction":
        return Correction(-self.bias, -self.acceleration)


def correction_for(estimate: Array, resampled: Array, left_out: Array) -> Correction:
    defined = np.maximum(np.sum(~np.isnan(resampled), axis=0), 1)
    below = (np.sum(resampled < estimate, axis=0) + np.sum(resampled <= estimate, axis=0)) / 2
    share = np.clip(below, 0.5, defined - 0.5) / defined
    influence = _centred(-left_out)
    influence /= np.abs(influence).max(axis=0)
    acceleration = np.sum(influence**3, axis=0) / (6 * np.sum(influence**2, axis=0) ** 1.5)
    return Correction(_normal("inv_cdf", share), np.nan_to_num(acceleration))


def standard_error(resampled: Array) -> Array:
    deviations = _centred(resampled)
    unit = np.abs(deviations).max(axis=0)
    squares = np.sum((deviations / np.where(unit > 0, unit, 1.0)) ** 2, axis=0)
    found = unit * np.sqrt(squares / (np.sum(np.isfinite(resampled), axis=0) - 1))
    return np.where(np.isinf(resampled).any(axis=0), np.inf, found)


def lower_end(resampled: Array, tail: float, correction: Correction) -> Array:
    bias, acceleration = correction
    z = bias + _normal("inv_cdf", np.full(resampled.shape[1:], tail))
    stretch = 1 - acceleration * z
    level = _normal("cdf", np.where(stretch > 0, bias + z / stretch, z * np.inf))
    # With this rank, the end is above 0 exactly if `p_of_lower_end` is below the tail.
    rank = np.clip(np.ceil(level * (len(resampled) + 1) - 1e-9) - 1, 1, len(resampled)).astype(int)
    undefined = np.isnan(resampled)
    ordered = np.sort(np.where(undefined, -np.inf, resampled), axis=0)
    end = np.take_along_axis(ordered, rank[None] - 1, axis=0)[0]
    return np.where(rank <= undefined.sum(axis=0), np.nan, end)


def p_of_lower_end(resampled: Array, correction: Correction) -> Array:
    """Return the tail from which on the lower end is above 0."""
    bias, acceleration = correction
    total, against = len(resampled), np.sum(~(resampled > 0), axis=0)
    z = _normal("inv_cdf", np.minimum(against + 1, total) / (total + 1)) - bias
    stretch = 1 + acceleration * z
    tail = _normal("cdf", np.where(stretch > 0, z / stretch - bias, z * np.inf))
    # Beyond the last resample, no correction can move an end.
    return np.select([against == 0, against == total], [np.minimum(tail, 1 / (total + 1)), 1], tail)


def _centred(values: Array) -> Array:
    """Subtract the mean of the finite values, and put 0 for the rest."""
    finite = np.isfinite(values)
    shifted = np.where(finite, values - np.where(finite, values, -np.inf).max(axis=0), 0.0)
    return np.where(finite, shifted - shifted.sum(axis=0) / finite.sum(axis=0), 0.0)


def _normal(function: str, values: Array) -> Array:
    from statistics import NormalDist  # slow to import

    return np.vectorize(getattr(NormalDist(), function), otypes=[float])(values)

"""Percentile and BCa intervals from resampled scores, widened for few independent units.

A unit is a row, cluster or block. Every array has a first axis for the resamples. A resample
without a score counts against whichever end is being found, so a few of them widen an interval and
many make it NaN.
"""

from typing import NamedTuple

import numpy as np

from xpmetrics._typing import Array


class Correction(NamedTuple):
    """BCa's estimates of a score's bias and skew. Zeros give the percentile interval."""

    bias: Array = 0.0
    acceleration: Array = 0.0
    # What heavy tails add to 1 / (degrees of freedom).
    tail_weight: Array = 0.0

    def mirrored(self) -> Correction:
        return Correction(-self.bias, -self.acceleration, self.tail_weight)


def correction_for(estimate: Array, resampled: Array, left_out: Array) -> Correction:
    defined = np.maximum(np.sum(~np.isnan(resampled), axis=0), 1)
    below = (np.sum(resampled < estimate, axis=0) + np.sum(resampled <= estimate, axis=0)) / 2
    share = np.clip(below, 0.5, defined - 0.5) / defined
    influence = _centred(-left_out)
    influence /= np.abs(influence).max(axis=0)
    squares = influence * influence
    total = squares.sum(axis=0)
    acceleration = np.sum(squares * influence, axis=0) / (6 * total**1.5)
    # Satterthwaite: a variance of n values has a relative variance of 2 / (n - 1) + kurtosis / n,
    # with the kurtosis taken in excess of 3. With d degrees of freedom it has one of 2 / d.
    kurtosis_over_n = np.sum(squares * squares, axis=0) / total**2 - 3 / len(left_out)
    return Correction(
        _normal("inv_cdf", share), np.nan_to_num(acceleration), np.fmax(kurtosis_over_n / 2, 0)
    )


def standard_error(resampled: Array) -> Array:
    deviations = _centred(resampled)
    unit = np.abs(deviations).max(axis=0)
    squares = np.sum((deviations / np.where(unit > 0, unit, 1.0)) ** 2, axis=0)
    found = unit * np.sqrt(squares / (np.sum(np.isfinite(resampled), axis=0) - 1))
    return np.where(np.isinf(resampled).any(axis=0), np.inf, found)


def ends(resampled: Array, tail: float, units: int, correction: Correction) -> tuple[Array, Array]:
    """Return the ends that each leave out `tail`, for a score of this many independent units."""
    z = _normal("inv_cdf", np.full(resampled.shape[1:], tail))
    expanded = _expanded(z, units, correction.tail_weight)
    low = _lower_end(resampled, z, expanded, correction)
    return low, 0 - _lower_end(-resampled, z, expanded, correction.mirrored())


def percentile_p_value(resampled: Array) -> Array:
    """Return twice the share of resamples on the rarer side of 0."""
    rarer = np.minimum(np.sum(~(resampled > 0), axis=0), np.sum(~(resampled < 0), axis=0))
    return np.minimum(2 * (rarer + 1) / (len(resampled) + 1), 1)


def _expanded(z: Array, units: int, tail_weight: Array) -> Array:
    """Return the quantile of Student's t in place of a normal one: Hesterberg's expansion.

    Resamples vary too little, by (units - 1) / units, and their spread is itself an estimate.
    """
    freedom = 1 / (1 / (units - 1) + tail_weight)
    # Wallace's approximation avoids a dependency on SciPy.
    scaled = z * (8 * freedom + 3) / (8 * freedom + 1)
    return -np.sqrt(freedom * np.expm1(scaled**2 / freedom) * units / (units - 1))


def _lower_end(resampled: Array, z: Array, expanded: Array, correction: Correction) -> Array:
    def rank_at(quantile: Array) -> Array:
        shifted = correction.bias + quantile
        stretch = 1 - correction.acceleration * shifted
        corrected = np.where(stretch > 0, correction.bias + shifted / stretch, shifted * np.inf)
        rank = np.ceil(_normal("cdf", corrected) * (len(resampled) + 1) - 1e-9) - 1
        return np.clip(rank, 1, len(resampled)).astype(int)

    is_undefined = np.isnan(resampled)
    undefined = is_undefined.sum(axis=0)
    ordered = np.sort(np.where(is_undefined, -np.inf, resampled), axis=0)
    # The expansion goes no further than the lowest resample that has a score.
    index = np.clip(rank_at(expanded) - 1, undefined, len(resampled) - 1)
    end = np.take_along_axis(ordered, index[None], axis=0)[0]
    return np.where(rank_at(z) <= undefined, np.nan, end)


def _centred(values: Array) -> Array:
    """Subtract the mean of the finite values, and put 0 for the rest."""
    finite = np.isfinite(values)
    shifted = np.where(finite, values - np.where(finite, values, -np.inf).max(axis=0), 0.0)
    return np.where(finite, shifted - shifted.sum(axis=0) / finite.sum(axis=0), 0.0)


def _normal(function: str, values: Array) -> Array:
    from statistics import NormalDist  # slow to import

    return np.vectorize(getattr(NormalDist(), function), otypes=[float])(values)

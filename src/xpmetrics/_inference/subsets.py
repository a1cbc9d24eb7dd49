"""Least-squares fits to many subsets of the predictors, from one triangular factor.

A factor is the R of a QR factorisation. Its last column is the target, of norm 1, and the others
are the predictors, each in units of its rounding noise. Entering the first predictor explains the
square of the first row's last entry, and leaves the factor without its first row and column.
Skipping the predictor takes plane rotations, which lose no digits.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xpmetrics._typing import Array

# More fits than this are continued in two halves, which then fit the cache.
_FITS_AT_ONCE = 2**13


class Fits(NamedTuple):
    """Fits that have equally many predictors still to come. The last axis runs over the fits."""

    # The R factor of the coming predictors and the target, as residuals on the entered ones.
    factor: Array
    r2: Array
    # The regression of each coming predictor on the earlier ones. None if all are independent.
    slopes: Array | None

    @classmethod
    def start(cls, factor: Array, may_be_dependent: bool) -> Fits:
        slopes = np.zeros((0, len(factor) - 1, 1)) if may_be_dependent else None
        return cls(factor[..., None], np.zeros(1), slopes)

    def select(self, chosen: Array | slice) -> Fits:
        slopes = None if self.slopes is None else self.slopes[..., chosen]
        return Fits(self.factor[..., chosen], self.r2[chosen], slopes)

    def skipping(self) -> Fits:
        """Go on without the next predictor."""
        factor = self.factor[:, 1:].copy()
        for i in range(len(factor) - 1):
            upper, lower = factor[i, i:], factor[i + 1, i:]
            length = np.sqrt(upper[0] ** 2 + lower[0] ** 2)
            is_zero = length == 0
            cosine, sine = (upper[0] + is_zero) / (length + is_zero), lower[0] / (length + is_zero)
            upper[:], lower[:] = cosine * upper + sine * lower, cosine * lower - sine * upper
        return Fits(factor[:-1], self.r2, self._later_slopes(0.0))

    def entering(self) -> Fits:
        """Go on with the next predictor. One that depends on those before it adds nothing."""
        first_row, rest = self.factor[0], self.factor[1:, 1:]
        if self.slopes is None:
            return Fits(rest, self.r2 + first_row[-1] ** 2, None)
        is_dependent = _is_dependent(first_row[0], self.slopes[:, 0])
        if is_dependent.any():
            rest = rest.copy()
            rest[..., is_dependent] = self.select(is_dependent).skipping().factor
        slopes = self._later_slopes(first_row[1:-1] / np.where(is_dependent, np.inf, first_row[0]))
        return Fits(rest, self.r2 + np.where(is_dependent, 0.0, first_row[-1] ** 2), slopes)

    def _later_slopes(self, on_next: Array) -> Array | None:
        if self.slopes is None:
            return None
        earlier, coming, count = self.slopes.shape
        slopes = np.empty((earlier + 1, coming - 1, count))
        slopes[:-1], slopes[-1] = self.slopes[:, 1:] - self.slopes[:, :1] * on_next, on_next
        return slopes


def r2_of_subsets(fits: Fits) -> Iterator[Array]:
    """Yield the R² of every subset, in pieces. The first predictor is an index's highest bit."""
    if len(fits.factor) == 1:
        yield fits.r2
    elif len(fits.r2) > _FITS_AT_ONCE:
        for half in (slice(len(fits.r2) // 2), slice(len(fits.r2) // 2, None)):
            yield from r2_of_subsets(fits.select(half))
    else:
        yield from r2_of_subsets(Fits._make(map(_interleaved, fits.skipping(), fits.entering())))


def _interleaved(even: Array | None, odd: Array) -> Array | None:
    if even is None:
        return None
    return np.stack([even, odd], axis=-1).reshape(*even.shape[:-1], 2 * even.shape[-1])


def gains_in_orders(factor: Array, orders: Array, may_be_dependent: bool) -> Array:
    """Return each predictor's gain in R², for each row of predictors in their order of entry."""
    if may_be_dependent:
        gains = _gains_one_by_one(factor, orders)
    else:
        columns = np.column_stack([orders, np.full(len(orders), orders.shape[1])])
        gains = np.linalg.qr(factor.T[columns].mT, mode="r")[:, :-1, -1] ** 2
    return np.take_along_axis(gains, orders.argsort(axis=1), axis=1)


def _gains_one_by_one(factor: Array, orders: Array) -> Array:
    """Orthogonalise by Gram and Schmidt, which unlike LAPACK's QR can pass over a predictor."""
    count, width = orders.shape
    # Each row of `basis` is the sum of the predictors, in their order, times that row of `mixes`.
    basis, mixes = np.zeros((2, count, width, width))
    for i, predictors in enumerate(orders.T):
        left, along = factor.T[predictors, :-1], np.zeros((count, i))
        for _ in range(2):  # the second time takes out the rounding of the first
            overlap = np.matvec(basis[:, :i], left)
            left, along = left - np.vecmat(overlap, basis[:, :i]), along + overlap
        slopes, length = np.vecmat(along, mixes[:, :i, :i]), np.linalg.vector_norm(left, axis=1)
        scale = 1 / np.where(_is_dependent(length, slopes.T), np.inf, length)[:, None]
        basis[:, i], mixes[:, i, :i], mixes[:, i, i : i + 1] = left * scale, -slopes * scale, scale
    return (basis @ factor[:-1, -1]) ** 2


def _is_dependent(length: Array, slopes: Array) -> Array:
    """Tell whether a predictor's residual on the earlier ones is within rounding error.

    That error is its own, which is 1, and that of the others times its slopes on them.
    """
    return length**2 <= 1 + np.sum(slopes**2, axis=0)

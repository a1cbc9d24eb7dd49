"""The textbook formulas in exact arithmetic, for one output."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import cached_property

import numpy as np


def _fractions(values):
    return [Fraction(value) for value in np.asarray(values).tolist()]


class Exact:
    def __init__(self, y_true, y_pred, weight=None, baseline=None):
        weight = np.ones(len(y_true)) if weight is None else np.asarray(weight)
        kept = weight != 0
        self.y, self.p, self.w = (_fractions(np.asarray(a)[kept]) for a in (y_true, y_pred, weight))
        self.n = len(self.y)
        self.e = [y - p for y, p in zip(self.y, self.p, strict=True)]
        if baseline is None:
            self.b = [self.mean(self.y)] * self.n
        else:
            self.b = _fractions(np.broadcast_to(baseline, kept.shape)[kept])

    def sum(self, values):
        return sum(w * value for w, value in zip(self.w, values, strict=True))

    def mean(self, values):
        return self.sum(values) / sum(self.w)

    @cached_property
    def total(self):
        return self.sum((y - b) ** 2 for y, b in zip(self.y, self.b, strict=True))

    @cached_property
    def residual(self):
        return self.sum(e**2 for e in self.e)

    def sum_of_squares(self):
        centred = [p - b for p, b in zip(self.p, self.b, strict=True)]
        cross = 2 * self.sum(e * c for e, c in zip(self.e, centred, strict=True))
        return self.total, self.sum(c**2 for c in centred), self.residual, cross

    def unexplained(self, residual):
        return residual / self.total if self.total else Fraction(residual != 0)

    def r2(self):
        return 1 - self.unexplained(self.residual)

    def adjusted_r2(self, k):
        if self.n - k - 1 <= 0:
            return math.nan
        return 1 - (1 - self.r2()) * Fraction(self.n - 1, self.n - k - 1)

    def explained_variance(self):
        bias = self.mean(self.e)
        return 1 - self.unexplained(self.sum((e - bias) ** 2 for e in self.e))

    def mse(self):
        return self.residual / sum(self.w)

    def rmse(self):
        return float((Decimal(self.mse().numerator) / self.mse().denominator).sqrt())

    def mae(self):
        return self.mean(map(abs, self.e))

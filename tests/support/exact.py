"""The textbook formulas in exact arithmetic, for one output.

Roots and logarithms are taken to 100 digits.
"""

import math
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import combinations

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 100


def _fractions(values):
    return [
        _fractions(value) if isinstance(value, list) else Fraction(value)
        for value in np.asarray(values).tolist()
    ]


def real(value):
    return (
        mp.mpf(value.numerator) / value.denominator
        if isinstance(value, Fraction)
        else mp.mpf(value)
    )


def ratio(error, scale):
    return real(error) / real(scale) if scale else math.inf if error else math.nan


def _sign(value):
    return (value > 0) - (value < 0)


def _pinball(error, alpha):
    return error * (Fraction(alpha) - (error < 0))


def _deviance(y, p, power):
    y, p, q = real(y), real(p), 2 - mp.mpf(power)
    if y == p:
        return mp.mpf(0)
    if power == 1:
        return 2 * ((y * mp.log(y / p) if y else 0) - y + p)
    if power == 2:
        return 2 * (mp.log(p / y) + y / p - 1)
    return 2 * (max(y, 0) ** q / (q * (q - 1)) - y * p ** (q - 1) / (q - 1) + p**q / q)


class Exact:
    def __init__(self, y_true, y_pred, weight=None, baseline=None):
        weight = np.ones(len(y_true)) if weight is None else np.asarray(weight)
        kept = weight != 0
        self.y, self.p, self.w = (_fractions(np.asarray(a)[kept]) for a in (y_true, y_pred, weight))
        self.n, self.total_weight = len(self.y), sum(self.w)
        self.pairs = list(zip(self.y, self.p, strict=True))
        if baseline is None:
            self.b = [self.mean(self.y)] * self.n
        else:
            self.b = _fractions(np.broadcast_to(baseline, kept.shape)[kept])

    @cached_property
    def e(self):
        return [y - p for y, p in self.pairs]

    def sum(self, values):
        return sum(w * value for w, value in zip(self.w, values, strict=True))

    def mean(self, values):
        return self.sum(values) / self.total_weight

    def real_mean(self, values):
        return sum(real(w) * v for w, v in zip(self.w, values, strict=True)) / real(
            self.total_weight
        )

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
        return self.residual / self.total_weight

    def rmse(self):
        return float((Decimal(self.mse().numerator) / self.mse().denominator).sqrt())

    def mae(self):
        return self.mean(map(abs, self.e))

    def max_error(self):
        return max(map(abs, self.e))

    def mean_error(self):
        return -self.mean(self.e)

    def quantile(self, values, level):
        ordered = sorted(zip(values, self.w, strict=True))
        target, through = Fraction(level) * self.total_weight, 0
        for i, (value, weight) in enumerate(ordered):
            through += weight
            if through >= target:
                following = ordered[min(i + 1, self.n - 1)][0]
                return (value + following) / 2 if through == target else value
        raise AssertionError

    def median_error(self):
        return self.quantile(map(abs, self.e), 0.5)

    def minkowski(self, p):
        total = self.real_mean(real(abs(e)) ** p for e in self.e) * real(self.total_weight)
        return total ** (1 / mp.mpf(p))

    def huber(self, delta):
        delta = Fraction(delta)
        return self.mean(
            e * e / 2 if abs(e) <= delta else delta * (abs(e) - delta / 2) for e in self.e
        )

    def log_cosh(self):
        return self.real_mean(mp.log1p(2 * mp.sinh(real(e) / 2) ** 2) for e in self.e)

    def pinball(self, alpha):
        return self.mean(_pinball(e, alpha) for e in self.e)

    def share(self, loss, null):
        return math.nan if self.n < 2 else 1 - (real(loss) / real(null) if null else loss != 0)

    def d2_pinball(self, alpha=0.5):
        centre = self.quantile(self.y, alpha)
        return self.share(
            self.pinball(alpha), self.mean(_pinball(y - centre, alpha) for y in self.y)
        )

    def mape(self):
        return self.mean(abs(y - p) / max(abs(y), Fraction(1, 2**52)) for y, p in self.pairs)

    def smape(self):
        return self.mean(2 * abs(y - p) / ((abs(y) + abs(p)) or 1) for y, p in self.pairs)

    def msle(self):
        return self.real_mean((mp.log1p(real(y)) - mp.log1p(real(p))) ** 2 for y, p in self.pairs)

    def rmsle(self):
        return mp.sqrt(self.msle())

    def tweedie(self, power):
        return self.real_mean(_deviance(y, p, power) for y, p in self.pairs)

    def d2_tweedie(self, power):
        null = self.real_mean(_deviance(y, self.b[0], power) for y in self.y)
        return self.share(self.tweedie(power), null)

    def wape(self):
        return ratio(self.mae(), self.mean(map(abs, self.y)))

    def relative_bias(self):
        bias, mean = self.mean_error(), self.mean(self.y)
        return _sign(bias) * (_sign(mean) or 1) * ratio(abs(bias), abs(mean))

    def nrmse(self, normalization):
        scale = {
            "mean": abs(self.b[0]),
            "range": max(self.y) - min(self.y),
            "std": mp.sqrt(real(self.total / self.total_weight)),
            "l2": mp.sqrt(real(self.sum(y * y for y in self.y))),
        }
        return ratio(mp.sqrt(real(self.mse())), scale[normalization])

    def rse(self):
        return ratio(self.residual, self.total)

    def nse(self):
        return 1 - self.rse()

    def rae(self):
        return ratio(self.mae(), self.mean(abs(y - self.b[0]) for y in self.y))

    def mase(self, y_train, season_length):
        return ratio(self.mae(), Exact(y_train[season_length:], y_train[:-season_length]).mae())

    def rmsse(self, y_train, season_length):
        naive = Exact(y_train[season_length:], y_train[:-season_length])
        return mp.sqrt(ratio(self.mse(), naive.mse()))

    def covariance(self, a, b):
        return self.mean(i * j for i, j in zip(a, b, strict=True)) - self.mean(a) * self.mean(b)

    def correlation(self, a, b):
        spreads = self.covariance(a, a) * self.covariance(b, b)
        return ratio(self.covariance(a, b), mp.sqrt(real(spreads)))

    def pearson(self):
        return self.correlation(self.y, self.p)

    def cosine(self):
        norms = self.sum(y * y for y in self.y) * self.sum(p * p for p in self.p)
        return ratio(self.sum(y * p for y, p in self.pairs), mp.sqrt(real(norms)))

    def anomaly_correlation(self, climatology):
        y, p = ([value - Fraction(climatology) for value in side] for side in (self.y, self.p))
        norms = self.sum(i * i for i in y) * self.sum(j * j for j in p)
        return ratio(self.sum(i * j for i, j in zip(y, p, strict=True)), mp.sqrt(real(norms)))

    def concordance(self):
        spreads = self.covariance(self.y, self.y) + self.covariance(self.p, self.p)
        return ratio(2 * self.covariance(self.y, self.p), spreads + self.mean(self.e) ** 2)

    def spearman(self):
        def ranks(values):
            return [self.sum(_sign(value - other) for other in values) for value in values]

        return self.correlation(ranks(self.y), ranks(self.p))

    def kendall(self):
        both = of_y = of_p = Fraction(0)
        for i, j in combinations(range(self.n), 2):
            y, p = _sign(self.y[i] - self.y[j]), _sign(self.p[i] - self.p[j])
            pairs = self.w[i] * self.w[j]
            both, of_y, of_p = both + pairs * y * p, of_y + pairs * y * y, of_p + pairs * p * p
        return ratio(both, mp.sqrt(real(of_y * of_p)))

    def kge(self, method="2009"):
        spreads = self.covariance(self.p, self.p), self.covariance(self.y, self.y)
        if not (all(spreads) and self.b[0] and (method == "2009" or self.mean(self.p))):
            return math.nan
        bias, variability = ratio(self.mean(self.p), self.b[0]), mp.sqrt(ratio(*spreads))
        variability /= bias if method == "2012" else 1
        return 1 - mp.norm([self.pearson() - 1, variability - 1, bias - 1])

    def crps_ensemble(self, fair=False):
        def crps(y, members):
            m = len(members)
            spread = sum(abs(a - b) for a, b in combinations(members, 2))
            return sum(abs(x - y) for x in members) / m - spread / (m * (m - fair))

        return self.mean(crps(y, members) for y, members in self.pairs)

    def spread_skill(self):
        m = len(self.p[0])
        variance = self.mean(sum((x - sum(p) / m) ** 2 for x in p) / (m - 1) for p in self.p)
        squares = self.mean((y - sum(p) / m) ** 2 for y, p in self.pairs)
        return mp.sqrt(ratio(variance * (m + 1) / m, squares))

    def quantile_loss(self, levels):
        losses = (map(_pinball, [y - q for q in p], levels) for y, p in self.pairs)
        return self.mean(map(sum, losses)) / len(levels)

    def weighted_quantile_loss(self, levels):
        return ratio(2 * self.quantile_loss(levels), self.mean(map(abs, self.y)))

    def scaled_quantile_loss(self, levels, y_train):
        return ratio(self.quantile_loss(levels), Exact(y_train[1:], y_train[:-1]).mae())

    def crps_gaussian(self, std):
        def crps(z):
            if abs(z) > 100:
                return abs(z) - 1 / mp.sqrt(mp.pi)
            return z * (2 * mp.ncdf(z) - 1) + 2 * mp.npdf(z) - 1 / mp.sqrt(mp.pi)

        return std * self.real_mean(crps(real(e) / std) for e in self.e)

    def gaussian_nll(self, std):
        return mp.log(2 * mp.pi * std**2) / 2 + real(self.mse()) / (2 * std**2)

    def coverage(self):
        return self.mean(lower <= y <= upper for y, (lower, upper) in self.pairs)

    def interval_score(self, alpha):
        return self.mean(
            upper - lower + 2 / Fraction(alpha) * max(lower - y, y - upper, 0)
            for y, (lower, upper) in self.pairs
        )

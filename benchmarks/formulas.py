"""Each metric as a textbook writes it: the reference, and the peer of last resort."""

from collections.abc import Callable
from math import log, pi, sqrt
from typing import Any

import jax
import numpy as np
import scipy.special
import scipy.stats
import torch

PREDICTORS, ALPHA, POWER, ORDER, STD = 8, 0.9, 1.5, 3, 0.4
CLIMATOLOGY, MEMBERS = 9.5, 10
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def adjust(r2: Any, n: int) -> Any:
    return 1 - (1 - r2) * (n - 1) / (n - PREDICTORS - 1)


def _xp(array: Any) -> Any:
    return torch if isinstance(array, torch.Tensor) else array.__array_namespace__()


def _var(x: Any) -> Any:
    return ((x - x.mean(0)) ** 2).mean(0)


def _sorted(x: Any) -> Any:
    return x.sort(-1).values if isinstance(x, torch.Tensor) else _xp(x).sort(x, axis=-1)


def _erf(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return scipy.special.erf(x.astype(float) if x.itemsize > 8 else x)
    return torch.erf(x) if isinstance(x, torch.Tensor) else jax.scipy.special.erf(x)


def _sums(y: Any, p: Any) -> Any:
    mean = y.mean(0)
    error, centred = y - p, p - mean
    terms = ((y - mean) ** 2, centred**2, error**2, 2 * error * centred)
    return tuple(term.sum(0) for term in terms)


def _mse(y: Any, p: Any) -> Any:
    return ((y - p) ** 2).mean(0)


def _mae(y: Any, p: Any) -> Any:
    return abs(y - p).mean()


def _r2(y: Any, p: Any) -> Any:
    return (1 - _mse(y, p) / _var(y)).mean()


def _pinball(y: Any, p: Any, alpha: float = ALPHA) -> Any:
    error = y - p
    return _xp(y).maximum(alpha * error, (alpha - 1) * error).mean()


def _d2_pinball(y: Any, p: Any, alpha: float = ALPHA) -> Any:
    return 1 - _pinball(y, p, alpha) / _pinball(y, _sorted(y)[int(alpha * len(y))], alpha)


def _msle(y: Any, p: Any) -> Any:
    return _mse(_xp(y).log1p(y), _xp(y).log1p(p))


def _tweedie(y: Any, p: Any) -> Any:
    q = 2 - POWER
    return 2 * (y**q / (q * (q - 1)) - y * p ** (q - 1) / (q - 1) + p**q / q).mean()


def _covariance(y: Any, p: Any) -> Any:
    return ((y - y.mean()) * (p - p.mean())).mean()


def _pearson(y: Any, p: Any) -> Any:
    return _covariance(y, p) / (_var(y) * _var(p)) ** 0.5


def _kge(y: Any, p: Any) -> Any:
    parts = _pearson(y, p), (_var(p) / _var(y)) ** 0.5, p.mean() / y.mean()
    return 1 - sum((part - 1) ** 2 for part in parts) ** 0.5


def _huber(y: Any, p: Any) -> Any:
    size = abs(y - p)
    return _xp(y).where(size < 1, size**2 / 2, size - 0.5).mean()


def _crps_ensemble(y: Any, p: Any) -> Any:
    members = p.shape[-1]
    slopes = 2 * _xp(p).ones_like(p[0]).cumsum(0) - members - 1
    return abs(p - y[:, None]).mean() - (_sorted(p) * slopes).mean() / members


def _crps_gaussian(y: Any, p: Any) -> Any:
    z = (y - p) / STD
    density = _xp(y).exp(-z * z / 2) * sqrt(2 / pi)
    return STD * (z * _erf(z / sqrt(2)) + density - 1 / sqrt(pi)).mean()


def _interval_score(y: Any, p: Any) -> Any:
    lower, upper = p[:, 0], p[:, 1]
    return (upper - lower + 2 / ALPHA * ((lower - y).clip(0) + (y - upper).clip(0))).mean()


def _like(array: Any, values: Any) -> Any:
    return _xp(array).asarray(values, dtype=array.dtype, device=getattr(array, "device", None))


def _quantile_loss(y: Any, p: Any) -> Any:
    return _pinball(y[:, None], p, _like(p, LEVELS))


def _spread_skill_ratio(y: Any, p: Any) -> Any:
    members, mean = p.shape[-1], p.mean(-1)
    variance = ((p - mean[:, None]) ** 2).mean() * (members + 1) / (members - 1)
    return (variance / _mse(y, mean)) ** 0.5


def _rank_histogram(y: Any, p: Any) -> Any:
    lowest, highest = (p < y[:, None]).sum(-1)[:, None], (p <= y[:, None]).sum(-1)[:, None]
    ranks = np.arange(p.shape[-1] + 1)
    return (((lowest <= ranks) & (ranks <= highest)) / (highest - lowest + 1)).mean(0)


def rank_histogram_without_ties(y: Any, p: Any) -> Any:
    return _xp(p).bincount((p < y[:, None]).sum(-1), minlength=p.shape[-1] + 1) / len(y)


def _cosine(y: Any, p: Any) -> Any:
    return (y * p).sum() / ((y * y).sum() * (p * p).sum()) ** 0.5


def _in_scipy(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_host(array: Any) -> Any:
        array = np.asarray(array.cpu() if isinstance(array, torch.Tensor) else array)
        return array.astype(float) if array.itemsize > 8 else array

    return lambda y, p: function(on_host(y), on_host(p)).statistic


# The scaled errors take y itself as the training series.
TEXTBOOK: dict[str, Callable[[Any, Any], Any]] = {
    "r2_score": _r2,
    "adjusted_r2_score": lambda y, p: adjust(_r2(y, p), len(y)),
    "explained_variance_score": lambda y, p: (1 - _var(y - p) / _var(y)).mean(),
    "sum_of_squares": _sums,
    "nash_sutcliffe_efficiency": _r2,
    "mean_squared_error": lambda y, p: _mse(y, p).mean(),
    "root_mean_squared_error": lambda y, p: (_mse(y, p) ** 0.5).mean(),
    "mean_absolute_error": _mae,
    "mean_error": lambda y, p: (p - y).mean(),
    "max_error": lambda y, p: abs(y - p).max(),
    "median_absolute_error": lambda y, p: _sorted(abs(y - p))[len(y) // 2 - 1 :][:2].mean(),
    "minkowski_distance": lambda y, p: (abs(y - p) ** ORDER).sum() ** (1 / ORDER),
    "huber_loss": _huber,
    "log_cosh_loss": lambda y, p: _xp(y).log(_xp(y).cosh(y - p)).mean(),
    "mean_pinball_loss": _pinball,
    "d2_pinball_score": _d2_pinball,
    "d2_absolute_error_score": lambda y, p: _d2_pinball(y, p, 0.5),
    "mean_absolute_percentage_error": lambda y, p: abs((y - p) / y).mean(),
    "symmetric_mean_absolute_percentage_error": lambda y, p: (
        2 * abs(y - p) / (abs(y) + abs(p))
    ).mean(),
    "mean_squared_log_error": _msle,
    "root_mean_squared_log_error": lambda y, p: _msle(y, p) ** 0.5,
    "mean_tweedie_deviance": _tweedie,
    "mean_poisson_deviance": lambda y, p: 2 * (y * _xp(y).log(y / p) - y + p).mean(),
    "mean_gamma_deviance": lambda y, p: 2 * (_xp(y).log(p / y) + y / p - 1).mean(),
    "d2_tweedie_score": lambda y, p: 1 - _tweedie(y, p) / _tweedie(y, y.mean()),
    "weighted_absolute_percentage_error": lambda y, p: _mae(y, p) / abs(y).mean(),
    "normalized_root_mean_squared_error": lambda y, p: _mse(y, p) ** 0.5 / y.mean(),
    "relative_bias": lambda y, p: (p - y).sum() / y.sum(),
    "relative_squared_error": lambda y, p: _mse(y, p) / _var(y),
    "relative_absolute_error": lambda y, p: _mae(y, p) / _mae(y, y.mean()),
    "mean_absolute_scaled_error": lambda y, p: _mae(y, p) / _mae(y[1:], y[:-1]),
    "root_mean_squared_scaled_error": lambda y, p: (_mse(y, p) / _mse(y[1:], y[:-1])) ** 0.5,
    "pearson_correlation": _pearson,
    "cosine_similarity": _cosine,
    "anomaly_correlation": lambda y, p: _cosine(y - CLIMATOLOGY, p - CLIMATOLOGY),
    "concordance_correlation": lambda y, p: (
        2 * _covariance(y, p) / (_var(y) + _var(p) + (y - p).mean() ** 2)
    ),
    "kling_gupta_efficiency": _kge,
    "spearman_correlation": _in_scipy(scipy.stats.spearmanr),
    "kendall_tau": _in_scipy(scipy.stats.kendalltau),
    "crps_ensemble": _crps_ensemble,
    "crps_gaussian": _crps_gaussian,
    "gaussian_negative_log_likelihood": lambda y, p: (
        log(2 * pi * STD**2) / 2 + _mse(y, p) / (2 * STD**2)
    ),
    "interval_coverage": lambda y, p: ((p[:, 0] <= y) & (y <= p[:, 1])).sum() / len(y),
    "interval_score": _interval_score,
    "mean_quantile_loss": _quantile_loss,
    "weighted_quantile_loss": lambda y, p: 2 * _quantile_loss(y, p) / abs(y).mean(),
    "scaled_quantile_loss": lambda y, p: _quantile_loss(y, p) / _mae(y[1:], y[:-1]),
    "weighted_interval_score": lambda y, p: 2 * _quantile_loss(y, p),
    "quantile_coverage": lambda y, p: (y[:, None] <= p).sum(0) / len(y),
    "spread_skill_ratio": _spread_skill_ratio,
    "rank_histogram": _rank_histogram,
}
OF_QUANTILES = [name for name in TEXTBOOK if "quantile" in name or "weighted_interval" in name]
OF_ENSEMBLES = ["crps_ensemble", "spread_skill_ratio", "rank_histogram"]
SCALED = [name for name in TEXTBOOK if "scaled" in name]


def reference(name: str, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return np.array(TEXTBOOK[name](y.astype(np.longdouble), p.astype(np.longdouble)))

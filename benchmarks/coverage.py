"""Seeded simulations: how often intervals hold the true score, and comparisons cry wolf."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.signal
import scipy.stats

import xpmetrics as xm
from benchmarks.inference import vectorised_r2
from benchmarks.timing import print_row

TRIALS, RESAMPLES = 1000, 999
IN_SCIPY = {
    "r2_score": vectorised_r2,
    "mean_squared_error": lambda y, p, axis: ((y - p) ** 2).mean(axis),
    "mean_absolute_error": lambda y, p, axis: abs(y - p).mean(axis),
    "median_absolute_error": lambda y, p, axis: np.median(abs(y - p), axis),
}
Noise = Callable[[np.random.Generator, int], np.ndarray]


def _normal(rng: np.random.Generator, length: int) -> np.ndarray:
    return rng.normal(size=length)


def _laplace(rng: np.random.Generator, length: int) -> np.ndarray:
    return rng.laplace(size=length)


def _by_subject(rng: np.random.Generator, length: int) -> np.ndarray:
    return 0.8 * rng.normal(size=length // 10).repeat(10) + 0.6 * rng.normal(size=length)


def _in_series(rng: np.random.Generator, length: int) -> np.ndarray:
    return scipy.signal.lfilter([0.6], [1, -0.8], rng.normal(size=length + 100))[100:]


class Scenario(NamedTuple):
    """The prediction is normal with a deviation of 2, and the truth is that plus the noise."""

    label: str
    metric: str
    true_score: float
    length: int
    noise: Noise = _normal
    options: tuple[tuple[str, Any], ...] = ()


MEAN_SIZE = (2 / np.pi) ** 0.5
SCENARIOS = [
    Scenario("R², 30 normal errors", "r2_score", 0.8, 30),
    Scenario("R², 200 normal errors", "r2_score", 0.8, 200),
    Scenario("R², 600 normal errors", "r2_score", 0.8, 600),
    Scenario("MSE, 100 Laplace errors", "mean_squared_error", 2, 100, _laplace),
    Scenario("Median error, 100 Laplace errors", "median_absolute_error", np.log(2), 100, _laplace),
    Scenario(
        "MAE, 40 subjects of 10, `clusters`",
        "mean_absolute_error",
        MEAN_SIZE,
        400,
        _by_subject,
        (("clusters", np.arange(400) // 10),),
    ),
    Scenario(
        "MAE, 600 steps correlated by 0.8, `block_size=20`",
        "mean_absolute_error",
        MEAN_SIZE,
        600,
        _in_series,
        (("block_size", 20),),
    ),
]


def coverage() -> None:
    """The share of 1,000 intervals of 95% that hold the true score. SciPy resamples single rows."""
    print_row(
        "Scenario",
        "Ours, default",
        "Ours, percentile",
        "SciPy, BCa",
        "SciPy, percentile",
        header=True,
    )
    for label, metric, true_score, length, noise, options in SCENARIOS:
        rng, held = np.random.default_rng(0), []
        for _ in range(TRIALS):
            p = 2 * rng.normal(size=length)
            y = p + noise(rng, length)
            shared = {"n_resamples": RESAMPLES, "rng": rng}
            ours = partial(xm.bootstrap, metric, y, p, **shared, **dict(options))
            theirs = partial(scipy.stats.bootstrap, (y, p), IN_SCIPY[metric], paired=True, **shared)
            ends = [ours(method=method)[1:3] for method in ("auto", "percentile")]
            ends += [theirs(method=method).confidence_interval for method in ("bca", "percentile")]
            held.append([low <= true_score <= high for low, high in ends])
        print_row(label, *[f"{share:.1%}" for share in np.mean(held, axis=0)])


def false_positives() -> None:
    """The share of 1,000 comparisons of two equally good models that give p < 0.05."""
    print_row("Scenario", "Default", "Percentile", header=True)
    for label, metric, _, length, noise, options in SCENARIOS:
        rng, alarms = np.random.default_rng(0), []
        for _ in range(TRIALS):
            y = 2 * rng.normal(size=length)
            shared = noise(rng, length)
            a, b = (y + 0.6 * shared + 0.8 * noise(rng, length) for _ in "ab")
            compare = partial(
                xm.compare, metric, y, a, b, n_resamples=RESAMPLES, rng=rng, **dict(options)
            )
            alarms.append(
                [compare(method=method).p_value < 0.05 for method in ("auto", "percentile")]
            )
        print_row(label, *[f"{share:.1%}" for share in np.mean(alarms, axis=0)])

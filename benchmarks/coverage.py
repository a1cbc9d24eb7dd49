"""Seeded simulations: how often intervals hold the truth, and comparisons find a difference."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.signal
import scipy.stats

import xpmetrics as xm
from benchmarks.inference import vectorised_r2
from benchmarks.timing import print_row

TRIALS, RESAMPLES = 2000, 999
MAE, MSE, RMSE = "mean_absolute_error", "mean_squared_error", "root_mean_squared_error"
R2, MEDIAN, PEARSON = "r2_score", "median_absolute_error", "pearson_correlation"
IN_SCIPY = {
    R2: vectorised_r2,
    MSE: lambda y, p, axis: ((y - p) ** 2).mean(axis),
    MAE: lambda y, p, axis: abs(y - p).mean(axis),
    MEDIAN: lambda y, p, axis: np.median(abs(y - p), axis),
}
Noise = Callable[[np.random.Generator, int], np.ndarray]


def _normal(rng: np.random.Generator, length: int) -> np.ndarray:
    return rng.normal(size=length)


def _laplace(rng: np.random.Generator, length: int) -> np.ndarray:
    return rng.laplace(size=length)


def _lognormal(rng: np.random.Generator, length: int) -> np.ndarray:
    return rng.lognormal(size=length)


def _student(rng: np.random.Generator, length: int) -> np.ndarray:
    return rng.standard_t(3, size=length)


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
    shared: float = 0.6  # the factor on the noise that two compared models have in common


def _subjects(count: int) -> tuple[tuple[str, Any], ...]:
    return (("clusters", np.arange(10 * count) // 10),)


MEAN_SIZE, MEDIAN_SIZE = (2 / np.pi) ** 0.5, scipy.stats.norm.ppf(0.75)  # of a normal error
SCENARIOS = [
    Scenario("R², 30 normal errors", R2, 0.8, 30),
    Scenario("R², 200 normal errors", R2, 0.8, 200),
    Scenario("R², 600 normal errors", R2, 0.8, 600),
    Scenario("MSE, 10 normal errors", MSE, 1, 10, shared=0),
    Scenario("MSE, 100 Laplace errors", MSE, 2, 100, _laplace),
    Scenario("MSE, 100 t(3) errors", MSE, 3, 100, _student, shared=0),
    Scenario("MSE, 100 lognormal errors", MSE, np.e**2, 100, _lognormal, shared=0),
    Scenario("Median error, 100 Laplace errors", MEDIAN, np.log(2), 100, _laplace),
    Scenario(
        "MAE, 8 subjects of 10, `clusters`", MAE, MEAN_SIZE, 80, _by_subject, _subjects(8), shared=0
    ),
    Scenario("MAE, 40 subjects of 10, `clusters`", MAE, MEAN_SIZE, 400, _by_subject, _subjects(40)),
    Scenario(
        "MAE, 600 steps correlated by 0.8, `block_size=20`",
        MAE,
        MEAN_SIZE,
        600,
        _in_series,
        (("block_size", 20),),
    ),
]


def _trials() -> Iterator[np.random.Generator]:
    """Give each trial a generator, so that its data depends only on its number."""
    return map(np.random.default_rng, range(TRIALS))


def _print_shares(label: str, outcomes: list[list[bool]], *more: str) -> None:
    print_row(label, *[f"{share:.1%}" for share in np.mean(outcomes, axis=0)], *more)


def _compare(
    metric: str, rng: np.random.Generator, *errors: np.ndarray, **options: Any
) -> xm.Comparison:
    """Compare two models with these errors, about a normal truth with a deviation of 2."""
    y = 2 * rng.normal(size=len(errors[0]))
    a, b = (y + error for error in errors)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The p-value may hide")
        return xm.compare(metric, y, a, b, n_resamples=RESAMPLES, rng=rng, **options)


def _errors_of_two(
    rng: np.random.Generator, length: int, noise: Noise = _normal, shared: float = 0.6
) -> list[np.ndarray]:
    common = shared * noise(rng, length)
    return [common + (1 - shared**2) ** 0.5 * noise(rng, length) for _ in "ab"]


def coverage() -> None:
    """The share of 2,000 intervals of 95% that hold the true score."""
    methods = {"bca": "BCa", "percentile": "percentile", "basic": "basic"}
    print_row("Scenario", "Ours", *[f"SciPy, {name}" for name in methods.values()], header=True)
    for label, metric, true_score, length, noise, options, _ in SCENARIOS:
        held = []
        for rng in _trials():
            p = 2 * rng.normal(size=length)
            y = p + noise(rng, length)
            ends = [
                xm.bootstrap(metric, y, p, n_resamples=RESAMPLES, rng=rng, **dict(options))[1:3]
            ]
            if "clusters" in dict(options):  # SciPy gets each subject's MAE as one row
                y, p = abs(y - p).reshape(-1, 10).mean(axis=1), np.zeros(length // 10)
            theirs = partial(scipy.stats.bootstrap, (y, p), IN_SCIPY[metric], paired=True, rng=rng)
            found = None
            for method in methods:
                further = 0 if found else RESAMPLES
                found = theirs(method=method, n_resamples=further, bootstrap_result=found)
                ends.append(found.confidence_interval)
            held.append([low <= true_score <= high for low, high in ends])
        _print_shares(label, held)


def false_positives() -> None:
    """The share of 2,000 comparisons of two interchangeable models with a small p-value."""
    print_row("Scenario", "p < 0.05", "p < 0.01", header=True)
    correlation = Scenario("Pearson, 30 t(3) errors", PEARSON, np.nan, 30, _student)
    for label, metric, _, length, noise, options, shared in [*SCENARIOS, correlation]:
        alarms = []
        for rng in _trials():
            errors = _errors_of_two(rng, length, noise, shared)
            p_value = _compare(metric, rng, *errors, **dict(options)).p_value
            alarms.append([p_value < 0.05, p_value < 0.01])
        _print_shares(label, alarms)


def unlike_errors() -> None:
    """The share of 2,000 comparisons with p < 0.05, for equal scores from errors of two kinds."""
    lengths = (20, 200)
    print_row("Normal errors against", *[f"{length} rows" for length in lengths], header=True)
    for label, metric, other in [
        ("MAE, Laplace errors", MAE, lambda rng, n: MEAN_SIZE * _laplace(rng, n)),
        ("MSE, Laplace errors", MSE, lambda rng, n: _laplace(rng, n) / 2**0.5),
        ("MSE, mostly bias", MSE, lambda rng, n: 0.96 + 0.28 * _normal(rng, n)),
        ("MSE, t(3) errors", MSE, lambda rng, n: _student(rng, n) / 3**0.5),
        ("Median error, mostly bias", MEDIAN, lambda rng, n: MEDIAN_SIZE + 0.2 * _normal(rng, n)),
        ("Pearson, Laplace errors", PEARSON, lambda rng, n: _laplace(rng, n) / 2**0.5),
    ]:
        alarms = [
            [_compare(metric, rng, _normal(rng, n), other(rng, n)).p_value < 0.05 for n in lengths]
            for rng in _trials()
        ]
        _print_shares(label, alarms)


def power() -> None:
    """The share of 2,000 comparisons with p < 0.05, when b's normal errors are larger."""
    print_row("Scenario", "`compare`", "Paired t test", "Ratio", header=True)
    for name, metric, exponent in [("MAE", MAE, 1), ("MSE", MSE, 2)]:
        for length, factor in [(10, 2), (30, 1.5), (500, 1.1)]:
            found = []
            for rng in _trials():
                a, b = _errors_of_two(rng, length)
                b = factor * b
                t_test = scipy.stats.ttest_rel(abs(a) ** exponent, abs(b) ** exponent)
                found.append([_compare(metric, rng, a, b).p_value < 0.05, t_test.pvalue < 0.05])
            ours, theirs = np.mean(found, axis=0)
            label = f"{name}, {length} rows, errors {factor} times as large"
            _print_shares(label, found, f"{ours / theirs:.2f}")


def differences() -> None:
    """The share of 2,000 intervals of `compare` that hold the true difference."""
    cases = [(length, factor) for length in (15, 100) for factor in (1.2, 3)]
    print_row("Metric", *[f"{n} rows, {factor} times" for n, factor in cases], header=True)
    for label, metric, score_at in [
        ("MSE", MSE, lambda std: std**2),
        ("RMSE", RMSE, lambda std: std),
        ("R²", R2, lambda std: 1 - std**2 / 4),
        ("Median error", MEDIAN, lambda std: MEDIAN_SIZE * std),
        ("Pearson", PEARSON, lambda std: 2 / (4 + std**2) ** 0.5),
    ]:
        held = []
        for rng in _trials():
            held.append([])
            for length, factor in cases:
                a, b = _errors_of_two(rng, length)
                found = _compare(metric, rng, a, factor * b)
                held[-1].append(found.low <= score_at(1) - score_at(factor) <= found.high)
        _print_shares(label, held)

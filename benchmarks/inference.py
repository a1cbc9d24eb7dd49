"""Groups, the bootstrap, least-squares statistics and plots, beside what people use for them."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pingouin
import polars as pl
import scipy.stats
import statsmodels.api as sm
from matplotlib.figure import Figure

import xpmetrics as xm
from benchmarks.contenders import LIBRARIES
from benchmarks.one_shot import Case, data_for
from benchmarks.timing import duration, print_row, time_in_turn, verdict

_HEADER = ("Work", "Arrays", "Ours", "Peer", "Ratio", "Target")


def _row(
    work: str,
    library: str,
    ours: Callable[[], Any],
    peer: str,
    theirs: Callable[[], Any],
    target: float | None = None,
) -> None:
    """Time two functions that must give about the same values."""
    found = [np.asarray(x.cpu() if hasattr(x, "cpu") else x) for x in (ours(), theirs())]
    np.testing.assert_allclose(*found, rtol=0.05 if "resamples" in work else 1e-3)
    awaited = LIBRARIES[library].awaited(lambda *_: ours())
    times = time_in_turn([partial(awaited, None, None), theirs], rounds=7)
    print_row(
        work,
        library,
        duration(times[0]),
        f"{peer} {duration(times[1])}",
        *verdict(times[1] / times[0], target),
    )


def groups(libraries: tuple[str, ...] = ("NumPy", "torch CPU", "JAX eager")) -> None:
    """A score for each group of float32 rows. Polars gets a frame that is already built."""
    print_row(*_HEADER, header=True)
    y, p = pl.col("y"), pl.col("p")
    in_polars = {
        "r2_score": 1 - ((y - p) ** 2).sum() / ((y - y.mean()) ** 2).sum(),
        "median_absolute_error": (y - p).abs().median(),
        "spearman_correlation": pl.corr(y, p, method="spearman"),
    }
    cases = [
        *[(library, "r2_score", 10**6, 1000, "integer") for library in libraries],
        (libraries[0], "r2_score", 10**6, 1000, "integer", "float64"),
        *[
            (libraries[0], *case)
            for case in [
                ("r2_score", 3000, 7, "integer"),
                ("r2_score", 7 * 10**6, 200_000, "integer"),
                ("r2_score", 10**6, 1000, "text"),
                *[(metric, 10**6, 1000, "integer") for metric in list(in_polars)[1:]],
            ]
        ],
    ]
    for library, metric, length, count, kind, *dtype in cases:
        data = data_for(Case(library, (length,), None, *dtype, mean=5))
        codes = np.random.default_rng(1).integers(count, size=length)
        labels = pd.Series(codes).astype(str) if kind == "text" else codes
        frame = pl.DataFrame({"y": data[0], "p": data[1], "g": np.asarray(labels).tolist()})
        asarray = LIBRARIES[library].asarray
        keywords = {"groups": labels}
        if library != "NumPy" and kind != "text":
            keywords = {"groups": asarray(codes), "num_groups": count}
        ours = partial(xm.evaluate, [metric], *map(asarray, data), **keywords)
        _row(
            f"`{metric}`, {length:,} rows, {count:,} {kind} labels" + ", float64" * len(dtype),
            library,
            lambda ours=ours, metric=metric: ours()[metric],
            "Polars",
            lambda f=frame, e=in_polars[metric]: f.group_by("g").agg(score=e).sort("g")["score"],
            3
            if (library, metric, length, kind) == ("NumPy", "r2_score", 10**6, "integer")
            else None,
        )


def vectorised_r2(y: np.ndarray, p: np.ndarray, axis: int = -1) -> np.ndarray:
    return 1 - ((y - p) ** 2).mean(axis) / y.var(axis)


def resampling(libraries: tuple[str, ...] = ("NumPy", "torch CPU", "JAX eager")) -> None:
    """An interval for R² of float32 samples. SciPy gets NumPy arrays and a vectorised formula."""
    print_row(*_HEADER, header=True)
    cases = [(library, "percentile", 1000, 10**4) for library in libraries]
    cases += [
        (libraries[0], *c)
        for c in [("percentile", 2000, 300), ("bca", 2000, 300), ("bca", 2000, 7000)]
    ]
    for library, method, resamples, length in cases:
        data = data_for(Case(library, (length,), mean=5))
        options = {"method": method, "n_resamples": resamples, "rng": 0}
        ours = partial(xm.bootstrap, xm.r2_score, *map(LIBRARIES[library].asarray, data), **options)
        theirs = partial(scipy.stats.bootstrap, data, vectorised_r2, paired=True, **options)
        _row(
            f"{method}, {resamples:,} resamples of {length:,}",
            library,
            lambda ours=ours: ours().low,
            "SciPy",
            lambda theirs=theirs: theirs().confidence_interval.low,
            3 if (library, length) == ("NumPy", 10**4) else None,
        )


def comparing(libraries: tuple[str, ...] = ("NumPy", "torch CPU", "JAX eager")) -> None:
    """A p-value for R² of two models. SciPy's `permutation_test` gives no interval beside it."""
    print_row(*_HEADER, header=True)
    cases = [*[(library, 1000, 10**4) for library in libraries], (libraries[0], 10**4, 300)]
    for library, resamples, length in cases:
        y, a = data_for(Case(library, (length,), mean=5))
        b = y + np.roll(a - y, 1)  # as good, so that the p-value is large enough to check
        options = {"n_resamples": resamples, "rng": 0}
        ours = partial(xm.compare, xm.r2_score, *map(LIBRARIES[library].asarray, (y, a, b)))
        theirs = partial(
            scipy.stats.permutation_test,
            (a, b),
            lambda a, b, axis, y=y: vectorised_r2(y, a, axis) - vectorised_r2(y, b, axis),
            permutation_type="samples",
        )
        _row(
            f"{resamples:,} swaps and resamples of {length:,}",
            library,
            lambda ours=ours, options=options: ours(**options).p_value,
            "SciPy",
            lambda theirs=theirs, options=options: theirs(**options).pvalue,
            2 if (library, length) == ("NumPy", 10**4) else None,
        )


def fits() -> None:
    """Statistics of a float64 fit with 20 columns. The summary's peer starts from its fit."""
    print_row(*_HEADER, header=True)
    for length in (300, 300_000):
        rng = np.random.default_rng(0)
        features = rng.normal(size=(length, 20))
        y = features.sum(axis=1) + rng.normal(size=length)
        fit = sm.OLS(y, sm.add_constant(features)).fit()
        ours = partial(xm.regression_summary, y, fit.fittedvalues, n_predictors=20)
        work = f"`regression_summary`, {length:,} rows"
        _row(work, "NumPy", lambda ours=ours: ours().aic, "statsmodels", partial(_summary, fit))
        ours = partial(xm.predicted_r2_score, features, y)
        work = f"`predicted_r2_score`, {length:,} rows"
        _row(work, "NumPy", ours, "statsmodels", partial(_predicted, features, y))


def _summary(fit: Any) -> float:
    fit._results._cache.clear()
    return [fit.rsquared_adj, fit.f_pvalue, fit.bic, fit.aic][-1]


def _predicted(features: np.ndarray, y: np.ndarray) -> float:
    fit = sm.OLS(y, sm.add_constant(features)).fit()
    return 1 - fit.get_influence().ess_press / fit.centered_tss


def predictors() -> None:
    """What predictors add, in float64. statsmodels starts from its two finished fits."""
    print_row(*_HEADER, header=True)
    for length in (300, 300_000):
        features, y = _correlated(length, 20)
        small, large = (sm.OLS(y, sm.add_constant(features[:, :k])).fit() for k in (10, 20))
        fitted = small.fittedvalues, large.fittedvalues
        ours = partial(xm.compare_nested, y, *fitted, n_predictors=(10, 20))
        work, theirs = f"`compare_nested`, {length:,} rows", partial(_f_test, small, large)
        _row(work, "NumPy", lambda ours=ours: ours().p_value, "statsmodels", theirs, 2)
    for length, width in [(300, 3), (300, 10), (100_000, 3), (100_000, 15), (10**6, 5)]:
        data = _correlated(length, width)
        work, theirs = f"`r2_shares`, {length:,} rows of {width}", partial(_relimp, *data)
        _row(work, "NumPy", lambda data=data: xm.r2_shares(*data).shares, "pingouin", theirs, 2)
    for width in (20, 30):
        [seconds] = time_in_turn([partial(xm.r2_shares, *_correlated(100_000, width))], rounds=3)
        print_row(f"`r2_shares`, 100,000 rows of {width}", "NumPy", duration(seconds), "", "", "")


def _correlated(length: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return predictors, and a target that follows the first half of them."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(length, width)) + rng.normal(size=(length, 1))
    return features, features[:, : width // 2].sum(axis=1) + rng.normal(size=length)


def _f_test(small: Any, large: Any) -> float:
    for fit in (small, large):  # or only the first call would read the data
        fit._results._cache.clear()
    return large.compare_f_test(small)[1]


def _relimp(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    return pingouin.linear_regression(features, y, relimp=True, as_dataframe=False)["relimp"][1:]


def plots() -> None:
    """Time to draw a PNG of ten million float32 points."""
    print_row("Plot", "Time", header=True)
    y, p = data_for(Case("NumPy", (10**7,)))
    for plot, data in [
        (xm.plot.predicted_vs_actual, (y, p)),
        (xm.plot.fit, (p, y, p)),
        (xm.plot.residuals, (y, p)),
    ]:

        def draw(plot: Any = plot, data: Any = data) -> None:
            plot(*data, ax=Figure().subplots()).figure.savefig(io.BytesIO())

        print_row(f"`{plot.__name__}`", duration(time_in_turn([draw], rounds=3)[0]))

"""Each metric beyond scikit-learn's against a library that has it."""

from functools import partial

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.spatial.distance
import scipy.stats
import scores.continuous
import scores.probability
import torch
import torchmetrics.functional as tm
import utilsforecast.losses
import xarray as xr
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.catalogue import noisy

Y, P = noisy(40, np.float64, offset=3)
WEIGHT = np.arange(40) % 4
STD = np.linspace(0.1, 2, 40)
ENSEMBLE = P[:, None] + np.random.default_rng(1).normal(size=(40, 7)).round(1)
INTERVAL = np.stack([P - STD, P + STD / 2], axis=-1)


def in_torch(function, **options):
    return lambda y, p: function(torch.tensor(p), torch.tensor(y), **options)


def in_scores(function, **options):
    return lambda y, p: function(xr.DataArray(p), xr.DataArray(y), **options)


def lin(y, p):
    return 2 * np.cov(y, p, bias=True)[0, 1] / (y.var() + p.var() + (y.mean() - p.mean()) ** 2)


PAIRS = [
    (xm.mean_error, in_scores(scores.continuous.mean_error)),
    (
        xm.symmetric_mean_absolute_percentage_error,
        in_torch(tm.symmetric_mean_absolute_percentage_error),
    ),
    (xm.weighted_absolute_percentage_error, in_torch(tm.weighted_mean_absolute_percentage_error)),
    *[
        (
            partial(xm.normalized_root_mean_squared_error, normalization=kind),
            in_torch(tm.normalized_root_mean_squared_error, normalization=kind),
        )
        for kind in ("mean", "range", "std", "l2")
    ],
    (xm.relative_bias, lambda y, p: in_scores(scores.continuous.pbias)(y, p) / 100),
    (xm.relative_squared_error, in_torch(tm.relative_squared_error)),
    (xm.relative_absolute_error, lambda y, p: abs(y - p).sum() / abs(y - y.mean()).sum()),
    (xm.huber_loss, in_torch(torch.nn.functional.huber_loss)),
    (partial(xm.huber_loss, delta=0.3), in_torch(torch.nn.functional.huber_loss, delta=0.3)),
    *[
        (
            partial(xm.minkowski_distance, p=order),
            partial(scipy.spatial.distance.minkowski, p=order),
        )
        for order in (1, 2.5, np.inf)
    ],
    (xm.pearson_correlation, lambda y, p: scipy.stats.pearsonr(y, p).statistic),
    (xm.cosine_similarity, lambda y, p: 1 - scipy.spatial.distance.cosine(y, p)),
    (xm.concordance_correlation, lin),
    (xm.spearman_correlation, lambda y, p: scipy.stats.spearmanr(y, p).statistic),
    (xm.kendall_tau, lambda y, p: scipy.stats.kendalltau(y, p).statistic),
    (xm.nash_sutcliffe_efficiency, in_scores(scores.continuous.nse)),
    (xm.kling_gupta_efficiency, in_scores(scores.continuous.kge)),
    (
        partial(xm.kling_gupta_efficiency, method="2012"),
        in_scores(scores.continuous.kge, method="2012"),
    ),
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_point_metrics_with_weights_as_repeats(ours, theirs):
    assert_allclose(ours(Y, P), theirs(Y, P), rtol=1e-12)
    assert_allclose(
        ours(Y, P, sample_weight=WEIGHT), theirs(Y.repeat(WEIGHT), P.repeat(WEIGHT)), rtol=1e-12
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [1, 20_000])
def test_log_cosh_from_tiny_to_huge_errors(dtype, length):
    for error in dtype(10) ** np.arange(-8, 8.1, 0.25, dtype=dtype):
        with mpmath.workdps(50):
            expected = float(mpmath.log(mpmath.cosh(float(error))))
        found = xm.log_cosh_loss(np.full(length, error), np.zeros(length, dtype))
        assert found == pytest.approx(expected, rel=1e-12 if dtype is np.float64 else 1e-5, abs=0)


@pytest.mark.parametrize("season_length", [1, 4])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (xm.mean_absolute_scaled_error, utilsforecast.losses.mase),
        (xm.root_mean_squared_scaled_error, utilsforecast.losses.rmsse),
    ],
)
def test_scaled_errors(ours, theirs, season_length):
    y_true, y_pred = noisy((6, 3), np.float64)
    y_train = noisy((20, 3), np.float64, seed=1)[0] * [1, 5, 20]

    def long(start, **columns):
        steps, series = np.indices(columns["y"].shape).reshape(2, -1)
        flat = {name: values.ravel() for name, values in columns.items()}
        frame = pd.DataFrame({"unique_id": series, "ds": start + steps, **flat})
        return frame.sort_values(["unique_id", "ds"])

    expected = theirs(long(20, y=y_true, p=y_pred), ["p"], season_length, long(0, y=y_train))["p"]
    options = {"season_length": season_length, "multioutput": "raw_values"}
    assert_allclose(ours(y_true, y_pred, y_train=y_train, **options), expected, rtol=1e-12)
    by_rows = ours(y_true.T, y_pred.T, y_train=y_train.T, axis=1, **options)
    assert_allclose(by_rows, expected, rtol=1e-12)


@pytest.mark.parametrize(("fair", "method"), [(False, "ecdf"), (True, "fair")])
def test_crps_of_an_ensemble(backend, fair, method):
    y_true, y_pred = backend.narrowed(Y), backend.narrowed(ENSEMBLE)
    crps = partial(scores.probability.crps_for_ensemble, ensemble_member_dim="dim_1", method=method)
    expected = in_scores(crps)(np.float64(y_true), np.float64(y_pred))
    found = backend(xm.crps_ensemble, y_true, y_pred, fair=fair)
    assert_allclose(found, expected, rtol=1e-12 if backend.has_float64 else 1e-5)


@pytest.mark.filterwarnings("ignore:numba is not available")
def test_crps_of_normal_distributions():
    grid = np.linspace(-15, 20, 7001)
    forecast = xr.DataArray(
        scipy.stats.norm.cdf(grid, P[:, None], STD[:, None]), {"x": grid}, ["dim_0", "x"]
    )
    expected = scores.probability.crps_cdf(forecast, xr.DataArray(Y), threshold_dim="x").total
    assert_allclose(xm.crps_gaussian(Y, P, std=STD), expected, rtol=1e-4)  # they integrate

    z = np.linspace(-15, 15, 3001)[None]
    norm = scipy.stats.norm
    closed = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5
    assert_allclose(
        xm.crps_gaussian(z, 0 * z, std=1, multioutput="raw_values"), closed[0], rtol=1e-12
    )


def test_gaussian_likelihood():
    expected = -scipy.stats.norm.logpdf(Y, P, STD).mean()
    assert_allclose(xm.gaussian_negative_log_likelihood(Y, P, std=STD), expected, rtol=1e-12)


def test_intervals():
    lower, upper, y_true = map(xr.DataArray, (*INTERVAL.T, Y))
    theirs = scores.continuous.interval_score(lower, upper, y_true, 0.8, preserve_dims="all")
    assert_allclose(xm.interval_score(Y, INTERVAL, alpha=0.2), theirs.total.mean(), rtol=1e-12)
    inside = theirs.total == theirs.interval_width_penalty
    assert xm.interval_coverage(Y, INTERVAL) == inside.mean() < 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("shape", [(513,), (4097, 2), (2**16 + 1,)], ids=str)
@pytest.mark.parametrize("digits", [0, 9])
def test_ranks_and_medians_of_longer_inputs_with_ties(dtype, shape, digits):
    y_true, y_pred = ((a * 5).round(digits).astype(dtype) for a in noisy(shape, np.float64))
    weight = np.arange(shape[0]) % 3
    names = ["spearman_correlation", "kendall_tau", "median_absolute_error"]
    for times, keywords in (
        (1, {}),
        (weight, {"sample_weight": weight}),
        (weight // 2, {"mask": weight > 1}),
    ):
        found = xm.evaluate(names, y_true, y_pred, multioutput="raw_values", **keywords)
        y, p = (
            np.float64(a.repeat(times, axis=0).reshape(-1, *(shape[1:] or [1]))[:, -1])
            for a in (y_true, y_pred)
        )
        expected = [
            scipy.stats.spearmanr(y, p)[0],
            scipy.stats.kendalltau(y, p)[0],
            np.median(abs(y - p)),
        ]
        limit = 1e-6 if dtype is np.float32 else 1e-12
        assert_allclose([found[name][-1] for name in names], expected, rtol=limit)

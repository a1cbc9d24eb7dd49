import inspect
import tracemalloc
from functools import partial

import dask.array
import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sklearn.metrics
import torch
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.catalogue import noisy

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

Y, P = noisy(60)
OTHER = Y + np.float32(0.6) * noisy(60, seed=1)[0]
FEW = {"n_resamples": 100, "rng": 0}


def generator_of_resamples(seed):
    rng = np.random.default_rng(seed)
    rng.integers(2**63)  # seeds the jackknife
    return rng


def r2(y_true, y_pred, weight=None, axis=-1):
    weight = np.ones_like(y_true, float) if weight is None else weight
    y_true, y_pred, weight = np.broadcast_arrays(np.float64(y_true), np.float64(y_pred), weight)
    mean = np.average(y_true, axis, weight, keepdims=True)
    return 1 - (weight * (y_true - y_pred) ** 2).sum(axis) / (weight * (y_true - mean) ** 2).sum(
        axis
    )


def expanded_level(level, units, influence=None):
    """Return Hesterberg's level, with Satterthwaite's degrees of freedom for heavy tails."""
    kurtosis = 0 if influence is None else max(scipy.stats.kurtosis(influence), 0)
    freedom = 2 / (2 / (units - 1) + kurtosis / units)
    quantile = scipy.stats.t.ppf((1 + level) / 2, freedom) * (units / (units - 1)) ** 0.5
    return 2 * scipy.stats.norm.cdf(quantile) - 1


def scipy_bootstrap(data, statistic, seed, **options):
    parameters = inspect.signature(scipy.stats.bootstrap).parameters
    options["rng" if "rng" in parameters else "random_state"] = generator_of_resamples(seed)
    return scipy.stats.bootstrap(data, statistic, paired=True, **options)


def assert_same_ends(found, theirs):
    # SciPy interpolates between neighbouring resamples, and this takes one of them.
    ordered = np.sort(theirs.bootstrap_distribution)
    ranks = [abs(ordered - end).argmin() for end in (found.low, found.high)]
    assert_allclose(ranks, ordered.searchsorted(theirs.confidence_interval), atol=2)


@pytest.mark.parametrize("method", ["bca", "percentile"])
@pytest.mark.parametrize("compared", [False, True])
def test_agrees_with_scipy_at_the_expanded_level(backend, method, compared):
    data = (Y, P, OTHER, np.float32(np.arange(60) % 3 + 1))
    weight = data[-1]

    def statistic(y_true, y_pred, other, weight, axis):
        return r2(y_true, y_pred, weight, axis) - compared * r2(y_true, other, weight, axis)

    jackknife = statistic(*data[:-1], weight * (1 - np.eye(60)), -1) if method == "bca" else None
    options = {"n_resamples": 3000, "method": method}
    level = expanded_level(0.9, 60, jackknife)
    theirs = scipy_bootstrap(data, statistic, 5, confidence_level=level, **options)
    options["confidence_level"] = 0.9

    def ours(y_true, y_pred, other, sample_weight):
        function, models = (xm.compare, [y_pred, other]) if compared else (xm.bootstrap, [y_pred])
        return function(xm.r2_score, y_true, *models, sample_weight=sample_weight, rng=5, **options)

    found = backend(ours, Y, P, other=OTHER, sample_weight=weight)
    assert found.low.dtype == (np.float64 if backend.is_host else np.float32)
    assert_allclose(found.estimate, statistic(Y, P, OTHER, weight, -1), rtol=1e-5)
    assert_allclose(found.standard_error, theirs.standard_error, rtol=1e-5)
    assert_same_ends(found, theirs)


def test_the_level_is_expanded_for_the_number_of_clusters(backend):
    subjects = np.arange(56) // 7
    errors = np.float64(abs(Y - P))[:56].reshape(8, 7).mean(axis=1)
    theirs = scipy_bootstrap(
        [errors], np.mean, 1, n_resamples=2000, confidence_level=expanded_level(0.95, 8, errors)
    )
    resample = partial(xm.bootstrap, xm.mean_absolute_error, clusters=subjects, rng=1)
    assert_same_ends(backend(resample, Y[:56], P[:56]), theirs)


def test_too_few_units_for_the_level_give_a_warning():
    resample = partial(xm.bootstrap, xm.r2_score, Y, P, clusters=np.arange(60) % 4, **FEW)
    with pytest.warns(RuntimeWarning, match="4 independent .* probability 0.125") as caught:
        resample()
    assert caught[0].filename == __file__
    resample(confidence_level=0.8)


def test_a_metric_of_all_samples_gets_percentiles(backend):
    found = backend(partial(xm.bootstrap, "median_absolute_error", n_resamples=199, rng=3), Y, P)
    rows = generator_of_resamples(3).integers(60, size=(199, 60))
    medians = np.sort(np.median(abs(Y - P)[rows], axis=1))
    assert_allclose([found.low, found.high], medians[[3, -4]], rtol=1e-6)


@pytest.mark.thorough
def test_every_metric_is_resampled_or_refused(family):
    y_true, y_pred = family.prepare(Y[:20] + 3, P[:20] + 3)
    rows = generator_of_resamples(0).integers(20, size=(40, 20))
    for key, metric in family.metrics().items():
        if key == "max_error" or "range" in key:
            with pytest.raises(ValueError, match="not valid for a metric that one extreme"):
                xm.bootstrap(metric, y_true, y_pred)
            continue
        found = xm.bootstrap(metric, y_true, y_pred, n_resamples=40, rng=0)
        each = [metric(y_true[drawn], y_pred[drawn]) for drawn in rows]
        assert found.standard_error == pytest.approx(np.std(each, ddof=1), rel=1e-9), key


def test_unequal_clusters_are_resampled_whole_and_counted(backend):
    subjects = np.array(list("abcdefgh")).repeat([1, 2, 3, 4, 5, 10, 15, 20])
    subjects = np.random.default_rng(0).permutation(subjects)
    metric = partial(xm.adjusted_r2_score, n_predictors=3)
    found = backend(partial(xm.bootstrap, metric, clusters=pd.Series(subjects), **FEW), Y, P)
    each = []
    for picks in generator_of_resamples(0).choice(list("abcdefgh"), (100, 8)):
        rows = np.concatenate([np.flatnonzero(subjects == pick) for pick in picks])
        each.append(1 - (1 - r2(Y[rows], P[rows])) * (len(rows) - 1) / (len(rows) - 4))
    assert_allclose(found.standard_error, np.std(each, ddof=1), rtol=1e-5)


def test_the_jackknife_leaves_out_whole_clusters():
    plain = xm.bootstrap(xm.mean_squared_error, Y, P, rng=0)
    clustered = xm.bootstrap(
        xm.mean_squared_error, Y.repeat(7), P.repeat(7), clusters=np.arange(60).repeat(7), rng=0
    )
    assert_allclose(clustered, plain, rtol=1e-6)


def test_moving_blocks(backend):
    found = backend(partial(xm.bootstrap, xm.r2_score, block_size=7, **FEW), Y, P)
    starts = generator_of_resamples(0).integers(54, size=(100, 9))
    rows = [np.concatenate([np.arange(s, s + 7) for s in row])[:60] for row in starts]
    assert_allclose(found.standard_error, np.std([r2(Y[r], P[r]) for r in rows], ddof=1), rtol=1e-5)


@pytest.mark.thorough
def test_masking_equals_deleting_and_outputs_are_separate(backend):
    y_true, y_pred = noisy((40, 2), offset=1e4)
    mask = np.arange(40) % 4 > 0
    y_true[~mask] = np.nan
    resample = partial(xm.bootstrap, xm.r2_score, **FEW)
    found = backend(resample, y_true, y_pred, mask=mask, multioutput="raw_values")
    expected = [resample(y_true[mask, i], y_pred[mask, i]) for i in range(2)]
    assert_allclose(found, np.transpose(expected), rtol=1e-4)
    weighted = backend(resample, y_true, y_pred, nan_policy="omit", multioutput=[0, 2])
    assert_allclose(weighted, expected[1], rtol=1e-4)


def test_sequences_are_resampled_whole():
    y_true, y_pred = noisy((12, 5, 2))
    found = xm.bootstrap(xm.r2_score, y_true, y_pred, axis=(0, 1), **FEW)
    flat = [a.reshape(60, 2) for a in (y_true, y_pred)]
    expected = xm.bootstrap(xm.r2_score, *flat, clusters=np.arange(12).repeat(5), **FEW)
    assert_allclose(found, expected, rtol=1e-6)


def test_own_arrays_move_with_their_rows_and_fields_stay_apart():
    skill = xm.bootstrap(xm.r2_score, Y, P, baseline=OTHER, **FEW)
    rows = generator_of_resamples(0).integers(60, size=(100, 60))
    each = 1 - ((Y - P)[rows] ** 2).sum(1) / ((Y - OTHER)[rows] ** 2).sum(1)
    assert skill.standard_error == pytest.approx(each.std(ddof=1), rel=1e-5)
    sums = xm.bootstrap(xm.sum_of_squares, Y, P, **FEW)
    assert sums.low.residual == pytest.approx(
        60 * xm.bootstrap("mean_squared_error", Y, P, **FEW).low
    )


@pytest.mark.filterwarnings("ignore:.* too few for this confidence_level")
def test_resamples_without_a_score():
    assert np.isfinite(
        xm.bootstrap(xm.pearson_correlation, Y[:5], P[:5], method="percentile", rng=0)
    ).all()
    found = xm.bootstrap(xm.pearson_correlation, [1, 2], [1, 3], **FEW)
    assert np.isnan([found.low, found.high]).all()
    assert np.isnan(xm.bootstrap(xm.r2_score, Y, P, mask=Y > 99, **FEW)).all()


def test_a_resample_with_a_constant_target_does_not_score_zero():
    found = xm.bootstrap(xm.r2_score, [0] * 58 + [1, 1], [0.5] * 60, rng=0)
    assert found.low == -np.inf
    assert found.estimate < found.high < 0


def test_results_are_detached_and_a_bar_shows_progress(capsys):
    y_pred = torch.tensor(P, requires_grad=True)
    found = xm.bootstrap(xm.r2_score, Y, y_pred, progress=True, **FEW)
    assert not any(part.requires_grad for part in found)
    assert "160/160" in capsys.readouterr().err


def test_memory_does_not_grow_with_the_resamples():
    y_true, y_pred = noisy(20_000)
    peaks = []
    for resamples in (260, 1300):
        tracemalloc.start()
        xm.bootstrap(xm.mean_absolute_error, y_true, y_pred, n_resamples=resamples, rng=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 10e6  # the further resamples hold 330 MB


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"confidence_level": 95}, ValueError, "confidence_level is 95"),
        ({"n_resamples": 20}, ValueError, "40 or more"),
        ({"method": "basic"}, ValueError, "method='basic' is not known"),
        ({"block_size": 31}, ValueError, "60 rows allow 30"),
        ({"block_size": 2, "clusters": np.arange(60)}, ValueError, "Choose one"),
        ({"clusters": [1, 2]}, ValueError, "one label for each"),
        ({"clusters": [1] * 60}, ValueError, "holds one label"),
        ({"clusters": [1, None] * 30}, ValueError, "clusters has nulls"),
        ({"sample_weight": -np.ones(60)}, ValueError, "sample_weight holds -1"),
        ({"alpha": 0.1}, TypeError, "alpha is given"),
    ],
)
def test_bad_options_are_named(keywords, error, message):
    with pytest.raises(error, match=message):
        xm.bootstrap(xm.r2_score, Y, P, **keywords)


def test_bad_data_is_named():
    with pytest.raises(ValueError, match=r"y_pred_b has shape \(5,\)"):
        xm.compare(xm.r2_score, Y, P, P[:5])
    with pytest.raises(ValueError, match="y_pred_a and y_pred_b have the same labels"):
        xm.compare(xm.r2_score, Y, pd.Series(P), pd.Series(P)[::-1])
    with pytest.raises(TypeError, match="not a metric of xpmetrics"):
        xm.bootstrap(sklearn.metrics.r2_score, Y, P)
    with pytest.raises(TypeError, match="lazy Dask"):
        xm.bootstrap(xm.r2_score, dask.array.from_array(Y), P)
    with pytest.raises(TypeError, match=r"under `jax\.jit`"):
        jax.jit(partial(xm.bootstrap, xm.r2_score))(Y, P)


def test_an_output_without_samples_is_absent_from_every_resample(backend):
    y_true, y_pred = noisy((40, 2))
    resample = partial(xm.bootstrap, xm.r2_score, **FEW)
    found = backend(resample, y_true, y_pred, mask=np.array([[False, True]]))
    assert_allclose(found, resample(y_true[:, 1], y_pred[:, 1]), rtol=1e-5)


@pytest.mark.thorough
def test_many_outputs_need_little_memory_beyond_their_scores():
    y_true, y_pred = np.random.default_rng(0).random((2, 50, 5000), np.float32)
    options = {"multioutput": "raw_values", "rng": 0}
    tracemalloc.start()
    try:
        found = xm.bootstrap(xm.mean_absolute_error, y_true, y_pred, **options)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2000 * 5000 * 8 + 32e6
    alone = xm.bootstrap(xm.mean_absolute_error, y_true[:, -1:], y_pred[:, -1:], **options)
    np.testing.assert_allclose(np.array(found)[:, -1:], alone, rtol=1e-6)

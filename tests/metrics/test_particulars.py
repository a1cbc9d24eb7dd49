"""What is particular to single metrics: their options, own arrays and hard cases."""

from fractions import Fraction
from functools import partial

import dask.array
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.catalogue import noisy, tolerance
from tests.support.exact import Exact
from tests.support.families import ORDERS

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call


def test_unsigned_errors_do_not_wrap(backend):
    assert backend(xm.max_error, np.uint8([10, 30]), np.uint8([30, 10])) == 20


def test_log_cosh_of_large_and_small_errors(backend):
    found = backend(
        xm.log_cosh_loss, np.float32([[100, 1e-4]]), np.zeros((1, 2), "f"), multioutput="raw_values"
    )
    assert_allclose(found, [99.30685, 5e-9], rtol=1e-5)


def test_nan_is_not_ranked(backend):
    if backend.name != "dask":
        assert np.isnan(backend(xm.spearman_correlation, [1, 2, 3], [np.nan] * 3))


def test_outputs_pool_by_default_for_maxima_and_distances(backend):
    y_true, y_pred = noisy((6, 3))
    mask = np.ones((6, 3), bool)
    mask[:, 0] = False
    metrics = {"max": xm.max_error, "distance": partial(xm.minkowski_distance, p=3)}
    metrics["rmse"] = partial(xm.root_mean_squared_error, multioutput="pooled")
    found = backend(partial(xm.evaluate, metrics), y_true, y_pred, mask=mask, axis=0)
    exact = Exact(y_true[mask], y_pred[mask])
    expected = {"max": exact.max_error(), "distance": exact.minkowski(3), "rmse": exact.rmse()}
    assert found == pytest.approx({key: float(value) for key, value in expected.items()}, rel=1e-5)
    y_pred[0, 1] = np.nan
    spoilt = backend(partial(xm.evaluate, metrics), y_true, y_pred, mask=mask, axis=0)
    assert np.isnan(list(spoilt.values())).all()


@pytest.mark.parametrize("length", [5000, 600_000])
def test_a_maximum_sees_nan_in_a_long_input(backend, length):
    values = np.ones(length, np.float32)
    assert np.isnan(
        backend(xm.max_error, values, np.where(np.arange(length) == 77, np.nan, values))
    )


def test_a_high_order_does_not_overflow(backend):
    found = backend(xm.minkowski_distance, np.float32([3e4, 3e4, 1]), np.zeros(3, "f"), p=500)
    assert found == pytest.approx(3e4 * 2 ** (1 / 500), rel=1e-5)


@pytest.mark.parametrize("power", [-3, 1, 1.0001, 1.4, 1.9999, 2, 2.0001, 6])
def test_deviances_at_every_distance(backend, power):
    if backend.name not in ("numpy", "numpy-blocks", "jax32", "torch-cuda"):
        pytest.skip("a like back end has the same arithmetic")
    dtype = np.float64 if backend.name in ("numpy", "torch-cuda") else np.float32
    steps = 10 ** np.linspace(-6, 0.7, 60)
    ratios = [*np.exp(steps), *np.exp(-steps), *[0] * (power < 2), *[-2.5] * (power < 0)]
    y_true, y_pred = dtype([ratios]) * dtype(3.3), np.full((1, len(ratios)), 3.3, dtype)
    found = backend(xm.mean_tweedie_deviance, y_true, y_pred, power=power, multioutput="raw_values")
    expected = [float(Exact(y, p).tweedie(power)) for y, p in zip(y_true.T, y_pred.T, strict=True)]
    assert_allclose(found, expected, rtol=tolerance(dtype))


@pytest.mark.parametrize(("power", "first"), [(1, [0, 0]), (1.5, [0, 0]), (-1, [-4, 1])])
def test_the_null_deviance_merges_parts_whose_own_mean_is_no_valid_prediction(power, first):
    accumulator = xm.Accumulator([partial(xm.d2_tweedie_score, power=power)], nan_policy="raise")
    accumulator.update(first, [1, 2])
    accumulator.update([5, 9], [4, 7])
    expected = float(Exact([*first, 5, 9], [1, 2, 4, 7]).d2_tweedie(power))
    assert accumulator.compute()["d2_tweedie_score"] == pytest.approx(expected, rel=1e-12)
    assert np.isnan(xm.d2_tweedie_score([-4, 1], [1, 2], power=-1))


def test_a_median_of_more_samples_than_float32_can_count():
    length = 2**24 + 4
    errors = jnp.where(jnp.arange(length) < length // 2, 1.0, 3.0)
    assert xm.median_absolute_error(errors, errors * 0, mask=jnp.arange(length) > 0) == 3


def test_equal_fractional_weights_split_evenly(backend):
    if backend.name != "dask":
        errors = np.arange(5000, dtype=np.float32)
        weight = np.full(5000, 0.1)
        assert backend(xm.median_absolute_error, errors, errors * 0, sample_weight=weight) == 2499.5


@pytest.mark.parametrize("row", ORDERS.rows, ids=lambda row: row.key)
def test_dask_refuses_to_gather(row):
    with pytest.raises(TypeError, match="in several chunks"):
        row.function(dask.array.ones(4, chunks=2), np.ones(4))


def test_members_in_several_dask_chunks():
    y_true, y_pred = noisy(9)[0], noisy((9, 8), seed=1)[0]
    found = xm.crps_ensemble(y_true, dask.array.from_array(y_pred, (4, 3))).compute()
    assert found == pytest.approx(float(Exact(y_true, y_pred).crps_ensemble()), rel=1e-6)


def test_a_spread_for_each_sample_passes_through_every_form(backend):
    y_true, y_pred = noisy((6, 2))
    std = np.linspace(0.5, 2, 12, dtype=np.float32).reshape(6, 2)
    z = np.float64(y_true - y_pred) / std
    expected = np.mean(np.log(2 * np.pi * std**2) / 2 + z * z / 2)
    names = ["gaussian_negative_log_likelihood", "mean_absolute_error"]

    def streamed(y_true, y_pred, std):
        metrics = xm.MetricSet(names)
        return metrics.compute(metrics.update(metrics.init(y_true), y_true, y_pred, std=std))

    for form in [partial(xm.evaluate, names), streamed][: 1 if backend.name == "dask" else 2]:
        assert backend(form, y_true, y_pred, std=std)[names[0]] == pytest.approx(expected, rel=1e-5)


def test_a_training_series_on_the_device_follows_nan_policy(backend):
    keywords = {"y_train": np.float32([1, 3, np.nan, 9, 5])}
    assert np.isnan(backend(xm.mean_absolute_scaled_error, [1, 2], [2, 4], **keywords))
    assert (
        backend(xm.mean_absolute_scaled_error, [1, 2], [2, 4], nan_policy="omit", **keywords) == 0.5
    )


def test_weights_that_balance_on_paper_split_a_median(backend):
    if backend.name != "dask":
        errors = np.float32([1, 2, 3])
        for weight in ([0.1, 0.2, 0.3], [0.3, 0.6, 0.9]):
            assert (
                backend(xm.median_absolute_error, errors, errors * 0, sample_weight=weight) == 2.5
            )
        whole = [5_000_000, 5_000_000, 10_000_001]
        assert backend(xm.median_absolute_error, errors, errors * 0, sample_weight=whole) == 3


def test_the_ends_of_the_range():
    assert xm.symmetric_mean_absolute_percentage_error([1.5e308], [1e308]) == pytest.approx(0.4)
    assert xm.interval_coverage([np.inf], [[0, np.inf]]) == 1


def test_streams_refuse_what_would_mix_unlike_things():
    metrics = [
        [partial(xm.mean_absolute_scaled_error, y_train=[1.7e9, 1.7e9 + step])] for step in (1, 9)
    ]
    with pytest.raises(ValueError, match="other has the metrics"):
        xm.Accumulator(metrics[0]).merge(xm.Accumulator(metrics[1]))


def test_members_may_change_order_between_batches():
    accumulator, members = xm.Accumulator([xm.crps_ensemble]), pd.DataFrame({"a": [0], "b": [2]})
    accumulator.update([1], members)
    accumulator.update([1], members[["b", "a"]])
    assert accumulator.compute() == {"crps_ensemble": 0.5}


def test_a_scale_of_zero():
    assert xm.mean_absolute_scaled_error([1, 2], [1, 3], y_train=[4, 4]) == np.inf
    assert np.isnan(xm.weighted_absolute_percentage_error([0, 0], [0, 0]))


TABLE, FRAME = np.ones((4, 3)), pd.DataFrame({"a": [1, 2, 4], "b": [5, 9, 7]})
mase = xm.mean_absolute_scaled_error


@pytest.mark.parametrize(
    ("function", "keywords", "error", "message"),
    [
        (xm.huber_loss, {"delta": 0}, ValueError, r"delta is 0, but must be in \(0"),
        (xm.huber_loss, {"delta": "1"}, TypeError, "delta must be a number"),
        (xm.mean_pinball_loss, {"alpha": 90}, ValueError, r"\[0, 1\]"),
        (xm.d2_pinball_score, {"alpha": np.nan}, ValueError, "alpha is nan"),
        (xm.interval_score, {"alpha": 1}, ValueError, r"\(0, 1\)"),
        (xm.minkowski_distance, {"p": 0.5}, ValueError, "p is 0.5"),
        (xm.minkowski_distance, {}, TypeError, "missing .* 'p'"),
        (xm.d2_tweedie_score, {"power": 0.5}, ValueError, "between 0 and 1"),
        (xm.normalized_root_mean_squared_error, {"normalization": "iqr"}, ValueError, "not known"),
        (xm.kling_gupta_efficiency, {"method": "2021"}, ValueError, "not known"),
        (xm.cosine_similarity, {}, ValueError, "axis=1 to compare rows"),
        (xm.kendall_tau, {"multioutput": "pooled"}, ValueError, "axis=None"),
        (xm.pearson_correlation, {"multioutput": "variance_weighted"}, ValueError, "applies to R²"),
        (xm.crps_gaussian, {"std": np.ones(4)}, ValueError, r"std has shape \(4,\)"),
        (xm.crps_gaussian, {"std": None}, TypeError, "std is None"),
        (xm.crps_ensemble, {}, ValueError, "a last axis of length at least 1"),
        (mase, {"y_train": np.ones(9)}, ValueError, "a series for each output"),
        (mase, {"y_train": TABLE, "season_length": 4}, ValueError, "more than season_length=4"),
        (mase, {"y_train": TABLE, "season_length": 0}, ValueError, "season_length is 0"),
        (mase, {"y_train": TABLE * np.nan, "nan_policy": "raise"}, ValueError, "y_train holds NaN"),
    ],
)
def test_bad_options_are_named(function, keywords, error, message):
    with pytest.raises(error, match=message):
        function(TABLE, TABLE, **keywords)


def test_bad_members_and_own_arrays_are_named():
    with pytest.raises(ValueError, match="last axis of length 2"):
        xm.interval_coverage(TABLE[:, 0], TABLE)
    with pytest.raises(ValueError, match="at least 2"):
        xm.crps_ensemble(TABLE[:, 0], TABLE[:, :1], fair=True)
    with pytest.raises(ValueError, match="Evaluate the two kinds apart"):
        xm.evaluate([xm.crps_ensemble, xm.max_error], TABLE[:, 0], TABLE)
    with pytest.raises(TypeError, match="std is missing"):
        xm.Accumulator([xm.crps_gaussian]).update(TABLE, TABLE)
    with pytest.raises(TypeError, match=r"y_train.*partial"):
        xm.Accumulator([mase])
    with pytest.raises(ValueError, match="same labels on axis 1"):
        mase(FRAME, FRAME, y_train=FRAME[["b", "a"]])
    with pytest.raises(ValueError, match="same labels on axis 1"):
        xm.Accumulator([partial(mase, y_train=FRAME[["b", "a"]])]).update(FRAME, FRAME)


@pytest.mark.parametrize("first_weight", [None, 1e15])
def test_an_outlier_does_not_round_the_mean_of_the_relative_absolute_error(backend, first_weight):
    if backend.name == "dask":
        pytest.skip("it needs all the samples")
    y_true = np.full(200_000, 0.1, np.float32)
    y_true[0] += 100
    y_pred, weight = y_true + 1, np.ones_like(y_true)
    weight[0] = first_weight or 1
    y, p, w = ([Fraction(float(value)) for value in a[:2]] for a in (y_true, y_pred, weight))
    w[1] *= len(y_true) - 1
    mean = (w[0] * y[0] + w[1] * y[1]) / sum(w)
    expected = sum(w[i] * abs(y[i] - p[i]) for i in (0, 1))
    expected /= sum(w[i] * abs(y[i] - mean) for i in (0, 1))
    keywords = {"sample_weight": weight} if first_weight else {}
    found = backend(xm.relative_absolute_error, y_true, y_pred, **keywords)
    assert found == pytest.approx(float(expected), rel=1e-5 if not backend.has_float64 else 2e-7)


def test_tiny_weights_do_not_round_a_loss_to_zero(backend):
    y_true, weight = np.zeros(50, np.float32), np.full(50, 1e-35, np.float32)
    found = backend(xm.huber_loss, y_true, y_true + np.float32(0.01), sample_weight=weight)
    assert found == pytest.approx(5e-5, rel=1e-6) or (np.isnan(found) and not backend.has_float64)

"""Inputs that other libraries get wrong."""

import numpy as np
import pytest

import xpmetrics as xm
from tests.support.catalogue import CATALOGUE, check_everything, everything

# R² is 0.8.
Y, P = np.array([0, 1, 2, 3], np.float32), np.array([0, 1, 2, 4], np.float32)


def close(value):
    return pytest.approx(value, rel=1e-5, abs=0)


@pytest.mark.essential
def test_offset(backend):
    assert backend(xm.r2_score, Y + 10001, P + 10001) == close(0.8)


@pytest.mark.essential
def test_small_units(backend):
    y_true = np.array([0.001, 0.002, 0.003], np.float32)
    assert backend(xm.r2_score, y_true, y_true[::-1]) == close(-3)


@pytest.mark.essential
def test_long_sums(backend):
    y_true = np.tile(np.array([[100.1, 100.1], [101.1, 101.1]], np.float32), (500_000, 1))
    assert backend(xm.r2_score, y_true, y_true + np.float32(0.25)) == close(0.75)


@pytest.mark.parametrize("weight", [1, 1e-30, 1e30])
@pytest.mark.parametrize("scale", [1e-30, 1e-25, 1e-22, 1e-19, 1e-12, 1e18, 1e19, 1e20, 1e37])
def test_float32_range_gives_the_right_value_or_without_float64_nan(backend, scale, weight):
    y_true, y_pred = Y * np.float32(scale), P * np.float32(scale)
    weights = None if weight == 1 else np.full(4, weight, np.float32)
    found = backend(everything, y_true, y_pred, sample_weight=weights)
    for row in CATALOGUE:
        # Squares of such data do not fit the result's dtype.
        if row.degree < 2 and (backend.has_float64 or not np.isnan(found[row.name])):
            row.check(found[row.name], row.expected(y_true, y_pred), np.float32)


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e-140, 1e150, 1e154, 1e200])
def test_float64_range_gives_the_right_value_or_nan(backend, scale):
    if not backend.has_float64:
        pytest.skip("no float64")
    y_true, y_pred = Y.astype(float) * scale, P.astype(float) * scale
    found = backend(everything, y_true, y_pred)
    for row in CATALOGUE:
        if row.degree < 2 and (1e-145 < scale < 1e152 or not np.isnan(found[row.name])):
            row.check(found[row.name], row.expected(y_true, y_pred), np.float64)


def test_saturated_predictions_keep_a_finite_loss(backend):
    y_true, y_pred = np.array([[0, 1, 0, 1], [1e-30, 1, 1e-25, 1]], np.float32)
    found = backend(everything, y_true, y_pred)
    assert found["r2_score"] == 1
    assert 0 <= found["mean_squared_error"] < 1e-37


def test_inexact_constant(backend):
    assert backend(xm.r2_score, [0.1, 0.1, 0.1], [0.1, 0.1, 0.2]) == 0


def test_unsigned(backend):
    y_true = np.array([10, 30], np.uint8)
    assert backend(xm.mean_squared_error, y_true, y_true[::-1]) == 400


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [
        (np.int32, 1_700_000_000),
        (np.int32, -(2**31)),
        (np.uint32, 2**32 - 50),
        (np.int64, 1_700_000_000_000_000_001),
        (np.uint64, 2**64 - 50),
    ],
)
def test_wide_integers(backend, dtype, offset):
    y_true, y_pred = (10 * a.astype(dtype) + dtype(offset) for a in (Y, P))
    if backend.narrowed(y_true).dtype != dtype:
        pytest.skip("no 64-bit integers")
    precision = np.float64 if backend.has_float64 else np.float32
    check_everything(backend(everything, y_true, y_pred), y_true, y_pred, dtype=precision)
    constant = np.full_like(y_true, y_true[1])
    weight = np.array([0.3, 0, 7, 0.1], np.float32)
    assert backend(xm.r2_score, constant, y_pred, sample_weight=weight) == 0


@pytest.mark.parametrize("offset", [1_700_000_000_001, 1_700_000_000_000_000_001])
def test_wide_host_integers_beside_an_array_never_wrap(backend, offset):
    y_true, y_pred = (10 * a.astype(np.int64) + offset for a in (Y, P))
    score = backend.call(
        lambda mask: xm.r2_score(y_true, y_pred, mask=mask), backend.asarray(Y >= 0)
    )
    if backend.has_float64 or offset < 2**48:
        assert backend.to_numpy(score) == close(0.8)
    else:
        assert np.isnan(backend.to_numpy(score))


def test_half_overflow(backend):
    assert backend(xm.mean_squared_error, np.float16([0, 0]), np.float16([300, 300])) == 90000


def test_column_against_vector(backend):
    assert backend(xm.mean_squared_error, Y, Y[:, None]) == 0


def test_strides(backend):
    y_true = backend.asarray(np.arange(12, dtype=np.float32).reshape(2, 6))[:, ::2]
    y_true = getattr(y_true, "T", y_true)
    assert backend.to_numpy(backend.call(xm.mean_squared_error, y_true, y_true + 1)) == 1


def test_nan_under_zero_weight(backend):
    weight = np.array([1, 0, 1])
    assert backend(xm.mean_squared_error, [1, np.nan, 3], [2, 5, 3], sample_weight=weight) == 0.5


def test_one_counted_sample(backend):
    assert np.isnan(backend(xm.r2_score, [1, 2, 3], [2, 2, 3], sample_weight=np.array([1, 0, 0])))


def test_no_freedom_left(backend):
    assert backend(xm.adjusted_r2_score, Y, P, n_predictors=1) == close(0.7)
    assert np.isnan(backend(xm.adjusted_r2_score, Y, P, n_predictors=3))


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e36), (np.float64, 1e306)])
def test_an_average_is_finite_though_the_sum_of_all_values_is_not(backend, dtype, size):
    if dtype == np.float64 and not backend.has_float64:
        pytest.skip("no float64")
    values = np.full((50, 30), size, dtype)
    assert backend(xm.mean_absolute_error, values, values * 0) == pytest.approx(size, rel=1e-5)

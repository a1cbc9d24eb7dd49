"""`compare_nested`."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import xpmetrics as xm
from tests.inference.test_least_squares import WEIGHT, X, Y

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call


def fits(features, y_true, counts, weight=1.0, intercept=True):
    design = np.column_stack([np.ones((len(y_true), int(intercept))), features])
    return [sm.WLS(y_true, design[:, : k + intercept], weight).fit() for k in counts]


def expected_of(small, large):
    return [
        *large.compare_f_test(small)[:2],
        large.rsquared - small.rsquared,
        1 - large.ssr / small.ssr,
        large.nobs,
    ]


def noisy_problem(length, width, seed=0):
    """Only the first column counts."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(length, width))
    return features, features[:, 0] + rng.normal(size=length)


MODELS = fits(X, Y, (1, 3))
SMALL, LARGE = (fit.fittedvalues for fit in MODELS)


@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
def test_it_equals_statsmodels(backend, weighted, intercept):
    small, large = fits(X, Y, (1, 3), WEIGHT if weighted else 1.0, intercept)
    # One more sample is absent, also from the model that has a value for it.
    selection = {"sample_weight": np.append(WEIGHT, 0)} if weighted else {"nan_policy": "omit"}
    found = backend.raw(
        xm.compare_nested,
        np.append(Y, 5),
        np.append(small.fittedvalues, np.nan),
        fitted_large=np.append(large.fittedvalues, 7),
        n_predictors=(1, 3),
        intercept=intercept,
        **selection,
    )
    assert type(found.p_value) is (float if backend.is_host else type(backend.asarray(Y)))
    limit = 1e-10 if backend.has_float64 else 1e-5
    assert_allclose(list(map(backend.to_numpy, found[:5])), expected_of(small, large), rtol=limit)
    assert found.note == ""


@given(st.integers(0, 2**32), st.integers(9, 60), st.integers(0, 3), st.integers(1, 3))
def test_adjusted_r2_rises_exactly_when_f_exceeds_one(seed, length, kept, added):
    counts = kept, kept + added
    features, y_true = noisy_problem(length, counts[1], seed)
    small, large = fits(features, y_true, counts)
    found = xm.compare_nested(y_true, small.fittedvalues, large.fittedvalues, n_predictors=counts)
    assume(found.f_statistic != pytest.approx(1))
    assert found.f_statistic >= 0
    assert (large.rsquared_adj > small.rsquared_adj) == (found.f_statistic > 1)


@pytest.mark.parametrize(
    ("dtype", "offset", "shift"), [(np.float64, 1e9, 0), (np.float32, 1e3, 0), (np.float32, 0, 100)]
)
def test_a_small_gain_survives_offsets_in_the_target_and_the_features(dtype, offset, shift):
    features, y_true = noisy_problem(20_000, 4)
    features, y_true = (features + shift).astype(dtype), (y_true + offset).astype(dtype)
    fitted = [
        LinearRegression().fit(features[:, :k], y_true).predict(features[:, :k]) for k in (1, 4)
    ]
    exact = fits(np.float64(features) - shift, np.float64(y_true) - offset, (1, 4))
    found = xm.compare_nested(y_true, *fitted, n_predictors=(1, 4))
    # The limits are the rounding of the fitted values, which is part of the input.
    assert_allclose(found[:5], expected_of(*exact), rtol=1e-6 if dtype == np.float64 else 1e-3)


def test_against_the_mean_it_is_the_test_of_the_whole_fit():
    found = xm.compare_nested(Y, Y.mean(), LARGE, n_predictors=(0, 3))
    assert_allclose(found[:3], [MODELS[1].fvalue, MODELS[1].f_pvalue, MODELS[1].rsquared], 1e-10)


@pytest.mark.parametrize("length", [40, 100_000])
def test_models_that_are_not_nested_get_no_test_but_their_change_in_r2(length):
    features, y_true = noisy_problem(length, 4)
    [small], [large] = fits(features, y_true, [2]), fits(features[:, [0, 2, 3]], y_true, [3])
    for a, b in [(small, large), fits(features, y_true, (3, 2))]:
        found = xm.compare_nested(y_true, a.fittedvalues, b.fittedvalues, n_predictors=(2, 3))
        assert np.isnan(found[:2]).all()
        assert "not nested, or are in the wrong order" in found.note
        assert found.r2_change == pytest.approx(b.rsquared - a.rsquared, abs=1e-14)


@pytest.mark.parametrize(
    ("arrays", "large", "reason"),
    [
        ((Y, SMALL + 0.01, LARGE), 3, "fitted_small are not a least-squares fit"),
        ((Y, SMALL, LARGE * 0.99 + Y.mean() * 0.01), 3, "fitted_large are not a least-squares"),
        ((Y, SMALL, Y), 39, "no degree of freedom"),
        ((np.ones(40),) * 3, 3, "no spread"),
        ((Y, np.nextafter(Y, 9), Y), 3, "no error beyond rounding"),
    ],
)
def test_it_says_why_there_is_no_test(arrays, large, reason):
    found = xm.compare_nested(*arrays, n_predictors=(1, large))
    assert np.isnan(found[:2]).all()
    assert reason in found.note


@pytest.mark.parametrize(
    "arrays", [(Y, np.append(np.inf, SMALL[1:]), LARGE), np.multiply((Y, SMALL, LARGE), 1e-170)]
)
def test_infinity_and_underflow_give_nan_without_blaming_the_fits(arrays):
    found = xm.compare_nested(*arrays, n_predictors=(1, 3))
    assert np.isnan(found[:4]).all()
    assert found.note == ""


def test_a_perfect_fit_and_no_change():
    assert xm.compare_nested(Y, SMALL, Y, n_predictors=(1, 3))[:2] == (np.inf, 0)
    assert xm.compare_nested(Y, SMALL, SMALL, n_predictors=(1, 3))[:4] == (0, 1, 0, 0)


def test_each_column_of_a_frame_is_tested_by_itself_and_named():
    y_true = pd.DataFrame({"fitted": Y, "biased": Y - 1, "with a gap": np.append(np.nan, Y[1:])})
    small, large = (np.column_stack([values] * 3) for values in (SMALL, LARGE))
    found = xm.compare_nested(y_true, small, large, n_predictors=(1, 3))
    assert found.names == tuple(y_true.columns)
    assert_allclose(found.p_value, [expected_of(*MODELS)[1], np.nan, np.nan], rtol=1e-10)
    assert np.isnan(found.r2_change).tolist() == [False, False, True]


def test_tensors_with_gradients():
    tensors = [torch.tensor(values, requires_grad=True) for values in (Y, SMALL, LARGE)]
    found = xm.compare_nested(*tensors, n_predictors=(1, 3))
    assert_allclose(list(map(float, found[:5])), expected_of(*MODELS), rtol=1e-10)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"n_predictors": 3}, TypeError, "must be a pair"),
        ({"n_predictors": (3, 1)}, ValueError, r"n_predictors\[1\] is 1.*4 or more"),
        ({"fitted_small": SMALL[:5]}, ValueError, r"fitted_small has shape \(5,\)"),
        ({"fitted_small": None}, TypeError, "fitted_small must be a dense array"),
        ({"fitted_large": LARGE[:5]}, ValueError, "y_pred stands for fitted_large"),
        ({"fitted_small": pd.Series(SMALL)[::-1]}, ValueError, "same labels on axis 0"),
        ({"fitted_small": SMALL * np.nan, "nan_policy": "raise"}, ValueError, "small holds nan"),
        ({"sample_weight": -WEIGHT}, ValueError, "sample_weight holds -"),
    ],
)
def test_bad_input_is_named(keywords, error, message):
    usual = {"fitted_small": SMALL, "fitted_large": LARGE, "n_predictors": (1, 3)}
    with pytest.raises(error, match=message):
        xm.compare_nested(pd.Series(Y), **usual | keywords)


def test_it_refuses_to_be_traced():
    with pytest.raises(TypeError, match="has to read the values"):
        jax.jit(lambda y: xm.compare_nested(y, SMALL, LARGE, n_predictors=(1, 3)).p_value)(Y)

"""`regression_summary` and `predicted_r2_score`."""

import json

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import xpmetrics as xm
from tests.metrics.test_outside_answers import NIST

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X @ [1, -0.5, 0.2] + 3 + RNG.normal(size=40)
WEIGHT = RNG.uniform(0.1, 3, 40)
FITTED = sm.OLS(Y, sm.add_constant(X)).fit().fittedvalues


def summary_of(backend, y_true, y_pred, **keywords):
    found = backend.raw(xm.regression_summary, y_true, y_pred, **keywords)
    assert type(found.f_statistic) is (float if backend.is_host else type(backend.asarray(y_true)))
    return jax.tree.map(
        lambda part: part if isinstance(part, str) else backend.to_numpy(part), found
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_summary_equals_statsmodels(backend, intercept, weighted):
    weight = WEIGHT if weighted else np.ones(40)
    fit = sm.WLS(Y, sm.add_constant(X) if intercept else X, weight).fit()
    # One more sample, of weight 0, is absent.
    padded = np.append(Y, np.nan), np.append(fit.fittedvalues, 7)
    selection = {"sample_weight": np.append(weight, 0)} if weighted else {"nan_policy": "omit"}
    found = summary_of(backend, *padded, n_predictors=3, intercept=intercept, **selection)
    limit = 1e-10 if backend.has_float64 else 1e-4
    expected = [fit.rsquared, fit.rsquared_adj, fit.fvalue, fit.f_pvalue, fit.scale**0.5]
    assert_allclose(found[:8], [*expected, fit.llf, fit.aic, fit.bic], rtol=limit)
    table = pd.DataFrame(found.anova).set_index("source").astype(float)
    rows = [
        [fit.df_model, fit.ess, fit.mse_model],
        [fit.df_resid, fit.ssr, fit.mse_resid],
        [fit.df_model + fit.df_resid, fit.ess + fit.ssr, fit.mse_total],
    ]
    assert_allclose(table.loc[["regression", "residual", "total"]], rows, rtol=limit)
    assert (found.note, found.n_samples) == ("", 40)


def test_the_summary_equals_nist():
    if not NIST.exists():
        pytest.skip(f"NIST's reference data is not at {NIST}")
    for case in json.loads(NIST.read_text()):
        options = {name: case[name] for name in ("n_predictors", "intercept")}
        found = xm.regression_summary(case["y_true"], case["y_pred"], **options)
        for source, limit in (("attainable", 1e-11), ("certified", 1e-9)):
            expected = case[source]
            if source == "attainable" or case["certified"]["residual_sd"]:
                f_statistic = float(expected["f_statistic"] or np.inf)
                assert_allclose(found.f_statistic, f_statistic, rtol=limit, err_msg=case["name"])
                assert_allclose(found.residual_std, expected["residual_sd"], rtol=limit)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1e3])
@pytest.mark.parametrize("length", [20, 20_000])
def test_only_least_squares_gets_an_f_test(dtype, offset, length):
    rng = np.random.default_rng(1)
    features = rng.normal(size=(2 * length, 5)).astype(dtype)
    y_true = (features.sum(axis=1) + rng.normal(size=2 * length) + offset).astype(dtype)
    y_pred = LinearRegression().fit(features[:length], y_true[:length]).predict(features)
    fitted, held_out = ((y_true[rows], y_pred[rows]) for rows in (np.s_[:length], np.s_[length:]))
    assert xm.regression_summary(*fitted, n_predictors=5).p_value < 0.01
    shrunk = fitted[0], (fitted[1] - offset) * 0.99 + offset
    for data in (held_out, shrunk, (fitted[0], fitted[1] + 0.01)):
        found = xm.regression_summary(*data, n_predictors=5)
        assert np.isnan([found.f_statistic, found.p_value]).all()
        assert "not a least-squares fit" in found.note
        assert "cross" in repr(found)
        assert found.r2 == pytest.approx(xm.r2_score(*data), abs=1e-7)


@pytest.mark.parametrize(
    ("y_true", "y_pred", "n_predictors", "reason"),
    [
        ([1, 2], [1, 2], 1, "no degree of freedom"),
        ([2, 2, 2], [2, 2, 2], 1, "no spread"),
        ([1, 3], [2, 2], 0, "no predictor"),
    ],
)
def test_a_degenerate_fit_says_why_it_has_no_test(y_true, y_pred, n_predictors, reason):
    found = xm.regression_summary(y_true, y_pred, n_predictors=n_predictors)
    assert np.isnan(found.p_value)
    assert reason in found.note


def test_outputs_are_shown_by_name_and_names_stay_text():
    columns = ["<b>price</b>", "size"]
    y_true = pd.DataFrame(np.stack([Y, Y], axis=1), columns=columns)
    found = xm.regression_summary(y_true, np.stack([FITTED, FITTED + 1], axis=1), n_predictors=3)
    assert np.isnan(found.f_statistic).tolist() == [False, True]
    assert "ANOVA of <b>price</b>" in str(found)
    assert f"{found.aic[1]:.6g}" in str(found)
    assert "<b>" not in found._repr_html_()
    assert "&lt;b&gt;price" in found._repr_html_()


def left_out_by_refitting(features, y_true, weight=None, intercept=True):
    """Solve the normal equations without each sample in turn, with 150 digits."""
    with mpmath.workdps(150):
        design = mpmath.matrix([[1] * intercept + row for row in features.tolist()])
        y = mpmath.matrix(y_true.tolist())
        w = [mpmath.mpf(1)] * len(y) if weight is None else list(map(mpmath.mpf, weight.tolist()))
        weighted = design.T * mpmath.diag(w)
        gram, moments, press = weighted * design, weighted * y, 0
        for i in range(len(y)):
            row = design[i, :]
            slopes = mpmath.lu_solve(gram - w[i] * row.T * row, moments - w[i] * y[i] * row.T)
            press += w[i] * (y[i] - (row * slopes)[0]) ** 2
        mean = intercept * mpmath.fdot(w, y) / sum(w)
        return float(1 - press / mpmath.fdot(w, [(value - mean) ** 2 for value in y]))


@pytest.mark.parametrize("intercept", [True, False])
def test_predicted_r2_equals_refitting(backend, intercept):
    features, y_true, weight = map(backend.narrowed, (X, Y, WEIGHT))
    expected = left_out_by_refitting(features, y_true, weight, intercept)
    padded = np.vstack([features, features[:1] * np.nan]), np.append(y_true, y_true[:1])
    keywords = {"sample_weight": np.append(weight, weight[:1] * 0), "intercept": intercept}
    found = backend(xm.predicted_r2_score, *padded, **keywords)
    assert found.dtype == y_true.dtype
    assert_allclose(found, expected, rtol=1e-12 if backend.has_float64 else 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scales_offsets_and_collinear_columns_change_nothing(backend, dtype):
    extreme = 2.0**100 if dtype == np.float32 or not backend.has_float64 else 2.0**830
    base = backend.narrowed((X * [1 / extreme, 1, extreme] + [0, 1e4, 0]).astype(dtype))
    categories = np.eye(3, dtype=base.dtype)[np.arange(40) % 3]
    dependent = [base[:, 1:2] * 0.3 + categories[:, :1] / 7, base[:, :1] * 3, base[:, :1] * 0 + 0.1]
    y_true = backend.narrowed(Y.astype(dtype))
    found = backend(xm.predicted_r2_score, np.hstack([base, categories, *dependent]), y_true)
    expected = left_out_by_refitting(
        np.hstack([base * [extreme, 1, 1 / extreme], categories[:, 1:]]), y_true
    )
    # The rounding of a dependent column tilts the others by about as much.
    assert_allclose(found, expected, atol=1e-10 if base.dtype == np.float64 else 1e-3)


def test_an_ill_conditioned_polynomial_and_long_timestamps_keep_every_column():
    x = np.linspace(-9, -3, 30)
    y_true, powers = np.sin(2 * x) + RNG.normal(size=30) / 20, x[:, None] ** np.arange(1, 11)
    expected = left_out_by_refitting(powers, y_true)
    assert xm.predicted_r2_score(powers, y_true) == pytest.approx(expected, abs=1e-7)
    steps = np.arange(30) ** 2
    found = xm.predicted_r2_score(steps + 1_700_000_000_000_000_001, y_true)
    assert found == pytest.approx(left_out_by_refitting(steps[:, None], y_true), abs=1e-12)


def test_predicted_r2_of_frames_outputs_and_nulls():
    features = pd.DataFrame(X, columns=list("abc")).astype("Float64")
    y_true = pd.DataFrame({"c": Y, "b": Y**2, "a": -Y})
    features.iloc[0, 0] = None
    assert np.isnan(xm.predicted_r2_score(features, y_true))
    found = xm.predicted_r2_score(features, y_true, nan_policy="omit", multioutput="raw_values")
    assert_allclose(found[:2], [left_out_by_refitting(X[1:], y[1:]) for y in (Y, Y**2)], rtol=1e-12)
    with pytest.raises(ValueError, match=r"X holds nan at index \(0, 0\)"):
        xm.predicted_r2_score(features, y_true, nan_policy="raise")


def test_each_column_of_a_frame_has_its_own_rounding():
    frame = pd.DataFrame(X.astype(np.float32)).assign(step=range(40))
    found = xm.predicted_r2_score(frame.assign(total=frame[0] + frame[1]), Y)
    assert found == pytest.approx(left_out_by_refitting(frame.to_numpy(), Y), abs=1e-6)


def test_a_float32_fit_to_features_with_an_offset_gets_its_test():
    features, y_true = np.float32(X + 1000), np.float32(Y)
    fitted = LinearRegression().fit(features, y_true).predict(features)
    expected = sm.OLS(Y, sm.add_constant(X)).fit().fvalue
    found = xm.regression_summary(y_true, fitted, n_predictors=3)
    assert found.f_statistic == pytest.approx(expected, rel=1e-3)
    assert np.isnan(xm.regression_summary(y_true, fitted, n_predictors=50).aic)


def test_a_sample_that_decides_a_coefficient_alone_gives_nan():
    assert np.isnan(xm.predicted_r2_score(np.column_stack([X, np.arange(40) == 3]), Y))
    assert np.isnan(xm.predicted_r2_score(X[:3], Y[:3]))


def test_predicted_r2_has_gradients_and_jits_in_64_bits():
    assert torch.autograd.gradcheck(
        lambda y: xm.predicted_r2_score(X, y), torch.tensor(Y).requires_grad_()
    )
    with jax.enable_x64():
        assert_allclose(
            jax.jit(xm.predicted_r2_score)(X, Y), xm.predicted_r2_score(X, Y), rtol=1e-12
        )
    with pytest.raises(TypeError, match="Enable 64-bit"):
        jax.jit(xm.predicted_r2_score)(X, Y)


@pytest.mark.parametrize(
    ("features", "keywords", "message"),
    [
        (X[:5], {}, r"X has shape \(5, 3\) and y_true \(40,\)"),
        (X[..., None], {}, "samples, columns"),
        (X, {"sample_weight": -WEIGHT}, "sample_weight holds -"),
        (pd.DataFrame(X)[::-1], {}, "same labels on axis 0"),
    ],
)
def test_bad_input_to_predicted_r2_is_named(features, keywords, message):
    with pytest.raises(ValueError, match=message):
        xm.predicted_r2_score(features, pd.Series(Y), **keywords)

"""`r2_shares`."""

from functools import cache
from itertools import permutations

import dask.array
import jax
import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import xpmetrics as xm
from tests.inference.test_least_squares import WEIGHT, X, Y

SEEDS = st.integers(0, 2**32)


def over_all_orders(r2_of, width):
    r2_of, shares = cache(r2_of), np.zeros(width)
    orders = list(permutations(range(width)))
    for order in orders:
        r2 = [0, *[r2_of(tuple(sorted(order[: i + 1]))) for i in range(width)]]
        shares[list(order)] += np.diff(r2)
    return shares / len(orders)


def by_refitting(features, y_true, weight=None, intercept=True):
    """Refit each model in float64. Dependent columns must be so but for that rounding."""
    weight = np.ones(len(y_true)) if weight is None else np.float64(weight)
    table = np.column_stack([features, y_true]).astype(float)
    table = (table - intercept * np.average(table, 0, weight)) * weight[:, None] ** 0.5

    def r2_of(columns):
        fitted = table[:, columns] @ np.linalg.lstsq(table[:, columns], table[:, -1], 1e-10)[0]
        return np.sum(fitted**2) / np.sum(table[:, -1] ** 2)

    return over_all_orders(r2_of, features.shape[1])


def correlated(length, width, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(length, width)) + rng.normal(size=(length, 1))
    return features, features @ rng.normal(size=width) + rng.normal(size=length) + 3


@pytest.mark.parametrize("intercept", [True, False])
def test_they_equal_refitting_in_all_orders(backend, intercept):
    features, y_true, weight = map(backend.narrowed, (*correlated(40, 5), WEIGHT))
    padded = np.vstack([features, features[:1] * np.nan]), np.append(y_true, y_true[:1])
    keywords = {"sample_weight": np.append(weight, weight[:1] * 0), "intercept": intercept}
    found = backend.raw(xm.r2_shares, *padded, **keywords)
    assert type(found.shares) is type(backend.asarray(y_true))
    shares = backend.to_numpy(found.shares)
    assert shares.dtype == y_true.dtype
    expected = by_refitting(features, y_true, weight, intercept)
    assert_allclose(shares, expected, rtol=1e-12 if backend.has_float64 else 1e-7)
    assert not backend.to_numpy(found.standard_error).any()


@given(SEEDS, st.sampled_from([30, 101, 5000]), st.integers(1, 23))
def test_they_add_up_to_r2(seed, length, width):
    features, y_true = correlated(length, width, seed)
    found = xm.r2_shares(features, y_true, n_orders=10 if width > 12 else None, rng=seed)
    assert (found.shares >= 0).all()
    r2 = sm.OLS(y_true, sm.add_constant(features)).fit().rsquared
    assert_allclose([found.shares.sum(), found.r2], r2, atol=1e-13, rtol=0)


@given(SEEDS, st.integers(1, 17), st.sampled_from([None, 4]))
def test_orthogonal_predictors_get_their_squared_correlations(seed, width, n_orders):
    features, y_true = correlated(50, width, seed)
    features = np.linalg.qr(features - features.mean(axis=0)).Q * np.arange(1, width + 1) + 2
    found = xm.r2_shares(features, y_true, n_orders=n_orders, rng=seed)
    assert_allclose(found.shares, np.corrcoef(features.T, y_true)[-1, :-1] ** 2, 0, 1e-13)


def test_up_to_twenty_predictors_are_exact_and_more_are_sampled():
    # Groups of columns that are orthogonal to each other split their own R² among themselves.
    raw, y_true = correlated(60, 21)
    basis = np.linalg.qr(raw - raw.mean(axis=0)).Q
    groups = [part.cumsum(axis=1) for part in np.array_split(basis, [4, 8, 12, 16, 20], axis=1)]
    expected = np.concatenate([by_refitting(group, y_true) for group in groups])
    assert_allclose(xm.r2_shares(np.hstack(groups[:-1]), y_true).shares, expected[:-1], 0, 1e-13)
    found = xm.r2_shares(np.hstack(groups), y_true, rng=0)
    assert (found.standard_error[:-1] > 0).all()
    assert (abs(found.shares - expected) <= 4 * found.standard_error + 1e-13).all()
    assert "Standard error" in repr(found)


def test_the_standard_error_is_the_spread_between_seeds():
    features, y_true = correlated(40, 5)
    runs = [xm.r2_shares(features, y_true, n_orders=40, rng=seed) for seed in range(200)]
    spread = np.std([run.shares for run in runs], axis=0)
    # The spread of 200 runs is itself uncertain by 5%.
    assert_allclose(np.mean([run.standard_error for run in runs], axis=0), spread, rtol=0.15)
    assert_array_equal(xm.r2_shares(features, y_true, n_orders=40, rng=0).shares, runs[0].shares)


CATEGORIES = np.eye(3)[np.arange(40) % 3]
CLOSE = X[:, 0] + X[:, 1] / 64
DEPENDENT = {
    "a copy and a constant": np.column_stack([X[:, 0], np.full(40, 0.1), X, X[:, 0] * 3]),
    "all categories": np.column_stack([CATEGORIES, X[:, :2]]),
    "a small difference": np.column_stack([X[:, 0], CLOSE, X[:, 1], X[:, 2]]),
    "more columns than rows": correlated(4, 6)[0],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", DEPENDENT)
def test_a_column_adds_nothing_to_those_that_it_depends_on(case, dtype):
    features = DEPENDENT[case]
    y_true = Y[: len(features)]
    expected = by_refitting(features, y_true)
    # Rounding the columns tilts them, and a difference of two by 64 times as much.
    limit = 64 * float(np.finfo(dtype).eps)
    assert_allclose(xm.r2_shares(features.astype(dtype), y_true).shares, expected, 0, limit)
    found = xm.r2_shares(features.astype(dtype), y_true, n_orders=400, rng=0)
    assert (abs(found.shares - expected) <= 4 * found.standard_error + limit).all()
    assert found.r2 == pytest.approx(expected.sum(), abs=limit)


def test_scales_and_offsets_change_nothing():
    features, y_true = (np.round(values * 1024) for values in correlated(40, 3))
    expected = by_refitting(features, y_true)
    moved = (features + [0, 2.0**40, 0]) * [2.0**-800, 1, 2.0**800]  # noqa: RUF005 (arrays)
    assert_allclose(xm.r2_shares(moved, (y_true + 2.0**40) * 2.0**700).shares, expected, 1e-12)
    timestamps = np.int64(features) + 1_700_000_000_000_000_001
    assert_allclose(xm.r2_shares(timestamps, y_true).shares, expected, 1e-12)


def test_an_ill_conditioned_polynomial_keeps_every_column():
    x = np.linspace(100, 103, 20)
    powers, y_true = x[:, None] ** np.arange(1, 5), np.sin(2 * x)

    def r2_of(columns):
        design = mpmath.matrix([[1, *row] for row in powers[:, columns].tolist()])
        return 1 - float(mpmath.qr_solve(design, y_true.tolist())[1]) ** 2 / (20 * y_true.var())

    with mpmath.workdps(60):
        expected = over_all_orders(r2_of, 4)
    # The columns' condition number is 1e7, which normal equations would square.
    assert_allclose(xm.r2_shares(powers, y_true).shares, expected, 0, 1e-8)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_frames_keep_their_names_which_stay_text(frame):
    names = ("<b>age</b>", "size", "rooms")
    found = xm.r2_shares(frame(dict(zip(names, X.T, strict=True))), Y)
    assert found.names == names
    assert repr(found).splitlines()[2].split() == [names[0], f"{by_refitting(X, Y)[0]:.6g}"]
    assert "&lt;b&gt;age" in found._repr_html_()


def test_nan_propagates_or_drops_its_row_or_is_named():
    features = np.vstack([X[:1] * [1, np.nan, 1], X[1:]])
    assert np.isnan(xm.r2_shares(features, Y).shares).all()
    found = xm.r2_shares(features, Y, nan_policy="omit")
    assert_allclose(found.shares, by_refitting(X[1:], Y[1:]), rtol=1e-12)
    with pytest.raises(ValueError, match=r"X holds nan at index \(0, 1\)"):
        xm.r2_shares(features, Y, nan_policy="raise")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_sum_of_columns_in_half_precision_adds_nothing(dtype):
    with_sum = torch.tensor(np.column_stack([X, X.sum(axis=1)])).to(dtype)
    stored, y_true = with_sum[:, :-1].double().numpy(), torch.tensor(Y)
    expected = by_refitting(stored, Y).sum(), xm.predicted_r2_score(stored, Y)
    for features in [with_sum, *([with_sum.numpy()] if dtype == torch.float16 else [])]:
        found = xm.r2_shares(features, y_true).r2, xm.predicted_r2_score(features, y_true)
        assert_allclose(found, expected, atol=torch.finfo(dtype).eps / 4)


def test_half_precision_with_a_gradient():
    features, y_true = (torch.tensor(a, requires_grad=True).bfloat16() for a in (X, Y))
    expected = by_refitting(*[each.detach().double().numpy() for each in (features, y_true)])
    assert_allclose(xm.r2_shares(features, y_true).shares, expected, rtol=1e-7)


@pytest.mark.parametrize(("n_orders", "shown"), [(None, "8/8"), (10, "10/10")])
def test_a_progress_bar_on_request(capsys, n_orders, shown):
    xm.r2_shares(X, Y, n_orders=n_orders)
    assert capsys.readouterr().err == ""
    xm.r2_shares(X, Y, n_orders=n_orders, progress=True)
    assert shown in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"y_true": np.full(40, 0.1)}, ValueError, "no spread"),
        ({"y_true": X}, ValueError, "y_true has 3 columns"),
        ({"y_true": Y[:5]}, ValueError, r"X has shape \(40, 3\) and y_true \(5,\)"),
        ({"mask": np.zeros(40, bool)}, ValueError, "No sample counts"),
        ({"n_orders": 1}, ValueError, "n_orders is 1"),
        ({"X": pd.DataFrame({"city": ["Oslo"] * 40})}, TypeError, "X must hold real numbers"),
        ({"X": dask.array.asarray(X)}, TypeError, "Compute the arrays first"),
    ],
)
def test_bad_input_is_named(keywords, error, message):
    with pytest.raises(error, match=message):
        xm.r2_shares(**{"X": X, "y_true": Y} | keywords)


def test_it_refuses_to_be_traced():
    with pytest.raises(TypeError, match="has to read the values"):
        jax.jit(lambda y: xm.r2_shares(X, y).shares)(Y)

"""What is particular to R² and its relatives."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xpmetrics as xm
from tests.support.catalogue import ROWS, noisy
from tests.support.exact import Exact

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

Y, P = noisy((12, 3), offset=1e4)
with_baseline = partial(xm.evaluate, [xm.r2_score, xm.sum_of_squares], multioutput="raw_values")


def test_the_headline_example(backend):
    y_true, y_pred = [3, -0.5, 2, 7], [2.5, 0.0, 2, 8]
    assert round(xm.r2_score(y_true, y_pred), 6) == 0.948608
    assert round(float(backend(xm.r2_score, y_true, y_pred)), 6) == 0.948608


@pytest.mark.parametrize("weight", [None, np.array([0, 0.3, 7, 1e-3, 0.1, 0.7, 11], np.float32)])
def test_a_constant_target_is_detected_exactly(backend, weight):
    y_true = np.full((7, 2), 0.1)
    y_pred = y_true.copy()
    y_pred[-1, 1] = 0.2
    if weight is not None:
        y_true[0] = 1e9
    metrics = {
        (function.__name__, finite): partial(function, force_finite=finite)
        for function in (xm.r2_score, xm.explained_variance_score)
        for finite in (True, False)
    }
    both = partial(xm.evaluate, metrics, multioutput="raw_values")
    for (_, finite), found in backend(both, y_true, y_pred, sample_weight=weight).items():
        assert_array_equal(found, [1, 0] if finite else [np.nan, -np.inf])


def test_one_last_digit_makes_a_target_vary(backend):
    y_true = np.full(5000, 0.1, np.float32)
    y_pred = y_true.copy()
    y_true[0] = np.nextafter(y_true[0], 1)
    assert backend(xm.r2_score, y_true, y_pred) == pytest.approx(-1 / 4999, abs=1e-5)


def test_one_sample_has_an_r2_only_against_a_baseline(backend):
    assert np.isnan(backend(xm.r2_score, [3.0], [2.0]))
    assert backend(xm.r2_score, [3.0], [2.0], baseline=1) == 0.75


@pytest.mark.parametrize(
    "baseline",
    [0, Y[:5].mean(0), Y[:5].mean(0, keepdims=True, dtype=float).tolist(), np.roll(Y, 1, axis=0)],
    ids=["zero", "per-output", "list", "forecast"],
)
def test_a_baseline_replaces_the_mean(backend, baseline):
    found = backend(with_baseline, Y, P, baseline=baseline)
    baselines = np.broadcast_to(baseline, Y.shape)
    for i in range(3):
        exact = Exact(Y[:, i], P[:, i], baseline=baselines[:, i])
        for name, values in found.items():
            ROWS[name].check(np.asarray(values)[..., i], ROWS[name].exact(exact), np.float32)


def test_a_target_equal_to_its_baseline_is_the_constant_case(backend):
    y_pred = np.stack([Y[:, 0], P[:, 1], P[:, 2]], axis=1)
    assert_array_equal(backend(with_baseline, Y, y_pred, baseline=Y)["r2_score"], [1, 0, 0])


@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_a_baseline_that_is_not_finite_gives_no_score(backend, junk):
    baseline = np.roll(Y, 1, axis=0)
    baseline[0, 1] = junk
    found = backend(with_baseline, Y, P, baseline=baseline)["r2_score"]
    assert_array_equal(np.isnan(found), [False, True, False])


def test_variance_weighting_pools_the_sums_of_outputs_with_different_counts(backend):
    mask = np.arange(36).reshape(12, 3) % 5 > 0
    exacts = list(map(Exact, Y.T, P.T, mask.T))
    expected = 1 - sum(e.residual for e in exacts) / sum(e.total for e in exacts)
    found = backend(xm.r2_score, Y, P, mask=mask, axis=0, multioutput="variance_weighted")
    assert_allclose(found, float(expected), atol=1e-5)

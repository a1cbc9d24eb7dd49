"""The R² family against scikit-learn, statsmodels and NIST's certified regressions."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import sklearn.metrics
import statsmodels.api as sm
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.catalogue import CATALOGUE, ROWS, noisy, tolerance

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

NIST = Path(__file__).parents[3] / "shared" / "data" / "nist" / "cases.json"
SHARED_WITH_SKLEARN = [row for row in CATALOGUE if hasattr(sklearn.metrics, row.name)]


@pytest.mark.parametrize(
    "multioutput", ["uniform_average", "raw_values", "variance_weighted", [0.2, 3, 1]], ids=str
)
def test_scikit_learn(backend, multioutput):
    y_true, y_pred = (backend.narrowed(a) for a in noisy((12, 3), np.float64))
    y_true[:, 2] = 4
    weight = np.arange(12, dtype=y_true.dtype)
    rows = [r for r in SHARED_WITH_SKLEARN if r.uses_spread or multioutput != "variance_weighted"]
    keywords = {"sample_weight": weight, "multioutput": multioutput}
    found = backend(partial(xm.evaluate, [row.name for row in rows]), y_true, y_pred, **keywords)
    for row in rows:
        theirs = getattr(sklearn.metrics, row.name)
        expected = theirs(y_true.astype(float), y_pred.astype(float), **keywords)
        row.check(found[row.name], expected, y_true.dtype)


@pytest.mark.parametrize("name", ["r2_score", "explained_variance_score"])
@pytest.mark.parametrize("force_finite", [True, False])
@pytest.mark.parametrize("multioutput", ["raw_values", "variance_weighted"])
@pytest.mark.parametrize("y_true", [[[1, 2], [1, 2]], [[1, 2], [1, 3]], [[1, 5], [1, 5]]])
def test_scikit_learn_on_constant_targets(name, force_finite, multioutput, y_true):
    keywords = {"force_finite": force_finite, "multioutput": multioutput}
    with np.errstate(all="ignore"):
        expected = getattr(sklearn.metrics, name)(y_true, [[1, 2], [1, 4]], **keywords)
    assert_allclose(getattr(xm, name)(y_true, [[1, 2], [1, 4]], **keywords), expected, rtol=1e-12)


def fit_statistics(y_true, y_pred, n_predictors, intercept, **keywords):
    baseline = None if intercept else 0
    metrics = {
        "r2": partial(xm.r2_score, baseline=baseline),
        "adjusted": partial(xm.adjusted_r2_score, n_predictors=n_predictors, intercept=intercept),
        "sums": partial(xm.sum_of_squares, baseline=baseline),
    }
    return xm.evaluate(metrics, y_true, y_pred, **keywords)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_statsmodels(backend, intercept, weighted):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 3))
    y_true = features @ [1, -2, 0.5] + 3 + rng.normal(size=40)
    weight = rng.uniform(0.1, 3, 40) if weighted else None
    design = sm.add_constant(features) if intercept else features
    fit = (sm.WLS(y_true, design, weight) if weighted else sm.OLS(y_true, design)).fit()
    found = backend(
        fit_statistics,
        y_true,
        fit.fittedvalues,
        n_predictors=3,
        intercept=intercept,
        sample_weight=weight,
    )
    limit = tolerance(backend.narrowed(y_true).dtype)
    total = fit.centered_tss if intercept else fit.uncentered_tss
    assert_allclose(
        [found["r2"], found["adjusted"]], [fit.rsquared, fit.rsquared_adj], atol=limit, rtol=0
    )
    assert_allclose(found["sums"], [total, fit.ess, fit.ssr, 0], atol=limit * total, rtol=0)


def test_nist(backend):
    if not NIST.exists():
        pytest.skip(f"NIST's reference data is not at {NIST}")
    if not backend.has_float64:
        pytest.skip("the reference values are for float64 data")
    cases = json.loads(NIST.read_text())
    assert len(cases) == 11
    for case in cases:
        options = {name: case[name] for name in ("n_predictors", "intercept")}
        found = backend(fit_statistics, np.float64(case["y_true"]), case["y_pred"], **options)
        sums, attainable = found["sums"], case["attainable"]
        ROWS["r2_score"].check(found["r2"], attainable["r2"], np.float64)
        assert_allclose(sums.residual, attainable["ss_residual"], rtol=1e-12)
        assert_allclose(sums.regression, attainable["ss_regression"], rtol=1e-12)
        ROWS["r2_score"].check(found["r2"], case["certified"]["r2"], np.float64)

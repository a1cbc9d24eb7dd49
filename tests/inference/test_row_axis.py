"""Rows lie along the first axis that `axis` names."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import xpmetrics as xm
from tests.support.catalogue import noisy

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

SITES, TIMES = 7, 24
Y, P = noisy((SITES, TIMES))
OTHER = Y + noisy((SITES, TIMES), seed=1)[0]
DAYS = np.arange(TIMES) // 3
FEW = {"n_resamples": 100, "rng": 0}
mae = partial(xm.bootstrap, xm.mean_absolute_error, **FEW)


@pytest.mark.parametrize(("axis", "drawn"), [((1, 0), 1), ((-1, -2), 1), ((0, 1), 0), (None, 0)])
def test_bootstrap_draws_along_the_first_named_axis(backend, axis, drawn):
    errors = abs(Y - P).mean(axis=1 - drawn)
    rng = np.random.default_rng(0)
    rng.integers(2**63)  # seeds the jackknife
    means = errors[rng.integers(len(errors), size=(100, len(errors)))].mean(axis=1)
    assert_allclose(backend(mae, Y, P, axis=axis).standard_error, means.std(ddof=1), rtol=1e-5)


@pytest.mark.parametrize("units", [{}, {"clusters": DAYS}, {"block_size": 2}])
def test_naming_an_axis_first_equals_transposing(units):
    weight = np.arange(Y.size).reshape(Y.shape) % 3 * (np.arange(TIMES) != 4)
    for function, data in [(xm.bootstrap, (Y, P)), (xm.compare, (Y, P, OTHER))]:
        run = partial(function, xm.r2_score, **units, **FEW)
        expected = run(*[a.T for a in data], axis=(0, 1), sample_weight=weight.T)
        assert run(*data, axis=(1, 0), sample_weight=weight) == pytest.approx(expected)


def test_a_negative_axis_does_not_count_the_members():
    members = np.stack([P, OTHER], axis=-1)
    run = partial(xm.bootstrap, xm.crps_ensemble, **FEW)
    expected = run(Y.T, members.swapaxes(0, 1), axis=(0, 1))
    assert run(Y, members, axis=(-1, 0)) == pytest.approx(expected)


@pytest.mark.parametrize("axis", [(1, 0), -1])
def test_labelled_clusters_are_checked_against_that_axis(axis):
    hours = [f"hour {i}" for i in range(TIMES)]
    days, expected = pd.Series(DAYS, hours), mae(Y, P, axis=axis, clusters=DAYS)
    frame = partial(pd.DataFrame, columns=hours)
    cube = partial(xarray.DataArray, dims=("site", "time"), coords={"time": hours})
    for data in [(frame(Y), P), (Y, frame(P)), (cube(Y), cube(P))]:
        assert mae(*data, axis=axis, clusters=days) == pytest.approx(expected)
        with pytest.raises(ValueError, match="and clusters have"):
            mae(*data, axis=axis, clusters=days[::-1])


def test_clusters_of_the_other_axis_are_refused():
    with pytest.raises(ValueError, match=r"\(axis 1\) has 24 rows"):
        mae(Y, P, axis=(1, 0), clusters=np.arange(SITES))
    square = xarray.DataArray(Y[:, :SITES], dims=("site", "time"))
    with pytest.raises(ValueError, match="dimension names"):
        mae(square, square, axis=(1, 0), clusters=xarray.DataArray(np.arange(SITES), dims="site"))


def images(count=12, seed=0):
    rng = np.random.default_rng(seed)
    y_true = rng.normal(size=(count, 3, 4))
    errors = rng.normal(size=(2, count, 3, 4)) * rng.uniform(0.1, 1, (2, count, 1, 1))
    return np.float32([y_true, *(y_true + errors)])


def test_images_that_are_scored_one_by_one_are_drawn_whole(backend):
    y_true, a, b = images()
    mask = np.arange(12)[:, None, None] > 0
    each = np.float64(
        [[r2_score(y.ravel(), p.ravel()) for y, p in zip(y_true, m, strict=True)] for m in (a, b)]
    )[:, 1:]
    options = {"n_resamples": 100, "rng": 0, "method": "percentile"}
    by_image = {"axis": (1, 2), "batch_axis": 0, **options}
    found = backend(partial(xm.bootstrap, xm.r2_score, **by_image), y_true, a, mask=mask)
    assert_allclose(found, xm.bootstrap(xm.mean_error, np.zeros(11), each[0], **options), 1e-5)
    if backend.is_host:
        found = xm.compare(xm.r2_score, y_true, a, b, mask=mask, **by_image)
        assert_allclose(found, xm.compare(xm.mean_error, np.zeros(11), *each, **options), 1e-5)


def test_an_average_over_images_must_say_what_is_drawn():
    y_true, a, b = images()
    with pytest.raises(ValueError, match="batch_axis=0 to draw those rows"):
        xm.bootstrap(xm.r2_score, y_true, a, axis=(1, 2))
    with pytest.raises(ValueError, match="batch_axis=0 to draw those rows"):
        xm.compare(xm.r2_score, y_true, a, b, axis=(-2, -1))
    resample = partial(xm.bootstrap, xm.r2_score, y_true.T, a.T, rng=0, n_resamples=99)
    assert resample(axis=(1, 2), batch_axis=2) == resample(axis=(2, 1), clusters=range(12))
    with pytest.raises(ValueError, match="plain average"):
        resample(axis=(1, 2), batch_axis=0, multioutput="variance_weighted")
    b[0, 0, 0] = np.nan
    by_image = partial(xm.compare, xm.r2_score, y_true, a, b, axis=(1, 2), batch_axis=0)
    assert np.isnan(by_image()).all()


@pytest.mark.parametrize("nan_policy", ["propagate", "omit_target", "omit"])
def test_images_are_compared_on_the_pixels_that_both_models_have(nan_policy):
    y_true, a, b = images()
    is_gap = abs(b - y_true) > np.quantile(abs(b - y_true), 0.8)
    with_gaps = np.where(is_gap, np.nan, b)
    with_gaps = with_gaps if nan_policy == "omit" else np.ma.masked_invalid(with_gaps)
    by_image = partial(xm.compare, "mae", y_true, axis=(1, 2), batch_axis=0, nan_policy=nan_policy)
    differences = np.ma.masked_array(abs(a - y_true) - abs(b - y_true), is_gap)
    expected = differences.mean(axis=(1, 2)).mean()
    assert by_image(a, with_gaps, **FEW).estimate == pytest.approx(expected, rel=1e-5)
    assert by_image(with_gaps, a, **FEW).estimate == pytest.approx(-expected, rel=1e-5)
    assert by_image(b, with_gaps, **FEW).p_value == 1

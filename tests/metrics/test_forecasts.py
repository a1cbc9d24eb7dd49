"""Quantile and ensemble scores against other libraries, and scores with a last axis."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scores.probability
import scoringrules
import torch
import utilsforecast.losses
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_pinball_loss

import xpmetrics as xm
from tests.support.catalogue import noisy

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

LEVELS = [0.1, 0.25, 0.5, 0.75, 0.9]
RAW = {"multioutput": "raw_values"}
# Rounded, so that members tie with the truth. Read as quantiles, they cross.
Y = noisy((40, 2), np.float32, offset=3)[0].round()
P = np.float32(Y[..., None] + np.random.default_rng(1).normal(size=(40, 2, 5)).round())
WEIGHT = np.float32(np.arange(40) % 4)
WITH_LAST_AXIS = {
    "coverage": partial(xm.quantile_coverage, levels=LEVELS),
    "ranks": partial(xm.rank_histogram, n_members=5),
}


def expected_vectors(y, p):
    ranks = scores.probability.rank_histogram(
        xr.DataArray(p, dims=["row", "output", "member"]),
        xr.DataArray(y, dims=["row", "output"]),
        "member",
        preserve_dims="output",
    )
    return {"coverage": (y[..., None] <= p).mean(0), "ranks": ranks.transpose("output", ...)}


def assert_vectors(found, expected):
    for key in WITH_LAST_AXIS:
        assert np.shape(found[key]) == np.shape(expected[key])
        assert_allclose(found[key], expected[key], rtol=1e-6)


def test_quantile_losses_agree_with_utilsforecast_and_scikit_learn():
    y, p, history = np.float64(Y[:, 0]), np.float64(P[:, 0]), np.float64(Y[:, 1])
    columns = {"model": [f"q{level}" for level in LEVELS]}
    frame = pd.DataFrame(p, columns=columns["model"]).assign(unique_id=0, y=y)
    train = pd.DataFrame({"unique_id": 0, "ds": range(40), "y": history})
    loss = utilsforecast.losses.mqloss(frame, columns, np.array(LEVELS)).model.item()
    scaled = utilsforecast.losses.scaled_mqloss(frame, columns, np.array(LEVELS), 4, train)
    pinball = [mean_pinball_loss(y, p[:, i], alpha=level) for i, level in enumerate(LEVELS)]
    assert_allclose(xm.mean_quantile_loss(y, p, levels=LEVELS), [loss, np.mean(pinball)])
    found = xm.scaled_quantile_loss(y, p, levels=LEVELS, y_train=history, season_length=4)
    assert_allclose(found, scaled.model.item(), rtol=1e-12)
    assert_allclose(xm.weighted_quantile_loss(y, p, levels=LEVELS), 2 * loss / abs(y).mean())


def test_the_weighted_quantile_loss_agrees_with_gluonts():
    y = np.array([[3.0, -1, 4], [1, 5, 9]])
    p = y[::-1, :, None] + [-2, 0, 1.5]
    found = xm.weighted_quantile_loss(y, p, levels=[0.1, 0.5, 0.9], axis=None)
    assert_allclose(found, 0.8869565217391305, rtol=1e-12)  # MeanWeightedSumQuantileLoss of 0.17.0


def test_the_weighted_interval_score_adds_up_the_scores_of_its_intervals(backend):
    y, p = np.float64(Y[:, 0]), np.float64(np.sort(P[:, 0]))
    total = abs(y - p[:, 2]).mean() / 2
    for i, level in enumerate(LEVELS[:2]):
        ends = map(xr.DataArray, (p[:, i], p[:, -1 - i], y))
        total += level * scores.continuous.interval_score(*ends, 1 - 2 * level).total.item()
    found = backend(partial(xm.weighted_interval_score, levels=LEVELS), Y[:, 0], np.sort(P[:, 0]))
    assert_allclose(found, total / 2.5, rtol=1e-6)


def test_the_weighted_interval_score_agrees_with_scoringrules():
    y, p = np.float64(Y[:, 0]), np.float64(np.sort(P[:, 0]))
    found = xm.weighted_interval_score(y, p, levels=LEVELS)
    assert_allclose(found, scoringrules.crps_quantile(y, p, np.array(LEVELS)).mean(), rtol=1e-12)
    # Without Numba, version 0.12 adds the median itself where its absolute error belongs. The two
    # are equal once the truth is moved to 0 and each median is mirrored above it.
    moved = np.sort((p - y[:, None]) * np.where(p[:, 2] < y, -1, 1)[:, None])
    intervals = moved[:, :2], moved[:, :2:-1], 2 * np.array(LEVELS[:2])
    expected = scoringrules.weighted_interval_score(np.zeros(40), moved[:, 2], *intervals)
    assert_allclose(found, expected.mean(), rtol=1e-12)


def test_scores_with_a_last_axis_per_output_averaged_and_weighted(backend):
    score = partial(xm.evaluate, WITH_LAST_AXIS)
    expected = expected_vectors(Y.repeat(np.int64(WEIGHT), 0), P.repeat(np.int64(WEIGHT), 0))
    assert_vectors(backend(score, Y, P, sample_weight=WEIGHT, **RAW), expected)
    expected = {key: each.mean(axis=0) for key, each in expected_vectors(Y, P).items()}
    assert_vectors(backend(score, Y, P), expected)


def test_scores_with_a_last_axis_by_group():
    found = xm.evaluate(WITH_LAST_AXIS, Y, P, groups=np.arange(40) % 2, **RAW)
    for group in (0, 1):
        own = {key: each[group] for key, each in found.items()}
        assert_vectors(own, expected_vectors(Y[group::2], P[group::2]))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("by_rows", [False, True])
def test_scores_with_a_last_axis_stream(convert, by_rows):
    axes = {"axis": 1, "batch_axis": 0} if by_rows else {}
    stream, restored = (xm.Accumulator(WITH_LAST_AXIS, **axes, **RAW) for _ in range(2))
    for rows in np.array_split(np.arange(40), 3):
        stream.update(convert(Y[rows]), convert(P[rows]))
    restored.load_state_dict(json.loads(json.dumps(stream.state_dict())))
    expected = expected_vectors(Y.T, P.swapaxes(0, 1)) if by_rows else expected_vectors(Y, P)
    assert_vectors(stream.compute(), expected)
    assert_vectors(restored.compute(), expected)


def test_scores_with_a_last_axis_in_a_metric_set_and_flattened():
    metrics = xm.MetricSet(WITH_LAST_AXIS, **RAW)
    found = metrics.compute(metrics.update(metrics.init(Y), Y, P))
    assert_vectors(found, expected_vectors(Y, P))
    flat = xm.flatten_scores(found, output_names=["a", "b"])
    assert (len(flat), flat["ranks_b_5"]) == (22, found["ranks"][1, 5])


def test_scores_with_a_last_axis_have_intervals():
    found = xm.bootstrap(WITH_LAST_AXIS["coverage"], Y[:, 0], P[:, 0], rng=0)
    shares = (Y[:, :1] <= P[:, 0]).mean(0)
    assert_allclose(found.estimate, shares, rtol=1e-6)
    assert_allclose(found.standard_error, np.sqrt(shares * (1 - shares) / 40), rtol=0.1)


@pytest.mark.parametrize("key", WITH_LAST_AXIS)
def test_a_nan_spoils_all_of_the_last_axis_of_its_output(key):
    y_pred = P.copy()
    y_pred[3, 1, 2] = np.nan
    assert_array_equal(np.isnan(WITH_LAST_AXIS[key](Y, y_pred, **RAW)).mean(axis=1), [0, 1])


def test_omit_leaves_out_a_nan_member_and_keeps_its_sample(backend):
    y, p = Y[:, 0], P[:, 0].copy()
    p[::2, 1], p[7] = np.nan, np.nan
    metrics = ["crps_ensemble", "spread_skill_ratio", "rank_histogram"]
    found = backend(partial(xm.evaluate, metrics, nan_policy="omit"), y, p)
    y, p = np.float64(np.delete(y, 7)), np.float64(np.delete(p, 7, axis=0))
    crps = scores.probability.crps_for_ensemble(xr.DataArray(p), xr.DataArray(y), "dim_1")
    m = np.isfinite(p).sum(axis=1)
    variance = (np.nanvar(p, axis=1, ddof=1) * (m + 1) / m).mean()
    ratio = np.sqrt(variance / ((y - np.nanmean(p, axis=1)) ** 2).mean())
    assert_allclose([found[name] for name in metrics[:2]], [crps, ratio], rtol=1e-6)
    assert_allclose(found["rank_histogram"].sum(), 1, rtol=1e-6)


def test_a_sample_with_fewer_members_is_stretched_over_all_ranks():
    found = xm.rank_histogram([0], [[1, np.nan]], nan_policy="omit")
    assert_allclose(found, [2 / 3, 1 / 3, 0])


@pytest.mark.parametrize(
    "metric",
    [
        xm.spread_skill_ratio,
        partial(xm.crps_ensemble, nan_policy="omit"),
        partial(xm.weighted_quantile_loss, levels=LEVELS),
    ],
)
def test_gradients_agree_with_differences(metric):
    p = torch.randn(6, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(partial(metric, torch.arange(6.0)), p.requires_grad_())


@pytest.mark.parametrize("convert", [tuple, np.array, np.float32, torch.tensor, pd.Series])
def test_levels_may_come_in_any_container(convert):
    expected = xm.weighted_interval_score(Y, P, levels=LEVELS)
    assert xm.weighted_interval_score(Y, P, levels=convert(LEVELS)) == expected


@pytest.mark.parametrize(
    ("levels", "error", "message"),
    [
        ([10, 25, 50, 75, 90], ValueError, r"levels\[0\]"),
        ([0.1, 0.5, 0.9], ValueError, "last axis of length 3"),
        ([0.1, 0.2, 0.5, 0.7, 0.9], ValueError, "symmetric"),
        (0.5, TypeError, "list of one or more numbers"),
    ],
)
def test_bad_levels_are_named(levels, error, message):
    with pytest.raises(error, match=message):
        xm.weighted_interval_score(Y, P, levels=levels)


def test_a_stream_of_ranks_asks_for_the_number_of_members():
    with pytest.raises(TypeError, match="n_members"):
        xm.Accumulator([xm.rank_histogram])

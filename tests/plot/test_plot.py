import dask.array
import jax.numpy as jnp
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.catalogue import noisy

Y, P = np.float32([0, 1, 2, 3]), np.float32([0, 1, 2, 4])


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()  # fails for text that is taken as bad mathematics


def texts(ax):
    return "\n".join(text.get_text() for text in ax.texts)


def bfloat16_with_gradient(values):
    return torch.tensor(values, requires_grad=True).bfloat16()[:, None]


@pytest.mark.parametrize(
    "asarray", [list, pd.Series, bfloat16_with_gradient, jnp.asarray, dask.array.asarray]
)
def test_predicted_against_actual(ax, asarray):
    assert xm.plot.predicted_vs_actual(asarray(Y), asarray(P), ax=ax) is ax
    assert_allclose(ax.collections[0].get_offsets(), np.column_stack([Y, P]))
    assert texts(ax) == "R² = 0.8\nRMSE = 0.5\nMAE = 0.25"
    assert ax.get_xlim() == ax.get_ylim()


def test_absent_samples_are_left_out_and_others_counted(ax):
    y_true, y_pred = np.append(Y, [9, 9, np.nan]), np.append(P, [0, 0, 0])
    selection = {"mask": np.arange(7) != 4, "sample_weight": [1, 1, 1, 3, 1, 0, 1]}
    xm.plot.predicted_vs_actual(y_true, y_pred, metrics=[xm.mean_error], ax=ax, **selection)
    assert len(ax.collections[0].get_offsets()) == 4
    assert texts(ax) == "Not shown: 1 not finite\nmean_error = 0.5"


def test_a_density_counts_every_point_and_is_not_flattened_by_one(ax):
    y_true, y_pred = noisy(300_000)
    y_pred[7] = 1e9
    xm.plot.predicted_vs_actual(y_true, y_pred, metrics=[], ax=ax)
    assert ax.collections[0].get_array().sum() == 299_999
    assert texts(ax) == "Not shown: 1 off the axes"
    assert ax.get_ylim()[1] < 10


@pytest.mark.parametrize("length", [30, 30_000])
def test_the_lines_follow_the_predictions_and_the_residuals(ax, length):
    x, y_true = noisy(length, np.float64)
    assert xm.plot.fit(x, y_true, 2 * x + 1, ax=ax) is ax
    along, line = ax.lines[0].get_data()
    assert_allclose(line, 2 * along + 1)
    assert len(along) >= 30
    assert (np.diff(along) > 0).all()
    assert xm.plot.residuals(3 * x, x, ax=ax) is ax
    along, line = ax.lines[-1].get_data()
    assert_allclose(line, 2 * along)


@pytest.mark.parametrize("length", [11, 12, 18, 25, 300, 30_000])
def test_the_trend_of_the_residuals_bends_with_a_parabola(ax, length):
    y_pred = np.linspace(-1, 1, length)
    along, line = xm.plot.residuals(y_pred + y_pred**2, y_pred, ax=ax).lines[-1].get_data()
    assert_allclose(line, along**2, atol=0.1)  # a tenth of its depth
    assert np.ptp(line) > 0.8


def test_the_trend_over_categories_joins_their_weighted_means(ax):
    errors, weight = np.tile([1, 5, 9], 10), np.tile([2, 1, 1], 10)
    x = np.arange(30) // 15
    xm.plot.residuals(errors * (1 + x), np.zeros(30), x=x, sample_weight=weight, ax=ax)
    assert_allclose(ax.lines[-1].get_data(), [[0, 1], [4, 8]])


@pytest.mark.parametrize("length", [1, 2, 3])
def test_the_lines_of_very_few_samples_pass_through_them(ax, length):
    y_true, y_pred = Y[:length] ** 2, Y[:length]
    xm.plot.residuals(y_true, y_pred, ax=ax)
    xm.plot.fit(y_pred, y_pred, y_true - y_pred, metrics=[], ax=ax)
    for line in ax.lines[-2:]:
        assert_allclose(line.get_data(), [y_pred, y_true - y_pred], atol=1e-15)


@pytest.mark.parametrize("length", [2000, 300_000])
def test_a_perfect_fit_to_a_sine_is_drawn_on_the_sine_with_every_cycle(ax, length):
    x = np.random.default_rng(0).uniform(0, 120 * np.pi, length)
    [line] = xm.plot.fit(x, np.sin(x), np.sin(x), metrics=[], ax=ax).lines
    along, height = line.get_data()
    assert line.get_linestyle() == "-"
    assert_allclose(height, np.sin(along))
    assert np.count_nonzero(np.diff(np.sign(height[abs(height) > 0.5]))) == 119


@pytest.mark.parametrize("x", [np.arange(400), pd.bdate_range("2020-01-01", periods=400)])
def test_a_series_keeps_its_shortest_season(ax, x):
    season = np.tile([1.0, 5.0], 200)
    [line] = xm.plot.fit(x, season + 1, season, ax=ax).lines
    assert line.get_linestyle() == "-"
    assert_allclose(line.get_ydata(), season)


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize(("length", "shown"), [(200, 200), (20_000, 2000)])
def test_predictions_from_other_features_too_are_dots(ax, decimals, length, shown):
    x, y_pred = noisy(length, np.float64)
    x = x.round(decimals)
    [dots] = xm.plot.fit(x, x, y_pred, metrics=[], ax=ax).lines
    assert dots.get_linestyle() == "None"
    assert len(set(zip(*dots.get_data(), strict=True)) & set(zip(x, y_pred, strict=True))) == shown


@pytest.mark.parametrize("asarray", [np.asarray, torch.tensor, jnp.asarray])
def test_calibration_is_coverage_against_the_sorted_levels(ax, asarray):
    quantiles, name = np.float32([[2.5, 0.5, 1]] * 4), r"$\undefined$"
    levels = asarray([0.875, 0.125, 0.5])
    assert xm.plot.calibration(asarray(Y), asarray(quantiles), levels=levels, ax=ax) is ax
    # Two outputs are pooled.
    y_true, y_pred = asarray(Y.reshape(2, 2)), asarray(quantiles.reshape(2, 2, 3))
    xm.plot.calibration(y_true, y_pred, levels=levels, mask=y_true < 3, label=name, ax=ax)
    diagonal, first, second = (line.get_data() for line in ax.lines)
    assert_allclose(diagonal, [[0, 1], [0, 1]])
    assert_allclose(first, [[0.125, 0.5, 0.875], [0.25, 0.5, 0.75]])
    assert_allclose(second[1], [1 / 3, 2 / 3, 1], rtol=1e-7)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [name]


@pytest.mark.parametrize("asarray", [np.asarray, bfloat16_with_gradient, dask.array.asarray])
def test_the_rank_histogram_has_a_bar_for_each_rank(ax, asarray):
    y_true, members = np.float32([0, 2, 3, 9, np.nan]), np.float32([[1, 3]] * 5)
    keywords = {"sample_weight": [4, 1, 2, 1, 1], "nan_policy": "omit"}
    assert xm.plot.rank_histogram(asarray(y_true), asarray(members), ax=ax, **keywords) is ax
    bars = [(bar.get_center()[0], bar.get_height()) for bar in ax.patches]
    assert_allclose(bars, [(1, 0.5), (2, 0.25), (3, 0.25)])
    assert_allclose(ax.lines[0].get_ydata(), 1 / 3)


def test_shares_are_drawn_from_the_largest_down(ax):
    names = ["same", r"$\undefined$", "same"]
    features = pd.DataFrame(
        np.eye(3).repeat(2, axis=0) * np.tile([[1], [-1]], (3, 1)), columns=names
    )
    assert xm.plot.scores(xm.r2_shares(features, features.to_numpy() @ [1, 3, 2]), ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == [names[1], "same", "same"]
    assert_allclose(ax.lines[0].get_xdata(), np.array([9, 4, 1]) / 14)
    assert ax.get_xlabel() == "Share of R²"


def test_scores_with_intervals_and_names_that_stay_text(ax):
    y_true, y_pred = noisy(30)
    interval = xm.bootstrap(xm.r2_score, torch.tensor(y_true), y_pred, rng=0)
    name = r"$\undefined$"
    assert xm.plot.scores({name: interval, 7: 0.5, "empty": np.nan}, label=name, ax=ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == [name, "7", "empty (nan)"]
    assert_allclose(ax.collections[0].get_segments()[0][:, 0], [interval.low, interval.high])
    assert_allclose(ax.lines[0].get_xdata(), [interval.estimate, 0.5, np.nan])
    named = pd.Series(Y, name=name)
    xm.plot.fit(named, named, P, metrics={name: xm.r2_score}, ax=ax)
    assert ax.get_xlabel() == name


def test_it_makes_its_own_axes_and_copes_with_constants():
    mpl.use("agg")
    ax = xm.plot.residuals(np.ones(6000), np.ones(6000))
    assert ax.collections[0].get_array().sum() == 6000
    mpl.pyplot.close(ax.figure)


@pytest.mark.parametrize("length", [300, 30_000])
def test_logarithmic_axes(ax, length):
    y_true = np.append(np.exp(3 * noisy(length, np.float64)[0]), -1)
    ax.set(xscale="log", yscale="log")
    xm.plot.predicted_vs_actual(y_true, y_true * 1.1, metrics=[], ax=ax)
    assert texts(ax) == "Not shown: 1 off the axes"
    assert 0 < ax.get_xlim()[0] < y_true[:-1].min()


def test_dates_as_the_feature(ax):
    days = pd.Series(pd.date_range("2020-03-01", periods=4, tz="UTC"))
    xm.plot.residuals(Y, P, x=days, ax=ax)
    xm.plot.fit(days.dt.tz_localize(None), Y, P, ax=ax)
    for dots in ax.collections:
        assert mpl.dates.num2date(dots.get_offsets()[:, 0]) == list(days)


def test_bad_input_is_named(ax):
    with pytest.raises(ValueError, match="choose a column"):
        xm.plot.residuals(np.eye(3), np.eye(3), ax=ax)
    with pytest.raises(ValueError, match="nothing to draw"):
        xm.plot.residuals(Y, P * np.nan, ax=ax)
    with pytest.raises(ValueError, match="sample_weight holds -1"):
        xm.plot.residuals(Y, P, sample_weight=-P, ax=ax)
    with pytest.raises(ValueError, match="holds several values"):
        xm.plot.scores(xm.evaluate(["r2_score"], Y, P, groups=list("aabb")), ax=ax)
    with pytest.raises(ValueError, match="pass nan_policy='omit'"):
        xm.plot.rank_histogram(Y * np.nan, np.eye(4), ax=ax)
    with pytest.raises(ValueError, match="last axis of length 1"):
        xm.plot.calibration(Y, np.eye(4), levels=[0.5], ax=ax)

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

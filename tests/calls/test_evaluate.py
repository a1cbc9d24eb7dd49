from functools import partial
from unittest import mock

import numpy as np
import pytest
import sklearn.metrics

import xpmetrics as xm
from tests.support.backends import without_kernels
from tests.support.catalogue import CATALOGUE, check_same, everything, noisy
from xpmetrics._engines.host.batch import HostBatch

Y, P = noisy((12, 3), np.float64)


def test_equals_separate_calls():
    separate = {row.name: row.function(Y, P) for row in CATALOGUE}
    check_same(everything(Y, P), separate, np.float64)


def test_keys_follow_the_metrics_in_order():
    metrics = ["mean_squared_error", partial(xm.r2_score, baseline=Y[0]), xm.mean_absolute_error]
    assert list(xm.evaluate(metrics, Y, P)) == [
        "mean_squared_error",
        "r2_score",
        "mean_absolute_error",
    ]


def test_shared_sums_are_computed_once():
    metrics = [xm.r2_score, xm.mean_squared_error, xm.root_mean_squared_error]
    counting = mock.patch.object(HostBatch, "_dot", autospec=True, side_effect=HostBatch._dot)
    with without_kernels(), counting as dot:
        xm.evaluate(metrics, [1.0, 2, 3], [1.0, 2, 4])
    assert dot.call_count == 2  # the squared errors, and the squares about the mean


def test_a_bound_multioutput_wins():
    metrics = {"own": partial(xm.r2_score, multioutput=[1, 0, 0]), "shared": xm.r2_score}
    found = xm.evaluate(metrics, Y, P, multioutput="raw_values")
    assert found["shared"].shape == (3,)
    assert found["own"] == found["shared"][0]


def test_each_baseline_serves_and_omits_for_its_own_metrics_only():
    y_true, y_pred = [1, 2, 4, 8], [3, 2, 5, 6]
    metrics = {
        "skill": xm.r2_score,
        "uncentred": partial(xm.r2_score, baseline=0),
        "held out": partial(xm.r2_score, baseline=2),
        "mse": xm.mean_squared_error,
    }
    found = xm.evaluate(metrics, y_true, y_pred, baseline=[np.nan, 1, 2, 4], nan_policy="omit")
    expected = {"skill": 1 - 5 / 21, "uncentred": 1 - 9 / 85, "held out": 1 - 9 / 41, "mse": 9 / 4}
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("metrics", "error", "message"),
    [
        ([], ValueError, "metrics is empty"),
        (xm.r2_score, TypeError, "Put it in a list"),
        ("r2_score", TypeError, "Put it in a list"),
        (["r3"], ValueError, "'r3', which is not a metric.*r2_score"),
        ([sklearn.metrics.r2_score], TypeError, "not a metric of xpmetrics"),
        ([xm.r2_score, "r2_score"], ValueError, "'r2_score' twice"),
        ({"group": xm.r2_score}, ValueError, "reserved"),
        ([partial(xm.r2_score, axis=0)], TypeError, "binds axis"),
        ([partial(xm.r2_score, Y)], TypeError, "binds data"),
        ([partial(xm.r2_score, squared=True)], TypeError, "squared"),
        ([xm.adjusted_r2_score], TypeError, "n_predictors.*partial"),
    ],
)
def test_bad_metrics_are_refused(metrics, error, message):
    with pytest.raises(error, match=message):
        xm.evaluate(metrics, Y, P)


def test_an_unused_baseline_is_refused():
    with pytest.raises(TypeError, match="none of the metrics"):
        xm.evaluate([xm.mean_squared_error], Y, P, baseline=0)


def test_automatic_axis_is_resolved_for_all_metrics_at_once():
    with pytest.raises(ValueError, match="axis must be given"):
        xm.evaluate([xm.mean_squared_error, xm.r2_score], *noisy((2, 3, 4)))

"""Missing labels, short names, and scores as a log takes them."""

from functools import partial

import jax
import numpy as np
import pytest
import torch

import xpmetrics as xm
from tests.support.catalogue import check_everything, everything, noisy

Y, P = noisy((12, 2), offset=1e4)
HAS_LABEL = np.arange(24).reshape(12, 2) % 5 > 0
SPARSE = np.where(HAS_LABEL, Y, np.nan)
OMIT = {"nan_policy": "omit_target"}


def test_a_missing_label_is_absent_whatever_its_prediction(backend):
    y_pred = np.where(HAS_LABEL, P, np.nan)
    found = backend(everything, SPARSE, y_pred, multioutput="raw_values", **OMIT)
    check_everything(found, Y, P, HAS_LABEL)


def test_a_nan_prediction_still_gives_nan(backend):
    y_pred = P.copy()
    y_pred[1, 0] = np.nan
    found = backend(xm.r2_score, SPARSE, y_pred, multioutput="raw_values", **OMIT)
    assert np.isnan(found).tolist() == [True, False]


def test_every_form_leaves_out_missing_labels():
    each = [np.abs(Y - P)[HAS_LABEL[:, i], i].mean() for i in range(2)]
    expected = pytest.approx(np.mean(each))
    assert xm.mean_absolute_error(SPARSE, P, **OMIT) == expected
    assert xm.evaluate(["mae"], SPARSE, P, groups=["a"] * 12, **OMIT)["mae"][0] == expected
    accumulator = xm.Accumulator(["mae", xm.median_absolute_error], **OMIT)
    accumulator.update(SPARSE, P)
    assert accumulator.compute()["mae"] == expected
    masked = {"mask": HAS_LABEL, "axis": 0, "rng": 0, "n_resamples": 99}
    assert xm.bootstrap("mae", SPARSE, P, rng=0, n_resamples=99, **OMIT) == pytest.approx(
        xm.bootstrap("mae", Y, P, **masked)
    )
    history = [0, 2, np.nan, 9, 5]
    assert xm.mean_absolute_scaled_error([1, np.nan], [4, 0], y_train=history, **OMIT) == 1


def test_a_missing_label_gives_no_gradient():
    y_pred = torch.tensor(P, requires_grad=True)
    xm.mean_squared_error(torch.tensor(SPARSE), y_pred, **OMIT).backward()
    expected = np.where(HAS_LABEL, (P - Y) / HAS_LABEL.sum(axis=0), 0)
    np.testing.assert_allclose(y_pred.grad, expected, rtol=1e-6)


def test_short_names_are_the_keys():
    found = xm.evaluate(["r2", "rmse", "mse", "mae", "mape"], [1, 2, 4, 5], [1, 2, 4, 3])
    assert found == {"r2": 0.6, "rmse": 1.0, "mse": 1.0, "mae": 0.5, "mape": 0.1}


def test_keys_name_the_field_the_group_and_the_output():
    metrics = {"mae": "mae", "all": partial(xm.max_error, multioutput="pooled")}
    y_true, y_pred = [[0, 0], [0, 0]], [[1, 2], [3, 4]]
    scores = xm.evaluate(metrics, y_true, y_pred, groups=["b", "a"], multioutput="raw_values")
    assert xm.flatten_scores(scores, output_names=["x", 7], prefix="val/") == {
        **{"val/mae_a_x": 3, "val/mae_a_7": 4, "val/mae_b_x": 1, "val/mae_b_7": 2},
        **{"val/all_a": 4, "val/all_b": 2},
    }
    flat = xm.flatten_scores({"ss": xm.sum_of_squares(y_true, y_pred)})
    assert (flat["ss_residual_0"], flat["ss_residual_1"], len(flat)) == (10, 20, 8)


def test_group_names_follow_the_codes():
    scores = xm.evaluate(["mae"], [0, 0], [1, 9], groups=[2, 0])
    assert xm.flatten_scores(scores, group_names=["a", "b", "c"]) == {"mae_a": 9, "mae_c": 1}


def test_no_value_is_read():
    def logged(y_true, y_pred, codes):
        options = {"groups": codes, "num_groups": 2, "multioutput": "raw_values"}
        scores = xm.evaluate(["mae"], y_true, y_pred, **options)
        return xm.flatten_scores(scores, output_names=["x", "y"], group_names=["a", "b"])

    data = Y, P, np.arange(12) % 2
    on_meta = logged(*[torch.tensor(a, device="meta") for a in data])
    assert {(score.shape, score.is_meta) for score in on_meta.values()} == {((), True)}
    assert jax.jit(logged)(*data)["mae_b_x"] == pytest.approx(np.abs(Y - P)[1::2, 0].mean())


@pytest.mark.parametrize(
    ("scores", "names", "message"),
    [
        ({"a": np.ones(3)}, {"output_names": ["x", "y"]}, "2 names, but a has 3 outputs"),
        ({"a": np.ones(2)}, {"output_names": ["x", "x"]}, "logged as 'a_x'"),
        ({"a": np.ones(2), "a_0": 1.0}, {}, "logged as 'a_0'"),
        ({"a": 1.0}, {"output_names": ["x"]}, "raw_values"),
        ({"a": np.ones(2)}, {"output_names": "xy"}, "list of names"),
        ({"a": np.ones(2)}, {"group_names": ["x", "y"]}, "no key 'group'"),
        ({"group": np.array(["y", "x"]), "a": np.ones(2)}, {"group_names": ["x", "y"]}, "codes"),
        (np.ones(2), {}, "must be a dict"),
    ],
)
def test_names_that_do_not_fit_are_refused(scores, names, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xm.flatten_scores(scores, **names)

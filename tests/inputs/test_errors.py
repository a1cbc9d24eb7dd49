"""Bad input gets an error that names the argument, what was found and what to do."""

import re
from ast import literal_eval
from functools import partial

import array_api_strict
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
import xarray

import xpmetrics as xm

VECTOR, TABLE, CUBE = np.ones(4), np.ones((4, 3)), np.ones((4, 3, 2))


@pytest.mark.parametrize(
    ("y_true", "y_pred", "keywords", "message"),
    [
        (VECTOR, np.ones(5), {}, r"y_true has shape \(4,\) but y_pred has shape \(5,\)"),
        (TABLE, np.ones((4, 1)), {}, "never broadcast"),
        (VECTOR, np.ones((1, 4)), {}, "never broadcast"),
        (VECTOR[:0], VECTOR[:0], {}, "y_true is empty"),
        (TABLE[:, :0], TABLE[:, :0], {}, "y_true is empty"),
        (VECTOR, 1.0, {}, "y_pred is a single number"),
        (CUBE, CUBE, {}, r"axis=\(0, 1\) to score each channel.*axis=None"),
        (TABLE, TABLE, {"mask": TABLE}, "mask has the data's full shape.*axis=0.*axis=None"),
        (TABLE, TABLE, {"sample_weight": TABLE}, "sample_weight has the data's full shape"),
        (TABLE, TABLE, {"sample_weight": np.ones(3)}, r"sample_weight has shape \(3,\)"),
        (TABLE, TABLE, {"mask": VECTOR, "axis": 1}, r"leading axes.*sample axes are \(1,\)"),
        (TABLE, TABLE, {"axis": 2}, "does not fit data with 2"),
        (TABLE, TABLE, {"axis": (0, -2)}, "different axes"),
        (TABLE, TABLE, {"axis": ()}, "one or more"),
        (TABLE, TABLE, {"multioutput": "mean"}, "multioutput='mean' is not known"),
        (TABLE, TABLE, {"multioutput": np.ones(2)}, "one weight per output"),
        (TABLE, TABLE, {"nan_policy": "drop"}, "nan_policy='drop' is not known"),
        (TABLE, TABLE, {"baseline": 1.5}, "baseline is a single number"),
        (TABLE, TABLE, {"baseline": VECTOR}, r"baseline has shape \(4,\).*\(3,\)"),
    ],
)
def test_shapes_and_options(backend, y_true, y_pred, keywords, message):
    with pytest.raises(ValueError, match=message):
        backend(xm.r2_score, y_true, y_pred, **keywords)


def test_complex_numbers(backend):
    with pytest.raises(TypeError, match=r"y_pred must hold real numbers.*complex"):
        backend(xm.r2_score, VECTOR, VECTOR.astype(np.complex64))


@pytest.mark.parametrize(
    ("y_pred", "error", "message"),
    [
        (["1", "2"], TypeError, "y_pred must hold real numbers, but holds text"),
        (np.array([1, "2"], object), TypeError, r"holds text \('2'\)"),
        (np.array([1, 2j], object), TypeError, "holds a complex"),
        (np.array(["2020", "2021"], "datetime64"), TypeError, "holds dates"),
        ([[1, 2], [3]], ValueError, "y_pred cannot be read as one array"),
        ([torch.ones((), requires_grad=True)] * 2, ValueError, "join a list of tensors"),
        ([torch.ones(1)] * 2, ValueError, "y_pred is a list of tensors, which may be batches"),
        (None, TypeError, "y_pred must be a dense array.*NoneType"),
        ((i for i in range(2)), TypeError, "generator"),
        (scipy.sparse.eye_array(2), TypeError, "y_pred must be a dense array"),
        (torch.ones(2).to_sparse(), TypeError, "y_pred is a sparse"),
    ],
)
def test_things_that_are_not_arrays_of_real_numbers(y_pred, error, message):
    with pytest.raises(error, match=message):
        xm.r2_score([1, 2], y_pred)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"n_predictors": 1.5}, TypeError, "n_predictors must be an int, but is 1.5"),
        ({"n_predictors": True}, TypeError, "n_predictors must be an int"),
        ({"n_predictors": -1}, ValueError, "n_predictors is -1"),
        ({"intercept": "no"}, TypeError, "intercept must be True or False"),
        ({"force_finite": None}, TypeError, "force_finite must be True or False"),
        ({"axis": "all"}, TypeError, "axis must be an int"),
        ({"axis": 0.0}, TypeError, "axis must be an int"),
        ({"weights": VECTOR}, TypeError, "unexpected keyword"),
    ],
)
def test_options_of_the_wrong_kind(keywords, error, message):
    with pytest.raises(error, match=message):
        xm.adjusted_r2_score(VECTOR, VECTOR, **{"n_predictors": 1, **keywords})


@pytest.mark.parametrize(
    ("call", "keywords", "advice"),
    [
        (xm.r2_score, {"dim": "time"}, "'dim'. Did you mean 'axis'"),
        (xm.huber_loss, {"detla": 2}, "Did you mean 'delta'"),
        (xm.adjusted_r2_score, {}, "is missing the keyword 'n_predictors'"),
        (partial(xm.evaluate, ["r2"]), {"weights": VECTOR}, "Did you mean 'sample_weight'"),
        (partial(xm.evaluate, ["r2"]), {"delta": 2}, "use it here. Leave it out"),
        (partial(xm.evaluate, ["huber_loss"]), {"delta": 2}, "Bind it to its metric"),
        (partial(xm.evaluate, [np.mean]), {}, "from numpy, which is not a metric"),
        (partial(xm.bootstrap, "r2"), {"random_state": 0}, "Did you mean 'rng'"),
        (partial(xm.bootstrap, "r2"), {"rng": torch.Generator()}, "rng must be an int"),
        (partial(xm.bootstrap, ["r2"]), {}, "One metric is needed here"),
        (xm.Accumulator(["r2"]).update, {"nan_policy": "omit"}, "give it to the Accumulator"),
        (xm.Accumulator(["r2"], num_groups=2).update, {"groups": [*"abab"]}, "codes from 0"),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, xarray.DataArray])
def test_a_mistaken_keyword_is_told_where_it_belongs(container, call, keywords, advice):
    with pytest.raises(TypeError, match=advice):
        call(container(VECTOR), container(VECTOR), **keywords)


def test_the_advice_for_other_labels_and_for_time_spans_works():
    spans = pd.Series(pd.to_timedelta([1, 2, 4], "s"), [*"abc"])
    with pytest.raises(TypeError, match=r"\.dt\.total_seconds\(\)"):
        xm.mean_absolute_error(spans, spans)
    seconds = spans.dt.total_seconds()
    with pytest.raises(ValueError, match="`align` with join='inner'"):
        xm.mean_absolute_error(seconds[:-1], 2 * seconds[1:])
    assert xm.mean_absolute_error(*seconds[:-1].align(2 * seconds[1:], join="inner")) == 2


def test_a_history_without_the_outputs_axis_is_not_called_too_short():
    with pytest.raises(ValueError, match=r"steps on axis 1.*a series for each output"):
        xm.mean_absolute_scaled_error(TABLE, TABLE, axis=1, y_train=np.arange(100))


@pytest.mark.parametrize("keyword", ["y_true", "y_pred", "groups"])
def test_a_frame_takes_the_names_of_columns_and_not_their_values(keyword):
    frame = pd.DataFrame({"y": [1, 2], "p": [1, 4]})
    names = {"y_true": "y", "y_pred": frame.columns[1:]}
    assert xm.evaluate_frame(["mae"], frame, **names)["mae"].item() == 1
    with pytest.raises(TypeError, match=f"{keyword} must .*name .*a column"):
        xm.evaluate_frame(["mae"], frame, **names | {keyword: frame["p"]})


def test_plain_errors_have_no_variance_to_weight_by():
    with pytest.raises(ValueError, match="not to plain errors"):
        xm.mean_squared_error(TABLE, TABLE, multioutput="variance_weighted")


def test_two_libraries():
    with pytest.raises(TypeError, match="y_true is a torch array but mask is a jax array"):
        xm.r2_score(torch.ones(4), VECTOR, mask=jnp.ones(4))


def test_two_devices():
    with pytest.raises(ValueError, match="y_true is on device cpu but y_pred is on meta"):
        xm.r2_score(torch.ones(4), torch.ones(4, device="meta"))
    elsewhere = array_api_strict.ones(4, device=array_api_strict.Device("device1"))
    with pytest.raises(ValueError, match=r"CPU_DEVICE.*device1"):
        xm.r2_score(array_api_strict.ones(4), elsewhere)


def test_an_array_that_may_carry_a_gradient_is_not_read_as_host_data():
    class Tensor:
        requires_grad = True

        def __array__(self, dtype=None, copy=None):
            return np.arange(3.0)

    with pytest.raises(TypeError, match="may carry a gradient"):
        xm.r2_score([0, 1, 2], Tensor())


def advised_shapes(data, **keywords):
    with pytest.raises(ValueError, match="Reshape it to") as caught:
        xm.mean_squared_error(data, data, **keywords)
    advice = str(caught.value).partition("Reshape it to")[2]
    return [literal_eval(shape) for shape in re.findall(r"\(.*?\)", advice)]


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (3, 3, 4, 5), (4, 3, 4, 4), (2, 1, 4, 5)])
def test_a_mask_of_pixels_is_told_a_shape_that_works(shape):
    rng = np.random.default_rng(0)
    errors, mask = rng.random(shape), rng.random((shape[0], *shape[2:])) < 0.5
    scores = [
        xm.mean_squared_error(errors, np.zeros(shape), mask=mask.reshape(advised))
        for advised in advised_shapes(errors, mask=mask)
    ]
    assert len(scores) == (2 if shape[0] == shape[1] else 1)
    assert scores[0] == pytest.approx(np.mean(np.moveaxis(errors, 1, -1)[mask] ** 2))


def test_a_mask_on_the_outputs_axis_is_told_the_shapes_that_work():
    assert advised_shapes(np.ones((4, 4)), mask=np.ones(4), axis=1) == [(4, 1), (1, 4)]


def test_a_weight_for_each_output_is_sent_to_multioutput():
    y_true, y_pred, weights = np.zeros((3, 2)), [[1, 2]] * 3, [3, 1]
    with pytest.raises(ValueError, match="pass it as `multioutput`"):
        xm.mean_absolute_error(y_true, y_pred, sample_weight=weights)
    assert xm.mean_absolute_error(y_true, y_pred, multioutput=weights) == pytest.approx(1.25)


@pytest.mark.parametrize("container", [list, tuple, np.array])
def test_several_alphas_get_advice_that_works(container):
    y_true, quantiles, alphas = [1, 5], np.array([[0, 2], [3, 9]]), container([0.25, 0.75])
    advice = r"one number, but is the list \[0.25, 0.75\]. Make a separate call.*`levels=`"
    with pytest.raises(TypeError, match=advice):
        xm.mean_pinball_loss(y_true, quantiles, alpha=alphas)
    separate = [
        xm.mean_pinball_loss(y_true, quantile, alpha=alpha)
        for quantile, alpha in zip(quantiles.T, alphas, strict=True)
    ]
    together = xm.mean_quantile_loss(y_true, quantiles, levels=alphas)
    assert together == pytest.approx(np.mean(separate))

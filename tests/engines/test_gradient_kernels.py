"""Compiled gradients against those that PyTorch takes through the plain route."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import xpmetrics as xm
from tests.support.backends import without_kernels
from tests.support.catalogue import noisy

pytestmark = pytest.mark.interpreted


def tensors(shape=(30, 3), dtype=torch.float64):
    return [torch.tensor(a, dtype=dtype, requires_grad=True) for a in noisy(shape, offset=9)]


def gradients(score, *inputs):
    return torch.autograd.grad(score(*inputs), inputs)


def check(score, *inputs, **tolerances):
    with without_kernels():
        expected = gradients(score, *inputs)
    assert_close(gradients(score, *inputs), expected, **tolerances)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_the_default_call_has_a_compiled_gradient(dtype):
    y_true, y_pred = tensors(dtype=dtype)
    assert xm.r2_score(y_true, y_pred).grad_fn.name() == "CompiledScoresBackward"
    check(xm.r2_score, y_true, y_pred)


def test_new_lengths_and_a_trailing_axis_get_their_own_shape():
    for length in (9, 12, 15, 3):
        y_true, y_pred = tensors((length,))
        weight = y_true.detach().abs().requires_grad_()
        check(lambda y, p, w: xm.r2_score(y, p[:, None], sample_weight=w), y_true, y_pred, weight)


def test_a_score_that_is_not_used_does_not_spoil_the_gradient():
    y_true, y_pred = torch.ones(5, dtype=torch.float64), tensors((5,))[1]
    scores = xm.evaluate(["pearson_correlation", "mean_squared_error"], y_true, y_pred)
    assert scores["pearson_correlation"].isnan()
    (found,) = torch.autograd.grad(scores["mean_squared_error"], y_pred)
    assert_close(found, 2 * (y_pred - y_true) / 5)


def test_scores_may_be_changed_in_place():
    def total(y_true, y_pred, multioutput):
        first, second = xm.evaluate(
            ["r2_score", "mean_error"], y_true, y_pred, multioutput=multioutput
        ).values()
        first *= 3
        first += second
        return first.sum()

    for multioutput in ("raw_values", "uniform_average"):
        check(partial(total, multioutput=multioutput), *tensors())


def test_one_argument_may_stem_from_the_other():
    y_true = tensors((8,))[0]
    assert torch.autograd.gradcheck(lambda y: xm.r2_score(y, y.sqrt()), y_true)
    assert torch.autograd.gradgradcheck(lambda y: xm.r2_score(y, y.sqrt()), y_true)


def test_saved_tensors_may_come_back_in_another_layout():
    def transposing(y_true, y_pred):
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: t.t().contiguous().t(), torch.clone
        ):
            return xm.r2_score(y_true, y_pred)

    inputs = tensors()
    expected = gradients(xm.r2_score, *inputs)
    assert_close(gradients(transposing, *inputs), expected)
    assert_close(
        gradients(partial(checkpoint, xm.r2_score, use_reentrant=False), *inputs), expected
    )


def test_batched_gradients():
    y_true, y_pred = tensors()
    score = partial(xm.r2_score, y_true, multioutput="raw_values")
    jacobian = partial(torch.autograd.functional.jacobian, score, y_pred)
    assert_close(jacobian(vectorize=True), jacobian())


def test_a_target_from_inference_mode():
    y_true, y_pred = tensors((7,))
    with torch.inference_mode():
        y_true = y_true.clone()
    (found,) = torch.autograd.grad(xm.mean_squared_error(y_true, y_pred), y_pred)
    assert_close(found, 2 * (y_pred - y_true) / 7)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (xm.log_cosh_loss, 1),
        (xm.mean_squared_log_error, 2 / 9),
        (partial(xm.crps_gaussian, std=1.0), (2 / torch.pi) ** 0.5),
    ],
)
def test_second_derivatives_at_a_perfect_prediction(metric, expected):
    two = torch.tensor([2.0], dtype=torch.float64)
    assert torch.autograd.functional.hessian(partial(metric, two), two).item() == pytest.approx(
        expected, rel=1e-9
    )

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import xpmetrics as xm
from tests.support.catalogue import check_everything, everything, noisy


@pytest.fixture
def tensors(device):
    return lambda *args, **kwargs: [torch.tensor(a, device=device) for a in noisy(*args, **kwargs)]


def summed(result):
    return sum(result) if isinstance(result, tuple) else result


def test_gradients_match_finite_differences(metric, tensors):
    y_true, y_pred = tensors((6, 2), np.float64)
    inputs = [t.requires_grad_() for t in (y_true, y_pred, y_true[:, 0].abs() + 1)]

    def function(y_true, y_pred, weight):
        return metric.function(y_true, y_pred, sample_weight=weight)

    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_float32_gradients_match_float64(metric, tensors):
    y_true, y_pred = tensors(20, offset=1e4)
    gradient = torch.func.grad(lambda p, y: summed(metric.function(y, p)))
    assert_close(gradient(y_pred, y_true), gradient(y_pred.double(), y_true.double()).float())


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.interpreted
def test_gradients_are_finite_at_zero_error(metric, tensors, constant):
    y_true = tensors(6)[0] * (not constant)
    inputs = [y_true.clone().requires_grad_() for _ in range(2)]
    for gradient in torch.autograd.grad(summed(metric.function(*inputs)), inputs):
        assert gradient.isfinite().all()


@pytest.mark.parametrize("how", ["mask", "sample_weight", "nan_policy"])
@pytest.mark.interpreted
def test_absent_values_reach_no_gradient(metric, tensors, how):
    y_true, y_pred = tensors(8)
    kept = y_pred[2:].clone().requires_grad_()
    summed(metric.function(y_true[2:], kept)).backward()
    y_true[0], y_pred[0], y_pred[1] = torch.inf, torch.nan, torch.nan
    option = "omit" if how == "nan_policy" else y_pred.isfinite()
    summed(metric.function(y_true, y_pred.requires_grad_(), **{how: option})).backward()
    assert_close(y_pred.grad, torch.cat([kept.new_zeros(2), kept.grad]))


@pytest.mark.interpreted
def test_forward_mode_sees_tensors_that_do_not_require_grad(tensors):
    y_true, y_pred = tensors(6)
    with forward_ad.dual_level():
        loss = xm.mean_squared_error(y_true, forward_ad.make_dual(y_pred, torch.ones_like(y_pred)))
        assert_close(forward_ad.unpack_dual(loss).tangent, 2 * (y_pred - y_true).mean())


def test_vmap(tensors):
    y_true, y_pred = tensors((3, 8))
    mask = y_true > -1.5
    mapped = torch.func.vmap(lambda y, p, m: everything(y, p, mask=m))(y_true, y_pred, mask)
    assert_close(mapped, everything(y_true, y_pred, mask=mask, axis=1, multioutput="raw_values"))


@pytest.mark.interpreted
def test_traces_do_not_freeze_the_score(tensors):
    y_true, y_pred = tensors(8)
    traced = make_fx(lambda y, p: xm.r2_score(y, p))(y_true, y_true.clone())
    assert_close(traced(y_true, y_pred), xm.r2_score(y_true, y_pred))


def assorted(y_true, y_pred, mask):
    return (
        everything(y_true, y_pred, mask=mask, nan_policy="omit"),
        xm.r2_score(y_true, y_pred, baseline=y_true[0], multioutput=[1, 3]),
        xm.r2_score(y_true[:, 0], y_pred[:, :1], baseline=0.3, force_finite=False),
        xm.sum_of_squares(y_true.long(), y_pred.bfloat16(), baseline=0, axis=(0, 1)),
        xm.evaluate(["r2_score", xm.mean_absolute_error], y_true, y_pred),
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.thorough
def test_compiles_to_one_graph(tensors, dynamic):
    graphs = []

    def keep(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(assorted, fullgraph=True, dynamic=dynamic, backend=keep)
    for seed in range(3):
        y_true, y_pred = tensors((9 + seed * dynamic, 2), seed=seed)
        arguments = (y_true, y_pred, y_true[:, 0] > -1)
        assert_close(compiled(*arguments), assorted(*arguments))
    assert len(graphs) == 1


def test_inductor_keeps_accuracy_and_gradients(tensors):
    y_true, y_pred = tensors(100, offset=1e6)
    y_pred.requires_grad_()
    scores = [f(y_true, y_pred) for f in (torch.compile(xm.r2_score, fullgraph=True), xm.r2_score)]
    assert_close(*scores)
    assert_close(*[torch.autograd.grad(score, y_pred) for score in scores])


def test_the_first_call_may_be_a_compiled_one():
    program = (
        "import torch, xpmetrics as xm;"
        "f = torch.compile(xm.r2_score, fullgraph=True, backend='eager');"
        "print(f'{f(torch.arange(4.), torch.tensor([0., 1, 2, 4])):.3f}')"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.800\n"


def test_raise_is_refused_under_transforms(tensors):
    strict = partial(xm.r2_score, nan_policy="raise")
    with pytest.raises(ValueError, match="has to read the values"):
        torch.func.vmap(strict)(*tensors((2, 4)))


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.interpreted
def test_autocast_and_half_precision(tensors, dtype, requires_grad):
    y_true, y_pred = (t.to(dtype) for t in tensors(500, offset=30))
    weight = y_true.detach() / 8
    with torch.autocast(y_true.device.type, torch.bfloat16):
        found = everything(y_true, y_pred.requires_grad_(requires_grad), sample_weight=weight)
    assert found["r2_score"].dtype == torch.float32
    found = torch.utils._pytree.tree_map(torch.Tensor.item, found)
    check_everything(found, *[t.detach().float().cpu().numpy() for t in (y_true, y_pred, weight)])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.interpreted
def test_parameters_without_gradients(tensors, mode):
    y_true, y_pred = tensors(8)
    parameter = torch.nn.Parameter(y_pred)
    with mode():
        assert_close(xm.r2_score(y_true, parameter), xm.r2_score(y_true, y_pred))


@pytest.mark.interpreted
def test_a_lazily_negated_tensor_has_its_sign():
    negated = torch.complex(torch.zeros(2), torch.tensor([1.0, 2.0])).conj().imag
    assert xm.mean_absolute_error(torch.tensor([-1.0, -2.0]), negated) == 0


def test_inputs_stay_resizable():
    y_true = torch.arange(300_000.0)
    xm.r2_score(y_true, y_true)
    assert y_true.untyped_storage().resizable()

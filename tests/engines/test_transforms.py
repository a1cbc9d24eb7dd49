"""The whole catalogue under gradients, `vmap` and compilers."""

import jax
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from torch.testing import assert_close

import xpmetrics as xm
from tests.support.catalogue import noisy
from tests.support.families import MEMBERS, ORDERS

STEPS = ("spearman_correlation", "kendall_tau", "interval_coverage")


def smooth_scores(family, y_true, y_pred, **keywords):
    found = family.evaluate(y_true, y_pred, **keywords)
    return tuple(score for key, score in found.items() if key not in STEPS)


@pytest.mark.interpreted
def test_gradients_match_finite_differences(family, device):
    data = [
        *family.prepare(*noisy((5, 2), np.float64, offset=1)),
        np.float64([1, 2.3, 1.7, 0.4, 3.1]),
    ]
    inputs = [torch.tensor(a, device=device, requires_grad=True) for a in data]

    def scores(y_true, y_pred, weight):
        return torch.stack(smooth_scores(family, y_true, y_pred, sample_weight=weight))

    assert torch.autograd.gradcheck(scores, inputs, atol=1e-7, rtol=1e-5, nondet_tol=1e-12)


@pytest.mark.interpreted
def test_the_gradient_of_a_spread_matches_finite_differences(device):
    y_true, y_pred = (torch.tensor(a, device=device) for a in noisy(5, np.float64))
    std = (y_true.abs() + 0.2).requires_grad_()
    for metric in (xm.crps_gaussian, xm.gaussian_negative_log_likelihood):
        assert torch.autograd.gradcheck(lambda std, f=metric: f(y_true, y_pred, std=std), std)


@pytest.mark.thorough
def test_jax_gradients_match_pytorch_and_absent_values_or_zero_error_do_no_harm(family):
    y_true, y_pred = family.prepare(*noisy(8, offset=3))
    y_true[0], y_pred[0] = np.inf, np.nan
    weight = np.float32([0, 1.1, 2.3, 0.7, 1.9, 3.2, 0.3, 1.4])

    def total(y_true, y_pred, weight):
        return sum(smooth_scores(family, y_true, y_pred, sample_weight=weight))

    in_jax = jax.jit(jax.grad(total, (0, 1)))

    def in_torch(*arrays):
        return torch.func.grad(total, (0, 1))(*map(torch.tensor, arrays))

    for ours, theirs in zip(
        in_jax(y_true, y_pred, weight), in_torch(y_true, y_pred, weight), strict=True
    ):
        assert not ours[0].any()
        assert_allclose(ours, theirs, atol=1e-5 * theirs.abs().max(), equal_nan=False)
    perfect = np.stack([y_true] * 2, axis=-1) if family is MEMBERS else y_true
    for gradient in (*in_jax(y_true, perfect, weight), *in_torch(y_true, perfect, weight)):
        assert np.isfinite(np.asarray(gradient)).all()


@pytest.mark.thorough
def test_vmap_and_jit(family, device):
    y_true, y_pred = family.prepare(*noisy((9, 3)))
    mask = np.arange(27).reshape(9, 3) % 4 > 0

    def scores(y_true, y_pred, mask):
        return family.evaluate(y_true, y_pred, mask=mask)

    family.check(jax.jit(jax.vmap(scores, 1))(y_true, y_pred, mask), y_true, y_pred, mask)
    tensors = [torch.tensor(a, device=device) for a in (y_true, y_pred, mask)]
    family.check(_on_host(torch.func.vmap(scores, 1)(*tensors)), y_true, y_pred, mask)


@pytest.mark.thorough
def test_torch_compiles_to_one_graph(family, device):
    y_true, y_pred = family.prepare(*noisy(9))
    mask = np.arange(9) % 4 > 0
    metrics = family.metrics()

    def scores(y_true, y_pred, mask):
        return xm.evaluate(metrics, y_true, y_pred, mask=mask)

    torch.compiler.reset()
    compiled = torch.compile(scores, fullgraph=True, backend="eager")
    found = compiled(*[torch.tensor(a, device=device) for a in (y_true, y_pred, mask)])
    family.check(_on_host(found), y_true, y_pred, mask)


@pytest.mark.interpreted
def test_autocast_changes_nothing(family, device):
    data = [torch.tensor(a, device=device).bfloat16() for a in family.prepare(*noisy(50, offset=9))]
    with torch.autocast(device, torch.bfloat16):
        found = family.evaluate(data[0], data[1].clone().requires_grad_())
    assert_close(found, family.evaluate(*[a.float() for a in data]))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.thorough
def test_ranks_of_sharded_arrays(axis_type):
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    y_true, y_pred = noisy(12)
    sharded = jax.device_put((y_true, y_pred), NamedSharding(mesh, PartitionSpec("data")))
    ORDERS.check(ORDERS.evaluate(*sharded), y_true, y_pred)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the limit is for CPU arrays")
@pytest.mark.thorough
def test_memory_stays_under_32_mb_in_jax(family):
    if family is ORDERS:
        pytest.skip("these need all the samples")
    y_true = jax.ShapeDtypeStruct((10**8,), np.float32)
    y_pred = jax.ShapeDtypeStruct((10**8, 2), np.float32) if family is MEMBERS else y_true
    compiled = jax.jit(family.evaluate).lower(y_true, y_pred).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 32e6


def _on_host(scores):
    return {key: score.cpu().numpy() for key, score in scores.items()}

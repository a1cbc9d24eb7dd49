"""Kernels against the plain route, on arrays that end where readable memory does."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from math import prod
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import xpmetrics as xm
from tests.support.backends import in_tiny_pieces, without_kernels
from tests.support.catalogue import noisy
from tests.support.layouts import calls
from xpmetrics._engines.host.compiled import KernelReader

METRICS = ["r2_score", "mean_absolute_error"]
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def streamed(y_true, y_pred, axis, multioutput, **weight):
    accumulator = xm.Accumulator(METRICS, axis=axis, batch_axis=axis[0], multioutput=multioutput)
    for _ in range(2):
        accumulator.update(y_true, y_pred, **weight)
    return accumulator.compute()


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i2"])
@settings(max_examples=120, deadline=None)
@given(
    data=st.data(), threads=st.integers(1, 5), cut=st.sampled_from([nullcontext, in_tiny_pieces])
)
def test_any_layout_gives_the_plain_values_and_the_same_bits_again(dtype, data, threads, cut):
    y_true, y_pred, keywords = data.draw(calls(dtype))
    with without_kernels():
        expected = xm.evaluate(METRICS, y_true, y_pred, **keywords)
    with cut(), mock.patch.dict(os.environ, OMP_NUM_THREADS=str(threads)):
        first, second = (xm.evaluate(METRICS, y_true, y_pred, **keywords) for _ in range(2))
        stream = streamed(y_true, y_pred, **keywords)
    tolerance = 2e-7 if dtype in ("f4", "f2") else 1e-12
    for name in METRICS:
        assert_array_equal(first[name], second[name])
        assert_allclose(first[name], expected[name], tolerance, 1e-12)
        if name != "r2_score" or prod(y_true.shape[i] for i in keywords["axis"]) > 1:
            assert_allclose(stream[name], expected[name], tolerance, 1e-12)


@settings(max_examples=120, deadline=None)
@given(data=st.data(), cut=st.sampled_from([nullcontext, in_tiny_pieces]))
def test_any_layout_gives_the_plain_gradients(data, cut):
    y_true, y_pred, keywords = data.draw(calls("f8", steps=(1, 1, 1, 2, 0), misalignments=[0]))
    arrays = {"y_true": y_true, "y_pred": y_pred, **keywords}
    tensors = {k: torch.from_numpy(a) for k, a in arrays.items() if isinstance(a, np.ndarray)}
    wanted = [tensor.requires_grad_() for tensor in tensors.values()]

    def gradients():
        scores = xm.root_mean_squared_error(**arrays | tensors)
        seed = 1 + torch.arange(scores.numel()).reshape(scores.shape)
        return torch.autograd.grad((scores * seed).sum(), wanted)

    with without_kernels():
        expected = gradients()
    with cut():
        torch.testing.assert_close(gradients(), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("rows", [range(2, 40), range(39, 1, -1)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_call_prepared_for_one_length_reads_others_rightly(rows, order):
    y_true, y_pred = (np.asarray(a, order=order) for a in noisy((40, 5, 3), np.float64))
    for n in rows:
        y, p = y_true[:n], y_pred[:n]
        for axis in [(0,), (0, 1), (1,), (0, 1, 2)]:
            found = xm.mean_absolute_error(y, p, axis=axis, multioutput="raw_values")
            assert_allclose(found, np.atleast_1d(abs(y - p).mean(axis)), 1e-13)
        baseline = y_true[0, :, 0]
        expected = 1 - ((y - p)[..., 0] ** 2).sum(0) / ((y[..., 0] - baseline) ** 2).sum(0)
        assert_allclose(xm.r2_score(y[..., 0], p[..., 0], baseline=baseline), expected.mean())
        with pytest.raises(ValueError, match="never broadcast"):
            xm.mean_absolute_error(y, y_pred[: n + 1], axis=0)


@pytest.mark.parametrize("times", [slice(None), slice(None, None, -2)])
def test_outputs_between_sample_axes_are_read_a_slice_at_a_time(times):
    y_true, y_pred = (a[times] for a in noisy((5, 3, 12, 128), np.float64, offset=1e3))
    y_true, axes = np.broadcast_to(y_true[:, :1], y_pred.shape), (0, 2, 3)
    weight = np.arange(1.0, 13).reshape(1, 1, 12, 1)
    with mock.patch.object(KernelReader, "_add_in_pieces", None):
        found = xm.r2_score(
            y_true, y_pred, axis=axes, sample_weight=weight, multioutput="raw_values"
        )
    mean = np.average(y_true[:, 0], weights=np.broadcast_to(weight[0], y_true[:, 0].shape))
    errors, spread = ((weight * (y_true - each) ** 2).sum(axes) for each in (y_pred, mean))
    assert_allclose(found, 1 - errors / spread, 1e-12)
    weight[0, 0, 7] = -1
    with pytest.raises(ValueError, match="sample_weight holds -1"):
        xm.r2_score(y_true, y_pred, axis=axes, sample_weight=weight)


def test_threads_may_compile_the_same_kernel_at_once():
    @xm.fuse
    @xm.metric(direction="lower")
    def odd_polynomial():
        return xm.mean_of(lambda xp, y, p, e: e * y * p * e * p)

    y, p = noisy(1000, np.float64)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(odd_polynomial, [y] * 40, [p] * 40))
    assert_allclose(found, np.mean((y - p) ** 2 * y * p**2), 1e-12)


def test_tensors_without_plain_memory_are_not_read_as_if_they_had_it():
    y_true, y_pred = torch.tensor([0.0, 1, 2, 3]), torch.tensor([0.0, 1, 2, 4])
    assert xm.mean_error(y_true, y_pred).abs() == 0.25
    assert xm.mean_absolute_error(y_true, y_pred) == 0.25
    assert xm.mean_absolute_error(y_true, y_pred._neg_view()) == 3.25
    assert xm.mean_absolute_error(y_true.to("meta"), y_pred.to("meta")).is_meta
    batched = torch.vmap(xm.mean_absolute_error, (None, 0))(y_true, torch.stack([y_pred] * 2))
    assert batched.tolist() == [0.25, 0.25]
    y_pred.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="y_pred has no memory"):
        xm.mean_absolute_error(y_true, y_pred)

"""MLX and TensorFlow under their gradients and compilers. The laws run on them too."""

from functools import partial

import mlx.core as mx
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.catalogue import ALL_METRICS, check_everything, everything, noisy
from tests.support.families import ERRORS, FAMILIES, MEMBERS, ORDERS, RATIOS
from tests.support.other_backends import OTHER_BACKENDS

STEPS = ("spearman_correlation", "kendall_tau", "interval_coverage")
MLX32, MLX64, TENSORFLOW = OTHER_BACKENDS
each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


@pytest.fixture(params=OTHER_BACKENDS, ids=lambda backend: backend.name)
def backend(request):
    with request.param.active():
        yield request.param


def compiled(backend, function):
    return tf.function(function) if backend is TENSORFLOW else mx.compile(function)


def gradients(backend, function, *arrays):
    arrays = list(map(backend.asarray, arrays))
    if backend is not TENSORFLOW:
        return mx.grad(lambda arrays: function(*arrays))(arrays)
    variables = list(map(tf.Variable, arrays))
    with tf.GradientTape() as tape:
        score = function(*variables)
    return list(map(tf.convert_to_tensor, tape.gradient(score, variables)))


def on_host(backend, scores):
    return torch.utils._pytree.tree_map(backend.to_numpy, scores)


@each_family
def test_gradients_match_pytorch_and_absent_values_or_zero_error_do_no_harm(backend, family):
    y_true, y_pred = family.prepare(*noisy(8, offset=3))
    y_true[0], y_pred[0] = np.inf, np.nan
    weight = np.float32([0, 1.1, 2.3, 0.7, 1.9, 3.2, 0.3, 1.4])

    def total(y_true, y_pred):
        scores = family.evaluate(y_true, y_pred, sample_weight=weight)
        return sum(score for key, score in scores.items() if key not in STEPS)

    expected = torch.func.grad(total, (0, 1))(torch.tensor(y_true), torch.tensor(y_pred))
    for ours, theirs in zip(gradients(backend, total, y_true, y_pred), expected, strict=True):
        assert_allclose(
            backend.to_numpy(ours), theirs, atol=1e-5 * theirs.abs().max(), equal_nan=False
        )
    perfect = np.stack([y_true] * 2, axis=-1) if family is MEMBERS else y_true
    for gradient in gradients(backend, total, y_true, perfect):
        assert np.isfinite(backend.to_numpy(gradient)).all()


def test_the_gradient_of_r2_at_a_large_offset(backend):
    y_true, y_pred = noisy(20, offset=1e4)
    y, p = y_true.astype(float), y_pred.astype(float)
    (found,) = gradients(backend, lambda p: xm.r2_score(y_true, p), y_pred)
    assert_allclose(backend.to_numpy(found), 2 * (y - p) / (20 * y.var()), rtol=1e-5)


@each_family
def test_every_metric_is_compiled(backend, family):
    y_true, y_pred = family.prepare(*noisy(9))
    mask = np.arange(9) % 4 > 0
    scores = compiled(backend, lambda y, p, m: family.evaluate(y, p, mask=m))
    found = scores(*map(backend.asarray, (y_true, y_pred, mask)))
    family.check(on_host(backend, found), y_true, y_pred, mask)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_compiled_stream_keeps_its_digits(backend, dtype):
    dtype = dtype if backend.has_float64 else np.float32
    y_true, y_pred = noisy((5, 20), dtype, offset=1e6 if dtype == np.float32 else 1e12)
    metrics = xm.MetricSet(ALL_METRICS)
    state, update = metrics.init(backend.asarray(y_true[0])), compiled(backend, metrics.update)
    for batch in zip(y_true, y_pred, strict=True):
        state = update(state, *map(backend.asarray, batch))
    check_everything(on_host(backend, metrics.compute(state)), y_true.ravel(), y_pred.ravel())


def test_what_a_compiler_would_spoil_is_refused(backend):
    y_true, accumulator = backend.asarray(np.arange(4, dtype=np.float32)), xm.Accumulator(["r2"])
    with pytest.raises(TypeError, match="Use MetricSet"):
        compiled(backend, lambda y: accumulator.update(y, y) or y)(y_true)
    with pytest.raises(ValueError, match="has to read the values"):
        compiled(backend, lambda y: xm.r2_score(y, y, nan_policy="raise"))(y_true)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_lengths_that_tensorflow_does_not_know(jit_compile):
    values, weights = tf.TensorSpec([None, None, 2]), tf.TensorSpec([None, None])

    @tf.function(input_signature=[values, values, weights], jit_compile=jit_compile)
    def scores(y_true, y_pred, weight):
        options = {"axis": (0, 1), "multioutput": "raw_values"}
        by_row = xm.mean_absolute_error(y_true, y_pred, axis=(1, 2))
        weighted = everything(y_true, y_pred, sample_weight=weight, **options)
        return weighted, everything(y_true, y_pred, **options), by_row

    for shape in ((3, 5, 2), (7, 1, 2)):
        y_true, y_pred = noisy(shape, offset=1e4)
        weight = np.abs(y_true - y_pred)[..., 0]
        weighted, plain, by_row = on_host(TENSORFLOW, scores(y_true, y_pred, weight))
        flat = y_true.reshape(-1, 2), y_pred.reshape(-1, 2)
        check_everything(weighted, *flat, weight.reshape(-1, 1))
        check_everything(plain, *flat)
        assert by_row == pytest.approx(np.abs(y_true - y_pred).mean())


def test_unknown_lengths_that_differ_or_that_a_sort_needs_are_refused():
    signature = [tf.TensorSpec([None])] * 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="differ in shape"):
        tf.function(lambda y, p: xm.r2_score(y, p), signature)([1.0, 2, 3], [1.0])
    with pytest.raises(ValueError, match="need every length"):
        tf.function(lambda y, p: ORDERS.evaluate(y, p), signature)([1.0, 2], [1.0, 2])


def test_xla_refuses_unknown_lengths_that_differ():
    signature = [tf.TensorSpec([None])] * 2
    score = tf.function(lambda y, p: xm.mean_squared_error(y, p), signature, jit_compile=True)
    for data in (([1.0, 2, 3], [1.0]), ([1.0], [1.0, 2, 3])):
        with pytest.raises(tf.errors.InvalidArgumentError):
            score(*data)


def test_a_known_length_beside_an_unknown_one():
    y_true, y_pred = noisy((12, 2))
    weight = np.arange(12.0)
    scores = partial(everything, y_true, sample_weight=weight, multioutput="raw_values")
    found = tf.function(lambda p: scores(p), [tf.TensorSpec([None, 2])])(y_pred)
    check_everything(on_host(TENSORFLOW, found), y_true, y_pred, weight[:, None])


@pytest.mark.parametrize("family", [ERRORS, RATIOS], ids=lambda family: family.name)
@pytest.mark.parametrize("masked", [False, True])
def test_a_batch_of_unknown_length_may_be_empty(family, masked):
    (y_true, y_pred), metrics = noisy(12), xm.MetricSet(family.metrics())
    state = metrics.init(tf.constant(y_true))

    @tf.function(input_signature=[tf.TensorSpec([None])] * 2)
    def scores(y, p):
        updated = state
        for rows in (tf.range(tf.size(y) * 0), tf.range(tf.size(y)), tf.range(tf.size(y) * 0)):
            batch = tf.gather(y, rows), tf.gather(p, rows)
            updated = metrics.update(updated, *batch, mask=batch[0] < 99 if masked else None)
        return metrics.compute(updated)

    family.check(on_host(TENSORFLOW, scores(y_true, y_pred)), y_true, y_pred)


def test_an_unknown_number_of_rows_is_ranked_one_by_one():
    y_true, y_pred = noisy((3, 9))
    signature = [tf.TensorSpec([None, 9])] * 2
    scores = tf.function(
        lambda y, p: ORDERS.evaluate(y, p, axis=1, multioutput="raw_values"), signature
    )
    ORDERS.check(on_host(TENSORFLOW, scores(y_true, y_pred)), y_true.T, y_pred.T)


@each_family
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_eager_tensorflow_stream_on_the_cpu_gives_tensors_from_the_host(family, dtype):
    y_true, y_pred = family.prepare(*noisy(20, dtype, offset=1e3))
    accumulator = xm.Accumulator(family.metrics())
    for rows in np.s_[:7, 7:]:
        accumulator.update(tf.constant(y_true[rows]), tf.Variable(y_pred[rows]))
    found = accumulator.compute()
    assert {score.dtype for score in found.values()} == {tf.as_dtype(dtype)}
    family.check(on_host(TENSORFLOW, found), y_true, y_pred)

"""Inputs long enough for blocks, threads and XLA's loops, and for rounding to pile up."""

import numpy as np
import pytest

import xpmetrics as xm
from tests.support.backends import BACKENDS, fixture_over
from tests.support.catalogue import CATALOGUE, check_everything, everything, noisy

# Eager JAX calls are compiled too.
backend = fixture_over([each for each in BACKENDS if each.name not in ("jax32-jit", "jax-host")])
PERIOD = 37
pytestmark = pytest.mark.long


def repeated(pattern, times):
    return np.tile(pattern, (times,) + (1,) * (pattern.ndim - 1))


def check_repeats(found, times, y_true, y_pred, weight=None):
    """A pattern repeated has the exact values of the pattern with larger weights."""
    weight = np.full(y_true.shape, float(times)) * (1 if weight is None else weight)
    for row in CATALOGUE:
        if not row.uses_count:
            columns = (np.reshape(a, (PERIOD, -1)).T for a in (y_true, y_pred, weight))
            expected = np.array(list(map(row.expected, *columns))).T
            row.check(np.reshape(found[row.name], expected.shape), expected, y_true.dtype)


@pytest.mark.parametrize(
    ("outputs", "times", "dtype", "offset"),
    [
        ((), 40_001, np.float32, 1e6),
        ((), 40_001, np.float32, 0),
        ((), 20_001, np.float64, 1e12),
        ((3,), 12_001, np.float32, 100),
        ((70,), 301, np.float32, 100),
    ],
    ids=str,
)
def test_repeating_patterns(backend, outputs, times, dtype, offset):
    if dtype == np.float64 and not backend.has_float64:
        pytest.skip("no float64")
    y_true, y_pred = noisy((PERIOD, *outputs), dtype, offset)
    found = backend(
        everything, repeated(y_true, times), repeated(y_pred, times), multioutput="raw_values"
    )
    check_repeats(found, times, y_true, y_pred)


@pytest.mark.parametrize("junk", [np.nan, -1e30])
@pytest.mark.parametrize("outputs", [(), (2,)], ids=str)
@pytest.mark.thorough
def test_weighted_padding(backend, outputs, junk):
    times = 10_001
    y_true, y_pred = noisy((PERIOD, *outputs), offset=1e5)
    weight = (np.arange(y_true.size) % 4 * 0.3).astype(np.float32).reshape(y_true.shape)
    padded = repeated(np.where(weight > 0, y_true, junk), times)
    keywords = {"sample_weight": repeated(weight, times), "axis": 0, "multioutput": "raw_values"}
    found = backend(everything, padded, repeated(y_pred, times), **keywords)
    check_repeats(found, times, y_true, y_pred, weight)


@pytest.mark.parametrize("first", [1e7, 0.1], ids=["outlier", "constant"])
def test_an_unrepresentative_first_sample(backend, first):
    length = 1_480_037
    y_true, y_pred = np.full(length, 0.1, np.float32), np.full(length, 0.7, np.float32)
    y_true[0] = first
    found = backend(everything, y_true, y_pred, multioutput="raw_values")
    for row in CATALOGUE:
        if not row.uses_count:
            expected = row.expected(y_true[:2], y_pred[:2], [1, length - 1])
            row.check(np.reshape(found[row.name], expected.shape), expected, np.float32)


@pytest.mark.parametrize("scale", [1e-25, 1e17])
def test_range(backend, scale):
    y_true, y_pred = (a * np.float32(scale) for a in noisy(PERIOD))
    found = backend(
        everything, repeated(y_true, 40_001), repeated(y_pred, 40_001), multioutput="raw_values"
    )
    for row in CATALOGUE:
        if row.degree < 2 and not row.uses_count:
            score = found[row.name][0]
            if backend.has_float64 or not np.isnan(score):
                row.check(score, row.expected(y_true, y_pred), np.float32)


def test_many_outputs(backend):
    y_true, y_pred = noisy((100, 5), offset=50)
    wide = [np.tile(a, 3001) for a in (y_true, y_pred)]
    found = backend(everything, *wide, multioutput="raw_values")
    for columns in (np.s_[..., :5], np.s_[..., -5:]):
        check_everything({k: np.asarray(v)[columns] for k, v in found.items()}, y_true, y_pred)


@pytest.mark.parametrize("outputs", [(1,), (1, 2)], ids=str)
def test_weighted_sums_beside_an_axis_of_length_one(backend, outputs):
    values = np.full((111_037, *outputs), 1.7, np.float32)
    keywords = {"sample_weight": values, "axis": 0}
    found = backend(xm.mean_squared_error, values, values * 0, **keywords)
    assert found == pytest.approx(float(values.flat[0]) ** 2, rel=1e-5)

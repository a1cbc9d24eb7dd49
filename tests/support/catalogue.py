"""The R² family and the plain errors, which go through every engine and stream in every way.

Each metric of the library has a row in `families.py`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import xpmetrics as xm
from tests.support.exact import Exact


class Row(NamedTuple):
    name: str
    function: Callable
    exact: Callable
    # The power of the data's units in the result; 0 for a score.
    degree: int
    uses_spread: bool = False
    uses_count: bool = False

    def expected(self, y_true, y_pred, weight=None):
        return np.array(self.exact(Exact(y_true, y_pred, weight)), dtype=float)

    def scale(self, expected):
        """Return what the accuracy rule measures errors against."""
        if self.name == "sum_of_squares":
            total, _, residual, _ = expected
            return np.array([total, total + residual, residual, total + residual])
        return np.maximum(np.abs(expected), 1) if self.degree == 0 else np.abs(expected)

    def check(self, found, expected, dtype):
        """Assert the accuracy rule."""
        found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
        assert found.shape == expected.shape
        right = np.abs(found - expected) <= tolerance(dtype) * self.scale(expected)
        assert np.all(right | (np.isnan(found) & np.isnan(expected))), (self.name, found, expected)


def tolerance(dtype):
    return 1e-12 if dtype == np.float64 else 1e-5


CATALOGUE = [
    Row("sum_of_squares", xm.sum_of_squares, Exact.sum_of_squares, 2, uses_spread=True),
    Row("r2_score", xm.r2_score, Exact.r2, 0, uses_spread=True),
    Row(
        "adjusted_r2_score",
        partial(xm.adjusted_r2_score, n_predictors=2),
        partial(Exact.adjusted_r2, k=2),
        0,
        uses_spread=True,
        uses_count=True,
    ),
    Row(
        "explained_variance_score",
        xm.explained_variance_score,
        Exact.explained_variance,
        0,
        uses_spread=True,
    ),
    Row("mean_squared_error", xm.mean_squared_error, Exact.mse, 2),
    Row("root_mean_squared_error", xm.root_mean_squared_error, Exact.rmse, 1),
    Row("mean_absolute_error", xm.mean_absolute_error, Exact.mae, 1),
]
ROWS = {row.name: row for row in CATALOGUE}
ALL_METRICS = {row.name: row.function for row in CATALOGUE}

# Every metric in one call, which compiles once where JAX would otherwise compile for each.
everything = partial(xm.evaluate, ALL_METRICS)


def check_everything(found, y_true, y_pred, weight=None, dtype=None):
    """Compare `everything` with exact arithmetic; 2-D data must have been scored per output."""
    for row in CATALOGUE:
        if y_true.ndim == 1:
            expected = row.expected(y_true, y_pred, weight)
        else:
            weights = np.broadcast_to(1 if weight is None else weight, y_true.shape)
            expected = np.array(list(map(row.expected, y_true.T, y_pred.T, weights.T))).T
        row.check(found[row.name], expected, dtype or y_true.dtype)


def check_same(found, expected, dtype, rows=CATALOGUE):
    for row in rows:
        row.check(found[row.name], expected[row.name], dtype)


def noisy(shape, dtype=np.float32, offset=0.0, seed=0):
    """Return a target and a fair prediction of it."""
    rng = np.random.default_rng(seed)
    y_true = offset + rng.normal(size=shape)
    return y_true.astype(dtype), (y_true + rng.normal(0.1, 0.5, size=shape)).astype(dtype)

"""The traced namespace and the compiled loops, against NumPy."""

import array_api_compat.numpy
import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch

import xpmetrics as xm
from tests.support.catalogue import noisy
from xpmetrics._compiler import namespace
from xpmetrics._compiler.cpu import pieces
from xpmetrics._engines.host import compiled
from xpmetrics._engines.kernels import forms
from xpmetrics.statistics import maximum_of

rng = np.random.default_rng(0)
ENDS = [0, 1, 0.5, 2, 2.5, 5e-324, 1e-310, 1e-17, 1e308, 709.7, 709.9, 745, 746, np.inf, np.nan]
SIZES = np.concatenate([ENDS, 10 ** rng.uniform(-300, 300, 500), 10 ** rng.uniform(-3, 3, 3000)])
VALUES = np.concatenate([SIZES, -SIZES])


def metric_of(statistics, **options):
    @xm.metric(direction=None, multioutput="raw_values")
    def custom():
        return xm.Definition(lambda xp, tally, value: value, statistics, **options)

    return xm.fuse(custom)


def each_value(term, y, p, **options):
    """Return the term of each sample, as the maximum of an output that holds only that one."""
    metric = metric_of([maximum_of(term)], propagates_nan=True, **options)
    return metric(y[None], p[None], axis=0)


def chosen_by_number(terms):
    """Join terms into one, which compiles once. The prediction says which applies."""

    def term(xp, y, p, e):
        found = y * 0
        for i, each in enumerate(terms):
            found = xp.where(p == i, each(xp, y), found)
        return found

    return term


@np.errstate(all="ignore")
def test_elementwise_functions_agree_with_numpy_to_the_ends_of_the_range():
    unary = [
        *("log", "log1p", "log2", "log10", "exp", "expm1", "sqrt", "square", "reciprocal"),
        *("abs", "sign", "negative", "floor", "ceil", "trunc", "round"),
        *("isnan", "isinf", "isfinite", "logical_not"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
        *("asinh", "acosh", "atanh"),
    ]
    binary = [
        *("maximum", "minimum", "logaddexp", "hypot", "atan2", "copysign", "pow"),
        *("add", "subtract", "multiply", "divide", "logical_and", "logical_or", "logical_xor"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    ]
    terms = {name: lambda xp, y, name=name: getattr(xp, name)(y) for name in unary}
    terms |= {name: lambda xp, y, name=name: getattr(xp, name)(2.5, y) for name in binary}
    terms |= {f"**{k}": lambda xp, y, k=k: y**k for k in (-3, -1, 0, 0.5, 1, 2, 5, 11)}
    terms |= {
        "**1.5": lambda xp, y: xp.clip(y, -1e9, 1e9) ** 1.5,
        "flags": lambda xp, y: ((y > 1) + (y > 2)) * 0.1 + ~(y < 3) * np.float64(2),
        "float32": lambda xp, y: xp.astype(y, xp.float32),
        "constants": lambda xp, y: y * xp.sqrt(xp.asarray(2.0)) + xp.pi,
    }
    numbers = np.repeat(np.arange(len(terms), dtype=float), len(VALUES))
    found = each_value(chosen_by_number(terms.values()), np.tile(VALUES, len(terms)), numbers)
    for (name, term), values in zip(terms.items(), np.split(found, len(terms)), strict=True):
        expected = np.asarray(term(np, VALUES), float)
        np.testing.assert_allclose(values, expected, rtol=1e-14, atol=1e-322, err_msg=name)


def test_any_power_is_within_the_accuracy_rule():
    found = each_value(lambda xp, y, p, e: y**-0.9, SIZES, np.zeros_like(SIZES))
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(found, SIZES**-0.9, rtol=1e-12)


def test_the_sorting_network_sorts_every_length():
    for length in range(1, forms._MAX_MEMBERS + 1):
        rows = rng.normal(size=(length, 200))
        expected = np.sort(rows, axis=0)
        for i, j in namespace._exchanges(length):
            rows[[i, j]] = np.sort(rows[[i, j]], axis=0)
        np.testing.assert_array_equal(rows, expected)


def test_functions_of_members():
    def term(xp, y, p, e):
        spread = xp.max(p, axis=-1) - xp.min(p, axis=-1) + xp.sort(p, descending=True)[..., 1]
        centred = p - xp.mean(p, axis=-1, keepdims=True)
        return spread * xp.any(e > 1, axis=-1) + xp.sum(centred**2, axis=-1) * xp.all(
            e > -1, axis=1
        )

    y, p = rng.normal(size=30), rng.normal(size=(30, 5))
    expected = term(array_api_compat.numpy, y[:, None], p, y[:, None] - p)
    np.testing.assert_allclose(each_value(term, y, p, members=(5, 5)), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "term",
    [
        lambda xp, y, p, e: scipy.special.erf(e),
        lambda xp, y, p, e: e % 0.25,
        lambda xp, y, p, e: xp.astype(e * 9, xp.int64),
        lambda xp, y, p, e: xp.nextafter(y, p),
    ],
)
def test_a_term_that_cannot_be_traced_runs_unfused_and_says_so(term):
    y, p = noisy(20, np.float64)
    with pytest.warns(UserWarning, match="custom runs unfused"):
        found = each_value(term, y, p)
    np.testing.assert_array_equal(found, term(np, y, p, y - p))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40, 6, 5), (0, 1)), ((40, 6, 5), (0, 2)), ((2, 60, 5), 0), ((3, 200), None), ((90, 4), 1)],
)
@pytest.mark.parametrize("dtype", ["f2", ">f8", "i8"])
def test_pieces_that_need_converting_cover_each_sample_once(monkeypatch, shape, axis, dtype):
    monkeypatch.setattr(compiled, "_COPIED_AT_ONCE", 70)
    monkeypatch.setattr(pieces, "_WORK_PER_THREAD", 70)
    monkeypatch.setattr(pieces, "_WORK_PER_OPENMP_THREAD", 70)
    y_true, y_pred = (np.asfortranarray((a * 9).astype(dtype)) for a in noisy(shape))
    mask = rng.random((shape[0], *[1] * (len(shape) - 1))) > 0.2
    options = {"axis": axis, "mask": mask.astype(np.int64), "multioutput": "raw_values"}
    found = xm.fuse(xm.mean_squared_error)(y_true, y_pred, **options)
    squares = (y_true.astype(float) - y_pred.astype(float)) ** 2 * mask
    with np.errstate(invalid="ignore"):
        expected = squares.sum(axis) / np.broadcast_to(mask, shape).sum(axis)
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_a_piece_of_one_row_does_not_share_its_std_with_the_rest(monkeypatch):
    y_true, y_pred = noisy((9, 10, 2), np.float64)
    std = rng.uniform(1, 9, (9, 1, 2))
    expected = -scipy.stats.norm.logpdf(y_true, y_pred, std).mean()
    fused = xm.fuse(xm.gaussian_negative_log_likelihood)
    for size in (20, 1000):
        monkeypatch.setattr(compiled, "_COPIED_AT_ONCE", size)
        assert fused(y_true, y_pred, std=std, axis=(0, 1)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("shape", [(1, 2), (3, 700), (50_003, 3), (1_001, 37), (301, 1_201)])
@pytest.mark.parametrize("weights", ["rows", "all"])
@pytest.mark.parametrize("asarray", [np.asarray, torch.from_numpy])
def test_interleaved_outputs_keep_their_own_samples(shape, weights, asarray):
    y_true, y_pred = noisy(shape, offset=1e4 + np.arange(shape[1]))
    y_pred = np.asfortranarray(y_pred)
    weight = rng.uniform(1, 2, (shape[0], shape[1] if weights == "all" else 1)).astype(np.float32)
    weight[1::3], y_true[1::3] = 0, np.nan
    metrics = xm.fuse([xm.sum_of_squares, xm.max_error])
    keywords = {"sample_weight": asarray(weight), "axis": 0, "multioutput": "raw_values"}
    found = metrics(asarray(y_true), asarray(y_pred), **keywords)

    y, p, w = [np.delete(a, np.s_[1::3], 0).astype(float) for a in (y_true, y_pred, weight)]
    total = (w * (y - (w * y).sum(0) / w.sum(0)) ** 2).sum(0)
    np.testing.assert_allclose(found["sum_of_squares"].total, total, rtol=1e-6)
    np.testing.assert_allclose(found["max_error"], abs(y - p).max(0), rtol=1e-6)

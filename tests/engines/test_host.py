import tracemalloc
import warnings
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import scipy.stats
import torch
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.backends import without_kernels
from tests.support.catalogue import CATALOGUE, check_same, everything, noisy

LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1].copy()[::-1],
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "big-endian": lambda a: a.astype(">f4"),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((300_001,), 0), ((90_001, 3), 0), ((50, 70, 90), (0, 2)), ((9, 4, 8001), 0)],
)
def test_memory_layout_changes_nothing(layout, shape, axis):
    y_true, y_pred = noisy(shape, offset=1e3)
    keywords = {"axis": axis, "multioutput": "raw_values"}
    expected = everything(y_true.astype(float), y_pred.astype(float), **keywords)
    assert_allclose(
        expected["sum_of_squares"].total,
        y_true.var(axis, float) * y_true.size / expected["r2_score"].size,
        rtol=1e-12,
    )
    for other in (layout(y_pred), y_pred, torch.from_numpy(y_pred)):
        check_same(everything(layout(y_true), other, **keywords), expected, np.float32)


@pytest.mark.parametrize(
    "case", ["plain", "memory map", "padded", "masked array", "integers", "bfloat16"]
)
@pytest.mark.parametrize("route", [nullcontext, without_kernels])
@pytest.mark.thorough
def test_memory_stays_under_32_mb(case, route, tmp_path):
    length = 40_000_000  # even one byte for each sample would be too much
    y_true = np.ones(length, np.float32)
    y_true[::3] = 2
    y_pred, keywords = y_true[::-1], {}
    if case == "memory map":
        y_pred = np.memmap(tmp_path / "y", np.float16, "w+", shape=length)
    elif case == "padded":
        keywords = {"mask": y_true == 1, "sample_weight": y_true.copy(), "nan_policy": "raise"}
        y_true[:: 3 * 2**18] = np.nan
        keywords["mask"] &= np.isfinite(y_pred)
    elif case == "masked array":
        y_pred = np.ma.array(y_pred, mask=y_true == 2)
    elif case == "integers":
        y_pred = y_true.astype(np.int8)
    elif case == "bfloat16":
        y_pred = torch.from_numpy(y_true).bfloat16()
    tracemalloc.start()
    try:
        with route():
            found = everything(y_true, y_pred, **keywords)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0 < peak < 32e6
    assert np.isfinite(float(found["r2_score"]))


@pytest.mark.parametrize("route", [nullcontext, without_kernels])
def test_one_nan_costs_no_memory(route):
    y_true = np.ones(40_000_000, np.float32)
    y_true[-5] = np.nan
    tracemalloc.start()
    try:
        with route():
            found = xm.mean_squared_log_error(y_true, y_true)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.isnan(found)
    assert peak < 32e6


def test_numpy_neither_warns_nor_raises_for_odd_values():
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        assert np.isnan(xm.r2_score([np.inf, 1e300, 0], [np.inf, 0, 1e-300]))


@pytest.mark.parametrize("shape", [(50,), (50, 3), (20_000,), (300_000,)], ids=str)
@pytest.mark.parametrize("asarray", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_earlier_calls_leave_no_trace_in_the_bits(shape, asarray):
    y_true, y_pred = noisy(shape, offset=10)
    outlier, spoilt = y_true.copy(), y_true.copy()
    outlier[0], spoilt[7] = 1e6, np.nan
    targets = [y_true * 2, y_pred, outlier, spoilt, y_true * 0 + 0.1, y_true * 1e-25, y_true - 10]

    def scores():
        found = [everything(asarray(target), asarray(y_pred)) for target in targets]
        return [np.hstack([np.ravel(one[row.name]) for row in CATALOGUE]) for one in found]

    before = scores()
    for _ in range(3):
        everything(asarray(y_true), asarray(y_pred))
    np.testing.assert_array_equal(scores(), before)


@pytest.mark.parametrize("key", ["mask", "sample_weight"])
@pytest.mark.parametrize("kept", [[1, 0, 1, 1, 0, 1, 1], [0, 0, 0, 1, 0, 0, 0], [1] * 7])
def test_rows_left_out_before_a_sort_take_their_junk_and_codes_along(key, kept):
    y_true, y_pred = noisy((7, 2), np.float64)
    kept, codes = np.array(kept, bool), np.where(kept, 0, -1)
    y_true[~kept] = np.nan
    expected = np.median(abs(y_true - y_pred)[kept], axis=0)
    keywords = {key: kept.astype(float), "multioutput": "raw_values"}
    assert_allclose(xm.median_absolute_error(y_true, y_pred, **keywords), expected)
    grouped = xm.evaluate(
        [xm.median_absolute_error], y_true, y_pred, groups=codes, num_groups=2, **keywords
    )
    assert_allclose(grouped["median_absolute_error"], [expected, [np.nan] * 2])


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i4", "i8", "u8"])
def test_a_negative_or_huge_code_is_refused_in_any_dtype(dtype):
    codes = np.array([0, 1, -1]).astype(dtype)
    groups = 255 if dtype == "u1" else 300
    with pytest.raises(ValueError, match=r"groups holds .* at index 2"):
        xm.evaluate([xm.r2_score], [1, 2, 3], [1, 2, 4], groups=codes, num_groups=groups)


@pytest.mark.parametrize("std", [2.0, [1.0, 2, 3]])
def test_an_average_of_means_keeps_each_output_its_own_samples(std):
    y_true, y_pred = noisy((5, 3))
    y_pred[1:, 0] = np.nan
    scores = -scipy.stats.norm.logpdf(y_true.astype(float), y_pred, std)
    score = partial(xm.gaussian_negative_log_likelihood, std=std, axis=0)
    expected = pytest.approx(np.nanmean(scores, axis=0).mean(), rel=1e-12)
    assert score(y_true, y_pred, nan_policy="omit") == expected
    assert score(y_true, y_pred, mask=y_pred == y_pred) == expected
    assert score(y_true, np.ma.masked_invalid(y_pred)) == expected
    assert score(y_true[:1], y_pred[:1]) == pytest.approx(scores[0].mean(), rel=1e-12)

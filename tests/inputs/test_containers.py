"""Data as users hold it gives the result of clean data."""

import warnings
from datetime import datetime
from decimal import Decimal
from functools import partial

import dask.array as da
import dask.dataframe as dd
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr

import xpmetrics as xm
from tests.support.backends import without_kernels
from tests.support.families import ERRORS, MEMBERS, ORDERS, POSITIVE, RATIOS

Y, P = [0, 1, 2, 3], [0, 1, 2, 4]


def read_only(values):
    return np.frombuffer(np.float64(values).tobytes())


CONTAINERS = {
    "tuple": tuple,
    "decimals": lambda v: [Decimal(x) for x in v],
    "objects": lambda v: np.array(v, object),
    "big-endian": lambda v: np.array(v, ">f4"),
    "big-endian integers": lambda v: np.array(v, ">i8"),
    "long double": np.longdouble,
    "bfloat16": lambda v: np.array(v, jnp.bfloat16),
    "reversed": lambda v: np.float32(v[::-1])[::-1],
    "read-only": read_only,
    "unmasked": np.ma.array,
    "pandas": pd.Series,
    "pandas frame": lambda v: pd.DataFrame({"a": v}),
    "pandas nullable": lambda v: pd.Series(v, dtype="Int64"),
    "pandas arrow": lambda v: pd.Series(v, dtype="float32[pyarrow]"),
    "pandas objects": lambda v: pd.Series(v, dtype=object),
    "strided": lambda v: np.repeat(np.float32(v), 3)[::3],
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"a": v}),
    "polars lazy frame": lambda v: pl.LazyFrame({"a": v}),
    "arrow": pa.array,
    "arrow table": lambda v: pa.table({"a": v}),
    "arrow batch": lambda v: pa.record_batch({"a": np.float64(v)}),
    "dask series": lambda v: dd.from_pandas(pd.Series(v, dtype=float), 2),
    "dask frame": lambda v: dd.from_pandas(pd.DataFrame({"a": v}), 2),
    "xarray": xr.DataArray,
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_host_containers(container):
    score = xm.r2_score(container(Y), container(P), sample_weight=container([2] * 4))
    assert type(score) is (da.Array if hasattr(container(Y), "partitions") else float)
    assert float(score) == pytest.approx(0.8, abs=1e-12)
    for asarray in (torch.tensor, jnp.asarray):
        beside = xm.r2_score(container(Y), asarray(P), mask=container([1] * 4))
        assert type(beside) is type(asarray(P))
        assert float(beside) == pytest.approx(0.8, abs=1e-6)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("family", [ERRORS, RATIOS, ORDERS, POSITIVE], ids=lambda f: f.name)
@without_kernels()  # which would compile for each dtype, as test_kernel_safety.py has them do
def test_host_containers_with_every_metric(container, family):
    clean = [3, 1, 4, 1, 5, 9], [2, 1, 7, 3, 5, 8], [1, 2, 0, 1, 3, 1]
    y_true, y_pred, weight = map(container, clean)
    metrics = family.metrics()
    for partner in (y_pred, torch.tensor(clean[1])):
        accumulator = xm.Accumulator(metrics)
        accumulator.update(y_true, partner, sample_weight=weight)
        found = xm.evaluate(metrics, y_true, partner, sample_weight=weight)
        for scores in (found, accumulator.compute()):
            family.check(scores, *map(np.array, clean), dtype=np.float64)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_host_containers_as_a_training_series_or_a_spread(container):
    assert xm.mean_absolute_scaled_error(Y, P, y_train=container([1, 3, 7])) == 1 / 12
    expected = xm.crps_gaussian(Y, P, std=[1.0, 2, 3, 4])
    assert xm.crps_gaussian(Y, P, std=container([1, 2, 3, 4])) == expected


@pytest.mark.parametrize(
    "container",
    [
        list,
        pd.DataFrame,
        lambda v: pl.DataFrame(v, orient="row"),
        xr.DataArray,
        np.ma.masked_invalid,
    ],
)
def test_host_containers_of_members(container):
    y_true, y_pred = [1.0, 5, 2], [[0.0, 2], [2, 4], [np.nan, 3]]
    found = xm.evaluate(MEMBERS.metrics(), pd.Series(y_true), container(y_pred), nan_policy="omit")
    MEMBERS.check(found, np.array(y_true[:2]), np.array(y_pred[:2]))


WITH_NULLS = {
    "list": list,
    "pandas": lambda v: pd.Series(v, dtype="Int64"),
    "pandas frame": lambda v: pd.DataFrame({"a": v, "b": v}, dtype="Int64"),
    "pandas arrow": lambda v: pd.Series(v, dtype="int64[pyarrow]"),
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"a": v, "b": v}),
    "arrow": pa.array,
    "arrow table": lambda v: pa.table({"a": v, "b": v}),
}


@pytest.mark.parametrize("offset", [0, 1_700_000_000_000_000_001])
@pytest.mark.parametrize("container", WITH_NULLS.values(), ids=WITH_NULLS)
def test_nulls_are_nan_and_do_not_round_their_neighbours(container, offset):
    y_true = container([*(offset + y for y in Y), None])
    y_pred = container([offset + p for p in (*P, 9)])
    assert np.isnan(xm.r2_score(y_true, y_pred))
    assert xm.r2_score(y_true, y_pred, nan_policy="omit") == pytest.approx(0.8, abs=1e-12)


def test_a_frame_of_integers_and_floats_keeps_the_integers_whole():
    offset = 1_700_000_000_000_000_001
    y_true, y_pred = (pd.DataFrame({"t": np.add(v, offset), "x": np.float64(v)}) for v in (Y, P))
    assert xm.r2_score(y_true, y_pred) == pytest.approx(0.8, abs=1e-12)


def test_numpy_masks_count_as_mask():
    y_true = np.ma.array([*Y, np.nan, 7, 7], mask=[0, 0, 0, 0, 1, 0, 0])
    y_pred = np.ma.array([*P, 1, -999, 1], mask=[0, 0, 0, 0, 0, 1, 0])
    mask = np.arange(7) < 6
    for asarray in (np.asarray, torch.tensor, jnp.asarray):
        assert float(xm.r2_score(y_true, y_pred, mask=asarray(mask))) == pytest.approx(0.8)


def test_a_numpy_mask_of_full_shape_needs_an_axis():
    y_true = np.ma.masked_equal([[1, 2], [3, -1]], -1)
    with pytest.raises(ValueError, match="the mask of y_true has the data's full shape"):
        xm.mean_squared_error(y_true, np.zeros((2, 2)))
    assert xm.mean_squared_error(y_true, np.zeros((2, 2)), axis=0) == (5 + 4) / 2


def test_masks_inside_lists_count():
    row = np.ma.masked_greater([0.0, 1, 99], 50)
    assert xm.mean_squared_error([[0, 1, 2], row], [[0, 1, 3]] * 2, axis=None) == 1 / 5
    assert xm.mean_squared_error([[row], [row]], np.ones((2, 1, 3))) == 1 / 2


def test_memory_maps(tmp_path):
    np.save(tmp_path / "y.npy", Y)
    assert xm.r2_score(np.load(tmp_path / "y.npy", mmap_mode="r"), P) == pytest.approx(0.8)


class HidesFillValues:
    def __array__(self, dtype=None, copy=None):
        return np.ma.masked_equal([1.0, -9999, 3], -9999)


@pytest.fixture
def netcdf_variable(tmp_path):
    with warnings.catch_warnings(action="ignore"):  # about the NumPy that it was built against
        import netCDF4
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        file.createDimension("time", 3)
        variable = file.createVariable("rain", "f8", ["time"], fill_value=-9999)
        variable[:] = HidesFillValues().__array__()
        yield variable


def test_fill_values_are_masked(backend, netcdf_variable):
    def score(y_pred, source):
        return xm.mean_absolute_error(source, y_pred)

    for source in (netcdf_variable, HidesFillValues()):
        found = backend.call(partial(score, source=source), backend.asarray(np.float32([1, 2, 3])))
        assert backend.to_numpy(found) == 0


def test_fill_values_in_lists_weights_groups_and_streams(netcdf_variable):
    assert xm.mean_absolute_error([netcdf_variable] * 2, [[1, 2, 3]] * 2, axis=None) == 0
    assert xm.mean_absolute_error([0, 0, 0], [4, 9, 0], sample_weight=netcdf_variable) == 1
    found = xm.evaluate(
        ["max_error"], [0] * 3, [4, 9, 5], groups=netcdf_variable, nan_policy="omit"
    )
    assert (found["group"].tolist(), found["max_error"].tolist()) == ([1, 3], [4, 5])
    accumulator = xm.Accumulator([xm.mean_absolute_error])
    accumulator.update(netcdf_variable, [1, 2, 3])
    assert accumulator.compute() == {"mean_absolute_error": 0}


LONG = [2**60, 2**60 + 1, None, 2**60 + 2]


@pytest.mark.parametrize(
    "groups",
    [
        pa.array(LONG),
        pa.chunked_array([LONG[:1], LONG[1:]]),
        pa.table({"id": LONG}),
        pa.array(LONG).dictionary_encode(),
        pl.Series(LONG),
        pl.DataFrame({"id": LONG}),
        pd.Series(LONG, dtype="int64[pyarrow]"),
        pd.DataFrame({"id": pd.array(LONG, "Int64")}),
        LONG,
    ],
    ids=lambda groups: type(groups).__name__,
)
def test_long_labels_beside_a_null_stay_apart(groups):
    found = xm.evaluate(["max_error"], [0] * 4, [1, 2, 3, 4], groups=groups, nan_policy="omit")
    assert found["group"].tolist() == [2**60, 2**60 + 1, 2**60 + 2]
    assert found["max_error"].tolist() == [1, 2, 4]


def test_an_ordered_arrow_dictionary_keeps_its_order():
    groups = pa.DictionaryArray.from_arrays([1, 0, 1], ["low", "high"], ordered=True)
    found = xm.evaluate(["max_error"], [0] * 3, [1, 2, 3], groups=groups)
    assert (found["group"].tolist(), found["max_error"].tolist()) == (["low", "high"], [2, 3])


def test_columns_of_one_name():
    frame = pd.DataFrame(np.transpose([Y, P]), columns=["a", "a"])
    assert xm.mean_absolute_error(frame, np.zeros((4, 2))) == 13 / 8


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_dates_beside_numbers_are_refused(library):
    frame = library({"day": [datetime(2020, 1, 1), datetime(2020, 1, 2)], "y": [1.0, 2]})
    with pytest.raises(TypeError, match="y_true must hold real numbers, but holds dates"):
        xm.mean_absolute_error(frame, np.zeros((2, 2)))

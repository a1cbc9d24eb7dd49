"""DataArrays, Datasets, series and frames whose values are in Dask."""

from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.calls.test_named_axes import ENSEMBLE, FIELD, FORECAST, OBSERVED, RAW, WEIGHT

FRAME = pd.DataFrame({"y": [0, 1, 2, 3], "p": pd.array([0, 1, 2, 4], "Int64"), "w": [2.0] * 4})


def lazily(function, *arguments, **keywords):
    def refuse(*_, **__):
        raise AssertionError("Something was computed.")

    with dask.config.set(scheduler=refuse):
        found = function(*arguments, **keywords)
    return dask.compute(found)[0]


@pytest.mark.parametrize(
    ("metrics", "chunks", "keywords"),
    [
        (["r2", "sum_of_squares"], {"time": 5, "lat": 2}, {"axis": "time", **RAW}),
        (["r2"], {"time": 5, "lead": 1}, {"axis": FIELD, "sample_weight": WEIGHT}),
        (
            ["mae"],
            {"time": 5, "lat": 2},
            {"axis": "time", "groups": OBSERVED.time.dt.season, **RAW},
        ),
        (["median_absolute_error", "kendall_tau", "mae"], {"lat": 2}, {"axis": "time", **RAW}),
        (["spearman_correlation"], {"lat": 2, "station": 3}, {"axis": "time"}),
        (
            ["rank_histogram"],
            {"lat": 2, "member": 2},
            {"axis": "time", "member_axis": "member", **RAW},
        ),
    ],
)
def test_named_calls_are_lazy_and_equal_those_in_memory(metrics, chunks, keywords):
    forecast = ENSEMBLE if "member" in chunks else FORECAST
    found = lazily(xm.evaluate, metrics, OBSERVED, forecast.chunk(chunks), **keywords)
    expected = xm.evaluate(metrics, OBSERVED, forecast, **keywords)
    for key in metrics:
        pairs = zip(found[key], expected[key], strict=True) if key == "sum_of_squares" else None
        for pair in pairs or [(found[key], expected[key])]:
            xr.testing.assert_allclose(*pair, rtol=1e-10)


def test_a_map_keeps_the_chunks_of_its_outputs():
    found = xm.r2_score(OBSERVED, FORECAST.chunk(time=4, lat=1), axis="time", **RAW)
    assert found.chunksizes["lat"] == (1, 1, 1)


def test_samples_in_several_chunks_are_not_gathered_for_a_median():
    with pytest.raises(TypeError, match=r"chunk\(time=-1\)"):
        xm.median_absolute_error(OBSERVED, FORECAST.chunk(time=4), axis="time")


def test_data_arrays_by_position_are_lazy_and_compare_their_coordinates():
    y_true, y_pred = OBSERVED.chunk(time=5), (OBSERVED + 2).chunk(time=5)
    assert_allclose(lazily(xm.mean_absolute_error, y_true, y_pred), 2)
    with pytest.raises(ValueError, match="different orders"):
        xm.mean_absolute_error(y_true, y_pred.sortby("lat"))


def test_columns_of_a_frame_are_lazy():
    frame = dd.from_pandas(FRAME, 2)
    assert lazily(xm.r2_score, frame.y, frame.p, sample_weight=frame.w) == 0.8
    pair = frame[["y", "w"]]
    assert_allclose(lazily(xm.mean_error, pair, pair + 1, **RAW), [1, 1])
    assert xm.median_absolute_error(frame.y, frame.p) == 0


def test_a_frame_keeps_the_digits_of_long_integers():
    frame = dd.from_pandas(pd.DataFrame({"a": [2**60, 2**60 + 2], "b": [0.5, 1]}), 1)
    assert_allclose(lazily(xm.mean_error, frame, frame + 1, **RAW), [1, 1])


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_files_larger_than_the_memory_of_the_workers(tmp_path):
    """The two leads are off by 1 and by 3, and the truth alternates between -2 and 2."""
    steps, files, shape = 16, 20, (500, 500)  # 640 MB of forecasts, and 320 MB of observations
    truth = np.broadcast_to(np.resize(np.float32([-2, 2]), (steps, 1, 1)), (steps, *shape))
    for i in range(files):
        observed = xr.DataArray(truth, {"time": np.arange(steps) + i * steps}, ("time", "y", "x"))
        forecast = xr.DataArray(np.float32([1, 3]), dims="lead") + observed
        xr.Dataset({"observed": observed, "forecast": forecast}).to_netcdf(tmp_path / f"{i}.nc")
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with (
        dask.config.set(
            {"distributed.worker.memory.spill": False, "distributed.worker.memory.target": False}
        ),
        LocalCluster(host="127.0.0.1", memory_limit="800MB", **options) as cluster,
        Client(cluster),
        xr.open_mfdataset(sorted(tmp_path.iterdir()), chunks={"y": 100}) as data,
    ):
        assert data.nbytes > 900e6
        score = partial(xm.r2_score, data.observed, data.forecast, **RAW)
        by_lead, as_map = score(axis=("time", "y", "x")), score(axis="time")
        assert isinstance(as_map.data, da.Array)
        by_lead, as_map = dask.compute(by_lead, as_map)
    assert_allclose(by_lead, [0.75, -1.25])
    assert_allclose(as_map, by_lead.broadcast_like(as_map))

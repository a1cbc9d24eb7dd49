"""DataArrays and Datasets by the names of their dimensions."""

import copy
import json
import pickle
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scores.continuous
import scores.probability
import xarray as xr
import xskillscore
from numpy.testing import assert_allclose

import xpmetrics as xm

COORDINATES = {
    "time": pd.date_range("2024-01-01", periods=12, freq="MS"),
    "lead": pd.to_timedelta([1, 2], "D"),
    "lat": [60.1, 30.2, 0.3],
    "station": ["b", "a", "d", "c"],
    "member": range(5),
}
RAW = {"multioutput": "raw_values"}
FIELD = ("time", "lat", "station")


def random(*dims, seed=0):
    coordinates = {name: COORDINATES[name] for name in dims}
    shape = list(map(len, coordinates.values()))
    return xr.DataArray(np.random.default_rng(seed).normal(280, 5, shape), coordinates)


OBSERVED = random("station", "time", "lat")
FORECAST = OBSERVED.transpose(*FIELD) + random("time", "lead", "lat", "station", seed=1) - 280
FORECAST = FORECAST.transpose("time", "lead", "lat", "station")
ENSEMBLE = random("member", seed=2) * 0 + FORECAST + random("member", "time", "lat", seed=3) - 280
WEIGHT = np.cos(np.radians(OBSERVED.lat))


def assert_same(found, expected):
    xr.testing.assert_allclose(found, expected.transpose(*found.dims), rtol=1e-10)


@pytest.mark.parametrize("axis", [FIELD, ("time",), ("station", "lead", "lat"), FORECAST.dims])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (xm.root_mean_squared_error, xskillscore.rmse),
        (xm.mean_absolute_error, xskillscore.mae),
        (xm.pearson_correlation, xskillscore.pearson_r),
        (xm.r2_score, xskillscore.r2),
        (xm.spearman_correlation, xskillscore.spearman_r),
    ],
)
def test_agrees_with_xskillscore(ours, theirs, axis):
    expected = theirs(*xr.broadcast(OBSERVED, FORECAST), dim=list(axis))
    assert_same(ours(OBSERVED, FORECAST, axis=axis, **RAW), expected)
    assert_same(ours(OBSERVED, FORECAST, axis=axis), expected.mean())


def test_weights_masks_and_members_agree_with_scores():
    mask = random("station", "time") > 278
    found = xm.mean_squared_error(
        OBSERVED, FORECAST, axis=FIELD, sample_weight=WEIGHT, mask=mask, **RAW
    )
    expected = scores.continuous.mse(FORECAST, OBSERVED, reduce_dims=FIELD, weights=WEIGHT * mask)
    assert_same(found, expected)
    metrics = ["crps_ensemble", "rank_histogram"]
    found = xm.evaluate(metrics, OBSERVED, ENSEMBLE, axis=FIELD, member_axis="member", **RAW)
    theirs = (ENSEMBLE, OBSERVED, "member")
    assert_same(found[metrics[0]], scores.probability.crps_for_ensemble(*theirs, reduce_dims=FIELD))
    assert_same(found[metrics[1]], scores.probability.rank_histogram(*theirs, reduce_dims=FIELD))


def test_member_axis_takes_a_position(backend):
    y_true, y_pred = np.float32([1, 5, 2]), np.float32([[0, 2, 1], [2, 4, 3]])
    found = backend(partial(xm.crps_ensemble, member_axis=0), y_true, y_pred)
    assert_allclose(found, (0.5 + 1.5 + 0.5) / 3, rtol=1e-6)


def test_a_stream_keeps_a_positional_member_axis_through_a_pickle():
    stream = pickle.loads(pickle.dumps(xm.Accumulator(["crps_ensemble"], member_axis=0)))
    stream.update([1, 5], [[0, 2], [2, 4]])
    assert stream.compute() == {"crps_ensemble": 1}


def test_the_same_coordinates_in_another_order_are_put_in_order():
    observed = OBSERVED.sortby("station").isel(lat=slice(None, None, -1))
    observed = observed.assign_coords(lat=np.float32(observed.lat))
    score = partial(xm.r2_score, y_pred=FORECAST, axis="time", **RAW)
    xr.testing.assert_identical(score(observed), score(OBSERVED))


def test_own_arrays_and_weights_of_outputs_line_up_by_name():
    climate, errors = OBSERVED.mean("time") + 1, FORECAST - OBSERVED
    expected = 1 - (errors**2).sum(FIELD) / ((OBSERVED - climate) ** 2).sum()
    bound = partial(xm.r2_score, baseline=climate)
    assert_same(xm.evaluate([bound], OBSERVED, FORECAST, axis=FIELD, **RAW)["r2_score"], expected)
    found = xm.mean_absolute_error(OBSERVED, FORECAST, axis="time", multioutput=WEIGHT[::-1])
    assert_same(found, abs(errors).weighted(WEIGHT).mean())
    history = random("lat", "station", "time", seed=4).isel(time=slice(9))
    shuffled = history.isel(time=[3, 1, 2, 8, 0, 4, 7, 5, 6])
    found = xm.mean_absolute_scaled_error(OBSERVED, FORECAST, y_train=shuffled, axis="time", **RAW)
    assert_same(found, abs(errors).mean("time") / abs(history.diff("time")).mean("time"))


def test_groups_become_a_dimension():
    found = xm.evaluate(
        ["mae"], OBSERVED, FORECAST, axis=FIELD, groups=OBSERVED.time.dt.season, **RAW
    )
    assert found["mae"].dims == ("season", "lead")
    assert_same(found["mae"], abs(FORECAST - OBSERVED).groupby("time.season").mean(FIELD))


def datasets():
    observed = xr.Dataset({"t": OBSERVED, "p": OBSERVED.isel(lat=0, drop=True) * 2})
    return observed, xr.Dataset({"p": FORECAST.isel(lat=1, drop=True), "t": FORECAST})


def test_datasets_give_datasets():
    observed, forecast = datasets()
    found = xm.evaluate(["mse", "sum_of_squares"], observed, forecast, axis="time", **RAW)
    xr.testing.assert_allclose(
        found["mse"], ((forecast - observed) ** 2).mean("time").transpose("lead", "lat", ...)
    )
    xr.testing.assert_allclose(found["sum_of_squares"].residual, found["mse"] * 12)
    pooled = xm.mean_squared_error(observed, forecast, axis=None)
    xr.testing.assert_allclose(pooled, ((forecast - observed) ** 2).mean())


def test_the_projection_and_bounds_of_a_file_are_not_scored(tmp_path):
    observed, forecast = datasets()
    described = observed.assign(
        crs=((), 0, {"grid_mapping_name": "latitude_longitude"}),
        lat_bounds=(("lat", "side"), observed.lat.values[:, None] + [-1, 1]),
    ).assign_coords(lat=observed.lat.assign_attrs(bounds="lat_bounds"))
    described.to_netcdf(tmp_path / "observed.nc")
    found = xm.mean_squared_error(xr.load_dataset(tmp_path / "observed.nc"), forecast, axis=None)
    xr.testing.assert_allclose(found, ((forecast - observed) ** 2).mean())


def test_nothing_is_broadcast_into_a_copy():
    observed = xr.DataArray(np.ones((200, 100, 50)), dims=FIELD)
    forecast = observed.expand_dims(lead=8, axis=1).copy()
    score = partial(xm.r2_score, observed, forecast, axis=FIELD, sample_weight=observed[0, :, 0])
    score()
    tracemalloc.start()
    score()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < forecast.nbytes / 5


def test_inference_and_skill_equal_the_calls_by_position():
    plain = [
        each.broadcast_like(FORECAST).transpose(*FORECAST.dims).values
        for each in (OBSERVED, FORECAST, OBSERVED.mean("time"))
    ]
    named = [OBSERVED, FORECAST, OBSERVED.mean("time")]
    quarter = OBSERVED.time.dt.month // 2
    for function, count in ((xm.bootstrap, 2), (xm.compare, 3)):
        score = partial(function, "rmse", rng=0, n_resamples=50, **RAW)
        found = score(*named[:count], axis=FIELD, clusters=quarter[::-1])
        expected = score(*plain[:count], axis=(0, 2, 3), clusters=quarter.values)
        for field, values in zip(found, expected, strict=True):
            assert_same(field, xr.DataArray(values, {"lead": FORECAST.lead}))
    expected = 1 - ((FORECAST - OBSERVED) ** 2).mean(FIELD) / OBSERVED.var("time").mean()
    assert_same(xm.skill_score("mse", *named, axis=FIELD, **RAW), expected)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"y_true": OBSERVED[:, 1:]}, ValueError, "along 'time'.* position 0: 2024-01-01.*02-01"),
        ({"y_true": OBSERVED[:, :-1]}, ValueError, "position 11: 2024-12-01.* and none"),
        ({"y_true": OBSERVED.assign_coords(lat=[60.1, 30, 0.3])}, ValueError, "'lat'.*30.2 and 30"),
        ({"y_true": OBSERVED.rename(lat="latitude")}, ValueError, "'latitude'.*rename"),
        ({"y_true": OBSERVED.values}, TypeError, "y_true is a ndarray"),
        ({"y_true": datasets()[0]}, TypeError, "two Datasets"),
        ({"y_true": datasets()[0][["t"]], "y_pred": datasets()[1]}, ValueError, "variable 'p'"),
        ({"sample_weight": WEIGHT.values}, TypeError, "sample_weight is a ndarray"),
        ({"mask": random("member") > 0}, ValueError, "mask has the dimension 'member'"),
        ({"axis": "day"}, ValueError, "among .'time', 'lead'"),
        ({"axis": ("time", 1)}, TypeError, "must name the dimensions"),
        ({"member_axis": "lead"}, TypeError, "scores point predictions"),
        (
            {
                "y_true": OBSERVED.assign_attrs(units="K"),
                "y_pred": FORECAST.assign_attrs(units="C"),
            },
            ValueError,
            "different units",
        ),
    ],
)
def test_faults_are_named(keywords, error, message):
    with pytest.raises(error, match=message):
        xm.r2_score(**{"y_true": OBSERVED, "y_pred": FORECAST, "axis": "time", **keywords})


def test_members_and_levels_are_never_guessed():
    with pytest.raises(TypeError, match="needs member_axis"):
        xm.crps_ensemble(OBSERVED, ENSEMBLE, axis="time")
    quantiles = ENSEMBLE.quantile([0.9, 0.1], "member")
    score = partial(xm.quantile_coverage, OBSERVED, quantiles, axis=None, member_axis="quantile")
    with pytest.raises(ValueError, match="Pass that coordinate"):
        score(levels=[0.1, 0.9])
    expected = (quantiles >= OBSERVED).mean(FORECAST.dims)
    assert_same(score(levels=quantiles["quantile"]), expected)


def through_json(stream, blank):
    blank.load_state_dict(json.loads(json.dumps(stream.state_dict())))
    return blank


@pytest.mark.parametrize("are_datasets", [False, True])
@pytest.mark.parametrize(
    "axes", [{"axis": "time"}, {"axis": ("station", "lead"), "batch_axis": "time"}], ids=str
)
def test_a_stream_equals_one_call_through_checkpoints_and_merges(axes, are_datasets):
    observed, forecast = datasets() if are_datasets else (OBSERVED, FORECAST)
    metrics = {"r2": "r2", "median": "median_absolute_error"}
    metrics["mean"] = partial(xm.mean_error, multioutput="uniform_average")
    new = partial(xm.Accumulator, metrics, **axes, **RAW)

    def update(stream, start, stop, change=lambda batch: batch):
        steps = {"time": slice(start, stop)}
        stream.update(observed.isel(steps), change(forecast.isel(steps)))
        return stream

    first = through_json(update(new(), 0, 3), new())
    update(first, 3, 5, lambda batch: batch.transpose().sortby("station"))
    update(copy.copy(first), 0, 3)
    second = pickle.loads(pickle.dumps(update(new(), 5, 12)))
    found = first.merge(second).compute()
    expected = xm.evaluate(metrics, observed, forecast, axis=axes["axis"], **RAW)
    for key in metrics:
        xr.testing.assert_allclose(found[key], expected[key])


def test_a_window_keeps_the_coordinates_of_its_rows():
    stream = xm.Accumulator(["mae"], axis=("lat", "station"), batch_axis="time", window=2, **RAW)
    for step in range(5):
        stream.update(OBSERVED.isel(time=[step]), FORECAST.isel(time=[step]))
    assert_same(stream.compute()["mae"], abs(FORECAST - OBSERVED).mean(("lat", "station"))[3:5])


def test_a_stream_with_a_bound_array_members_and_groups():
    bound = partial(
        xm.scaled_quantile_loss,
        levels=[0.1, 0.3, 0.5, 0.7, 0.9],
        y_train=OBSERVED,
        train_groups="shared",
    )
    keywords = {"axis": "time", "member_axis": "member", "num_groups": 2, **RAW}
    half = (OBSERVED.time.dt.month // 7).rename("half")
    stream = xm.Accumulator([bound], **keywords)
    for steps in ({"time": slice(5)}, {"time": slice(5, None)}):
        stream.update(OBSERVED[steps], ENSEMBLE[steps], groups=half[steps])
    expected = xm.evaluate([bound], OBSERVED, ENSEMBLE, groups=half, **keywords)
    assert_same(stream.compute()["scaled_quantile_loss"], expected["scaled_quantile_loss"])


def test_a_refused_batch_changes_no_variable():
    observed, forecast = datasets()
    stream = xm.Accumulator(["mae"], axis="time", nan_policy="raise")
    stream.update(observed, forecast)
    before = stream.state_dict()
    for batch, message in [
        ((observed, forecast.assign(p=forecast.p * np.nan)), "nan"),
        ((observed.isel(lat=[0, 1]), forecast.isel(lat=[0, 1])), "coordinates along 'lat'"),
        ((observed[["t"]], forecast[["t"]]), "variable 'p'"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.update(*batch)
    assert stream.state_dict() == before
    with pytest.raises(ValueError, match="by name"):
        xm.Accumulator(["mae"]).load_state_dict(before)
    with pytest.raises(ValueError, match="same axes"):
        xm.Accumulator(["mae"], axis="lat").load_state_dict(before)


def test_a_bound_array_is_paired_by_coordinate_with_batches_in_any_order():
    bound = partial(xm.anomaly_correlation, climatology=OBSERVED.mean("time"))
    stream = xm.Accumulator([bound], axis=FIELD)
    for steps in ({"time": slice(5), "lat": [2, 0, 1]}, {"time": slice(5, None), "lat": [1, 0, 2]}):
        stream.update(OBSERVED[steps], FORECAST[steps])
    y, p = (each - OBSERVED.mean("time") for each in (OBSERVED, FORECAST))
    expected = (y * p).sum(FIELD) / np.sqrt((y * y).sum(FIELD) * (p * p).sum(FIELD))
    assert_same(stream.compute()["anomaly_correlation"], expected.mean())


def test_blocks_follow_time_however_the_prediction_is_stored():
    interval = partial(xm.bootstrap, "mae", OBSERVED, axis=FIELD, block_size=2, rng=0)
    shuffled = FORECAST.isel(time=np.random.default_rng(0).permutation(12))
    assert_same(interval(shuffled).standard_error, interval(FORECAST).standard_error)


def test_repeated_labels_are_not_paired_by_guess():
    with pytest.raises(ValueError, match="twice"):
        xm.mean_absolute_scaled_error(
            OBSERVED, FORECAST, y_train=OBSERVED[:, [0, 1, 0]], axis="time"
        )
    with pytest.raises(ValueError, match="different coordinates"):
        xm.mean_error(OBSERVED[:, [0, 0, 1]], FORECAST[[1, 0, 0]], axis="time")


def test_two_ensembles_may_differ_in_size():
    reference = ENSEMBLE.isel(member=[3, 4])
    losses = [
        scores.probability.crps_for_ensemble(each, OBSERVED, "member")
        for each in (ENSEMBLE, reference)
    ]
    found = xm.skill_score(
        "crps_ensemble", OBSERVED, ENSEMBLE, reference, axis=FIELD, member_axis="member"
    )
    assert_same(found, 1 - losses[0] / losses[1])


def test_categorical_groups():
    band = xr.DataArray(pd.Categorical(["high", "low", "low"]), {"lat": OBSERVED.lat}, name="band")
    found = xm.evaluate(["mae"], OBSERVED, FORECAST, axis=FIELD, groups=band)["mae"]
    assert_allclose(found.sel(band="low"), abs(FORECAST - OBSERVED)[:, :, 1:].mean())


@pytest.mark.parametrize(
    "labels",
    [
        xr.date_range("2023-02-28", periods=4, calendar="360_day"),
        pd.date_range("2024-01-20", periods=4, tz="Europe/Paris"),
        pd.period_range("2024-01", periods=4, freq="M"),
        None,
    ],
    ids=["cftime", "zone", "period", "stacked"],
)
def test_a_checkpoint_restores_the_type_of_coordinates(labels):
    if labels is None:
        pair = [each.stack(place=("lat", "station")) for each in (OBSERVED, FORECAST)]
    else:
        pair = [
            each.rename(station="place").assign_coords(place=labels)
            for each in (OBSERVED, FORECAST)
        ]
    for batch_axis in ["time"] if labels is None else ["time", "place"]:
        new = partial(xm.Accumulator, ["mae"], axis="time", batch_axis=batch_axis, **RAW)
        stream = new()
        stream.update(*[each[{batch_axis: slice(2)}] for each in pair])
        stream = through_json(stream, new())
        stream.update(*[each[{batch_axis: slice(2, None)}] for each in pair])
        found, expected = stream.compute()["mae"], abs(pair[1] - pair[0]).mean("time")
        assert list(found.indexes["place"]) == list(expected.indexes["place"])
        assert_allclose(found, expected.transpose(*found.dims))


def test_a_stored_checkpoint_opens():
    # Its one batch had errors of 1 and 3 for the leads of one and two days.
    stream = xm.Accumulator(["mae"], axis="time", **RAW)
    stored = Path(__file__).parents[1] / "streaming" / "named_version_1.json"
    stream.load_state_dict(json.loads(stored.read_text()))
    y_true = xr.DataArray([0], dims="time")
    stream.update(y_true, y_true + xr.DataArray([3, 5], {"lead": FORECAST.lead}))
    assert_same(stream.compute()["mae"], xr.DataArray([2, 4], {"lead": FORECAST.lead}))


def test_labelled_scores_are_flattened_by_their_variables_and_coordinates():
    y_true = xr.DataArray([[1.0, 2], [3, 4]], {"lat": [10, 20]}, ("time", "lat"))
    y_pred = y_true + np.array([[1, 2], [3, 6]])
    raw = {"axis": "time", "multioutput": "raw_values"}
    scores = xm.evaluate(["mae"], y_true, y_pred, **raw)
    assert xm.flatten_scores(scores) == {"mae_10": 2, "mae_20": 4}
    assert xm.flatten_scores(scores, output_names=["s", "n"]) == {"mae_s": 2, "mae_n": 4}
    groups = xr.DataArray(["a", "b"], dims="time")
    flat = xm.flatten_scores(xm.evaluate(["mae"], y_true, y_pred, groups=groups, **raw))
    assert flat == {"mae_a_10": 1, "mae_a_20": 2, "mae_b_10": 3, "mae_b_20": 6}
    datasets = [xr.Dataset({"u": each, "v": 2 * each}) for each in (y_true, y_pred)]
    flat = xm.flatten_scores(xm.evaluate(["mae"], *datasets, axis="time"))
    assert flat == {"mae_u": 3, "mae_v": 6}
    assert set(map(type, flat.values())) == {float}

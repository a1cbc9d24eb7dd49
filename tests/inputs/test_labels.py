"""Labels that disagree are refused, in every interface."""

from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr
from matplotlib.figure import Figure

import xpmetrics as xm

Y, P = [0, 1, 2, 3], [0, 1, 2, 4]
FRAME = pd.DataFrame({"a": Y, "b": P}, index=list("wxyz"))
SQUARE = xr.DataArray(np.eye(3), dims=["lat", "lon"], coords={"lat": [10, 20, 30]})


@pytest.mark.parametrize(
    ("y_true", "y_pred", "keywords", "message"),
    [
        (FRAME, FRAME[["b", "a"]], {}, "y_true and y_pred have the same labels on axis 1"),
        (FRAME["a"], FRAME["b"][::-1], {}, "labels on axis 0"),
        (FRAME, FRAME, {"sample_weight": FRAME["a"][::-1]}, "y_true and sample_weight"),
        (FRAME, FRAME.to_numpy(), {"baseline": FRAME.mean()[::-1]}, "y_true and baseline"),
        (FRAME, FRAME, {"multioutput": FRAME.var()[::-1]}, "y_true and multioutput"),
        (FRAME, pl.DataFrame({"b": P, "a": Y}), {}, "labels on axis 1"),
        (SQUARE, SQUARE.T, {}, "dimension names"),
        (SQUARE, SQUARE, {"sample_weight": SQUARE.sum("lat")}, "'lon' is axis 1 .* axis 0"),
        (SQUARE, SQUARE, {"baseline": SQUARE.mean("lon")}, "'lat' is axis 0 .* axis 1"),
        (FRAME, FRAME, {"baseline": FRAME.mean(axis=1)[::-1], "axis": 1}, "labels on axis 0"),
        (SQUARE, SQUARE[::-1], {}, "labels on axis 0"),
    ],
)
def test_the_same_labels_in_another_order_are_refused(y_true, y_pred, keywords, message):
    with pytest.raises(ValueError, match=message):
        xm.r2_score(y_true, y_pred, **keywords)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([7, 2, 9, 0], None),  # a prediction in a new Series, after `train_test_split`
        (list("abcd"), None),
        (pd.period_range("2020", periods=4, freq="D"), pd.date_range("2020", periods=4)),
        (pd.date_range("2020", periods=4), None),
        (list("abcd"), list("wxyz")),
        ([10, 11, 12, 13], [20, 21, 22, 23]),
        (np.float32([0.1, 0.5, 0.7, np.nan]), [0.1, 0.5, 0.7, np.nan]),
        (pd.date_range("2020", periods=4, unit="s"), pd.date_range("2020", periods=4, unit="ns")),
        (
            pd.date_range("2020", periods=4, tz="UTC"),
            pd.date_range("2020", periods=4, tz="UTC").tz_convert("Asia/Tokyo"),
        ),
    ],
)
def test_series_are_paired_if_their_labels_agree_or_are_unrelated(ours, theirs):
    assert xm.r2_score(pd.Series(Y, ours), pd.Series(P, theirs)) == pytest.approx(0.8)


@pytest.mark.parametrize(("axis", "dimension"), [(0, "lat"), (1, "lon")])
def test_a_named_baseline_on_the_output_axis_is_accepted(axis, dimension):
    assert xm.r2_score(
        SQUARE, SQUARE * 0, axis=axis, baseline=SQUARE.mean(dimension)
    ) == pytest.approx(-0.5)


DAILY = pd.Series([1.0, 2, 4, 8, 16, 32, 64, 128], pd.date_range("2020-01-01", periods=8))
GAPPY = pd.Series([1, np.nan, 3, 4, 5, 7, 6, 9]), pd.Series([1, 2, 3, np.nan, 5, 6, 8, 8])
GRID = pd.MultiIndex.from_product([range(3), range(3)], names=["store", "item"])
LATITUDES = np.linspace(-88.1, 88.1, 7)


def along(name, coordinates):
    return xr.DataArray(np.arange(7.0) ** 2, dims=name, coords={name: coordinates})


def curved(latitudes):
    return xr.DataArray(np.arange(7.0), dims="y", coords={"lat": ("y", latitudes)})


MISMATCHES = {
    "shifted": (DAILY[:-1], DAILY[1:], "different labels on axis 0.*2020-01-01.*2020-01-02"),
    "dropped apart": (*[each.dropna() for each in GAPPY], r"from position 1: \['2'.*\['1'"),
    "dropped apart in Dask": (*[dd.from_pandas(s, 2).dropna() for s in GAPPY], "different labels"),
    "shuffled against fresh": (GAPPY[0].fillna(0)[::-1], GAPPY[0].fillna(0), "different orders"),
    "levels": (
        pd.Series(range(9), GRID),
        pd.Series(range(9), GRID).swaplevel().sort_index(),
        "index levels on axis 0 in different orders",
    ),
    "reversed in float32": (
        along("lat", LATITUDES),
        along("lat", np.float32(LATITUDES[::-1])),
        "different labels on axis 0",
    ),
    "longitudes": (
        along("lon", np.arange(7) * 360 / 7),
        along("lon", np.arange(7) * 360 / 7 - 180),
        "different labels on axis 0",
    ),
    "a step below float32's rounding": (
        along("time", 1.7e9 + 60 * np.arange(7)),
        along("time", 1.7e9 + 60 * np.arange(1, 8)),
        "different labels on axis 0",
    ),
    "fresh coordinates": (along("x", range(7)), along("x", range(10, 17)), "different labels"),
    "other dimensions": (
        xr.DataArray(np.arange(7.0), dims="lat"),
        xr.DataArray(np.arange(7.0), dims="lon"),
        "different dimension names",
    ),
    "curved grid": (curved(LATITUDES), curved(LATITUDES[::-1]), "the coordinate 'lat'"),
    "units": (
        pint.Quantity(np.arange(7.0), "km"),
        pint.Quantity(np.arange(7.0) * 1000, "m"),
        r"different units \(kilometer and meter\)",
    ),
    "units as attributes": (
        xr.DataArray(np.arange(7.0), attrs={"units": "K"}),
        xr.DataArray(np.arange(7.0), attrs={"units": "degC"}),
        r"different units \(K and degC\)",
    ),
    "dates and periods": (DAILY, DAILY[::-1].to_period("D"), "in different orders"),
    "dates and text": (DAILY[:-1], DAILY.rename(lambda day: f"{day:%F}")[1:], "different labels"),
    "dates with a zone": (DAILY[:-1], DAILY[1:].tz_localize("UTC"), "different labels"),
    "units in xarray": (
        xr.DataArray(pint.Quantity(np.arange(7.0), "km")),
        xr.DataArray(pint.Quantity(np.arange(7.0), "m")),
        "different units",
    ),
}


def ones_like(source):
    return np.ones(len(source))


def into_metric_set(y_true, y_pred):
    metrics = xm.MetricSet([xm.r2_score])
    metrics.update(metrics.init([0.0]), y_true, y_pred)


def axes():
    return Figure().subplots()


INTERFACES = {
    "one call": xm.mean_absolute_error,
    "beside a tensor": lambda a, b: xm.r2_score(a, b, sample_weight=torch.ones(len(a))),
    "baseline": lambda a, b: xm.r2_score(a, ones_like(a), baseline=b),
    "evaluate": partial(xm.evaluate, ["r2_score"]),
    "accumulator": lambda a, b: xm.Accumulator(["r2_score"]).update(a, b),
    "metric set": into_metric_set,
    "bootstrap": partial(xm.bootstrap, "r2_score"),
    "compare": lambda a, b: xm.compare("r2_score", ones_like(a), a, b),
    "summary": partial(xm.regression_summary, n_predictors=1),
    "plot": lambda a, b: xm.plot.predicted_vs_actual(a, b, ax=axes()),
}


@pytest.mark.parametrize("interface", INTERFACES.values(), ids=INTERFACES)
@pytest.mark.parametrize(("a", "b", "message"), MISMATCHES.values(), ids=MISMATCHES)
def test_labels_that_differ_are_refused(interface, a, b, message):
    with pytest.raises(ValueError, match=message):
        dask.compute(interface(a, b))  # a lazy score checks its labels when it is computed


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: xm.r2_score(a, ones_like(a), mask=b > 0),
        lambda a, b: xm.r2_score(a.to_frame(), ones_like(a), baseline=b),
        lambda a, b: xm.evaluate(["r2_score"], a, ones_like(a), groups=b > 4),
        lambda a, b: xm.bootstrap("r2_score", a, ones_like(a), clusters=b),
        lambda a, b: xm.bootstrap("r2_score", ones_like(a), a, clusters=b),
        lambda a, b: xm.predicted_r2_score(b.to_frame(), a),
        lambda a, b: xm.plot.fit(b.index.to_series(), a, ones_like(a), ax=axes()),
        lambda a, b: xm.plot.residuals(a, ones_like(a), x=b.index.to_series(), ax=axes()),
    ],
)
def test_every_argument_along_the_rows_is_compared(call):
    with pytest.raises(ValueError, match="different labels on axis 0"):
        call(DAILY[:-1], DAILY[1:])


def test_the_advice_works():
    assert xm.mean_absolute_error(*DAILY[:-1].align(DAILY[1:], join="inner")) == 0
    assert xm.mean_absolute_error(DAILY[:4], DAILY[1:5].to_numpy()) == 3.75
    kilometres, metres = pint.Quantity([1, 2], "km"), pint.Quantity([1000, 2500], "m")
    assert xm.mean_absolute_error(kilometres, metres.to("km")) == 0.25


def test_one_unit_may_be_written_in_several_ways():
    a, b = (xr.DataArray([1.0, 2], attrs={"units": text}) for text in ("m s**-1", "m s-1"))
    assert xm.mean_absolute_error(a, b + 1) == xm.mean_absolute_error(a, [2, 3]) == 1


def test_coordinates_may_differ_by_float32s_rounding():
    assert xm.r2_score(along("lat", LATITUDES), along("latitude", np.float32(LATITUDES))) == 1
    steps = np.arange(-0.3, 0.35, 0.1)  # its middle is 6e-17
    assert xm.r2_score(along("x", steps), along("x", steps.round(1))) == 1


def test_a_training_series_for_several_sample_axes_is_compared_on_its_outputs():
    y_true = xr.DataArray(np.ones((2, 3, 2)), dims=["run", "time", "site"], coords={"site": [1, 2]})
    history = xr.DataArray([[0, 0], [1, 2]], dims=["past", "site"], coords={"site": [1, 2]})
    score = partial(xm.mean_absolute_scaled_error, y_true, y_true + 1, axis=(0, 1))
    assert score(y_train=history) == 0.75
    with pytest.raises(ValueError, match="y_true and y_train have the same labels on axis 2"):
        score(y_train=history[:, ::-1])


def table(library, *names):
    return library({name: [0.0, 1 + i] for i, name in enumerate(names)})


def field(**coordinates):
    values = np.arange(8.0).reshape(2, 2, 2)
    return xr.DataArray(values, dims=["time", *coordinates], coords=coordinates)


def through_accumulator(batches):
    accumulator = xm.Accumulator(["mean_absolute_error"], axis=0)
    for batch in batches:
        accumulator.update(np.zeros(batch.shape), batch)
    return accumulator


def through_checkpoints(batches):
    accumulator = through_accumulator(batches[:-1])
    accumulator.load_state_dict(accumulator.state_dict())
    accumulator.merge(through_accumulator(batches[-1:]))


def through_metric_set(batches, merging=False):
    metrics = xm.MetricSet(["mean_absolute_error"], axis=0)
    state = empty = metrics.init(np.zeros(batches[0].shape))
    for batch in batches:
        updated = metrics.update(empty if merging else state, np.zeros(batch.shape), batch)
        state = metrics.merge(state, updated) if merging else updated
    return metrics.compute(state)


each_stream = pytest.mark.parametrize(
    "stream",
    [
        through_accumulator,
        through_checkpoints,
        through_metric_set,
        partial(through_metric_set, merging=True),
    ],
)


@each_stream
@pytest.mark.parametrize(
    "batches",
    [
        *[
            [table(kind, *"ab"), table(kind, *"bc")]
            for kind in (pd.DataFrame, pl.DataFrame, pa.table)
        ],
        [table(pd.DataFrame, *"ab"), table(pl.DataFrame, *"ba")],
        [table(pd.DataFrame, 0, 1), table(pd.DataFrame, *"ab"), table(pd.DataFrame, *"ba")],
        [field(lat=[1, 2], lon=[3, 4]), field(lat=[5, 6], lon=[3, 4])],
        [field(x=[1, 2], y=[1, 2]), field(y=[1, 2], x=[1, 2])],
        [pint.Quantity(np.ones(2), "km"), pint.Quantity(np.ones(2), "m")],
    ],
)
def test_outputs_may_not_change_their_labels_between_batches(stream, batches):
    with pytest.raises(ValueError, match="and earlier samples have"):
        stream(batches)


@pytest.mark.parametrize(
    "batches",
    [
        [table(pd.DataFrame, 0, 1), table(pd.DataFrame, 1, 5)],
        [table(pd.DataFrame, *"ab"), table(pd.DataFrame, *"ab")[::-1]],
        [field(lat=[0.1, 0.2], lon=[3, 4]), field(lat=np.float32([0.1, 0.2]), lon=[3.0, 4.0])],
    ],
)
def test_batches_whose_labels_agree_or_are_unrelated(batches):
    expected = {"mean_absolute_error": np.mean(batches[0].to_numpy())}
    assert through_accumulator(batches).compute() == expected
    assert through_metric_set(batches) == expected


def test_the_example_batch_of_a_metric_set_gives_labels():
    metrics = xm.MetricSet([xm.r2_score])
    with pytest.raises(ValueError, match="same labels on axis 1 in different orders"):
        metrics.update(metrics.init(FRAME), FRAME[["b", "a"]], np.zeros((4, 2)))


def test_ever_new_labels_do_not_make_a_checkpoint_grow():
    batches = [table(pd.DataFrame, f"a{i}", f"b{i}") for i in range(40)]
    assert len(through_accumulator(batches).state_dict()["labels"]) <= 16

"""`evaluate_frame`, against utilsforecast and against calls on each group's rows."""

from functools import partial

import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import utilsforecast.evaluation
import utilsforecast.losses as losses
from numpy.testing import assert_allclose

import xpmetrics as xm

LEVELS = [0.1, 0.5, 0.9]
QUANTILES = ["q10", "q50", "q90"]
LIBRARIES = {
    "pandas": (lambda frame: frame, pd.DataFrame),
    "polars": (pl.from_pandas, pl.DataFrame),
    "lazy polars": (lambda frame: pl.from_pandas(frame).lazy(), pl.DataFrame),
    "arrow": (partial(pa.Table.from_pandas, preserve_index=False), pa.Table),
    "dask": (partial(dd.from_pandas, npartitions=2), pd.DataFrame),
}


def long_frame(start, steps, columns):
    rng = np.random.default_rng(start)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(start, start + steps), "D")
    frame = pd.DataFrame({"unique_id": np.repeat(["c", "a", "b"], steps), "ds": np.tile(times, 3)})
    level = np.repeat([10, 100, 1000], steps)
    return frame.assign(**{name: level * rng.uniform(1, 2, len(level)) for name in columns})


TRAIN = long_frame(0, 20, ["y"])
FRAME = long_frame(20, 6, ["y", "arima", "ets", "w", *QUANTILES]).assign(fold=[0, 1] * 9)
MASE = partial(xm.mean_absolute_scaled_error, season_length=2)
score = partial(xm.evaluate_frame, y_true="y", y_pred=["ets", "arima"], groups="unique_id")
scaled = partial(score, [MASE], time="ds")


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(("convert", "kind"), LIBRARIES.values(), ids=LIBRARIES)
def test_agrees_with_utilsforecast(convert, kind, is_shuffled):
    theirs = [
        losses.mae,
        losses.rmse,
        *[partial(f, seasonality=2) for f in (losses.mase, losses.rmsse)],
    ]
    expected = utilsforecast.evaluation.evaluate(FRAME, theirs, ["ets", "arima"], TRAIN)
    frame, train = (f.sample(frac=1, random_state=0) if is_shuffled else f for f in (FRAME, TRAIN))
    rmsse = partial(xm.root_mean_squared_scaled_error, season_length=2)
    ours = {"mae": "mae", "rmse": "rmse", "mase": MASE, "rmsse": rmsse}
    found = score(ours, convert(frame), train=convert(train), time="ds")
    assert type(found) is kind
    found = nw.from_native(found).to_pandas()
    assert list(found) == ["unique_id", "model", *ours]
    assert list(found.unique_id) == list("aabbcc")
    assert list(found.model) == ["ets", "arima"] * 3
    for name in ours:
        rows = expected[expected.metric == name].sort_values("unique_id")
        assert_allclose(found[name], rows[["ets", "arima"]].to_numpy().ravel(), rtol=1e-12)


def test_several_group_columns_share_the_history_of_their_series():
    frame = FRAME.astype({"unique_id": "category"}).set_index("ds")
    metrics = {"mase": MASE, "median": xm.median_absolute_error, "sums": xm.sum_of_squares}
    keywords = {"groups": ["fold", "unique_id"], "sample_weight": "w", "time": "ds"}
    found = score(metrics, frame, train=TRAIN, **keywords)
    assert found.unique_id.dtype == frame.unique_id.dtype
    assert list(found.index) == list(range(12))
    for row in found.itertuples():
        own = FRAME[(FRAME.fold == row.fold) & (FRAME.unique_id == row.unique_id)]
        y_train = TRAIN.y[TRAIN.unique_id == row.unique_id].to_numpy()
        expected = xm.evaluate(metrics, own.y, own[row.model], sample_weight=own.w, y_train=y_train)
        assert_allclose(
            [row.mase, row.median, row.sums_total],
            [expected["mase"], expected["median"], expected["sums"].total],
        )


def test_without_groups_there_is_a_row_for_each_model():
    frame, train = (each[each.unique_id == "a"] for each in (FRAME, TRAIN))
    found = scaled(frame, train=train[::-1], groups=None, y_pred={"first": "ets"})
    expected = MASE(frame.y, frame.ets, y_train=train.y.to_numpy())
    assert found.to_dict("records") == [
        {"model": "first", "mean_absolute_scaled_error": pytest.approx(expected)}
    ]


def test_a_model_may_have_a_list_of_quantile_columns():
    metrics = [partial(f, levels=LEVELS) for f in (xm.scaled_quantile_loss, xm.quantile_coverage)]
    found = score(metrics, FRAME, y_pred={"net": QUANTILES}, train=TRAIN, time="ds")
    expected = losses.scaled_mqloss(FRAME, {"net": QUANTILES}, np.array(LEVELS), 1, TRAIN)
    assert_allclose(found.scaled_quantile_loss, expected.sort_values("unique_id").net)
    covered = (FRAME.y <= FRAME.q90).groupby(FRAME.unique_id).mean()
    assert_allclose(found["quantile_coverage_0.9"], covered)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_omit_drops_null_keys_and_only_each_models_own_gaps(library):
    frame = FRAME.copy()
    frame.loc[0, "unique_id"], frame.loc[1, "ets"] = None, np.nan
    found = score(["mae"], LIBRARIES[library][0](frame), nan_policy="omit")
    errors = [abs(FRAME.y - FRAME.ets)[2:6].mean(), abs(FRAME.y - FRAME.arima)[1:6].mean()]
    assert_allclose(np.asarray(found["mae"])[-2:], errors)
    with pytest.raises(ValueError, match=r"Row 0 of frame has a null in \['unique_id'\]"):
        score(["mae"], LIBRARIES[library][0](frame))


def test_a_lazy_frame_is_read_once_and_only_for_its_named_columns():
    reads = []

    def counted(name):
        return pl.col(name).map_batches(lambda s: reads.append(name) or s, pl.Float64)

    frame = pl.from_pandas(FRAME).lazy().with_columns(counted("y"), counted("w"))
    score(["mae", "r2"], frame)
    assert reads == ["y"]


def test_names_are_text_and_long_integers_keep_their_digits():
    frame = pl.LazyFrame(
        {"^y$": [2**60 + 1, None, 2**60], "*": [2**60, 0, 2**60], "<b>": [1, 1, 1]}
    )
    found = score(["mae"], frame, y_true="^y$", y_pred="*", groups="<b>", nan_policy="omit")
    assert found.to_dicts() == [{"<b>": 1, "model": "*", "mae": 0.5}]


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"y_pred": "theta"}, ValueError, "frame has no column 'theta'"),
        ({"y_pred": ["ets", "ets"]}, ValueError, "twice"),
        ({"y_pred": "ds"}, TypeError, "The column 'ds' must hold real numbers"),
        ({"y_pred": {"net": QUANTILES}}, ValueError, "the name of one column"),
        ({"sample_weight": FRAME.w}, TypeError, "name of a column"),
        ({"train": None}, TypeError, "`train`"),
        ({"time": None}, TypeError, "`time`"),
        ({"train": TRAIN.drop(columns="unique_id")}, ValueError, "train has no column 'unique_id'"),
        ({"train": TRAIN[:40]}, ValueError, "The series 'b' has no history"),
        (
            {"train": TRAIN.iloc[[*range(60), 23]]},
            ValueError,
            "2024-01-04.* twice for the series 'a'",
        ),
        ({"train": TRAIN.astype({"ds": str})}, TypeError, "Convert it to dates"),
        ({"groups": None}, ValueError, "tell its series apart"),
    ],
)
def test_faults_are_named(keywords, error, message):
    with pytest.raises(error, match=message):
        scaled(FRAME, **{"train": TRAIN, **keywords})


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_long_runs_of_equal_keys_with_nulls_and_nullable_numbers(library):
    keys = pd.Series(["b", None, "a", "b"], dtype="string").repeat(600).reset_index(drop=True)
    frame = pd.DataFrame({"unique_id": keys, "y": 0.0, "ets": np.arange(2400.0)})
    frame = frame.astype({"ets": "Float64"}).assign(half=frame.index // 1500)
    frame.loc[5, "ets"] = None
    keywords = {"y_pred": "ets", "groups": ["unique_id", "half"], "nan_policy": "omit"}
    found = score(["mae"], LIBRARIES[library][0](frame), **keywords)
    assert_allclose(
        np.asarray(found["mae"]), frame.groupby(["unique_id", "half"]).ets.mean().astype(float)
    )


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize("order", ["abé", "baé", "aba"])
def test_long_runs_of_text_keys_find_their_history_in_any_order(library, order):
    def runs(keys, **columns):
        rows = {"unique_id": np.repeat(list(keys), 800), "ds": np.arange(800 * len(keys))}
        frame = pd.DataFrame(rows).assign(**columns)
        return LIBRARIES[library][0](frame.set_axis(frame.index[::-1]))

    steps = {"A": 8, "a": 1, "b": 2, "é": 4}
    history = partial(runs, y=lambda frame: frame.ds * frame.unique_id.map(steps))
    call = partial(scaled, runs(order, y=0.0, ets=1.0), y_pred="ets")
    found = nw.from_native(call(train=history("Aabé"))).drop("model").rows()
    assert found == [(key, 1 / (2 * steps[key])) for key in sorted(set(order))]
    with pytest.raises(ValueError, match="The series 'b' has no history"):
        call(train=history("Aaé"))

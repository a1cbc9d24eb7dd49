"""Each series is scaled by its own history."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from utilsforecast import losses

import xpmetrics as xm
from tests.support.catalogue import noisy

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

mase = xm.mean_absolute_scaled_error
HISTORY, SERIES = np.float32([1, 2, 3, 100, 200, 300]), list("aaabbb")
Y, P = np.float32([4, 400]), np.float32([5, 500])


def scores(y_true=Y, y_pred=P, *, groups=("a", "b"), y_train=HISTORY, **keywords):
    found = xm.evaluate({"mase": mase}, y_true, y_pred, groups=groups, y_train=y_train, **keywords)
    return found["mase"]


def test_groups_need_train_groups(backend):
    with pytest.raises(ValueError, match=r"`train_groups` with a label .* train_groups='shared'"):
        backend(scores, Y, P)
    by_label = backend(partial(scores, train_groups=SERIES), Y, P, y_train=HISTORY)
    assert by_label.tolist() == [1, 1]
    by_code = partial(scores, num_groups=2, train_groups=[0, 0, 0, 1, 1, 1])
    assert backend(by_code, Y, P, groups=np.int32([0, 1])).tolist() == [1, 1]
    shared = backend(partial(scores, train_groups="shared"), Y, P)
    assert_allclose(shared, np.array([1, 100]) / (299 / 5), 1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(mase, losses.mase), (xm.root_mean_squared_scaled_error, losses.rmsse)]
)
def test_interleaved_series_agree_with_utilsforecast(ours, theirs):
    rng = np.random.default_rng(0)
    train, test = (
        pd.DataFrame({"unique_id": rng.choice(list(ids), rows), "ds": np.arange(rows) + start})
        for ids, rows, start in (("abcde", 90, 0), ("dca", 30, 90))
    )
    for frame in (train, test):
        frame["y"] = rng.normal(size=len(frame)) * frame["unique_id"].map(ord).sub(96) ** 3
    test["p"] = test["y"] + rng.normal(size=30)
    found = xm.evaluate(
        {"score": partial(ours, season_length=2)},
        test["y"],
        test["p"],
        groups=test["unique_id"],
        y_train=train["y"],
        train_groups=train["unique_id"],
    )
    in_order = [frame.sort_values(["unique_id", "ds"]) for frame in (test, train)]
    expected = theirs(in_order[0], ["p"], 2, in_order[1]).set_index("unique_id")["p"]
    assert_allclose(found["score"], expected[found["group"]], 1e-12)


@pytest.mark.parametrize("time", [0, 1])
@pytest.mark.thorough
def test_several_outputs_with_gaps_and_null_labels(backend, time):
    (y_true, y_pred), (history, _) = noisy((6, 2)), noisy((11, 2), seed=1)
    history[3, 0] = np.nan
    codes, train_codes = np.int32([1, 0, 1, 1, 0, 0]), [0, 1] * 5 + [None]
    options = {"multioutput": "raw_values", "nan_policy": "omit"}
    expected = [
        mase(y_true[codes == i], y_pred[codes == i], y_train=history[i:10:2], **options)
        for i in (0, 1)
    ]
    y_true, y_pred, history, codes = (
        np.moveaxis(a, 0, time).copy() for a in (y_true, y_pred, history, codes[:, None])
    )
    score = partial(scores, num_groups=2, train_groups=train_codes, axis=time, **options)
    assert_allclose(backend(score, y_true, y_pred, groups=codes, y_train=history), expected, 1e-5)


def test_dates_of_different_resolutions_as_labels():
    days = np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")
    assert scores(groups=days, train_groups=days.astype("M8[ns]").repeat(3)).tolist() == [1, 1]


BOUND = {"mase": partial(mase, y_train=HISTORY, train_groups=[0, 0, 0, 1, 1, 1])}


@pytest.mark.parametrize("asarray", [np.asarray, torch.tensor, jnp.asarray])
def test_streams(asarray):
    accumulator, metrics = xm.Accumulator(BOUND, num_groups=2), xm.MetricSet(BOUND, num_groups=2)
    state = metrics.init(asarray(Y))
    update = {
        jnp.asarray: jax.jit,
        torch.tensor: partial(torch.compile, backend="eager", fullgraph=True),
    }
    update = update.get(asarray, lambda function: function)(metrics.update)
    # The last row is padding.
    batches = [([0.0, 0, 0], [1.0, 100, 7], [0, 1, -1]), ([0.0, 0, 0], [300.0, 5, 7], [1, 0, -1])]
    for y_true, y_pred, codes in [map(asarray, batch) for batch in batches]:
        accumulator.update(y_true, y_pred, groups=codes, mask=codes >= 0)
        state = update(state, y_true, y_pred, groups=codes, mask=codes >= 0)
    accumulator.update([], [], groups=[])
    for found in (accumulator.compute(), metrics.compute(state)):
        assert found["mase"].tolist() == [3, 2]
    other = {"mase": partial(BOUND["mase"], train_groups=[0, 0, 1, 1, 1, 1])}
    with pytest.raises(ValueError, match="other has the metrics"):
        accumulator.merge(xm.Accumulator(other, num_groups=2))
    with pytest.raises(ValueError, match="train_groups='shared'"):
        xm.Accumulator([partial(mase, y_train=HISTORY)], num_groups=2)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"train_groups": list("aaaccc")}, "The series 'b' has no history.* 0 training rows"),
        ({"train_groups": list("abbbbb")}, "The series 'a' has no history.* 1 training rows"),
        ({"train_groups": list("ab")}, "y_train has 6 steps"),
        ({"train_groups": [*"aaabb", None]}, "null at index 5"),
        ({"train_groups": "each"}, "is not known"),
        ({"train_groups": SERIES, "groups": None}, "no labels to match"),
        (
            {"train_groups": pd.Series(SERIES)[::-1], "y_train": pd.Series(HISTORY)},
            "y_train and train_groups have the same labels",
        ),
    ],
)
def test_misuse_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        scores(**keywords)


@pytest.mark.parametrize(
    ("metric", "plain", "power"),
    [
        (mase, xm.mean_absolute_error, 1),
        (xm.root_mean_squared_scaled_error, xm.root_mean_squared_error, 2),
    ],
)
def test_clusters_are_scaled_by_their_own_histories(backend, metric, plain, power):
    if not backend.can_read or backend.name == "dask":
        pytest.skip("resampling reads the values")
    (y_true, y_pred), other = noisy(24), noisy(24, seed=1)[1]
    history = noisy((5, 8), seed=2)[0] * np.float32(10) ** np.arange(8, dtype=np.float32)
    series = np.arange(24) % 8
    scale = (np.mean(np.abs(np.diff(np.float64(history), axis=0)) ** power, 0) ** (1 / power))[
        series
    ]
    options = {"clusters": series, "n_resamples": 60, "method": "percentile", "rng": 0}
    training = {"y_train": history.ravel(), "train_groups": np.arange(40) % 8}
    found = backend(partial(xm.bootstrap, metric, **options), y_true, y_pred, **training)
    assert_allclose(found, xm.bootstrap(plain, y_true / scale, y_pred / scale, **options), 1e-5)
    if backend.is_host:
        found = xm.compare(partial(metric, **training), y_true, y_pred, other, **options)
        expected = xm.compare(plain, y_true / scale, y_pred / scale, other / scale, **options)
        assert_allclose(found, expected, 1e-9)


def test_clusters_need_train_groups():
    y_true, y_pred = noisy(24)
    resample = partial(
        xm.bootstrap, mase, y_true, y_pred, clusters=np.arange(24) % 8, y_train=HISTORY
    )
    with pytest.raises(ValueError, match="train_groups='shared'"):
        resample()
    assert resample(train_groups="shared").estimate == mase(y_true, y_pred, y_train=HISTORY)
    with pytest.raises(ValueError, match="The series '2' has no history"):
        resample(train_groups=[0, 0, 0, 1, 1, 1])


def test_an_index_that_shows_disorder_or_several_series_is_refused():
    days = pd.date_range("2024", periods=3)
    history = pd.Series(HISTORY, pd.MultiIndex.from_product([["a", "b"], days]))
    with pytest.raises(ValueError, match="index of several levels"):
        mase(Y, P, y_train=history)
    assert scores(y_train=history, train_groups=SERIES).tolist() == [1, 1]
    with pytest.raises(ValueError, match="go back and forth"):
        scores(y_train=history.iloc[[1, 0, 2, 3, 4, 5]], train_groups=SERIES)
    for shuffled in (history["a"].iloc[[1, 0, 2]], history.droplevel(0).to_period("D")):
        with pytest.raises(ValueError, match="go back and forth"):
            mase(Y, P, y_train=shuffled)
    assert mase([0], [2], y_train=history["a"][::-1]) == 2
    with pytest.raises(ValueError, match=r"series 1 has no history.* such as '1'"):
        scores(groups=[1, 2], train_groups=list("111222"))

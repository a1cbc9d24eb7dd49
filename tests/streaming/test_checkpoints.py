import base64
import io
import json
import pickle
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch

import xpmetrics as xm
from tests.support.catalogue import ALL_METRICS, ROWS, check_everything, noisy
from tests.support.exact import Exact

Y, P = noisy((12, 2), offset=1e6)


def first_half(asarray=np.asarray):
    accumulator = xm.Accumulator(ALL_METRICS, multioutput="raw_values")
    accumulator.update(asarray(Y[:6]), asarray(P[:6]))
    return accumulator


def through_torch(state_dict):
    file = io.BytesIO()
    torch.save(state_dict, file)
    return torch.load(io.BytesIO(file.getvalue()))


STORES = {
    "pickle": lambda state_dict: pickle.loads(pickle.dumps(state_dict)),
    "json": lambda state_dict: json.loads(json.dumps(state_dict)),
    "torch": through_torch,
}


@pytest.mark.parametrize("source", [np.asarray, torch.tensor, jnp.asarray])
def test_a_state_resumes_on_any_library(eager, source):
    accumulator = xm.Accumulator(ALL_METRICS, multioutput="raw_values")
    accumulator.load_state_dict(first_half(source).state_dict())
    check_everything(accumulator.compute(), Y[:6], P[:6])
    rest = eager.asarray(Y[6:]), eager.asarray(P[6:])
    accumulator.update(*rest)
    found = accumulator.compute()
    assert type(found["r2_score"]) is type(rest[0])
    check_everything(jax.tree.map(eager.to_numpy, found), Y, P)


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
@pytest.mark.parametrize("y_pred", [[], [1, 2.5], [np.nan, 1], [np.inf, 1]], ids=str)
def test_storing_loses_nothing(store, y_pred):
    accumulator = xm.Accumulator(ALL_METRICS)
    accumulator.update(torch.arange(len(y_pred)) / 3, y_pred)
    restored = first_half()
    restored.load_state_dict(store(accumulator.state_dict()))
    assert json.dumps(restored.state_dict()) == json.dumps(accumulator.state_dict())


def test_a_whole_accumulator_pickles_under_public_names():
    stored = pickle.dumps(first_half(torch.tensor))
    assert b"xpmetrics._" not in stored
    check_everything(pickle.loads(stored).compute(), Y[:6], P[:6])


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_a_state_beyond_float32_gives_nan_in_32_bit_jax(scale):
    accumulator = xm.Accumulator([xm.r2_score])
    accumulator.update(np.arange(4) * scale, np.arange(4)[::-1] * scale)
    accumulator.update(jnp.zeros(1), jnp.zeros(1), mask=[False])
    assert np.isnan(accumulator.compute()["r2_score"])


def damaged(change):
    state_dict = first_half().state_dict()
    change(state_dict)
    return state_dict


@pytest.mark.parametrize(
    ("state_dict", "message"),
    [
        (None, "not an Accumulator's"),
        ({"weight": torch.ones(2)}, "not an Accumulator's"),
        (damaged(lambda d: d.update(version=4)), "format version 4.*Upgrade"),
        (damaged(lambda d: d.pop("version")), "damaged"),
        (damaged(lambda d: d.pop("checksum")), "damaged"),
        (damaged(lambda d: d["fields"].popitem()), "damaged"),
        (
            damaged(lambda d: d["fields"]["count.high"].reverse() or d.update(outputs=[1])),
            "damaged",
        ),
        (damaged(lambda d: d["fields"].update({"count.high": [6.0, 7.0]})), "damaged"),
        (damaged(lambda d: d["fields"].update({"count.high": torch.ones(2)})), "damaged"),
        (xm.Accumulator([xm.r2_score]).state_dict(), "has the metrics"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(state_dict, message):
    accumulator = first_half()
    with pytest.raises(ValueError, match=message):
        accumulator.load_state_dict(state_dict)
    assert accumulator.state_dict() == first_half().state_dict()


# What the stored file was made from. It is never regenerated: users hold files like it.
STORED_METRICS = {
    "sum_of_squares": xm.sum_of_squares,
    "r2_score": xm.r2_score,
    "adjusted_r2_score": partial(xm.adjusted_r2_score, n_predictors=2),
    "explained_variance_score": xm.explained_variance_score,
    "mean_squared_error": xm.mean_squared_error,
    "root_mean_squared_error": xm.root_mean_squared_error,
    "mean_absolute_error": xm.mean_absolute_error,
    "uncentred": partial(xm.sum_of_squares, baseline=0),
    "held out": partial(xm.sum_of_squares, baseline=[1, 20]),
}
STORED_Y = np.array([[0, 10], [1, 30], [2, 20], [4, 50], [3, 45]]) + 0.1
STORED_P = np.array([[0, 12], [2, 25], [2, 21], [3, 58], [5, 40]]) + 0.3
STORED_WEIGHT = np.array([1, 2, 0.5, 3, 1])


def test_version_1_opens_and_resumes():
    accumulator = xm.Accumulator(STORED_METRICS, multioutput="raw_values")
    accumulator.load_state_dict(json.loads(Path(__file__).with_name("version_1.json").read_text()))
    accumulator.update(STORED_Y[4:], STORED_P[4:], sample_weight=STORED_WEIGHT[4:])
    found = accumulator.compute()
    for i, held_out in enumerate([1, 20]):
        data = (STORED_Y[:, i], STORED_P[:, i], STORED_WEIGHT)
        for key, scores in found.items():
            row = ROWS.get(key, ROWS["sum_of_squares"])
            exact = Exact(*data, baseline={"uncentred": 0, "held out": held_out}.get(key))
            row.check(np.asarray(scores)[..., i], row.exact(exact), np.float64)


def unpickled(version, name):
    """Load what a release with that checkpoint format pickled. The file is never regenerated."""
    stored = json.loads(Path(__file__).with_name("pickles.json").read_text())
    return pickle.loads(base64.b64decode(stored[version][name]))


SERIES = np.array([[0, 1, 2, 4.0], [100, 101, 102, 107]])


@pytest.mark.parametrize("version", ["1", "2"])
def test_old_pickles_of_series_in_rows_go_on_along_the_sample_axis(version):
    expected = np.mean([float(Exact(row, row[::-1], None).r2()) for row in SERIES])
    accumulator, metrics = unpickled(version, "series"), unpickled(version, "metric set")
    accumulator.update(SERIES[:, 2:], SERIES[:, 1::-1])
    state = metrics.update(metrics.init(SERIES), SERIES, SERIES[:, ::-1])
    for found in (accumulator.compute(), metrics.compute(state)):
        assert found["r2_score"] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("version", ["1", "2"])
def test_old_pickles_keep_their_labels_and_bound_arrays(version):
    accumulator, rest = unpickled(version, "frames"), pd.DataFrame(SERIES.T[2:], columns=["a", "b"])
    with pytest.raises(ValueError, match="same labels on axis 1 in different orders"):
        accumulator.update(rest[["b", "a"]], rest[["b", "a"]])
    accumulator.update(rest, SERIES.T[1::-1])
    each = [
        Exact(y, y[::-1], None, baseline=b).r2() for y, b in zip(SERIES, [0.1, 90], strict=True)
    ]
    assert accumulator.compute()["r2_score"] == pytest.approx(float(sum(each) / 2), rel=1e-12)


def test_an_old_pickle_of_groups_shares_its_history():
    accumulator = unpickled("2", "groups")
    accumulator.update([0], [5], groups=[0])
    assert accumulator.compute()["mean_absolute_scaled_error"].tolist() == [1.5, 3]


def test_old_checkpoints_are_checked_on_what_they_recorded():
    stored = json.loads(Path(__file__).with_name("version_1.json").read_text())
    other = STORED_METRICS | {"held out": partial(xm.sum_of_squares, baseline=[1, 21])}
    with pytest.raises(ValueError, match="state_dict has the metrics"):
        xm.Accumulator(other).load_state_dict(stored)
    with pytest.raises(ValueError, match="pass that sample axis as `batch_axis`"):
        xm.Accumulator(STORED_METRICS, axis=1, batch_axis=0).load_state_dict(stored)


@xm.metric(direction="lower")
def stored_own_error(*, power=1.5):
    return xm.mean_of(lambda xp, y, p, e: xp.log1p(xp.abs(e) ** power))


def for_version_3():
    """Return the accumulators of the stored file. It was made from the first three rows."""
    metrics = {"held out": partial(xm.r2_score, baseline=[0.1, 20]), "own": stored_own_error}
    by_rows = {
        "own": stored_own_error,
        "raw": partial(xm.median_absolute_error, multioutput="raw_values"),
        "by variance": partial(xm.r2_score, multioutput="variance_weighted"),
        "pooled": xm.max_error,
    }
    return {"samples": (metrics, 0), "rows": (by_rows, 1)}


@pytest.mark.parametrize("kind", ["samples", "rows"])
def test_version_3_opens_and_resumes(kind):
    stored = json.loads(Path(__file__).with_name("version_3.json").read_text())[kind]
    metrics, axis = for_version_3()[kind]
    accumulator = xm.Accumulator(metrics, axis=axis, batch_axis=0)
    accumulator.load_state_dict(stored)
    accumulator.update(pd.DataFrame(STORED_Y[3:], columns=["a", "b"]), STORED_P[3:])
    found = accumulator.compute()
    for key, expected in xm.evaluate(metrics, STORED_Y, STORED_P, axis=axis).items():
        assert found[key] == pytest.approx(expected, rel=1e-12)

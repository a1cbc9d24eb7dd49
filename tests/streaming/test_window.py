import copy
import json
import pickle
from functools import partial

import numpy as np
import pytest
import torch

import xpmetrics as xm
from tests.support.catalogue import ALL_METRICS, check_everything, noisy
from tests.support.exact import Exact
from xpmetrics._streaming.running import RunningState

Y, P = noisy((23, 6), offset=1e4)


def last(array, stop, length):
    return array[max(stop - length, 0) : stop].ravel()


def filled(metrics, window, stop, **options):
    accumulator = xm.Accumulator(metrics, window=window, **options)
    for i in range(stop):
        accumulator.update(Y[i], P[i])
    return accumulator


@pytest.mark.parametrize("window", [1, 2, 3, 4, 5, 8, 9, 30])
def test_each_step_has_the_exact_score_of_the_last_batches(window):
    accumulator = xm.Accumulator(ALL_METRICS, window=window)
    for i in range(len(Y)):
        accumulator.update(Y[i], P[i])
        check_everything(accumulator.compute(), last(Y, i + 1, window), last(P, i + 1, window))


def test_every_back_end(backend):
    accumulator, mask = xm.Accumulator(["r2"], window=3), np.arange(6) > 0
    for i in range(7):
        accumulator.update(*map(backend.asarray, (Y[i], P[i])), mask=backend.asarray(mask))
    expected = Exact(Y[4:7, 1:].ravel(), P[4:7, 1:].ravel()).r2()
    assert backend.to_numpy(accumulator.compute()["r2"]) == pytest.approx(float(expected), abs=1e-6)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1e30])
def test_a_value_that_has_left_leaves_no_trace(outlier):
    clean, spoilt = xm.Accumulator(ALL_METRICS, window=4), xm.Accumulator(ALL_METRICS, window=4)
    for i in range(7):
        clean.update(Y[i], P[i])
        spoilt.update(Y[i], P[i] + np.float32(outlier if i == 2 else 0))
        is_same = spoilt.compute()["mean_absolute_error"] == clean.compute()["mean_absolute_error"]
        assert is_same != (2 <= i < 6)
    assert spoilt.state_dict() == clean.state_dict()


def test_an_invalid_value_is_named_only_while_it_is_in_the_window():
    accumulator = xm.Accumulator(["mae"], window=2)
    accumulator.update(Y[0], P[0], sample_weight=-np.ones(6, np.float32))
    accumulator.update(Y[1], P[1])
    with pytest.warns(RuntimeWarning, match="sample_weight holds -1"):
        assert np.isnan(accumulator.compute()["mae"])
    accumulator.update(Y[2], P[2])
    assert accumulator.compute()["mae"] == pytest.approx(np.abs(Y - P)[1:3].mean())


def test_medians_groups_and_rows():
    found = filled([xm.median_absolute_error], 5, 13).compute()["median_absolute_error"]
    assert found == np.median(np.abs(Y - P)[8:13])
    by_group = xm.Accumulator(["mae"], window=3, num_groups=2)
    by_row = xm.Accumulator(["mae"], window=3, axis=1, batch_axis=0, multioutput="raw_values")
    for i in range(8):
        by_group.update(Y[i], P[i], groups=np.arange(6) // 3)
        by_row.update(Y[i : i + 1], P[i : i + 1])
    errors = np.abs(Y - P)[5:8]
    assert by_group.compute()["mae"] == pytest.approx([errors[:, :3].mean(), errors[:, 3:].mean()])
    assert by_row.compute()["mae"] == pytest.approx(errors.mean(axis=1))


@pytest.mark.parametrize("window", [9, 1000])
def test_no_step_takes_more_than_four_merges(window, monkeypatch):
    merges, merge = [], RunningState.merged
    monkeypatch.setattr(RunningState, "merged", lambda *both: merges.append(1) or merge(*both))
    accumulator, counts = xm.Accumulator(["r2"], window=window), set()
    for _ in range(2 * window + 3):
        merges.clear()
        accumulator.update(Y[0], P[0])
        accumulator.compute()
        counts.add(len(merges))
    assert max(counts) == 4


def through_json(accumulator):
    restored = xm.Accumulator(["r2", xm.median_absolute_error], window=5)
    restored.load_state_dict(json.loads(json.dumps(accumulator.state_dict())))
    return restored


@pytest.mark.parametrize("stop", [0, 2, 11])
@pytest.mark.parametrize(
    "restore", [through_json, copy.copy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_a_restored_window_goes_on_sliding(restore, stop):
    original = filled(["r2", xm.median_absolute_error], 5, stop)
    before, restored = original.state_dict(), restore(original)
    for i in range(stop, stop + 7):
        restored.update(torch.tensor(Y[i]), torch.tensor(P[i]))
        exact = Exact(last(Y, i + 1, 5), last(P, i + 1, 5))
        expected = [float(exact.r2()), float(exact.median_error())]
        assert list(map(float, restored.compute().values())) == pytest.approx(expected, abs=1e-6)
    assert original.state_dict() == before


def test_what_does_not_fit_is_refused_and_changes_nothing():
    accumulator, whole = filled(["r2"], 3, 5), xm.Accumulator(["r2"])
    before = accumulator.state_dict()
    for refused, message in [
        (partial(accumulator.update, Y[:4], P[:4]), "outputs of shape"),
        (partial(accumulator.merge, whole), "has a window"),
        (partial(accumulator.load_state_dict, whole.state_dict()), "window=None"),
        (partial(accumulator.load_state_dict, filled(["mae"], 3, 0).state_dict()), "metrics"),
        (partial(accumulator.load_state_dict, before | {"batches": []}), "damaged"),
        (partial(whole.load_state_dict, before), "window=3"),
        (partial(xm.Accumulator, ["r2"], window=0), "1 or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            refused()
    accumulator.update(Y[0, :0], P[0, :0])
    assert accumulator.state_dict() == before
    assert whole.merge(accumulator).compute() == accumulator.compute()
    accumulator.reset()
    assert np.isnan(accumulator.compute()["r2"])

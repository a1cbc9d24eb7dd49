"""Accumulators whose metrics need all the samples."""

import copy
import json
import tracemalloc
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import xpmetrics as xm
from tests.support.catalogue import noisy
from tests.support.families import FAMILIES, MEMBERS, ORDERS

LIBRARIES = [np.array, torch.tensor, jnp.array]


@pytest.mark.parametrize("asarray", [np.array, torch.tensor])
@pytest.mark.parametrize("length", [4, 40_000])
def test_the_caller_may_reuse_its_buffers(asarray, length):
    y_true, y_pred = noisy((3, length))
    buffers = asarray(y_true[0]), asarray(y_pred[0])
    accumulator = xm.Accumulator(ORDERS.metrics())
    for batch in zip(y_true, y_pred, strict=True):
        buffers[0][:], buffers[1][:] = map(asarray, batch)
        accumulator.update(*buffers)
    buffers[0][:] = np.nan
    expected = ORDERS.evaluate(y_true.ravel(), y_pred.ravel())
    assert accumulator.compute() == pytest.approx(expected, rel=1e-6)


def test_jax_batches_may_be_deleted_afterwards():
    y_true, y_pred = noisy(12)
    accumulator = xm.Accumulator(ORDERS.metrics())
    accumulator.update(*(batch := (jnp.asarray(y_true), jnp.asarray(y_pred))))
    for array in batch:
        array.delete()
    ORDERS.check(accumulator.compute(), y_true, y_pred)


def test_the_metrics_share_one_copy():
    batch = noisy(100_000)
    accumulator = xm.Accumulator({**ORDERS.metrics(), "r2": xm.r2_score})
    tracemalloc.start()
    try:
        for _ in range(10):
            accumulator.update(*batch)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 8e6 < held < 8.5e6


@pytest.mark.parametrize("asarray", LIBRARIES)
@pytest.mark.thorough
def test_batches_of_every_kind(asarray):
    y_true, y_pred = (np.round(a * 4) for a in noisy((70, 2, 2)))
    y_pred[5, 0, 1] = np.nan
    weight = np.ones_like(y_true)
    options = {"axis": (0, 1), "multioutput": "raw_values", "nan_policy": "omit"}
    accumulator = xm.Accumulator(ORDERS.metrics(), **options)
    for i, (y, p) in enumerate(zip(y_true[:, None], y_pred[:, None], strict=True)):
        y, keywords = [
            (y.tolist(), {}),
            (asarray(np.int32(y)), {"sample_weight": [[[2], [3]]]}),
            (asarray(y), {"mask": asarray([[[True], [False]]])}),
        ][i % 3]
        weight[i] = [[[1]], [[2], [3]], [[1], [0]]][i % 3]
        accumulator.update(y, asarray(p) if i else p, **keywords)
    weight[5, 0, 1] = 0
    tables = [a.reshape(-1, 2) for a in (y_true, y_pred, weight)]
    ORDERS.check(accumulator.compute(), *tables)


@pytest.mark.parametrize("source", LIBRARIES)
@pytest.mark.parametrize("target", LIBRARIES)
def test_samples_move_between_libraries_by_merging_and_by_checkpoint(source, target):
    y_true, y_pred = noisy(12)
    first, second, resumed = (xm.Accumulator(ORDERS.metrics()) for _ in range(3))
    first.update(source(y_true[:6]), source(y_pred[:6]))
    second.update(target(y_true[6:, None]), target(y_pred[6:, None]))
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    resumed.update(target(y_true[6:]), target(y_pred[6:]))
    for accumulator in (resumed, copy.copy(second).merge(first)):
        ORDERS.check(accumulator.compute(), y_true, y_pred)
    ORDERS.check(first.compute(), y_true[:6], y_pred[:6])


def test_samples_are_detached_and_an_invalid_weight_gives_nan():
    values = torch.arange(40_000.0, requires_grad=True)
    accumulator = xm.Accumulator(ORDERS.metrics())
    accumulator.update(values, values * 2)
    assert not any(score.requires_grad for score in accumulator.compute().values())
    accumulator.update([1], [2], sample_weight=[-1])
    with pytest.warns(RuntimeWarning, match="sample_weight holds -1"):
        assert all(score.isnan() for score in accumulator.compute().values())


def test_orders_of_one_metric_do_not_share_a_state():
    accumulator = xm.Accumulator({str(p): partial(xm.minkowski_distance, p=p) for p in (1, 3)})
    accumulator.update([1, 2], [1, 2])
    accumulator.update([0] * 4, [2] * 4)
    assert accumulator.compute() == pytest.approx({"1": 8, "3": 32 ** (1 / 3)}, rel=1e-12)


def test_pearson_of_one_row_at_a_time_with_empty_batches_between(eager):
    def streamed(y_true, y_pred):
        accumulator = xm.Accumulator([xm.pearson_correlation])
        for rows in [cut for i in range(4) for cut in (slice(0, 0), slice(i, i + 1))]:
            accumulator.update(y_true[rows], y_pred[rows])
        return accumulator.compute()["pearson_correlation"]

    found = eager(streamed, np.float32([0, 1, 2, 3]), np.float32([0, 1, 2, 4]))
    assert found == pytest.approx(0.98271, abs=1e-5)


# What the stored file was made from. It is never regenerated: users hold files like it.
STORED_Y = np.array([0.5, 1, 2, 4, 3, 1]) + 0.1
STORED_P = np.array([0.25, 2, 2, 3, 5, 1.5]) + 0.3
STORED_WEIGHT = np.array([1, 2, 0.5, 3, 1, 2])


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_version_2_opens_and_resumes(family):
    stored = json.loads(Path(__file__).with_name("version_2.json").read_text())[family.name]
    family = family._replace(rows=[row for row in family.rows if row.key in stored["metrics"]])
    y_pred = (
        np.stack([STORED_P - 1, STORED_P], axis=-1) if family.name == MEMBERS.name else STORED_P
    )
    accumulator = xm.Accumulator(family.metrics())
    accumulator.load_state_dict(stored)
    accumulator.update(STORED_Y[4:], y_pred[4:], sample_weight=STORED_WEIGHT[4:])
    family.check(accumulator.compute(), STORED_Y, y_pred, STORED_WEIGHT)

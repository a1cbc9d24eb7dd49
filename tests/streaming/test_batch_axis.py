"""A stream equals one call on its batches joined along `batch_axis`, or is refused."""

import json
import pickle
from functools import partial
from itertools import combinations, pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.backends import backends_named, fixture_over
from tests.support.catalogue import ALL_METRICS, noisy
from tests.support.families import ORDERS

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

backend = fixture_over(
    backends_named(
        *("numpy", "numpy-plain", "torch-cpu", "torch-meta", "torch-cuda"),
        *("jax32", "jax-host", "strict32", "cupy"),
    )
)
SHAPE = (5, 4, 6)
CUTS = list(pairwise([0, 1, 1, 3, None]))
AXES = [None, "auto", *[axes for n in (1, 2, 3) for axes in combinations(range(3), n)], -1, (-3, 2)]


def cut(array, axis, start, stop):
    index = [slice(None)] * 3
    index[axis] = slice(start, stop)
    return array[(*index, ...)]


def through_accumulators(metrics, options, batches):
    """Stream into two accumulators, one of them by way of a checkpoint, and merge them."""
    first, second = (xm.Accumulator(metrics, **options) for _ in range(2))
    for i, batch in enumerate(batches):
        (first if i < 3 else second).update(**batch)
    second.load_state_dict(json.loads(json.dumps(second.state_dict())))
    return first.merge(second).compute()


def through_accumulator(metrics, options, batches):
    accumulator = xm.Accumulator(metrics, **options)
    for batch in batches:
        accumulator.update(**batch)
    return accumulator.compute()


def through_metric_set(metrics, options, batches):
    metric_set = xm.MetricSet(metrics, **options)
    state = metric_set.init(batches[0]["y_true"])
    for batch in batches:
        state = metric_set.update(state, **batch)
    return metric_set.compute(state)


def check_same(found, expected, tolerance=1e-12):
    assert found.keys() == expected.keys()
    for key in expected:
        assert type(found[key]) is type(expected[key]), key
        assert_allclose(found[key], expected[key], tolerance, tolerance, err_msg=key, strict=True)


def sample_axes(axis):
    return [0, 1, 2] if axis in (None, "auto") else sorted(np.atleast_1d(axis) % 3)


def with_history(metrics, axis, batch_axis):
    """Give the scaled errors a history for each output: bound, or to be cut with the rows."""
    samples = sample_axes(axis)
    outputs = [i for i in range(3) if i not in samples]
    history = noisy((7, *[SHAPE[i] for i in outputs]), np.float64, seed=1)[0]
    rows = 1 + outputs.index(batch_axis) if batch_axis in outputs else None
    if len(samples) == 1:
        history, rows = np.moveaxis(history, 0, samples[0]), rows and batch_axis
    prepared = {}
    for key, metric in metrics.items():
        keywords = dict(metric.keywords)
        if keywords.pop("y_train", None) is not None and rows is None:
            keywords["y_train"] = history
        prepared[key] = partial(metric.func, **keywords)
    is_scaled = any(["y_train" in metric.keywords for metric in metrics.values()])
    return prepared, history if is_scaled and rows is not None else None, rows


@pytest.mark.parametrize("axis", AXES, ids=str)
@pytest.mark.parametrize("batch_axis", [None, 0, 1, -1])
@pytest.mark.thorough
def test_the_law_for_every_metric(family, axis, batch_axis):
    y_true, y_pred = family.prepare(*noisy(SHAPE, np.float64, offset=30))
    weight = np.arange(120.0).reshape(SHAPE) % 7
    weight[1], weight[:, 2, 3] = 0, 0
    data = {"y_true": y_true, "y_pred": y_pred, "sample_weight": weight}
    along = (batch_axis or 0) % 3
    metrics, history, rows = with_history(family.metrics(), axis, along)
    batches = [{name: cut(array, along, *ends) for name, array in data.items()} for ends in CUTS]
    if history is not None:
        data["y_train"] = history
        for batch, (start, stop) in zip(batches, CUTS, strict=True):
            batch["y_train"] = np.take(history, range(SHAPE[along])[start:stop], axis=rows)

    is_by_rows = along not in sample_axes(axis)
    refusal = None
    if batch_axis is None and is_by_rows:
        refusal = "batch_axis|Use Accumulator"
    elif axis == "auto" and (
        batch_axis or family.name in ("ratios", "orders", "positive", "errors", "members")
    ):
        refusal = "axis must be given"
    for multioutput in (None, "raw_values"):
        options = {"axis": axis, "batch_axis": batch_axis, "multioutput": multioutput}
        is_fixed = multioutput is None if is_by_rows else family is not ORDERS
        for stream in [through_accumulators, *[through_metric_set] * is_fixed]:
            if refusal:
                with pytest.raises((TypeError, ValueError), match=refusal):
                    stream(metrics, options, batches)
            else:
                expected = xm.evaluate(metrics, **data, axis=axis, multioutput=multioutput)
                check_same(stream(metrics, options, batches), expected)


def test_each_row_is_scored_by_itself(backend):
    y_true = np.float32([[0, 1, 2], [100, 101, 102]])

    def streamed(y_true, y_pred, stream):
        batches = [{"y_true": y_true[i : i + 1, :], "y_pred": y_pred[i : i + 1, :]} for i in (0, 1)]
        with pytest.raises(ValueError, match=r"batch_axis=0 if .* batch_axis=1 if"):
            stream([xm.r2_score], {"axis": 1}, batches)
        return stream([xm.r2_score], {"axis": 1, "batch_axis": 0}, batches)

    for stream in (through_accumulator, through_metric_set):
        found = backend(partial(streamed, stream=stream), y_true, y_true[:, ::-1].copy())
        assert found == {"r2_score": -3}


EVERY_AVERAGING = {
    "uniform": xm.r2_score,
    "by variance": partial(xm.r2_score, multioutput="variance_weighted"),
    "fields by variance": partial(xm.sum_of_squares, multioutput="variance_weighted"),
    "pooled": xm.max_error,
    "median": xm.median_absolute_error,
    "ranks": xm.spearman_correlation,
    "spread": partial(xm.crps_gaussian, std=0.5),
}
RAW = {"raw": partial(xm.r2_score, multioutput="raw_values"), "fields": xm.sum_of_squares}


@pytest.mark.parametrize("stream", [through_accumulator, through_metric_set])
@pytest.mark.parametrize("groups", [None, 3])
@pytest.mark.thorough
def test_every_averaging_of_rows_on_every_back_end(backend, stream, groups):
    y_true, y_pred = noisy((6, 2, 5), offset=1e3)
    mask = np.arange(60).reshape(y_true.shape) % 4 > 0
    mask[2], y_true[2] = False, np.nan
    data = {"mask": mask} | (
        {"groups": np.int32([0, 2, 2, 0, 2, 0])[:, None, None]} if groups else {}
    )
    metrics = EVERY_AVERAGING | (RAW if stream is through_accumulator else {})
    options = {"axis": 2, "num_groups": groups}

    def streamed(y_true, y_pred, **data):
        data |= {"y_true": y_true, "y_pred": y_pred}
        batches = [{n: array[i : i + 3, ...] for n, array in data.items()} for i in (0, 3)]
        return stream(metrics, options | {"batch_axis": 0}, batches)

    found = backend(streamed, y_true, y_pred, **data)
    expected = xm.evaluate(metrics, np.float64(y_true), np.float64(y_pred), **data, **options)
    for key in metrics:
        assert_allclose(found[key], expected[key], 1e-5, 1e-5, err_msg=key)
    assert found["uniform"].dtype == (np.float64 if backend.is_host and not groups else np.float32)


def test_constant_rows_by_variance_are_averaged_evenly():
    batches = [{"y_true": [[1, 1]], "y_pred": [[1, y_pred]]} for y_pred in (1, 2, 1, 1)]
    options = {"axis": 1, "batch_axis": 0, "multioutput": "variance_weighted"}
    assert through_accumulator([xm.r2_score], options, batches) == {"r2_score": 0.75}


ROWS = xm.MetricSet([xm.r2_score, xm.median_absolute_error], axis=(1, 2), batch_axis=0)


def test_rows_in_a_jax_scan_keep_their_digits_over_many_steps():
    y_true, y_pred = noisy((4, 3, 2), offset=1e3)

    def step(state, _):
        return ROWS.update(state, jnp.asarray(y_true), jnp.asarray(y_pred)), None

    state, _ = jax.lax.scan(step, ROWS.init(jnp.asarray(y_true)), length=100_000)
    expected = xm.evaluate(list(ROWS.compute(state)), y_true, y_pred, axis=(1, 2))
    assert ROWS.compute(state) == pytest.approx(expected, rel=1e-5)


def test_rows_and_a_padding_mask_compile_once():
    y_true, y_pred = map(torch.tensor, noisy((3, 4, 3, 2)))
    mask = y_true[..., 0] > -1
    padded = xm.MetricSet([xm.r2_score], axis=(0, 1))
    torch.compiler.reset()

    @torch.compile(fullgraph=True, backend="eager")
    def step(by_rows, by_samples, y_true, y_pred, mask):
        return ROWS.update(by_rows, y_true, y_pred), padded.update(
            by_samples, y_true, y_pred, mask=mask
        )

    states = ROWS.init(y_true[0]), padded.init(y_true[0])
    for i in range(3):
        with torch.compiler.set_stance("fail_on_recompile" if i else "default"):
            states = step(*states, y_true[i], y_pred[i], mask[i])
    joined = [array.flatten(0, 1) for array in (y_true, y_pred, mask)]
    assert ROWS.compute(states[0])["r2_score"] == pytest.approx(
        xm.r2_score(*joined[:2], axis=(1, 2))
    )
    expected = xm.r2_score(*joined[:2], mask=joined[2], axis=(0, 1))
    assert padded.compute(states[1])["r2_score"] == pytest.approx(expected)


@pytest.mark.parametrize("target", [np.asarray, torch.tensor, jnp.asarray])
def test_many_rows_of_any_length_survive_a_pickle_and_a_change_of_library(target):
    accumulator = xm.Accumulator(ALL_METRICS, axis=1, batch_axis=0, multioutput="raw_values")
    rows = [noisy((1, 5 + i % 2), np.float64, seed=i) for i in range(70)]
    for i, (y_true, y_pred) in enumerate(rows):
        if i == 35:
            accumulator = pickle.loads(pickle.dumps(accumulator))
        accumulator.update(target(y_true) if i == 36 else y_true, y_pred)
    expected = [xm.r2_score(y_true[0], y_pred[0]) for y_true, y_pred in rows]
    assert_allclose(accumulator.compute()["r2_score"], expected, 1e-5)


def test_averages_of_rows_keep_no_rows_and_no_row_labels():
    accumulator = xm.Accumulator(ORDERS.metrics(), axis=1, batch_axis=0)
    assert np.isnan(list(accumulator.compute().values())).all()
    for index in (["a", "b"], ["b", "c"]):
        accumulator.update(*[pd.DataFrame(each, index) for each in noisy((2, 9))])
    assert (accumulator.state_dict()["samples"], accumulator.state_dict()["labels"]) == ({}, [])


@pytest.mark.parametrize(
    ("metric", "options", "error", "message"),
    [
        (xm.r2_score, {"axis": 1, "batch_axis": 0.0}, TypeError, "batch_axis must be an int"),
        (xm.r2_score, {"axis": 1, "batch_axis": 2}, ValueError, "does not fit a batch of shape"),
        (xm.r2_score, {"batch_axis": 1}, ValueError, "axis must be given beside batch_axis=1"),
        (
            xm.r2_score,
            {"axis": 1, "batch_axis": 0, "multioutput": [1, 2]},
            ValueError,
            "new outputs",
        ),
        (
            partial(xm.r2_score, baseline=[1, 2]),
            {"axis": -1, "batch_axis": 0},
            ValueError,
            "would serve every batch",
        ),
        (
            partial(xm.r2_score, baseline=np.ones((1, 3))),
            {"axis": (0, 1), "batch_axis": 1},
            ValueError,
            "would serve every batch",
        ),
        (
            partial(xm.mean_absolute_scaled_error, y_train=np.eye(2)),
            {"axis": -1, "batch_axis": 0},
            ValueError,
            "Pass their y_train to `update`",
        ),
    ],
)
def test_misuse_is_refused(metric, options, error, message):
    batches = [{"y_true": np.ones((2, 3)), "y_pred": np.ones((2, 3))}]
    for stream in (through_accumulator, through_metric_set):
        with pytest.raises(error, match=message):
            stream([metric], options, batches)


def test_a_batch_that_does_not_join_is_refused_and_changes_nothing():
    accumulator = xm.Accumulator([xm.r2_score], axis=-1, batch_axis=0, multioutput="raw_values")
    accumulator.update(*noisy((2, 3, 4)))
    before = accumulator.state_dict()
    for shape, message in [((4,), "same number of dimensions"), ((2, 2, 4), "scores of shape")]:
        with pytest.raises(ValueError, match=message):
            accumulator.update(*noisy(shape))
    assert accumulator.state_dict() == before
    with pytest.raises(ValueError, match="the score of each row must be kept"):
        xm.MetricSet([xm.sum_of_squares], axis=1, batch_axis=0)


@pytest.mark.parametrize("stream", [through_accumulator, through_metric_set])
def test_an_earlier_batch_decides_where_a_mask_lies(backend, stream):
    y_true, y_pred = noisy((5, 3, 3))
    mask = np.arange(15).reshape(5, 3) % 4 > 0

    def streamed(y_true, y_pred, mask):
        data = {"y_true": y_true, "y_pred": y_pred, "mask": mask}
        clear, square = ({n: a[rows, ...] for n, a in data.items()} for rows in np.s_[:2, 2:])
        with pytest.raises(ValueError, match="fits both the leading and the trailing axes"):
            stream([xm.r2_score], {"axis": (0, 1)}, [square, clear])
        return stream([xm.r2_score], {"axis": (0, 1)}, [clear, square])["r2_score"]

    expected = xm.r2_score(y_true[mask], y_pred[mask])
    assert backend(streamed, y_true, y_pred, mask=mask) == pytest.approx(expected, rel=1e-5)


def test_a_checkpoint_remembers_where_a_mask_lies_until_reset():
    first, resumed = (xm.Accumulator([xm.mean_absolute_error]) for _ in range(2))
    first.update(np.zeros((2, 3, 3)), np.ones((2, 3, 3)), mask=np.ones((2, 3)))
    resumed.load_state_dict(first.state_dict())
    square = {"y_true": np.zeros((3, 3, 3)), "y_pred": np.full((3, 3, 3), 4), "mask": np.eye(3)}
    resumed.update(**square)
    assert resumed.compute() == {"mean_absolute_error": 2}
    resumed.reset()
    with pytest.raises(ValueError, match="fits both"):
        resumed.update(**square)

"""Merging the summaries of any split equals summarising the whole."""

import jax
import numpy as np
from array_api_compat import array_namespace
from hypothesis import given
from hypothesis import strategies as st

from tests.support import strategies as some
from tests.support.catalogue import CATALOGUE, check_everything, noisy
from xpmetrics._engines import engine_for
from xpmetrics._engines.generic import GenericEngine
from xpmetrics._job import finish, plan
from xpmetrics._one_shot import DESCRIBE
from xpmetrics._statistics.summary import empty_summary, merge

DEFINITIONS = tuple(row.function(DESCRIBE, DESCRIBE).definition for row in CATALOGUE)


def job_for(arrays):
    inputs = tuple((key, array.dtype, array.shape) for key, array in arrays.items())
    averagings = ("uniform_average",) * len(DEFINITIONS)
    return plan(inputs, DEFINITIONS, averagings, "auto", "propagate", True)


def scores_of(xp, job, summary, dtype):
    scores = finish(xp, job, summary, [None] * len(DEFINITIONS), xp.finfo(dtype))
    return {row.name: score for row, score in zip(CATALOGUE, scores, strict=True)}


def in_four_parts(y_true, y_pred, sample_weight, mask):
    """Summarise the samples of each part, in the data's own precision, and merge in a tree."""
    xp = array_namespace(y_true)
    arrays = {"y_true": y_true, "y_pred": y_pred, "sample_weight": sample_weight}
    engine = engine_for(arrays)
    engine = engine if isinstance(engine, GenericEngine) else GenericEngine(xp)
    job = job_for(arrays)
    a, b, c, d = (
        engine.summarize(job, {**arrays, "mask": mask == part}, y_true.dtype, False)
        for part in range(4)
    )
    left = merge(xp, job.statistics, merge(xp, job.statistics, a, b), c)
    empty = empty_summary(job.statistics, xp.zeros_like(y_true[0]))
    right = merge(xp, job.statistics, empty, d)
    return scores_of(xp, job, merge(xp, job.statistics, right, left), y_true.dtype)


@given(st.data())
def test_merging_any_split_equals_the_whole(backend, data):
    y_true, y_pred = data.draw(some.hostile(backend))
    weight = data.draw(some.weights()).astype(y_true.dtype)
    parts = data.draw(some.integers(0, 3))
    found = backend(in_four_parts, y_true, y_pred, sample_weight=weight, mask=parts)
    check_everything(found, y_true, y_pred, weight)


def row_by_row(y_true, y_pred):
    xp = jax.numpy
    arrays = {"y_true": y_true[:1], "y_pred": y_pred[:1]}
    engine, job = engine_for(arrays), job_for(arrays)

    def step(summary, row):
        part = engine.summarize(job, dict(zip(arrays, row, strict=True)), xp.float32, False)
        return merge(xp, job.statistics, summary, part), None

    empty = empty_summary(job.statistics, xp.zeros(()))
    summary, _ = jax.lax.scan(step, empty, (y_true[:, None], y_pred[:, None]))
    return scores_of(xp, job, summary, xp.float32)


def test_many_merges_in_float32_keep_their_accuracy_at_an_offset():
    y_true, y_pred = noisy(20_000, offset=1e6)
    y_pred[0] += 4096  # after which a plain running sum would stall
    check_everything(row_by_row(*map(jax.numpy.asarray, (y_true, y_pred))), y_true, y_pred)


def test_merges_do_not_mistake_underflow_for_a_constant_target():
    y_true = jax.numpy.arange(4.0) * 1e-25
    assert np.isnan(row_by_row(y_true, y_true[::-1])["r2_score"])

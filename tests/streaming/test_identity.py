"""A state is never taken for that of other metrics, options or axes."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch

import xpmetrics as xm
from tests.support.catalogue import noisy
from xpmetrics import statistics

Y, P = noisy((3, 3), np.float64)


def own(default=3, floor=1e-8, limit=100.0, factor=1):
    @xm.metric(direction="lower")
    def own_error(*, power=default):
        def term(xp, y, p, e):
            return xp.minimum(xp.abs(e), limit) ** power / (xp.abs(y) + floor)

        return xm.Definition(
            lambda xp, tally, t: factor * t / tally.weight, [statistics.sum_of(term)]
        )

    return own_error


def held_out(baseline):
    return partial(xm.r2_score, baseline=baseline)


BY_ROWS = {"axis": 1, "batch_axis": 0}
PAIRS = {
    "baseline": ((held_out([1.7e9] * 3), {}), (held_out([1.7e9, 1.7e9, 1.7e9 + 60]), {})),
    "one baseline": ((held_out(1.7e9), {"axis": None}), (held_out(1.7e9 + 60), {"axis": None})),
    "long integers": ((held_out([2**60] * 3), {}), (held_out([2**60 + 1] * 3), {})),
    "masked baseline": (
        (held_out([1, 2, 3]), {}),
        (held_out(np.ma.masked_equal([1, 2, 3], 2)), {}),
    ),
    "axis": ((xm.r2_score, {}), (xm.r2_score, {"axis": 1, "batch_axis": 1})),
    "rows": ((xm.r2_score, BY_ROWS), (xm.r2_score, {"axis": 1, "batch_axis": 1})),
    "averaging of rows": (
        (xm.r2_score, BY_ROWS),
        (xm.r2_score, BY_ROWS | {"multioutput": "variance_weighted"}),
    ),
    "default": ((own(), {}), (own(default=2), {})),
    "small constant": ((own(), {}), (own(floor=1e-7), {})),
    "threshold": ((own(), {}), (own(limit=101.0), {})),
    "formula of rows": ((own(), BY_ROWS), (own(factor=2), BY_ROWS)),
}


def filled(metric, options):
    accumulator = xm.Accumulator({"m": metric}, **options)
    accumulator.update(Y, P)
    return accumulator


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_another_metrics_state_is_refused(pair):
    for ours, theirs in (pair, pair[::-1]):
        empty = xm.Accumulator({"m": ours[0]}, **ours[1])
        for accumulator in (empty, filled(*ours)):
            before = accumulator.state_dict()
            with pytest.raises(ValueError, match=r"^other has"):
                accumulator.merge(filled(*theirs))
            with pytest.raises(ValueError, match=r"^state_dict has"):
                accumulator.load_state_dict(filled(*theirs).state_dict())
            assert accumulator.state_dict() == before
        metrics, others = (xm.MetricSet({"m": m}, **options) for m, options in (ours, theirs))
        with pytest.raises(ValueError, match="state belongs to other metrics"):
            metrics.merge(metrics.init(Y), others.init(Y))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ((xm.r2_score, {}), (partial(xm.r2_score, force_finite=True), {"axis": -2})),
        ((xm.r2_score, {"axis": None}), (xm.fuse(xm.r2_score), {"axis": (1, 0), "batch_axis": 1})),
        ((xm.r2_score, BY_ROWS), (xm.r2_score, {"axis": -1, "batch_axis": 0})),
        ((own(), {}), (partial(own(default=2), power=3.0), {})),
        ((own(), {}), (own(factor=2), {})),
        *[
            ((held_out([0.5, 1, 2]), {}), (held_out(asarray([0.5, 1, 2])), {}))
            for asarray in (np.float32, np.atleast_2d, pd.Series, torch.tensor, jnp.array)
        ],
    ],
)
def test_the_same_metric_spelled_otherwise_is_accepted(ours, theirs):
    accumulator = xm.Accumulator({"m": ours[0]}, **ours[1])
    accumulator.load_state_dict(filled(*theirs).state_dict())
    found = accumulator.merge(filled(*theirs)).compute()["m"]
    assert float(found) == pytest.approx(ours[0](Y, P, axis=ours[1].get("axis", 0)), rel=1e-5)

"""Metrics that users define."""

import inspect
import json
import pickle
from functools import partial, wraps

import cloudpickle
import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.catalogue import noisy
from xpmetrics import statistics

Y, P = noisy((12, 2), offset=5)
LIMIT = np.linspace(0.1, 1, 24, dtype=np.float32).reshape(12, 2)
WEIGHT = np.arange(12, dtype=np.float32) % 3


@xm.metric(direction="lower")
def powered(*, power=3):
    return xm.mean_of(lambda xp, y, p, e: xp.maximum(e, 0.0) ** power)


@xm.metric(direction="higher", per_sample=["limit"])
def hit_rate(*, limit):
    return xm.mean_of(lambda xp, y, p, e, limit: xp.abs(e) <= limit, limit)


@xm.metric(direction="lower")
def peak_over_spread():
    peak = statistics.maximum_of(lambda xp, y, p, e: -1 - xp.abs(e))
    return xm.Definition(
        lambda xp, tally, peak, spread: peak / (spread / tally.weight) ** 0.5,
        [peak, statistics.TARGET_SPREAD],
    )


@xm.metric(direction="lower", per_sample=["limit"])
def tail(*, limit, level=0.75):
    error = statistics.quantile_of(lambda xp, y, p, e, limit: e / limit, limit, level=level)
    return xm.Definition(lambda xp, tally, value: value, [error])


FIXED = {
    "cubed": powered,
    "plain": partial(powered, power=1),
    "hits": hit_rate,
    "peak": peak_over_spread,
}
ALL = {**FIXED, "tail": tail}


def check(found):
    y, p, limit = (np.float64(a).repeat(WEIGHT.astype(int), axis=0) for a in (Y, P, LIMIT))
    expected = {
        "cubed": (np.maximum(y - p, 0) ** 3).mean(0),
        "plain": np.maximum(y - p, 0).mean(0),
        "hits": (abs(y - p) <= limit).mean(0),
        "peak": (-1 - abs(y - p)).max(0) / y.std(0),
        "tail": np.quantile((y - p) / limit, 0.75, axis=0, method="averaged_inverted_cdf"),
    }
    assert found
    for key, values in found.items():
        assert_allclose(values, expected[key], rtol=1e-5)


def test_in_one_call(backend):
    evaluate = partial(xm.evaluate, FIXED if backend.name == "dask" else ALL)
    check(backend(evaluate, Y, P, sample_weight=WEIGHT, limit=LIMIT, multioutput="raw_values"))


def test_nan_propagates_though_the_term_or_statistic_would_hide_it(backend):
    y_pred = np.where(np.arange(24).reshape(12, 2) == 3, np.nan, P)
    found = backend(hit_rate, Y, y_pred, limit=0.5, multioutput="raw_values")
    assert np.isnan(found).tolist() == [False, True]


@pytest.mark.parametrize("asarray", [np.asarray, torch.tensor, jax.numpy.asarray])
def test_in_streams_and_checkpoints(asarray):
    accumulator = xm.Accumulator(ALL, multioutput="raw_values")
    metrics = xm.MetricSet(FIXED, multioutput="raw_values")
    state = metrics.init(asarray(Y))
    for rows in (np.s_[:6], np.s_[6:]):
        y_true, y_pred, weight, limit = (asarray(a[rows]) for a in (Y, P, WEIGHT, LIMIT))
        state = metrics.update(state, y_true, y_pred, sample_weight=weight, limit=limit)
        accumulator.update(y_true, y_pred, sample_weight=weight, limit=limit)
        saved = json.dumps(accumulator.state_dict())
        accumulator = xm.Accumulator(dict(reversed(ALL.items())), multioutput="raw_values")
        accumulator.load_state_dict(json.loads(saved))
    check(metrics.compute(state))
    check(pickle.loads(pickle.dumps(accumulator)).compute())


def test_under_torch_compile():
    def evaluate(y_true, y_pred, weight, limit):
        keywords = {"sample_weight": weight, "limit": limit, "multioutput": "raw_values"}
        return xm.evaluate(ALL, y_true, y_pred, **keywords)

    compiled = torch.compile(evaluate, fullgraph=True, backend="eager")
    check(compiled(*map(torch.tensor, (Y, P, WEIGHT, LIMIT))))


def test_a_repeated_call_is_defined_and_traced_once():
    traces = []

    @xm.metric(direction=None)
    def counted(*, scale):
        return xm.mean_of(lambda xp, y, p, e: traces.append(scale) or e * scale)

    values = jax.numpy.arange(3.0)
    assert [counted(values, values - 1, scale=scale) for scale in (2, 3, 2, 3)] == [2, 3, 2, 3]
    # Defining it also tries the term on NumPy arrays, twice.
    assert traces == [2] * 3 + [3] * 3


def test_terms_of_long_float32_inputs_are_formed_in_float64():
    @xm.metric(direction=None)
    def log_ratio():
        return xm.mean_of(lambda xp, y, p, e: xp.log(y) - xp.log(p))

    y_true = np.full(50_000, 1e6, np.float32)
    assert log_ratio(y_true + 1, y_true) == pytest.approx(np.log1p(1e-6), rel=1e-5)


def test_a_formula_may_use_anything_however_often_it_is_called():
    @xm.metric(direction=None)
    def whole():
        return xm.Definition(lambda xp, tally, total: np.float64(int(total)), [statistics.ERROR])

    assert [whole([i + 0.5], [0]) for i in range(70)] == list(range(70))


def test_a_domain_is_enforced():
    @xm.metric(direction="lower")
    def shares():
        domain = statistics.Domain("y_pred", lambda p: p > 1, "Shares are at most 1.")
        return xm.mean_of(lambda xp, y, p, e: e * e, domains=[domain])

    with pytest.raises(ValueError, match=r"y_pred holds 2 at index 1\. Shares"):
        shares([0, 1], [0, 2])
    with pytest.warns(RuntimeWarning, match=r"y_pred holds 2 at index 1\. Shares"):
        assert shares(torch.zeros(2), [0, 2]).isnan()


def test_it_has_a_real_signature_and_leaves_the_built_in_names_alone():
    @xm.metric(direction="lower")
    def r2_score(*, extra=1):
        return xm.mean_of(lambda xp, y, p, e: e)

    assert list(inspect.signature(r2_score).parameters)[-2:] == ["nan_policy", "extra"]
    assert xm.evaluate(["r2_score"], [0, 1, 2, 3], [0, 1, 2, 4]) == {"r2_score": 0.8}
    ours, theirs = xm.Accumulator([r2_score]), xm.Accumulator([xm.r2_score])
    theirs.update([0, 1], [0, 2])
    with pytest.raises(ValueError, match="same names but other statistics"):
        ours.load_state_dict(theirs.state_dict())
    with pytest.raises(ValueError, match="same names but other statistics"):
        ours.merge(theirs)


def test_a_wrapper_is_not_mistaken_for_the_metric_inside():
    negated = wraps(xm.r2_score)(lambda *data: -xm.r2_score(*data))
    with pytest.raises(TypeError, match="not a metric of xpmetrics"):
        xm.evaluate([negated], Y, P)


@pytest.mark.parametrize(
    ("options", "build", "error", "message"),
    [
        ({"direction": "up"}, lambda: None, ValueError, "direction='up' is not known"),
        ({}, lambda y_true, y_pred: None, TypeError, "may take only options of its own"),
        ({}, lambda *, mask=None: None, TypeError, "'mask'"),
        ({"per_sample": ["std"]}, lambda: None, TypeError, "not a keyword"),
        ({}, lambda: abs, TypeError, "must return `xpmetrics.mean_of"),
        ({}, lambda: xm.Definition(abs, [statistics.ERROR], members=(1, 2)), TypeError, "point"),
        (
            {},
            lambda: xm.Definition(lambda xp, _, e: xp.sum(e), statistics.ERROR),
            ValueError,
            "each output",
        ),
        (
            {},
            lambda: xm.Definition(lambda xp, _, e: (e, e), [statistics.ERROR]),
            ValueError,
            "named tuple",
        ),
        (
            {},
            lambda: xm.mean_of(abs, domains=[statistics.Domain("y", abs, "")]),
            ValueError,
            "Domain names 'y'",
        ),
        ({}, lambda: xm.Definition(abs, [abs]), TypeError, "statistics holds"),
        ({}, lambda: xm.mean_of(lambda xp, y, p, e: xp.mean(e)), ValueError, "for each sample"),
        (
            {},
            lambda: xm.mean_of(lambda xp, y, p, e: xp.mean(e, axis=0, keepdims=True)),
            ValueError,
            "for each sample",
        ),
    ],
)
@pytest.mark.parametrize("asarray", [np.asarray, jax.numpy.asarray])
def test_mistakes_are_named(options, build, error, message, asarray):
    with pytest.raises(error, match=message):
        xm.metric(**{"direction": None, **options})(build)(asarray(Y), asarray(P))


def test_an_array_for_a_plain_option_is_refused():
    with pytest.raises(TypeError, match="declare a keyword `per_sample`"):
        powered(Y, P, power=np.ones(2))


def test_a_stand_in_used_as_an_array_is_named():
    @xm.metric(direction=None, per_sample=["limit"])
    def closed_over(*, limit):
        return xm.mean_of(lambda xp, y, p, e: e <= limit)

    with pytest.raises(TypeError, match="limit is only a stand-in"):
        closed_over(Y, P, limit=LIMIT)


@pytest.mark.parametrize("asarray", [np.array, partial(torch.tensor, requires_grad=True)])
def test_a_term_that_works_in_place_harms_nothing_and_keeps_float64(asarray):
    def term(xp, y, p, e):
        e *= 2
        p[p < 0] = 0
        return xp.where(e > 0, 0.1, 0.3)

    careless = xm.metric(direction=None)(lambda: xm.mean_of(term))
    y_pred = asarray(np.array([-1.0, 4]))
    found = xm.evaluate({"careless": careless, "mae": xm.mean_absolute_error}, [1, 1], y_pred)
    assert (found["careless"], found["mae"], y_pred.tolist()) == (0.2, 2.5, [-1, 4])


def test_a_metric_of_a_notebook_reaches_other_processes():
    @xm.metric(direction="lower")
    def local(*, factor=2):
        return xm.mean_of(lambda xp, y, p, e: e * factor)

    assert pickle.loads(cloudpickle.dumps(local))([3], [1], factor=3) == 6


def test_a_term_may_sort_as_the_standard_does(backend):
    @xm.metric(direction="lower")
    def highest_member():
        total = xm.statistics.sum_of(lambda xp, y, p, e: xp.sort(p, descending=True)[..., 0])
        return xm.Definition(lambda xp, tally, total: total, [total], members=(1, None))

    assert backend(highest_member, [0.0, 0.0], [[1.0, 5, 2], [3, 1, 2]]) == 8


def test_a_term_that_uses_other_samples_is_refused():
    @xm.metric(direction="lower")
    def centred_error():
        return xm.mean_of(lambda xp, y, p, e: xp.abs(e - xp.mean(e)))

    with pytest.raises(ValueError, match="centred_error gives a sample another value"):
        centred_error([1, 2], [1, 3])

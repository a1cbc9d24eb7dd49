"""The laws and rules, for the whole catalogue. Few shapes are used, for JAX compiles each."""

import inspect
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpmetrics as xm
from tests.support import strategies as some
from tests.support.backends import BACKENDS, backends_named, fixture_over
from tests.support.catalogue import ROWS, noisy
from tests.support.families import FAMILIES, MEMBERS, ORDERS, POSITIVE, RATIOS, WITHOUT_ROWS
from xpmetrics._calls.recipe import METRICS

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

# Eager JAX calls are compiled too, and tests/engines has the transforms. The 64-bit mode runs the
# same code, so only the test of its accuracy takes it.
unjitted = fixture_over([each for each in BACKENDS if each.name not in ("jax32-jit", "jax64")])
streaming = fixture_over(
    backends_named(
        *("numpy", "numpy-blocks", "numpy-pieces", "jax32", "strict", "cupy"),
        *("torch-cpu", "torch-meta", "torch-cuda"),
    )
)
jax64 = fixture_over([each for each in BACKENDS if each.name == "jax64"])
UNRANKED = (xm.mean_error, xm.relative_bias, xm.interval_coverage, xm.spread_skill_ratio)
RAW = {"multioutput": "raw_values"}
ONES = np.ones((some.LENGTH, 2), np.float32)


@pytest.fixture
def score(unjitted, family):
    if unjitted.name == "dask" and family is ORDERS:
        pytest.skip("Dask refuses these")
    return lambda *data, **keywords: unjitted(family.evaluate, *data, **RAW, **keywords)


def widest(backend):
    return np.float64 if backend.has_float64 else np.float32


def test_every_metric_is_exported_and_has_a_row():
    rows = {row.function.__name__ for family in FAMILIES for row in family.rows}
    exported = {name for name in xm.__all__ if hasattr(getattr(xm, name), "direction")}
    assert set(METRICS) == rows | set(ROWS) | WITHOUT_ROWS == exported
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    assert [name for name in METRICS if f"`{name}" not in page] == []


@pytest.mark.parametrize("function", METRICS.values(), ids=METRICS)
def test_signature_and_docstring_show_every_keyword(function):
    parameters = inspect.signature(function).parameters
    assert list(parameters)[:2] == ["y_true", "y_pred"]
    assert {"sample_weight", "mask", "axis", "multioutput", "nan_policy"} <= set(parameters)
    for name, parameter in list(parameters.items())[2:]:
        assert parameter.kind is parameter.KEYWORD_ONLY
        assert f"\n{name} :" in function.__doc__
    assert "\nNotes\n" in function.__doc__
    assert f">>> xm.{function.__name__}(" in function.__doc__.replace("round(", "").replace(
        'print(f"{', ""
    )


@pytest.mark.essential
def test_directions_follow_the_values(family):
    y_true, good = family.prepare(*noisy(50, np.float64, offset=5))
    bad = good[::-1] * 1.5
    for row in family.rows:
        change = row.bound()(y_true, good) - row.bound()(y_true, bad)
        unranked = row.function in UNRANKED
        assert row.function.direction == (None if unranked else "higher" if change > 0 else "lower")


@given(st.data())
@pytest.mark.essential
def test_agrees_with_exact_arithmetic(unjitted, family, score, data):
    y_true, y_pred = family.prepare(*data.draw(some.hostile(unjitted)))
    family.check(score(y_true, y_pred), y_true, y_pred)


@given(st.data())
def test_agrees_with_exact_arithmetic_in_64_bit_jax(jax64, family, data):
    y_true, y_pred = family.prepare(*map(np.float64, data.draw(some.hostile(jax64))))
    weight = data.draw(some.weights())
    family.check(
        jax64(family.evaluate, y_true, y_pred, sample_weight=weight), y_true, y_pred, weight
    )


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_weights_and_masks_over_junk_in_two_outputs(unjitted, family, score, data):
    columns = [family.prepare(*data.draw(some.hostile(unjitted))) for _ in range(2)]
    dtype = columns[0][0].dtype if unjitted.is_host else widest(unjitted)
    y_true, y_pred = (np.stack(side, axis=1).astype(dtype) for side in zip(*columns, strict=True))
    weight = np.stack([data.draw(some.weights()), data.draw(some.masks()) * ONES[:, 0]], axis=1)
    mask = weight != 0
    mask[:, 0] = True
    junk = data.draw(st.sampled_from([np.nan, np.inf, -100, 0, 1e30]))
    padded = y_true.copy(), y_pred.copy()
    padded[0][weight == 0], padded[1][weight == 0] = junk, -junk
    found = score(*padded, sample_weight=np.where(mask, weight, 7), mask=mask)
    family.check(found, y_true, y_pred, weight)


@pytest.mark.parametrize("fault", ["y_true", "y_pred", "sample_weight", "no samples"])
def test_nan_spoils_its_output_unless_omitted(unjitted, family, score, fault):
    clean = family.prepare(*noisy(ONES.shape, widest(unjitted)))
    arrays = {"y_true": clean[0].copy(), "y_pred": clean[1].copy(), "sample_weight": ONES.copy()}
    mask = ONES > 0
    if fault == "no samples":
        mask[:, 1] = False
    else:
        arrays[fault][(4, 1, 0)[: arrays[fault].ndim]] = np.nan
    y_true, y_pred, weight = arrays.values()
    for key, values in score(y_true, y_pred, sample_weight=weight, mask=mask).items():
        assert np.isnan(values).tolist() == [False, True], key
    if fault in ("y_true", "y_pred"):
        weight[4, 1] = 0
        family.check(score(y_true, y_pred, nan_policy="omit"), *clean, weight)


def test_one_sample_and_constant_columns(unjitted, family, score):
    y_true, y_pred = family.prepare(*noisy(ONES.shape, widest(unjitted)))
    y_true[:, 0], y_pred[:, 1] = 0.1, 0.7
    weight = ONES * np.float32([0.3, 0.1])
    mask = np.arange(ONES.size).reshape(ONES.shape) % 5 > 0
    family.check(
        score(y_true, y_pred, sample_weight=weight, mask=mask), y_true, y_pred, weight * mask
    )
    mask = (np.arange(some.LENGTH) == 3)[:, None] & (ONES > 0)
    found = score(y_true, y_pred, sample_weight=weight, mask=mask)
    if family is RATIOS:
        assert np.isnan(found.pop("nash_sutcliffe_efficiency")).all()
        family = family._replace(rows=[row for row in family.rows if row.key in found])
    family.check(found, y_true, y_pred, weight * mask)


@pytest.mark.thorough
def test_axis_names_the_samples(unjitted, family, score):
    y_true, y_pred = family.prepare(*noisy((3, 2, 4), offset=30))
    weight = np.arange(12, dtype=np.float32).reshape(3, 1, 4) % 5
    found = score(y_true, y_pred, sample_weight=weight, axis=(0, 2))

    def table(array):
        return np.swapaxes(array, 1, 2).reshape(12, array.shape[1], *array.shape[3:])

    family.check(found, table(y_true), table(y_pred), table(weight))


@pytest.mark.parametrize("scale", [1e-30, 1e-22, 1e-12, 1e12, 1e19, 1e30])
def test_float32_range_gives_the_right_value_or_without_float64_nan(unjitted, family, score, scale):
    y_true, y_pred = family.prepare(*[a * np.float32(scale) for a in noisy(some.LENGTH, offset=2)])
    family.check(score(y_true, y_pred), y_true, y_pred, or_nan=not unjitted.has_float64)


def test_long_integers_keep_their_last_digit(unjitted, family, score):
    offset = 1_700_000_000_000_000_001 if unjitted.has_float64 else 1_700_000_001
    y_true, y_pred = (np.int64(a * 5) + offset for a in noisy(some.LENGTH))
    y_true, y_pred = family.prepare(y_true, y_pred) if family is MEMBERS else (y_true, y_pred)
    family.check(score(y_true, y_pred), y_true, y_pred, dtype=widest(unjitted))


@pytest.mark.parametrize(("outputs", "weighted"), [((), False), ((3,), True)], ids=str)
@pytest.mark.long
@pytest.mark.thorough
def test_a_long_repeating_pattern_equals_weights(unjitted, family, score, outputs, weighted):
    if unjitted.name in ("numpy-plain", "strict", "torch-meta"):
        pytest.skip("a like back end covers large inputs")
    times = 3001 if family is ORDERS else 17_001
    times //= 3 if outputs else 1
    y_true, y_pred = family.prepare(*noisy((37, *outputs), offset=1e3))
    weight = np.float32(np.arange(y_true.size) % 4 * 0.3 if weighted else [1] * 37)
    weight = weight.reshape(y_true.shape)

    def repeated(pattern):
        return np.concatenate([pattern] * times)

    keywords = {"sample_weight": repeated(weight)} if weighted else {}
    found = score(repeated(y_true), repeated(y_pred), **keywords)
    family.check(found, y_true, y_pred, weight.astype(float) * times)


@pytest.mark.parametrize(
    ("function", "name", "value", "message"),
    [
        (xm.mean_squared_log_error, "y_true", -1, "values above -1"),
        (xm.root_mean_squared_log_error, "y_pred", -2, "values above -1"),
        (xm.mean_poisson_deviance, "y_true", -1, "targets of 0 or more"),
        (xm.mean_poisson_deviance, "y_pred", 0, "predictions above 0"),
        (xm.mean_gamma_deviance, "y_true", 0, "targets above 0"),
        (xm.crps_gaussian, "std", 0, "must be above 0"),
        (xm.interval_coverage, "y_pred", 9, "lower end is above"),
    ],
)
def test_values_outside_a_domain_never_give_a_number(unjitted, function, name, value, message):
    arrays = {"y_true": ONES.copy(), "y_pred": ONES * 2}
    if name == "std":
        arrays["std"] = ONES.copy()
    if function is xm.interval_coverage:
        arrays["y_pred"] = np.stack([ONES, ONES * 2], axis=-1)
    arrays[name][(4, 1, 0)[: arrays[name].ndim]] = value
    message = rf"{name} holds {value} at index \(4, 1.*{message}"
    if unjitted.is_host:
        with pytest.raises(ValueError, match=message):
            unjitted(function, **arrays)
    else:
        with unjitted.explains(f"{name} holds {value} "):
            assert np.isnan(unjitted(function, **arrays, **RAW)).tolist() == [False, True]
    if unjitted.can_read:
        with pytest.raises(ValueError, match=message):
            unjitted(function, **arrays, nan_policy="raise")
    assert np.isfinite(unjitted(function, **arrays, mask=np.arange(some.LENGTH) != 4))


@settings(max_examples=settings().max_examples // 4)
@given(st.data())
def test_any_split_merge_and_checkpoint_equals_the_whole(streaming, family, data):
    y_true, y_pred = family.prepare(*data.draw(some.hostile(streaming)))
    y_true, y_pred = y_true.astype(widest(streaming)), y_pred.astype(widest(streaming))
    weight = data.draw(some.weights())
    cuts = data.draw(st.permutations(list(pairwise([0, 3, 6, 9, 12]))))
    owners = [0, *data.draw(st.permutations([0, 1, 1]))]

    def streamed(y_true, y_pred, sample_weight):
        first, second = (xm.Accumulator(family.metrics()) for _ in range(2))
        for (start, stop), owner in zip(cuts, owners, strict=True):
            rows = np.s_[start:stop, ...]
            (second if owner else first).update(
                y_true[rows], y_pred[rows], sample_weight=sample_weight[rows]
            )
        # A checkpoint reads the values, which these back ends forbid.
        if streaming.name not in ("torch-meta", "torch-cuda"):
            second.load_state_dict(json.loads(json.dumps(second.state_dict())))
        return first.merge(second).compute()

    family.check(streaming(streamed, y_true, y_pred, sample_weight=weight), y_true, y_pred, weight)


def test_a_metric_set_streams_in_fixed_size_or_names_the_alternative(streaming, family):
    if family is ORDERS:
        for metric in family.metrics().values():
            with pytest.raises(ValueError, match="Use Accumulator for those"):
                xm.MetricSet([metric])
        return
    y_true, y_pred = family.prepare(*noisy(ONES.shape, offset=1e3))
    metrics = xm.MetricSet(family.metrics((2,)), axis=0, **RAW)

    def streamed(y_true, y_pred):
        state = metrics.init(y_true)
        for rows in (np.s_[:6, ...], np.s_[6:, ...]):
            state = metrics.update(state, y_true[rows], y_pred[rows])
        return metrics.compute(state)

    family.check(streaming(streamed, y_true, y_pred), y_true, y_pred)


def test_an_accumulator_without_samples_gives_nan(family):
    assert np.isnan(list(xm.Accumulator(family.metrics(), axis=0).compute().values())).all()


def test_a_value_outside_a_domain_stays_nan_in_a_stream_and_spares_other_metrics():
    accumulator = xm.Accumulator({**POSITIVE.metrics(), "mae": xm.mean_absolute_error})
    for y_pred in ([1, -3], [2, 3]):
        accumulator.update([1, 2], y_pred)
    with pytest.warns(RuntimeWarning, match="y_pred holds -3 in a batch"):
        found = accumulator.compute()
    assert found.pop("mae") == 7 / 4
    assert np.isnan(list(found.values())).all()

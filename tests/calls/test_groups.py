"""Scores for each group."""

import json
import tracemalloc
from functools import partial

import dask.array
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.metrics
import torch
import xarray as xr
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import xpmetrics as xm
from tests.support.backends import backends_named, fixture_over
from tests.support.catalogue import ALL_METRICS, check_everything, everything, noisy
from tests.support.families import ERRORS, MEMBERS, ORDERS

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

backend = fixture_over(
    backends_named(
        "numpy",
        "numpy-pieces",
        "torch-cpu",
        "torch-meta",
        "torch-cuda",
        "jax32",
        "strict32",
        "dask",
        "cupy",
    )
)
streaming = fixture_over(
    backends_named("numpy", "numpy-pieces", "torch-cpu", "torch-cuda", "jax32")
)

# Group 2 is empty, and the others lie far apart.
CODES = np.array([0, 1, 3, 1, 0, 3, 3, 0, 1, 1, 3, 0, 0, 3, 1, 0])
Y, P = (a + np.float32([0, 1e6, 0, -3e3])[CODES, None] for a in noisy((16, 2)))
WEIGHT = np.float32(np.arange(32).reshape(16, 2) % 5 * np.array([1, 1e-9, 1, 1e9])[CODES, None])
RAW = {"multioutput": "raw_values", "axis": 0}


def of_group(found, group):
    return {
        key: np.asarray(values)[:, group] if isinstance(values, tuple) else values[group]
        for key, values in found.items()
        if key != "group"
    }


def check_groups(check, found, y_true, y_pred, weight=None):
    assert_array_equal(found["group"], range(4))
    assert all(np.isnan(values).all() for values in of_group(found, 2).values())
    for group in (0, 1, 3):
        rows = group == CODES
        own = None if weight is None else weight[rows]
        check(of_group(found, group), y_true[rows], y_pred[rows], own)


@pytest.mark.parametrize("weighted", [False, True])
def test_every_metric_in_each_group(backend, family, weighted):
    if (backend.name, family) == ("dask", ORDERS):
        pytest.skip("Dask refuses these")
    y_true, y_pred = family.prepare(Y, P) if weighted else family.prepare(Y[:, 0], P[:, 0])
    weight = WEIGHT if weighted else None
    keywords = {"groups": CODES, "num_groups": 4, "sample_weight": weight, **RAW}
    shared = {"train_groups": "shared"} if family in (ERRORS, MEMBERS) else {}
    found = backend(family.evaluate, y_true, y_pred, **keywords, **shared)
    check_groups(family.check, found, y_true, y_pred, weight)


def test_the_r2_family_with_nan_omitted(backend):
    y_pred = np.where(WEIGHT > 0, P, np.nan)
    found = backend(everything, Y, y_pred, groups=CODES, num_groups=4, nan_policy="omit", **RAW)
    check_groups(check_everything, found, Y, P, WEIGHT > 0)


def test_outputs_are_combined_within_each_group(backend):
    metrics = {
        "even": xm.r2_score,
        "variance": partial(xm.r2_score, multioutput="variance_weighted"),
        "weights": partial(xm.mean_absolute_error, multioutput=[[1, 3], [0, 2]]),
        "max": xm.max_error,
        "distance": partial(xm.minkowski_distance, p=3),
    }
    y_true, y_pred = noisy((16, 2, 2))
    evaluate = partial(xm.evaluate, metrics, axis=0)
    found = backend(evaluate, y_true, y_pred, groups=CODES, num_groups=4)
    for group in (0, 1, 3):
        expected = evaluate(y_true[group == CODES], y_pred[group == CODES])
        assert of_group(found, group) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("dtype", "groups"), [(np.float32, 3), (np.float64, 3), (np.float32, 150_000)]
)
@pytest.mark.thorough
def test_long_sums_keep_their_digits(backend, dtype, groups):
    if (
        backend.name in ("strict32", "torch-meta")
        or backend.narrowed(np.ones(1, dtype)).dtype != dtype
    ):
        pytest.skip("too slow, or no float64")
    codes = np.arange(600_000) % 2 * 2
    y_true = np.where(np.arange(600_000) % 4 < 2, 100.1, 101.1).astype(dtype) + dtype(codes * 1e4)
    y_true[0] = 1e4
    y_pred = y_true + dtype(0.3)
    names = ["r2_score", "mean_squared_error"]
    found = backend(partial(xm.evaluate, names), y_true, y_pred, groups=codes, num_groups=groups)
    for group in (0, 2):
        y, p = np.longdouble(y_true[codes == group]), np.longdouble(y_pred[codes == group])
        mse = np.mean((y - p) ** 2)
        scores = [found[name][group] for name in names]
        assert_allclose(
            scores,
            np.float64([1 - mse / y.var(), mse]),
            rtol=1e-12 if dtype == np.float64 else 1e-5,
        )


@pytest.mark.parametrize("sizes", [[900, 700, 1, 800], [2000, *[3] * 50]], ids=["even", "skewed"])
def test_ranks_within_long_groups_with_ties_and_infinities(sizes):
    codes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    y_true, y_pred = (a.round(1) for a in noisy(len(codes), np.float64))
    y_pred[:3] = np.inf
    found = xm.evaluate(
        ["median_absolute_error", "spearman_correlation"], y_true, y_pred, groups=codes
    )
    frames = pd.DataFrame({"y": y_true, "p": y_pred, "e": abs(y_true - y_pred)}).groupby(codes)
    assert_allclose(found["median_absolute_error"], frames.e.median(), rtol=1e-12)
    expected = frames.rank().groupby(codes).corr().xs("y", level=1).p
    assert_allclose(found["spearman_correlation"], expected, atol=1e-12)


@pytest.mark.parametrize("asarray", [np.asarray, torch.tensor, jnp.asarray])
def test_agrees_with_pandas_and_goes_into_a_frame(asarray):
    y_true, y_pred = (a.round(1) for a in noisy(3000))
    frame = pd.DataFrame({"y": y_true, "p": y_pred, "site": np.arange(3000) ** 2 % 23})
    frame["site"] = "site " + frame["site"].astype(str)
    theirs = {
        "r2_score": sklearn.metrics.r2_score,
        "median_absolute_error": sklearn.metrics.median_absolute_error,
        "spearman_correlation": partial(pd.Series.corr, method="spearman"),
        "kendall_tau": partial(pd.Series.corr, method="kendall"),
    }
    expected = frame.groupby("site")[["y", "p"]].apply(
        lambda rows: pd.Series({name: f(rows["y"], rows["p"]) for name, f in theirs.items()})
    )
    found = xm.evaluate(list(theirs), asarray(y_true), asarray(y_pred), groups=frame["site"])
    table = pd.DataFrame(found).set_index("group")
    assert list(table.index) == list(expected.index)
    assert_allclose(table, expected, rtol=1e-5)


LETTERS = ["b", "a", "c", "a"]
DAYS = np.array(["2020-01-02", "2020-01-01", "2020-01-03", "2020-01-01"], "datetime64[D]")


@pytest.mark.parametrize(
    ("groups", "labels"),
    [
        (LETTERS, "abc"),
        (np.array(LETTERS), "abc"),
        (pd.Series(LETTERS, dtype=object), "abc"),
        (pd.Series(LETTERS, dtype="string[pyarrow]"), "abc"),
        (pd.Categorical(LETTERS, ["z", "c", "b", "a"]), "abc"),
        (pd.Series(pd.Categorical(list("mlhl"), ["l", "m", "h"], ordered=True)), "lmh"),
        (pd.DataFrame({"site": LETTERS}), "abc"),
        (pl.Series(LETTERS, dtype=pl.Categorical), "abc"),
        (pl.Series(list("mlhl"), dtype=pl.Enum(list("lzmh"))), "lmh"),
        (xr.DataArray(LETTERS), "abc"),
        (np.int8([0, -128, 127, -128]), [-128, 0, 127]),
        (np.array([1, -1, 2, -1], ">i4"), [-1, 1, 2]),
        (
            np.uint64([2**64 - 2, 2**64 - 3, 2**64 - 1, 2**64 - 3]),
            [2**64 - 3, 2**64 - 2, 2**64 - 1],
        ),
        (pd.Series([5, 4, 7, 4], dtype="Int64"), [4, 5, 7]),
        ([0.5, -1, 2, -1], [-1, 0.5, 2]),
        (DAYS, sorted(set(DAYS))),
        (torch.tensor([5, 4, 10**12, 4]), [4, 5, 10**12]),
        (jnp.array([5, 4, 9, 4]), [4, 5, 9]),
    ],
)
def test_labels_of_any_kind(groups, labels):
    found = xm.evaluate([xm.mean_absolute_error], [0, 0, 0, 0], [1, 2, 3, 6], groups=groups)
    assert list(found["group"]) == list(labels)
    assert found["mean_absolute_error"].tolist() == [4, 1, 3]


@pytest.mark.parametrize(
    "groups",
    [
        ["a", None, "b"],
        ["a", np.nan, "b"],
        [1, np.nan, 2],
        pd.Categorical(["a", None, "b"]),
        pd.Series([1, None, 2], dtype="Int64"),
        pl.Series(["a", None, "b"]),
        pl.Series([2**60, None, 2**60 + 1]),
        [2**60, np.nan, 2**60 + 1],
        np.ma.masked_equal([1, 0, 2], 0),
    ],
)
def test_a_null_label_is_refused_unless_omitted(groups):
    evaluate = partial(xm.evaluate, [xm.max_error], [0, 0, 0], [1, 9, 2], groups=groups)
    with pytest.raises(ValueError, match="groups has a null at index 1"):
        evaluate()
    assert evaluate(nan_policy="omit")["max_error"].tolist() == [1, 2]
    assert evaluate(mask=[1, 0, 1])["max_error"].tolist() == [1, 2]
    with pytest.raises(ValueError, match="a null label counts as -1"):
        evaluate(mask=[1, 1, 0])


@pytest.mark.parametrize("code", [-1, 4, 2**32, 0.5])
def test_a_code_out_of_range_is_never_dropped_or_clamped(backend, code):
    codes = np.where(np.arange(16) == 5, code, CODES)

    def score(y_true, y_pred, mask=None):
        return xm.evaluate(["max_error"], y_true, y_pred, groups=codes, num_groups=4, mask=mask)

    if backend.is_host:
        with pytest.raises(ValueError, match=r"groups holds .* at index \(5, 0\).*0 to 3"):
            backend(score, Y, P)
    else:
        with backend.explains("groups holds .*0 to 3"):
            assert np.isnan(backend(score, Y, P)["max_error"]).all()
    assert np.isfinite(backend(score, Y, P, mask=np.arange(16) != 5)["max_error"][[0, 1, 3]]).all()


def test_narrow_codes_with_many_groups(backend):
    evaluate = partial(xm.evaluate, ["max_error"], num_groups=300)
    assert backend(evaluate, [0, 0], [1, 2], groups=np.uint8([200, 3]))["max_error"][200] == 1


def test_misuse_is_refused():
    evaluate = partial(xm.evaluate, ["r2_score"], Y, P)
    with pytest.raises(TypeError, match="num_groups is given without groups"):
        evaluate(num_groups=3)
    with pytest.raises(ValueError, match=r"groups has shape \(3,\)"):
        evaluate(groups=[1, 2, 3])
    with pytest.raises(TypeError, match="cannot be sorted"):
        evaluate(groups=[1, "1"] * 8)
    with pytest.raises(TypeError, match="a label for each sample"):
        evaluate(groups="site")
    with pytest.raises(TypeError, match=r"jax\.jit.*num_groups"):
        jax.jit(lambda groups: evaluate(groups=groups))(CODES)
    with pytest.raises(TypeError, match=r"Dask.*num_groups"):
        evaluate(groups=dask.array.from_array(CODES))
    with pytest.raises(ValueError, match="same labels on axis 0"):
        xm.evaluate(["r2_score"], pd.Series(Y[:, 0]), P[:, 0], groups=pd.Series(CODES)[::-1])
    with pytest.raises(TypeError, match="groups and num_groups go together"):
        xm.Accumulator(["r2_score"]).update(Y, P, groups=CODES)
    with pytest.raises(ValueError, match="num_groups=2, but this accumulator has None"):
        xm.Accumulator(["r2_score"]).merge(xm.Accumulator(["r2_score"], num_groups=2))


@pytest.mark.thorough
def test_streams_and_checkpoints(streaming):
    def accumulated(y_true, y_pred, sample_weight, groups):
        halves = [xm.Accumulator(ALL_METRICS | ORDERS.metrics(), num_groups=4, **RAW) for _ in "ab"]
        for i, rows in enumerate(np.s_[i : i + 4] for i in range(0, 16, 4)):
            keywords = {"sample_weight": sample_weight[rows], "groups": groups[rows]}
            halves[i % 2].update(y_true[rows], y_pred[rows], **keywords)
        if streaming.name != "torch-cuda":
            halves[1].load_state_dict(json.loads(json.dumps(halves[1].state_dict())))
        return halves[0].merge(halves[1]).compute()

    found = streaming(accumulated, Y, P, sample_weight=WEIGHT, groups=CODES)
    check_groups(check_everything, found, Y, P, WEIGHT)
    check_groups(
        ORDERS.check, {k: v for k, v in found.items() if k not in ALL_METRICS}, Y, P, WEIGHT
    )


def test_a_code_out_of_range_spoils_a_stream():
    accumulator = xm.Accumulator(["max_error", "kendall_tau"], num_groups=2)
    assert np.isnan(accumulator.compute()["kendall_tau"]).tolist() == [True, True]
    accumulator.update([1, 2, 3, 4], [1, 3, 3, 5], groups=[0, 0, 1, 1])
    accumulator.update([1], [1], groups=[2])
    with pytest.warns(RuntimeWarning, match="groups holds 2 in a batch"):
        found = accumulator.compute()
    assert np.isnan([found["max_error"], found["kendall_tau"]]).all()


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.thorough
def test_sharded_under_jit_and_reduced_in_shard_map(axis_type):
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    batch = jax.device_put((Y, P, CODES), NamedSharding(mesh, PartitionSpec("data")))
    metrics = xm.MetricSet([xm.r2_score], num_groups=4)

    def summarize(y_true, y_pred, codes):
        return metrics.update(metrics.init(y_true), y_true, y_pred, groups=codes)

    @jax.shard_map(mesh=mesh, in_specs=PartitionSpec("data"), out_specs=PartitionSpec())
    def reduced(*batch):
        return metrics.all_reduce(summarize(*batch), axis_name="data")

    expected = [xm.r2_score(Y, P, mask=group == CODES) for group in range(4)]
    for function in (summarize, reduced):
        assert_allclose(metrics.compute(jax.jit(function)(*batch))["r2_score"], expected, rtol=1e-5)


@pytest.mark.thorough
def test_gradients_and_torch_compile(device):
    y_true, y_pred = (torch.tensor(a, device=device) for a in noisy(16, np.float64))
    codes, names = torch.tensor(CODES, device=device), ["r2_score", "median_absolute_error"]

    def total(y_pred, y_true=y_true, codes=codes):
        found = xm.evaluate(names, y_true, y_pred, groups=codes, num_groups=4)
        return sum(found[name][:2].sum() for name in names)

    assert torch.autograd.gradcheck(total, y_pred.requires_grad_(), nondet_tol=1e-12)
    compiled = torch.compile(total, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(y_pred), total(y_pred))
    in_jax = jax.grad(total)(*[jnp.asarray(t.numpy(force=True)) for t in (y_pred, y_true, codes)])
    assert_allclose(in_jax, torch.autograd.grad(total(y_pred), y_pred)[0].cpu(), atol=1e-5)


@pytest.mark.parametrize("names", [["explained_variance_score"], ["mean_gamma_deviance"]], ids=str)
@pytest.mark.parametrize("masked", [False, True])
def test_memory_stays_under_32_mb(names, masked):
    values, codes = np.ones(10_000_000, np.float32), np.zeros(10_000_000, np.int16)
    mask = np.arange(len(codes)) % 2 == 0 if masked else None
    tracemalloc.start()
    try:
        found = xm.evaluate(names, values, values, groups=codes, num_groups=1000, mask=mask)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 32e6
    assert np.isfinite(found[names[0]][0])


def test_a_plain_metric_points_to_evaluate_for_groups():
    with pytest.raises(TypeError, match=r"'groups'\. To score each group, pass it to `evaluate`"):
        xm.r2_score([1, 2], [1, 2], groups=["a", "b"])

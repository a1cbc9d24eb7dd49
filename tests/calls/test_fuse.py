"""What `fuse` promises its caller."""

import inspect
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import pytest
import torch

import xpmetrics as xm
from tests.support.backends import afresh
from tests.support.catalogue import ALL_METRICS, check_everything, noisy
from tests.support.exact import Exact
from xpmetrics._compiler.cpu.kernels import Launch, kernel_for

Y, P = noisy(40, offset=1e4)
R2 = pytest.approx(float(Exact(Y, P).r2()), abs=1e-7)
fast_r2 = xm.fuse(xm.r2_score)


@pytest.fixture
def samples_fused(monkeypatch):
    """Lists how many samples each run of a kernel took."""
    lengths, set_up = [], Launch.__init__

    def counting(launch, *arguments):
        set_up(launch, *arguments)
        call = launch.call
        launch.call = lambda *given: lengths.append(given[0]) or call(*given)

    monkeypatch.setattr(Launch, "__init__", counting)
    with afresh():
        yield lengths


def accumulated(metrics, **options):
    accumulator = xm.Accumulator(metrics, **options)
    for rows in (np.s_[:9], np.s_[9:30], np.s_[30:]):
        accumulator.update(Y[rows], P[rows])
    return accumulator


def from_metric_set():
    metrics = xm.MetricSet([fast_r2])
    return metrics.compute(metrics.update(metrics.init(Y), Y, P))["r2_score"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: fast_r2(Y, P),
        lambda: fast_r2(torch.tensor(Y), torch.tensor(P)).item(),
        lambda: xm.fuse("r2_score")(Y, P),
        lambda: xm.fuse(fast_r2)(Y, P),
        lambda: xm.fuse(partial(xm.adjusted_r2_score, n_predictors=0, axis=0))(Y, P),
        lambda: xm.fuse({"a": "r2_score", "b": xm.median_absolute_error})(Y, P)["a"],
        lambda: xm.fuse(xm.fuse(["r2_score"]))(Y, P)["r2_score"],
        lambda: xm.fuse([xm.r2_score])(Y, P, groups=["a"] * 40)["r2_score"].item(),
        lambda: xm.evaluate([xm.max_error, fast_r2], Y, P)["r2_score"],
        lambda: accumulated([xm.r2_score], fuse=True).compute()["r2_score"],
        lambda: accumulated([fast_r2, xm.kendall_tau]).compute()["r2_score"],
        lambda: pickle.loads(pickle.dumps(fast_r2))(Y, P),
        lambda: pickle.loads(pickle.dumps(xm.fuse([xm.r2_score])))(Y, P)["r2_score"],
        lambda: accumulated(xm.fuse(["r2_score"])).compute()["r2_score"],
        from_metric_set,
    ],
)
def test_each_form_reads_each_sample_once_in_a_kernel(call, samples_fused):
    assert call() == R2
    assert sum(samples_fused) == len(Y)


def test_only_a_metric_of_the_user_waits_to_be_asked(samples_fused):
    @xm.metric(direction="lower")
    def cubed():
        return xm.mean_of(lambda xp, y, p, e: e**3)

    expected = pytest.approx(np.mean((Y.astype(float) - P) ** 3), rel=1e-12)
    assert cubed(Y, P) == expected
    assert samples_fused == []
    assert xm.fuse(cubed)(Y, P) == expected
    assert xm.r2_score(Y, P) == accumulated([xm.r2_score]).compute()["r2_score"] == R2
    assert samples_fused == [40, 40, 9, 21, 10]


def test_a_fused_metric_looks_like_the_plain_one():
    assert inspect.signature(fast_r2) == inspect.signature(xm.r2_score)
    assert (fast_r2.__name__, fast_r2.direction) == ("r2_score", "higher")
    with pytest.raises(TypeError, match="unexpected keyword argument 'weights'"):
        fast_r2(Y, P, weights=Y)
    with pytest.raises(TypeError, match="not a metric of xpmetrics"):
        xm.fuse(np.mean)
    with pytest.raises(TypeError, match=r"Pass `xpmetrics\.fuse"):
        xm.evaluate([xm.r2_score], Y, P, fuse=True)


def test_fused_and_plain_accumulators_share_checkpoints():
    fused, plain = accumulated(["r2_score"], fuse=True), accumulated(["r2_score"])
    plain.load_state_dict(pickle.loads(pickle.dumps(fused)).state_dict())
    assert fused.merge(plain).compute()["r2_score"] == R2


def test_new_lengths_and_numbers_of_outputs_compile_nothing():
    fast_r2(Y, P), fast_r2(Y.reshape(-1, 2), P.reshape(-1, 2))
    compiled = kernel_for.cache_info().currsize
    for shape in (2, 7777, (5, 3), (70, 300)):
        y_true, y_pred = noisy(shape)
        for layout, order in (("F", np.s_[:]), ("F", np.s_[::-1]), ("C", np.s_[::-1])):
            found = fast_r2(np.asarray(y_true, order=layout)[order], y_pred[order])
            assert found == pytest.approx(xm.r2_score(y_true, y_pred), rel=1e-5)
    assert kernel_for.cache_info().currsize == compiled


def test_without_llvmlite_everything_runs_uncompiled():
    program = """
import sys; sys.modules["llvmlite"] = None
import xpmetrics as xm, numpy as np
y, p = np.array([[0.0, 1, 2, 3], [0, 1, 2, 4]])
accumulator = xm.Accumulator(["r2_score"], fuse=True)
accumulator.update(y, p)
print(xm.r2_score(y, p), xm.fuse(xm.r2_score)(y, p), *accumulator.compute().values())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.8 0.8 0.8\n"


def score_a_million(asarray):
    return float(fast_r2(asarray(np.tile(Y, 25_000)), asarray(np.tile(P, 25_000))))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("asarray", [np.asarray, torch.from_numpy])
def test_threads_and_forked_processes_may_call_it(asarray):
    assert score_a_million(asarray) == R2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score_a_million, [asarray] * 8)) == [R2] * 8
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(score_a_million, [asarray]).get(60) == R2


def test_work_for_other_threads_is_done_after_the_main_thread_has_ended():
    program = """
import threading, numpy as np, xpmetrics as xm
y = np.arange(4e6)
def work():
    threading.main_thread().join()
    print(xm.fuse(xm.mean_error)(y, y + 2), *xm.bootstrap(xm.mean_error, y[:9999], y[:9999] + 2))
threading.Thread(target=work).start()
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split()[:4] == ["2.0"] * 4


def test_bfloat16_tensors():
    y_true, y_pred, weight = (torch.tensor(a).bfloat16() for a in (*noisy(40, offset=9), Y))
    found = xm.fuse(ALL_METRICS)(y_true, y_pred, sample_weight=weight)
    check_everything(found, *[t.float().numpy() for t in (y_true, y_pred, weight)])


def test_inside_other_compilers():
    assert jax.jit(fast_r2)(jax.numpy.asarray(Y), P).item() == R2
    several = xm.fuse(["r2_score"])
    assert jax.jit(several)(Y, P)["r2_score"].item() == R2
    compiled = torch.compile(
        lambda *data: [fast_r2(*data), several(*data)["r2_score"]], fullgraph=True, backend="eager"
    )
    assert [score.item() for score in compiled(torch.tensor(Y), torch.tensor(P))] == [R2, R2]


def test_with_kernels_switched_off_it_runs_unfused(monkeypatch, samples_fused):
    monkeypatch.setenv("XPMETRICS_KERNELS", "0")
    assert fast_r2(np.tile(Y, 3), np.tile(P, 3)) == R2
    assert samples_fused == []

"""An update counts its batch once or not at all, whatever happens meanwhile."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
import torch

import xpmetrics as xm
from tests.support.backends import without_kernels
from xpmetrics.statistics import quantile_of

KINDS = {
    "kernel": (["mean_absolute_error"], np.asarray),
    "tensors": (["mean_absolute_error"], torch.from_numpy),
    "lists": (["mean_absolute_error"], list),
    "kept samples": (["mean_absolute_error", "median_absolute_error"], np.asarray),
}
each_kind = pytest.mark.parametrize(("metrics", "convert"), KINDS.values(), ids=KINDS)


def samples_in(accumulator):
    return accumulator.state_dict()["fields"]["count.high"][0]


@contextmanager
def switching_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


@each_kind
def test_threads_may_update_and_compute_at_once(metrics, convert):
    accumulator, y = xm.Accumulator(metrics), np.arange(1000.0)
    accumulator.update(convert(y), convert(y + 2))

    def work(thread):
        for step in range(100):
            accumulator.update(convert(y), convert(y + 2))
            if step % 10 == thread:
                assert float(accumulator.compute()["mean_absolute_error"]) == 2

    with switching_often(), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert samples_in(accumulator) == 401_000


@contextmanager
def interrupted_at(line):
    """Raise when the accumulator's own modules reach their so-manieth line."""
    lines = count()

    def trace(frame, event, argument):
        if "_streaming" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


@each_kind
@pytest.mark.parametrize("earlier", [0, 1, 8])  # after 8, waiting batches are summed
def test_an_interrupt_anywhere_counts_no_sample_twice_and_loses_none(metrics, convert, earlier):
    y = np.zeros(2**15 if len(metrics) > 1 else 4)
    accumulator = xm.Accumulator(metrics)
    for line in count(0, 3):
        accumulator.reset()
        for _ in range(earlier):
            accumulator.update(convert(y), convert(y + 1))
        try:
            with interrupted_at(line):
                accumulator.update(convert(y), convert(y + 1))
        except KeyboardInterrupt:
            accumulator.update(convert(y), convert(y))
            score = float(accumulator.compute()["mean_absolute_error"])
            assert score in (earlier / (earlier + 1), (earlier + 1) / (earlier + 2))
        else:
            break
    assert line > 0
    assert samples_in(accumulator) == (earlier + 1) * len(y)


def test_running_out_of_memory_while_summing_waiting_batches_loses_nothing(monkeypatch):
    def refuse(*arguments):
        raise MemoryError

    y = np.zeros(2**15)
    with without_kernels():
        accumulator = xm.Accumulator(["mean_absolute_error"])
        for _ in range(8):
            accumulator.update(y, y + 1)
        with monkeypatch.context() as patch:
            patch.setattr("xpmetrics._engines.host.blocks.summarize", refuse)
            with pytest.raises(MemoryError):
                accumulator.update(y, y + 100)
        accumulator.update(y, y + 10)
        assert accumulator.compute() == {"mean_absolute_error": 2}


def picky(xp, y, p, e):
    if (y == 777).any():
        raise ArithmeticError("bad batch")
    return abs(e)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    "define",
    [
        lambda: xm.mean_of(picky),
        lambda: xm.Definition(lambda xp, tally, value: value, [quantile_of(picky, level=0.5)]),
    ],
    ids=["mean", "median"],
)
def test_the_error_of_a_term_comes_from_the_update_that_brought_the_batch(define, convert):
    accumulator = xm.Accumulator({"own": xm.metric(direction=None)(define)})
    good, bad = convert(np.zeros(4)), convert(np.full(4, 777.0))
    accumulator.update(good, good + 1)
    with pytest.raises(ArithmeticError, match="bad batch"):
        accumulator.update(bad, bad + 50)
    accumulator.update(good, good + 3)
    assert accumulator.compute() == {"own": 2}

"""Dask on more data than its workers may hold."""

from time import perf_counter

import dask.array as da
from distributed import Client, LocalCluster

import xpmetrics as xm
from benchmarks.timing import duration, print_row

LENGTH, CHUNK = 10**9, 5 * 10**6


def cluster() -> None:
    """Two local workers of 1 GB each, on 8 GB of float32 that they generate chunk by chunk."""
    rng = da.random.default_rng(0)
    y = rng.random(LENGTH, dtype="float32", chunks=CHUNK) + 1000
    p = y + rng.random(LENGTH, dtype="float32", chunks=CHUNK) / 4
    work = {
        "Generating and summing the data": y.sum() + p.sum(),
        # The error has a mean square of 1/48 and the target a variance of 1/12.
        "`r2_score`, about 0.75": xm.r2_score(y, p),
        "The formula in Dask": 1 - ((y - p) ** 2).mean() / y.var(),
    }
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    print_row("Work", "Time", "Value", header=True)
    with LocalCluster(host="127.0.0.1", memory_limit="1GB", **options) as local, Client(local):
        for label, lazy in work.items():
            start = perf_counter()
            value = lazy.compute()
            print_row(label, duration(perf_counter() - start), f"{value:.5g}")

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import get_deps
from distributed import Client, LocalCluster

import xpmetrics as xm
from tests.support.catalogue import check_everything, check_same, everything, noisy

Y, P = noisy((60, 3), offset=1e5)


def test_is_lazy_and_reads_each_chunk_once():
    reads = []

    def read(chunk):
        reads.append(chunk)
        return chunk

    y_true = da.from_array(Y, (10, 2)).map_blocks(read, meta=Y[:0, :0])
    found = everything(y_true, y_true + 1, multioutput="raw_values", nan_policy="raise")
    assert not reads
    check_everything(dask.compute(found)[0], Y, Y + 1)
    assert len(reads) == y_true.npartitions


def test_merges_in_a_tree():
    values = da.arange(500.0, chunks=1)
    dependencies, _ = get_deps(dict(xm.r2_score(values, values).dask))
    assert max(map(len, dependencies.values())) <= 16


def test_unequal_chunks_beside_host_data():
    y_true, y_pred = da.from_array(Y, ((1, 0, 52, 7), 3)), da.from_array(P, (25, (1, 2)))
    weight = np.arange(60)
    (found,) = dask.compute(
        everything(y_true, y_pred, sample_weight=weight, multioutput="raw_values")
    )
    check_everything(found, Y, P, weight[:, None])


def test_unknown_lengths_and_empty_chunks():
    kept = (np.arange(60) % 4 > 0) & (np.arange(60) > 25)
    weight = np.arange(60.0)
    y_true, y_pred, weights = (
        da.from_array(a, 10)[da.from_array(kept, 10)] for a in (Y, P, weight)
    )
    (found,) = dask.compute(
        everything(y_true, y_pred, sample_weight=weights, multioutput="raw_values")
    )
    check_everything(found, Y[kept], P[kept], weight[kept, None])
    (found,) = dask.compute(everything(y_true[:, :1], y_pred[:, 0]))
    check_everything(found, Y[kept, 0], P[kept, 0])


def test_unknown_lengths_that_may_not_pair_up_are_refused():
    values = da.arange(8.0, chunks=4)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        xm.r2_score(values[values > 0], values)
    with pytest.raises(ValueError, match="A chunk of y_pred has shape"):
        xm.r2_score(values[values > 2], values[values < 5]).compute()
    with pytest.raises(ValueError, match="sample_weight"):
        xm.r2_score(*[values[values > 0]] * 2, sample_weight=values[values % 4 == 0]).compute()


def test_masked_chunks():
    y_true = da.ma.masked_greater(da.from_array(np.array([0.0, 1, 2, 99]), 2), 50)
    assert xm.r2_score(y_true, [0, 1, 3, 0]).compute() == 0.5


def test_on_a_cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        (found,) = dask.compute(everything(da.from_array(Y, 7), da.from_array(P, 11)))
    check_same(found, everything(Y, P), np.float32)

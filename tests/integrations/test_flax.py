import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import xpmetrics as xm
from tests.integrations.support import (
    OFFSET,
    SAVED,
    make_data,
    mean_powered_error,
    one_shot,
    run_example,
    uneven,
)
from xpmetrics.integrations.flax import FlaxMetric


def test_each_epoch_of_a_jitted_training_step():
    own = partial(mean_powered_error, power=1.5)
    model = nnx.Linear(3, 1, bias_init=nnx.initializers.constant(OFFSET), rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.sgd(0.02), wrt=nnx.Param)
    metrics = nnx.MultiMetric(
        mean=nnx.metrics.Average("y_true"),
        r2=FlaxMetric("r2_score"),
        own=FlaxMetric(own, argnames={"sample_weight": "weights"}),
    )
    traced = []

    @nnx.jit
    def step(model, optimizer, metrics, x, y, weights):
        traced.append(len(y))
        y_pred = model(x)
        metrics.update(y_true=y, y_pred=y_pred, weights=weights)
        optimizer.update(model, nnx.grad(lambda model: xm.mean_squared_error(y, model(x)))(model))
        return y_pred

    x, y, weights = make_data()
    for _ in range(2):
        metrics.reset()
        batches = uneven(x, y, weights)
        y_pred = np.concatenate([step(model, optimizer, metrics, *batch) for batch in batches])
        scores = metrics.compute()
        assert scores["r2"].item() == one_shot(xm.r2_score, y, y_pred)
        assert scores["own"].item() == one_shot(own, y, y_pred, sample_weight=weights)
    assert traced == [40, 1, 62]


def test_several_outputs_and_masks_in_a_scan():
    _, y, noise = make_data(rows=120, outputs=(2,))
    y, y_pred = y.reshape(6, 5, 4, 2), (y + noise[:, None]).reshape(6, 5, 4, 2)
    mask = noise.reshape(6, 5, 4) < 1.5
    y[0, 0, 0, 0] = np.nan
    options = {"multioutput": "raw_values", "nan_policy": "omit"}
    metrics = nnx.MultiMetric(r2=FlaxMetric(xm.r2_score, y_batch=y[0], axis=(0, 1), **options))

    @nnx.scan(in_axes=(nnx.Carry, 0, 0, 0), out_axes=nnx.Carry)
    def run(metrics, y, y_pred, mask):
        metrics.update(y_true=y, y_pred=y_pred, mask=mask)
        return metrics

    scores = run(metrics, *map(jnp.asarray, (y, y_pred, mask))).compute()
    expected = one_shot(xm.r2_score, y, y_pred, mask=mask, axis=(0, 1, 2), **options)
    assert scores["r2"].tolist() == expected


def test_arrays_of_the_metrics_own_without_jit():
    _, y, noise = make_data()
    y_pred, earlier = y + noise, np.roll(y, 1)
    metrics = nnx.MultiMetric(
        r2=FlaxMetric(xm.r2_score),
        skill=FlaxMetric(xm.r2_score, argnames={"baseline": "earlier"}),
        crps=FlaxMetric(xm.crps_gaussian),
    )
    metrics.update(y_true=y, y_pred=y_pred, earlier=earlier, std=noise)
    scores = {key: score.item() for key, score in metrics.compute().items()}
    assert scores["r2"] == one_shot(xm.r2_score, y, y_pred)
    assert scores["skill"] == one_shot(xm.r2_score, y, y_pred, baseline=earlier)
    assert scores["crps"] == one_shot(xm.crps_gaussian, y, y_pred, std=noise)


def test_the_state_splits_off_and_is_cloned():
    _, y, noise = make_data(rows=100)
    y, y_pred = y.reshape(25, 4), (y + noise).reshape(25, 4)
    metric = FlaxMetric(xm.r2_score, axis=(0, 1))
    graph, state = nnx.split(metric, nnx.metrics.MetricState)

    @jax.jit
    def step(state):
        metric = nnx.merge(graph, state, copy=True)
        metric.update(y_true=y, y_pred=y_pred)
        return nnx.state(metric)

    assert jnp.isnan(metric.compute())
    nnx.update(metric, step(state))
    clone = nnx.clone(metric)
    metric.reset()
    assert clone.compute().item() == one_shot(xm.r2_score, y, y_pred, axis=None)
    assert jnp.isnan(metric.compute())


def test_bad_use_is_refused():
    _, y, _ = make_data(outputs=(2,))
    with pytest.raises(ValueError, match="spearman_correlation needs all the samples"):
        FlaxMetric(xm.spearman_correlation)
    with pytest.raises(ValueError, match=r"argnames has the keys \['labels'\]"):
        FlaxMetric(xm.r2_score, argnames={"labels": "y_true"})
    metric = FlaxMetric(xm.r2_score)
    with pytest.raises(TypeError, match="by keyword"):
        metric.update(y, y)
    with pytest.raises(TypeError, match=r"needs the keyword 'y_true', but got \['labels'"):
        metric.update(labels=y, logits=y)
    with pytest.raises(ValueError, match=r"(?s)outputs of shape \(2,\).*example `y_batch`"):
        metric.update(y_true=y, y_pred=y)
    with pytest.raises(TypeError, match="only if `argnames` names one"):
        metric.update(y_true=y[:, 0], y_pred=y[:, 0], baseline=y[:, 1])
    with pytest.raises(TypeError, match="needs the keyword 'weights'"):
        FlaxMetric(xm.r2_score, argnames={"sample_weight": "weights"}).update(y_true=y, y_pred=y)


@pytest.mark.parametrize(
    "keyword", ["sample_weights", "weight", "w", "maks", "groups", "baselines"]
)
def test_a_keyword_that_no_member_reads_is_refused(keyword):
    y = jnp.arange(4.0)
    together = nnx.MultiMetric(loss=nnx.metrics.Average("y_true"), r2=FlaxMetric(xm.r2_score))
    for metric in (together, together.r2):
        with pytest.raises(TypeError, match=f"No metric reads the keyword '{keyword}'"):
            metric.update(y_true=y, y_pred=y, **{keyword: y})
    assert jnp.isnan(together.r2.compute())


def test_other_members_keep_their_keywords():
    class CountGroups(nnx.metrics.Average):
        def update(self, *, groups, **_):
            super().update(values=groups.max() + 1)

    metrics = nnx.MultiMetric(
        mae=FlaxMetric(xm.mean_absolute_error),
        inner=nnx.MultiMetric(norm=nnx.metrics.Average("weight_norm"), count=CountGroups()),
    )
    y = jnp.arange(4.0)
    batch = {"y_true": y, "y_pred": 2 * y, "weight_norm": 2 * y, "groups": y, "step": 0}
    nnx.jit(lambda metrics: metrics.update(**batch))(metrics)
    assert metrics.compute() == {"mae": 1.5, "inner": {"norm": 3, "count": 4}}


def test_the_example():
    example = run_example("flax_nnx")
    x, y = example["x"][400:], example["y"][400:]
    assert example["score"].item() == one_shot(xm.r2_score, y, example["model"](x))


def test_each_row_is_scored_by_itself_under_jit():
    _, y, noise = make_data(outputs=(5,))
    y_pred = y + noise[:, None] * np.arange(5, dtype=np.float32)
    metrics = nnx.MultiMetric(
        r2=FlaxMetric(xm.r2_score, axis=1), median=FlaxMetric(xm.median_absolute_error, axis=1)
    )
    step = nnx.jit(lambda metrics, y, p: metrics.update(y_true=y, y_pred=p))
    for batch in uneven(y, y_pred):
        step(metrics, *batch)
    for key, function in (("r2", xm.r2_score), ("median", xm.median_absolute_error)):
        assert float(metrics.compute()[key]) == one_shot(function, y, y_pred, axis=1)


def test_named_outputs_and_groups_and_one_trace_for_like_adapters():
    _, y, _ = make_data(outputs=(2,))
    y_pred, codes, traces = (
        y + np.linspace(0, 1, y.size, dtype="f4").reshape(y.shape),
        np.arange(len(y)) % 2,
        [],
    )

    @nnx.jit
    def step(metric):
        traces.append(1)
        metric.update(y_true=y, y_pred=y_pred, groups=codes)

    for _ in range(2):
        step(metric := FlaxMetric("r2", output_names=["u", "v"], group_names=["a", "b"]))
        scores = metric.compute()
        assert list(scores) == ["a_u", "a_v", "b_u", "b_v"]
        assert scores["b_u"].item() == one_shot(xm.r2_score, y[1::2, 0], y_pred[1::2, 0])
    assert len(traces) == 1


def test_a_pickle_of_an_earlier_version_carries_on():
    metric = pickle.loads((SAVED / "flax_metric.pickle").read_bytes())  # has seen 0 and 1, exactly
    step = nnx.jit(lambda metric, y, p: metric.update(labels=y, y_pred=p))
    step(metric, np.float32([[2], [3]]), np.float32([[2], [4]]))
    assert pickle.loads(pickle.dumps(metric)).compute() == {"a": pytest.approx(0.8)}

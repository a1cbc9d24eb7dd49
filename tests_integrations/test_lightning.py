import io
import pickle
from functools import partial

import pytest
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint

import xpmetrics as xm
from tests_integrations.lightning_model import Regressor, loader, make_trainer, tensors
from tests_integrations.support import (
    OFFSET,
    mean_powered_error,
    one_shot,
    run_example,
    run_two_ranks,
    uneven,
)
from xpmetrics.integrations.lightning import LightningMetric

pytestmark = pytest.mark.filterwarnings(
    # Lightning uses a part of PyTorch that is deprecated, and gives advice on the machine.
    "ignore:`isinstance\\(treespec, LeafSpec\\)` is deprecated",
    "ignore:.*does not have many workers",
    "ignore:GPU available but not used",
)

METRICS = {
    "r2": xm.r2_score,
    "adjusted": partial(xm.adjusted_r2_score, n_predictors=3),
    "median": xm.median_absolute_error,
    "own": partial(mean_powered_error, power=1.5),
}


def joined(batches):
    return [torch.cat(column) for column in zip(*batches, strict=True)]


def pairs(**options):
    _, y, _ = tensors(**options)
    return y, y + torch.randn(y.shape, generator=torch.Generator().manual_seed(0))


def filled(metric, y, y_pred):
    for target, preds in uneven(y, y_pred):
        metric.update(preds=preds, target=target)
    return metric


# Near 10,000, bfloat16 would hold no more than a constant.
@pytest.mark.parametrize(
    ("precision", "offset"), [("32-true", OFFSET), ("bf16-mixed", 100), ("bf16-true", 100)]
)
def test_logged_scores_are_those_of_the_step_and_of_the_whole_epoch(precision, offset, tmp_path):
    model, data = Regressor(METRICS, offset), loader(*tensors(offset=offset))
    trainer = make_trainer(tmp_path, precision=precision)
    trainer.fit(model, data, data)
    logged = {key: value.item() for key, value in trainer.callback_metrics.items()}

    y, y_pred, weights = joined(model.validated[-1])
    assert (y_pred.dtype == torch.bfloat16) == precision.startswith("bf16")
    for key, metric in METRICS.items():
        assert logged[f"val_{key}"] == one_shot(metric, y, y_pred, sample_weight=weights.tolist())
    assert logged["train_r2_epoch"] == one_shot(xm.r2_score, *joined(model.trained))
    assert model.step_scores == [one_shot(xm.r2_score, *batch) for batch in model.trained]
    assert abs(sum(model.step_scores) / len(model.step_scores) - logged["train_r2_epoch"]) > 0.1


def test_model_checkpoint_keeps_the_best_epoch(tmp_path):
    model, (x, y, weights) = Regressor({"r2": xm.r2_score}), tensors()
    best = ModelCheckpoint(tmp_path, monitor="val_r2", mode="max")
    # Validation has the opposite slope, so training only makes it worse.
    trainer = make_trainer(tmp_path, callbacks=[best])
    trainer.fit(model, loader(x, y, weights), loader(-x, y, weights))
    assert "epoch=0" in best.best_model_path
    restored = Regressor.load_from_checkpoint(best.best_model_path, metrics={"r2": xm.r2_score})
    expected = one_shot(xm.r2_score, y, restored(-x), sample_weight=weights.numpy())
    assert best.best_model_score.item() == expected


def test_two_ranks_of_unequal_size(tmp_path):
    run_two_ranks("lightning_ranks", tmp_path)


def test_casting_the_module_leaves_the_state_alone():
    y, y_pred = pairs()
    metric = filled(LightningMetric(xm.r2_score), y[:50], y_pred[:50])
    metric.compute()
    torch.nn.Sequential(metric).to(torch.bfloat16)
    assert metric.compute().item() == one_shot(xm.r2_score, y[:50], y_pred[:50])
    metric.update(preds=y_pred[50:], target=y[50:])
    assert metric.compute().item() == one_shot(xm.r2_score, y, y_pred)


def test_the_state_follows_the_module_to_another_device():
    y, y_pred = pairs()
    metric = filled(LightningMetric(xm.r2_score), y, y_pred).to("meta")
    assert metric.compute().item() == one_shot(xm.r2_score, y, y_pred)
    metric.update(preds=y_pred.to("meta"), target=y.to("meta"))
    assert metric.compute().is_meta


@pytest.mark.parametrize(
    ("metric", "expected"), [("r2_score", True), (mean_powered_error, False), (xm.mean_error, None)]
)
def test_higher_is_better(metric, expected):
    assert LightningMetric(metric).clone().higher_is_better is expected


def test_a_collection_keeps_apart_members_that_agree_on_its_first_batch():
    y, y_pred = pairs()
    y_pred[:40] = y[:40]
    losses = {"near": partial(xm.huber_loss, delta=0.1), "far": partial(xm.huber_loss, delta=9)}
    members = {key: LightningMetric(metric) for key, metric in losses.items()}
    theirs = torchmetrics.MeanAbsoluteError()
    collection = torchmetrics.MetricCollection({**members, "theirs": theirs}).clone()
    scores = filled(collection, y, y_pred).compute()
    for key, metric in {**losses, "theirs": xm.mean_absolute_error}.items():
        assert scores[key].item() == one_shot(metric, y, y_pred)


def test_a_collection_gives_each_member_the_arrays_it_takes():
    y, y_pred = pairs()
    std = torch.linspace(1, 2, len(y))
    members = {"r2": LightningMetric(xm.r2_score), "crps": LightningMetric(xm.crps_gaussian)}
    scores = torchmetrics.MetricCollection(members)(preds=y_pred, target=y, std=std)
    assert scores["r2"].item() == one_shot(xm.r2_score, y, y_pred)
    assert scores["crps"].item() == one_shot(xm.crps_gaussian, y, y_pred, std=std.numpy())


def through_a_state_dict(metric):
    metric.persistent(True)
    file = io.BytesIO()
    torch.save(torch.nn.Sequential(metric).state_dict(), file)
    file.seek(0)
    restored = torch.nn.Sequential(LightningMetric(xm.r2_score))
    restored.load_state_dict(torch.load(file))
    return restored[0]


def through_a_merge(metric):
    other = LightningMetric(xm.r2_score)
    other.merge_state(metric)
    return other


@pytest.mark.parametrize(
    "duplicate",
    [
        LightningMetric.clone,
        lambda metric: pickle.loads(pickle.dumps(metric)),
        through_a_state_dict,
        through_a_merge,
    ],
)
def test_a_duplicate_carries_on_alone(duplicate):
    y, y_pred = pairs()
    original = filled(LightningMetric(xm.r2_score), y[:50], y_pred[:50])
    second = duplicate(original)
    assert second.compute().item() == one_shot(xm.r2_score, y[:50], y_pred[:50])
    second(preds=y_pred[50:], target=y[50:])
    assert second.compute().item() == one_shot(xm.r2_score, y, y_pred)
    assert original.compute().item() == one_shot(xm.r2_score, y[:50], y_pred[:50])


def test_adding_a_metric_does_not_change_a_models_checkpoint():
    assert filled(LightningMetric(xm.r2_score), *pairs()).state_dict() == {}


def test_axis_multioutput_nan_policy_and_masks():
    y, y_pred = (array.reshape(51, 4, 2) for array in pairs(rows=204, outputs=(2,)))
    y[3, 1, 0] = torch.nan
    mask = torch.arange(4) < torch.arange(51)[:, None] % 5
    options = {"axis": (0, 1), "multioutput": "raw_values", "nan_policy": "omit"}
    metric = LightningMetric(xm.r2_score, **options)
    for target, preds, valid in uneven(y, y_pred, mask):
        metric(preds=preds, target=target, mask=valid)
    expected = one_shot(xm.r2_score, y, y_pred, mask=mask.numpy(), **options)
    assert metric.compute().tolist() == expected


def test_no_samples_give_tensors_of_nan():
    metric = LightningMetric(xm.sum_of_squares)
    assert metric(preds=torch.zeros(0), target=torch.zeros(0)).total.isnan()
    assert metric.compute().residual.isnan()


def test_bad_batches_are_refused():
    y, y_pred = pairs()
    metric = LightningMetric(xm.r2_score)
    for call in (metric, metric.update, torchmetrics.MetricCollection([metric]).update):
        with pytest.raises(TypeError, match=r"by keyword, as `preds=\.\.\., target=\.\.\.`"):
            call(y_pred, y)
        with pytest.raises(TypeError, match="by keyword"):
            call(y_true=y, y_pred=y_pred)
    with pytest.raises(TypeError, match="weights is given, but none of the metrics"):
        metric.update(preds=y_pred, target=y, weights=y)
    with pytest.raises(TypeError, match="must be a LightningMetric"):
        metric.merge_state({})


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ([xm.r2_score], "must be one metric"),
        ("r2", "not a metric of xpmetrics"),
        (torchmetrics.functional.r2_score, "not a metric of xpmetrics"),
        (xm.adjusted_r2_score, "n_predictors"),
    ],
)
def test_bad_metrics_are_refused(metric, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LightningMetric(metric)


def test_the_example():
    example = run_example("lightning_module")
    x, y = example["x"][400:], example["y"][400:]
    assert example["score"].item() == one_shot(xm.r2_score, y, example["model"].cpu()(x))

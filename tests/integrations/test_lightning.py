import io
import pickle
from copy import deepcopy
from functools import partial

import pytest
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import HalfPrecision

import xpmetrics as xm
from tests.integrations.lightning_model import (
    Regressor,
    Scripted,
    loader,
    log_batch,
    make_trainer,
    r2_for_each_stage,
    tensors,
)
from tests.integrations.support import (
    OFFSET,
    SAVED,
    mean_powered_error,
    one_shot,
    run_example,
    run_ranks,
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
@pytest.mark.parametrize(("precision", "offset"), [("32-true", OFFSET), ("bf16-mixed", 100)])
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
    run_ranks("lightning_ranks", tmp_path)


def test_three_ranks_count_each_row_once(tmp_path):
    run_ranks("lightning_repeats", tmp_path, 3)


def test_spawned_ranks_count_each_row_once(tmp_path):
    run_ranks("lightning_spawn", tmp_path, 1)


def off_by(error, rows=40):
    y = torch.arange(float(rows))
    return loader(y, y + error, batch_size=8)


def mae():
    return LightningMetric(xm.mean_absolute_error)


def only_update(model, key, y, y_pred):
    model.metrics[key].update(preds=y_pred, target=y)


def log_val(model):
    model.log("val", model.metrics["val"])


def test_one_metric_logged_for_two_loaders_is_refused_and_both_remedies_work(tmp_path):
    def validate(model):
        return make_trainer(tmp_path).validate(model, [off_by(1), off_by(5)], verbose=False)

    with pytest.raises(
        RuntimeError, match=r"loaders \[0, 1\].*ModuleList.*on_validation_epoch_end"
    ):
        validate(Scripted({"val": mae()}))

    def step(model, _, *batch):
        log_batch(model, str(model.loader_index), *batch)

    each = validate(Scripted({"0": mae(), "1": mae()}, step))
    assert each == [{"0/dataloader_idx_0": 1}, {"1/dataloader_idx_1": 5}]
    assert validate(Scripted({"val": mae()}, only_update, log_val)) == [{"val": 3}] * 2


def test_one_metric_for_training_and_validation_is_refused(tmp_path):
    shared = mae()
    with pytest.raises(RuntimeError, match=r"stages \['train', 'validate'\].*its own metric"):
        make_trainer(tmp_path).fit(Scripted({"fit": shared, "val": shared}), off_by(1), off_by(5))


def test_stages_may_take_turns_with_a_metric_or_be_merged(tmp_path):
    trainer, model = make_trainer(tmp_path), Scripted({"val": mae()})
    assert trainer.validate(model, off_by(1), verbose=False) == [{"val": 1}]
    assert trainer.test(model, off_by(5), verbose=False) == [{"val": 5}]

    model = Scripted({"fit": mae(), "val": mae()}, only_update)
    make_trainer(tmp_path, num_sanity_val_steps=0).fit(model, off_by(1), off_by(5))
    model.metrics["fit"].merge_state(model.metrics["val"])
    assert model.metrics["fit"].compute() == 3


@pytest.mark.parametrize("same_trainer", [False, True])
def test_a_failed_validation_does_not_leak_into_the_next(same_trainer, tmp_path):
    def fail_midway(model, key, y, y_pred):
        if y[0] == 16:
            raise MemoryError
        only_update(model, key, y, y_pred)

    trainer, model = make_trainer(tmp_path), Scripted({"val": mae()}, fail_midway, log_val)
    with pytest.raises(MemoryError):
        trainer.validate(model, off_by(5))
    model.step = only_update
    trainer = trainer if same_trainer else make_trainer(tmp_path)
    assert trainer.validate(model, off_by(1), verbose=False) == [{"val": 1}]


def test_a_batchs_score_is_not_averaged_over_the_epoch(tmp_path):
    def validate(prepare, **options):
        def step(model, key, y, y_pred):
            score = model.metrics[key](preds=y_pred, target=y)
            assert type(score + 1) is type(deepcopy(score)) is torch.Tensor
            assert type(pickle.loads(pickle.dumps(score))) is torch.Tensor
            model.log(key, prepare(score), **options)

        model = Scripted({"val": mae()}, step)
        return make_trainer(tmp_path).validate(model, off_by(2), verbose=False)

    with pytest.raises(ValueError, match=r"pass the metric itself.*score\.detach\(\)"):
        validate(lambda score: score)
    assert validate(lambda score: score.detach()) == [{"val": 2}]
    assert validate(lambda score: score, reduce_fx="max") == [{"val": 2}]
    validate(lambda score: score, on_step=True, on_epoch=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_rounded_targets_are_refused_and_the_remedies_work(dtype, tmp_path):
    y, y_pred = pairs(offset=100)

    def step(model, key, y, y_pred):
        log_batch(model, key, y if y.dtype == torch.float32 else y.to(dtype), y_pred)

    def score(metrics, **options):
        trainer = make_trainer(tmp_path, **options)
        return trainer.validate(Scripted(metrics, step), loader(y, y_pred), verbose=False)[0]["val"]

    class KeepTargets(HalfPrecision):
        def convert_input(self, data):
            return data[0], super().convert_input(data[1])

    with pytest.raises(ValueError, match=r"'bf16-true'.*convert_input.*allow_rounded_targets"):
        score(r2_for_each_stage(), precision="bf16-true")
    true = score(r2_for_each_stage(), plugins=KeepTargets("bf16-true"))
    assert true == one_shot(xm.r2_score, y, y_pred.bfloat16())
    rounded = score(r2_for_each_stage(allow_rounded_targets=True), precision="bf16-true")
    assert rounded == one_shot(xm.r2_score, y.bfloat16(), y_pred.bfloat16())


@pytest.mark.parametrize("keyword", ["sample_weights", "weights", "masks", "groups", "multioutput"])
def test_a_collection_refuses_a_keyword_that_no_member_reads(keyword):
    y = torch.arange(4.0)
    collection = torchmetrics.MetricCollection({"ours": mae(), "r2": torchmetrics.R2Score()})
    for call in (collection, collection.update):
        with pytest.raises(TypeError, match=f"No metric reads the keyword '{keyword}'"):
            call(preds=y, target=y, **{keyword: y})


def test_a_collection_passes_other_members_their_keywords():
    y = torch.arange(4.0)
    members = {"ours": mae(), "mean": torchmetrics.MeanMetric()}
    collection = torchmetrics.MetricCollection(members).clone()
    scores = collection(preds=y + y, target=y, value=y, weight=(y == 3).float(), batch_name="a")
    assert scores == {"ours": 1.5, "mean": 3}


def test_metrics_pickled_by_an_earlier_version_carry_on(tmp_path):
    # Each holds the targets [0, 2, 2] and the predictions [0, 1, 4].
    metrics = pickle.loads((SAVED / "lightning_metrics.pickle").read_bytes())
    collection = torchmetrics.MetricCollection(metrics)

    def scores():
        return {key: score.item() for key, score in collection.compute().items()}

    assert scores() == pytest.approx({"r2": -7 / 8, "median": 1, "huber": 5 / 12}, rel=1e-6)
    assert len(collection.state_dict()) == 3  # they were persistent
    model = Scripted({"val": collection}, only_update)
    last_row = loader(torch.tensor([4.0]), torch.tensor([7.0]))
    make_trainer(tmp_path).validate(model, last_row, verbose=False)
    assert scores() == pytest.approx({"r2": -3 / 4, "median": 1.5, "huber": 21 / 32}, rel=1e-6)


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
    assert metric.compute().is_meta
    assert metric._accumulator.compute()["r2_score"] == one_shot(xm.r2_score, y, y_pred)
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


@pytest.mark.parametrize("batch_axis", [{}, {"batch_axis": 1}], ids=str)
def test_batches_bring_new_rows_unless_they_are_said_to_continue_them(batch_axis):
    y, y_pred = pairs(outputs=(103,))
    metric = LightningMetric(xm.r2_score, axis=1, **batch_axis)
    for target, preds in zip(*[a.split(40, len(batch_axis)) for a in (y, y_pred)], strict=True):
        assert metric(preds=preds, target=target).item() == one_shot(
            xm.r2_score, target, preds, axis=1
        )
    assert metric.compute().item() == one_shot(xm.r2_score, y, y_pred, axis=1)


def test_an_earlier_batch_decides_where_the_mask_of_a_steps_score_lies():
    metric, y = LightningMetric(xm.mean_absolute_error), torch.arange(27.0).reshape(3, 3, 3)
    metric(preds=y[:2], target=y[:2], mask=torch.ones(2, 3))
    assert metric(preds=0 * y, target=y, mask=torch.eye(3)) == 13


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
        ("r3", "not a metric of xpmetrics"),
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
    assert example["test_scores"]["test_r2"] == one_shot(xm.r2_score, y, example["model"](x))

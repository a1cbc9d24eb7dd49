"""One of several ranks whose DistributedSampler repeats some of 101 rows."""

import logging
import pickle
import warnings
from copy import deepcopy
from functools import partial

import pytest
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.metrics import mean_absolute_error, r2_score
from torch import distributed
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, TensorDataset

import xpmetrics as xm
from tests.integrations.lightning_model import (
    Scripted,
    loader,
    log_batch,
    make_trainer,
    r2_for_each_stage,
)
from tests.integrations.support import join_ranks, leave_ranks, one_shot
from xpmetrics.integrations.lightning import LightningMetric

ROWS = 101
Y = torch.randn(ROWS, 4, generator=torch.Generator().manual_seed(0))
Y_PRED = Y + torch.linspace(0.1, 0.9, ROWS)[:, None]
Y_PRED[0] += 5  # the row that is repeated first
y, y_pred = Y[:, 0], Y_PRED[:, 0]
dataset = TensorDataset(y, y_pred)
R2, POOLED_R2 = one_shot(r2_score, y, y_pred), one_shot(r2_score, Y.flatten(), Y_PRED.flatten())


def check_all(folder):
    warnings.simplefilter("ignore")  # Lightning's advice on workers and shuffling
    logging.disable(logging.INFO)
    ranks = {"devices": distributed.get_world_size(), "strategy": "ddp"}
    trainer = partial(make_trainer, folder, max_epochs=2, enable_checkpointing=False, **ranks)
    for check in (defaults, held_anywhere, samplers, partial_passes, arrays, own_masks, refusals):
        check(trainer)
    rows_as_outputs(trainer)
    resuming(trainer, folder)


def score(trainer, data, step=None, epoch_end=None, metrics=None):
    model = Scripted(metrics or r2_for_each_stage(), step, epoch_end)
    return trainer.validate(model, data, verbose=False)[0]["val"]


def r2_of(rows):
    return one_shot(r2_score, y[rows], y_pred[rows])


def defaults(trainer):
    def step(model, key, y, y_pred):
        own = model.metrics[key](preds=y_pred, target=y)
        assert len(y) == 1 or own.item() == one_shot(r2_score, y, y_pred)
        model.log(key, model.metrics[key], on_step=True, on_epoch=True)

    # A rank's last batch is partial, full, the only one, or (of 51 or 34 rows) the repeat alone.
    alone = {2: 25, 3: 11}[distributed.get_world_size()]
    for size, shuffle in [(8, False), (8, True), (17, True), (64, False), (alone, False)]:
        data = loader(y, y_pred, batch_size=size, shuffle=shuffle)
        model, fitter = Scripted(r2_for_each_stage(), step), trainer()
        fitter.fit(model, data, data)
        assert fitter.callback_metrics["fit_epoch"].item() == R2
        assert fitter.callback_metrics["val_epoch"].item() == R2
        assert fitter.validate(model, data, verbose=False)[0]["val_epoch"] == R2
        assert fitter.test(model, data, verbose=False)[0]["val_epoch"] == R2

    # Fewer rows than ranks.
    mae = {"val": LightningMetric(xm.mean_absolute_error)}
    expected = one_shot(mean_absolute_error, y[:2], y_pred[:2])
    assert score(trainer(), loader(y[:2], y_pred[:2]), metrics=mae) == expected


def held_anywhere(trainer):
    def step(model, key, y, y_pred):
        model.metrics[key].update(preds=y_pred, target=y)
        model.log_dict(model.metrics[key])

    collection = torchmetrics.MetricCollection({"r2": LightningMetric(xm.r2_score)})
    model = Scripted({"val": collection.clone(prefix="val_")})
    for copy in (deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        copy.step = step
        assert trainer().validate(copy, loader(y, y_pred), verbose=False) == [{"val_r2": R2}]

    def step_of_each_loader(model, _, *batch):
        log_batch(model, ["fit", "val"][model.loader_index], *batch)

    model = Scripted(r2_for_each_stage(), step_of_each_loader)
    loaders = [loader(y[:37], y_pred[:37], batch_size=5), loader(y, y_pred)]
    expected = [{"fit/dataloader_idx_0": r2_of(slice(37))}, {"val/dataloader_idx_1": R2}]
    assert trainer().validate(model, loaders, verbose=False) == expected


def samplers(trainer):
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    wrapped = list(range(72, -1, -2))
    assert score(trainer(), loader(y, y_pred, batch_size=8, sampler=wrapped)) == r2_of(wrapped)
    assert score(trainer(), loader(y, y_pred, batch_size=1), flattened) == R2

    class Blocks(DistributedSampler):
        def __iter__(self):
            return iter(range(ROWS * rank // ranks, ROWS * (rank + 1) // ranks))

        def __len__(self):
            return len(list(iter(self)))

    for sampler in (DistributedSampler(dataset), Blocks(dataset), range(rank, ROWS, ranks)):
        unchanged = trainer(use_distributed_sampler=False)
        assert score(unchanged, DataLoader(dataset, 11, sampler=sampler)) == R2


def partial_passes(trainer):
    ranks = distributed.get_world_size()
    whole_batches = -(-ROWS // ranks) // 8 * 8 * ranks
    data = partial(loader, y, y_pred, batch_size=8)
    # No repeat is reached, so a flattened batch is no obstacle.
    assert score(trainer(), data(drop_last=True), flattened) == r2_of(slice(whole_batches))
    assert score(trainer(limit_val_batches=2), data(), flattened) == r2_of(slice(16 * ranks))
    even = DistributedSampler(dataset, shuffle=False, drop_last=True)
    assert score(trainer(), data(sampler=even), flattened) == r2_of(slice(ROWS // ranks * ranks))
    assert score(trainer(), data(batch_size=17, drop_last=True)) == R2

    scores = []
    model = Scripted(r2_for_each_stage())
    model.epoch_end = lambda model: scores.append(model.metrics["val"].compute().item())
    trainer().fit(model, data(), data())
    assert scores == [r2_of(slice(16 * ranks)), R2, R2]  # the first is the sanity check's


def arrays(trainer):
    # The last batch has as many rows as there are outputs, whose baselines must not be cut.
    size = {2: 47, 3: 30}[distributed.get_world_size()]
    weights, baseline = torch.linspace(2, 1, ROWS), torch.tensor([0.0, 1, 2, 3])

    def step(model, key, y, y_pred, weights):
        log_batch(model, key, y, y_pred, sample_weight=weights, mask=y[:, 0] < 1, baseline=baseline)

    counted = (weights * (y < 1))[:, None].double()
    residual, total = ((counted * (Y - other) ** 2).sum(0) for other in (Y_PRED, baseline))
    expected = pytest.approx((1 - residual / total).mean().item(), rel=1e-5)
    assert score(trainer(), loader(Y, Y_PRED, weights, batch_size=size), step) == expected

    def step_with_rows(model, key, y, y_pred):
        log_batch(model, key, y, y_pred, baseline=2 * y)

    expected = pytest.approx((1 - ((y - y_pred) ** 2).sum() / (y**2).sum()).item(), rel=1e-5)
    assert score(trainer(), loader(y, y_pred), step_with_rows) == expected


def flattened(model, key, y, y_pred):
    log_batch(model, key, y.repeat_interleave(2), y_pred.repeat_interleave(2))


def collect(model, key, *batch):
    model.batches = [*getattr(model, "batches", []), batch]


def log_collected(model, mask=None):
    log_batch(model, "val", *map(torch.cat, zip(*model.batches, strict=True)), mask=mask)


def own_masks(trainer):
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    real = torch.arange(-(-ROWS // ranks)) * ranks + rank < ROWS

    def masking(reshape):
        masks = iter(real.split(8))

        def step(model, key, y, y_pred):
            y, y_pred, mask = map(reshape, (y, y_pred, next(masks)[:, None].expand_as(y)))
            log_batch(model, key, y, y_pred, mask=mask)

        return step

    data = loader(Y, Y_PRED, batch_size=8)
    for reshape in (torch.clone, torch.flatten, torch.t):
        pooled = r2_for_each_stage(axis=None)
        assert score(trainer(), data, masking(reshape), metrics=pooled) == POOLED_R2
    assert score(trainer(), loader(y, y_pred), collect, partial(log_collected, mask=real)) == R2

    masks = iter(real.split(32))

    def cutting(model, key, y, y_pred):
        mask = next(masks)
        log_batch(model, key, y[mask], y_pred[mask])

    as_given = r2_for_each_stage(drop_repeats=False)
    assert score(trainer(), loader(y, y_pred), cutting, metrics=as_given) == R2


def refusals(trainer):
    rank, ranks = distributed.get_rank(), distributed.get_world_size()

    def refused(reason):
        return pytest.raises(RuntimeError, match=f"cannot tell which, because .*{reason}")

    def filtered_on_one_rank(model, key, y, y_pred):
        rows = slice(int(rank == ranks - 1), None)
        log_batch(model, key, y[rows], y_pred[rows])

    def reversed_rows(model, key, y, y_pred):
        log_batch(model, key, y.flip(0), y_pred.flip(0))

    def with_padding_mask(model, key, y, y_pred):
        mask = (torch.arange(4) < 3).expand_as(y)
        log_batch(model, key, y.flatten(), y_pred.flatten(), mask=mask.flatten())

    class LastBatchFirst(BatchSampler):
        def __iter__(self):
            return reversed(list(super().__iter__()))

    data = loader(y, y_pred, batch_size=8)
    own_order = LastBatchFirst(DistributedSampler(dataset), 8, drop_last=False)
    unchanged = partial(trainer, use_distributed_sampler=False)
    for step, reason in [
        (flattened, "flattened"),
        (filtered_on_one_rank, "filtered"),
        (reversed_rows, "reordered"),
    ]:
        with refused(reason):
            score(trainer(), data, step)
    with refused("flattened"):
        score(trainer(), loader(Y, Y_PRED), with_padding_mask)
    with refused("outside a step"):
        score(trainer(), data, collect, log_collected)
    with refused("order of its own"):
        score(unchanged(), DataLoader(dataset, batch_sampler=own_order))
    with refused("several loaders"):
        model = Scripted(r2_for_each_stage(), lambda m, key, first, _: log_batch(m, key, *first))
        trainer(limit_val_batches=0).fit(model, [data, data])

    # The advice.
    uneven = DataLoader(dataset, 11, sampler=range(rank, ROWS, ranks))
    even = DataLoader(
        dataset, 8, sampler=DistributedSampler(dataset, shuffle=False, drop_last=True)
    )
    fitter = unchanged()
    fitter.fit(Scripted(r2_for_each_stage(), flattened), even, uneven)
    assert fitter.callback_metrics["fit"].item() == r2_of(slice(ROWS // ranks * ranks))
    assert fitter.callback_metrics["val"].item() == R2


def rows_as_outputs(trainer):
    """Each row is a series with a history of its own."""
    history = Y.cumsum(1)

    def step(model, key, y, y_pred, y_train):
        model.metrics[key].update(preds=y_pred, target=y, y_train=y_train)
        model.log(key, model.metrics[key])

    metrics = {"val": LightningMetric(xm.mean_absolute_scaled_error, axis=1)}
    expected = ((Y - Y_PRED).abs().mean(1) / history.diff().abs().mean(1)).mean().item()
    found = score(trainer(), loader(Y, Y_PRED, history), step, metrics=metrics)
    assert found == pytest.approx(expected, rel=1e-5)


def resuming(trainer, folder):
    """The loader starts again, so the step that ends the resumed epoch holds no repeat."""
    data = DataLoader(dataset, 17, sampler=DistributedSampler(dataset, shuffle=False))
    each_step = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    first = trainer(callbacks=each_step, enable_checkpointing=True, limit_val_batches=0)
    first.fit(Scripted(r2_for_each_stage()), data)
    seen = []

    def step(model, key, y, y_pred):
        seen.extend(y)
        log_batch(model, key, y, y_pred)

    second = trainer(max_epochs=1, limit_val_batches=0)
    second.fit(Scripted(r2_for_each_stage(), step), data, ckpt_path=folder / "step=1.ckpt")
    assert 0 < len(seen) < len(data.sampler)
    rows = slice(len(seen) * distributed.get_world_size())
    assert second.callback_metrics["fit"].item() == r2_of(rows)


if __name__ == "__main__":
    check_all(join_ranks()[1])
    leave_ranks()

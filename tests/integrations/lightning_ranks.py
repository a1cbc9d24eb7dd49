"""One of two ranks that train with DDP and validate on shares of unequal size, then repeats."""

import pytest
import torch

import xpmetrics as xm
from tests.integrations import lightning_repeats
from tests.integrations.lightning_model import Regressor, loader, make_trainer, tensors
from tests.integrations.support import join_ranks, leave_ranks, one_shot
from xpmetrics.integrations.lightning import LightningMetric


def main():
    rank, folder = join_ranks()
    x, y, weights = tensors()
    own = [slice(0, 90), slice(90, None)][rank]

    model = Regressor({"r2": xm.r2_score, "median": xm.median_absolute_error})
    trainer = make_trainer(folder, devices=2, strategy="ddp", use_distributed_sampler=False)
    trainer.fit(model, loader(x, y, weights), loader(x[own], y[own], weights[own]))
    y_pred = model(x).detach()
    for key, metric in [("r2", xm.r2_score), ("median", xm.median_absolute_error)]:
        expected = one_shot(metric, y, y_pred, sample_weight=weights.numpy())
        assert trainer.callback_metrics[f"val_{key}"].item() == expected

    # Syncing leaves a rank's own samples alone, and a rank with no new batch still joins.
    shared, apart = (
        LightningMetric(xm.r2_score),
        LightningMetric(xm.r2_score, sync_on_compute=False),
    )
    for metric in (shared, apart):
        step = metric(preds=y_pred[own], target=y[own])
        assert step.item() == one_shot(xm.r2_score, y[own], y_pred[own])
    assert shared.compute().item() == one_shot(xm.r2_score, y, y_pred)
    assert apart.compute().item() == one_shot(xm.r2_score, y[own], y_pred[own])
    if rank == 0:
        shared.update(preds=y[:9], target=y[:9])
    more = torch.cat([y, y[:9]]), torch.cat([y_pred, y[:9]])
    assert shared.compute().item() == one_shot(xm.r2_score, *more)

    with apart.sync_context():
        with pytest.raises(RuntimeError, match="unsync"):
            apart(preds=y, target=y)
        if rank == 0:
            assert apart.compute().item() == one_shot(xm.r2_score, y, y_pred)
    assert apart.compute().item() == one_shot(xm.r2_score, y[own], y_pred[own])

    shared.reset()
    if rank == 0:
        shared.update(preds=y_pred, target=y)
    assert shared.compute().item() == one_shot(xm.r2_score, y, y_pred)

    lightning_repeats.check_all(folder)
    leave_ranks()


if __name__ == "__main__":
    main()

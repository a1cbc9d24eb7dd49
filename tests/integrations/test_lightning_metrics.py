"""Several metrics, outputs and groups in one adapter, and what modules do to their metrics."""

import pickle
from copy import deepcopy
from functools import partial

import lightning
import numpy as np
import pytest
import safetensors.torch
import torch
import torchmetrics

import xpmetrics as xm
from tests.integrations.lightning_model import Scripted, loader, make_trainer, tensors
from tests.integrations.support import one_shot
from tests.integrations.test_lightning import pytestmark  # noqa: F401
from xpmetrics.integrations.lightning import LightningMetric, LightningMetrics

_, Y, _ = tensors(outputs=(2,))
P = Y + torch.linspace(-1, 1, Y.numel()).reshape(Y.shape)
NAMES = ["logp", "pka"]


def expected(prefix, rows=np.s_[:]):
    functions = {"r2": xm.r2_score, "mae": xm.mean_absolute_error}
    return {
        f"{prefix}{key}_{name}": one_shot(function, Y[rows, i], P[rows, i])
        for key, function in functions.items()
        for i, name in enumerate(NAMES)
    }


def plain(scores):
    return {key: score.item() for key, score in scores.items()}


def update_and_log(model, key, y, y_pred):
    model.metrics[key].update(preds=y_pred, target=y)
    model.log_dict(model.metrics[key])


def test_one_log_dict_logs_each_epochs_scores_by_name(tmp_path):
    metrics = LightningMetrics(["r2", "mae"], output_names=NAMES, prefix="val_")
    model, trainer = Scripted({"val": metrics}, update_and_log), make_trainer(tmp_path)
    for rows in (np.s_[:], np.s_[:50]):
        logged = trainer.validate(model, loader(Y[rows], P[rows]), verbose=False)
        assert logged == [expected("val_", rows)]


@pytest.mark.filterwarnings("ignore:You defined a `validation_step`")
def test_steps_and_epochs_of_training(tmp_path):
    def step(model, key, y, y_pred):
        model.metrics[key](preds=y_pred, target=y)
        model.log_dict(model.metrics[key], on_step=True, on_epoch=True)

    trainer = make_trainer(tmp_path, max_epochs=2, limit_val_batches=0)
    model = Scripted({"fit": LightningMetrics(["r2", "mae"], output_names=NAMES)}, step)
    trainer.fit(model, loader(Y, P))
    logged = plain(trainer.callback_metrics)
    assert {key: logged[f"{key}_epoch"] for key in expected("")} == expected("")
    assert {key: logged[f"{key}_step"] for key in expected("")} == expected("", np.s_[96:])


def test_the_mean_of_batch_scores_is_not_logged_for_an_epoch(tmp_path):
    def step(model, key, y, y_pred):
        model.log_dict(model.metrics[key](preds=y_pred, target=y))

    model = Scripted({"val": LightningMetrics(["r2"])}, step)
    with pytest.raises(ValueError, match="one batch's score"):
        make_trainer(tmp_path).validate(model, loader(Y, P), verbose=False)


def test_groups_an_average_and_copies():
    mean = partial(xm.mean_absolute_error, multioutput="uniform_average")
    metrics = LightningMetrics(
        {"mae": "mae", "all": mean}, output_names=NAMES, group_names=["a", "b"]
    )
    metrics.update(preds=P, target=Y, groups=torch.arange(len(Y)) % 2)
    for each in (metrics, deepcopy(metrics), pickle.loads(pickle.dumps(metrics))):
        scores = plain({key: entry.compute() for key, entry in each.items()})
        assert scores["mae_b_logp"] == one_shot(xm.mean_absolute_error, Y[1::2, 0], P[1::2, 0])
        assert scores["all_a"] == one_shot(xm.mean_absolute_error, Y[::2], P[::2])
        assert len(scores) == 6


def test_one_metric_with_names_and_a_window():
    metric = LightningMetric("r2", output_names=NAMES, window=2)
    with pytest.warns(UserWarning, match="before the ``update``"):
        assert np.isnan(list(plain(metric.compute()).values())).tolist() == [True, True]
    for rows in np.s_[:30, 30:70, 70:]:
        metric(preds=P[rows], target=Y[rows])
    wanted = {key: score for key, score in expected("", np.s_[30:]).items() if "r2" in key}
    assert plain(metric.compute()) == wanted


def test_outputs_without_names_are_refused():
    metrics = LightningMetrics(["r2"], multioutput="raw_values")
    with pytest.raises(ValueError, match="Name the outputs"):
        metrics(preds=P, target=Y)
    with pytest.raises(ValueError, match="3 names, but r2 has 2 outputs"):
        LightningMetrics(["r2"], output_names=list("abc"))(preds=P, target=Y)


def test_running_is_refused_for_a_window():
    with pytest.raises(TypeError, match="Pass `window=`"):
        torchmetrics.wrappers.Running(LightningMetric("r2"), 3)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*(torch.jit.script|to_torchscript).*deprecated")
@pytest.mark.filterwarnings("ignore:This property will be removed")  # one of torchmetrics
def test_a_module_that_holds_metrics_can_be_scripted():
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.r2, self.all = LightningMetric("r2"), LightningMetrics(["r2", "mae"])

        def forward(self, x):
            return 2 * x

    assert Model().to_torchscript()(torch.tensor(3.0)) == 6


def test_a_persistent_state_passes_through_safetensors():
    before, after = (LightningMetrics(["r2", "mae"], output_names=NAMES) for _ in range(2))
    before.persistent(True)
    before.update(preds=P, target=Y)
    after.load_state_dict(safetensors.torch.load(safetensors.torch.save(before.state_dict())))
    assert plain(after.compute()) == expected("")

import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn import datasets, linear_model, metrics

from tests.streaming.test_ranks import LOOPBACK

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_demo_agrees_with_scikit_learn_on_each_library(capsys):
    features, target = datasets.load_diabetes(return_X_y=True)
    model = linear_model.LinearRegression().fit(features[:-20, [2]], target[:-20])
    residual = 20 * metrics.mean_squared_error(target[-20:], model.predict(features[-20:, [2]]))
    runpy.run_path(str(EXAMPLES / "diabetes.py"))
    rows = {
        line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line
    }
    for library in ("NumPy", "PyTorch", "JAX"):
        assert rows[library][:2] == ["0.47", "0.44"]
        assert float(rows[library][4]) == np.round(residual)


def test_the_torch_loop_agrees_with_scikit_learn_alone_and_under_torchrun(capsys):
    script = str(EXAMPLES / "torch_loop.py")
    example = runpy.run_path(script)
    model = example["main"]()
    alone = capsys.readouterr().out
    x, y = map(torch.cat, zip(*example["make_sequences"](51, seed=2), strict=True))
    assert f"epoch 2: R² {metrics.r2_score(y, model(x).detach()):.4f}" in alone

    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, *loopback, script]
    assert subprocess.check_output(command, text=True, env=LOOPBACK, timeout=180) == alone


def test_the_jax_step_compiles_once_and_agrees_with_scikit_learn():
    example = runpy.run_path(str(EXAMPLES / "jax_eval.py"))
    y_pred = 10_000 + example["features"] @ example["slopes"]
    expected = metrics.r2_score(example["targets"].astype(float), y_pred.astype(float))
    assert example["scores"]["r2"] == pytest.approx(expected, abs=1e-5)
    assert example["eval_step"]._cache_size() == 1


def test_noise_raises_r2_and_lowers_the_other_two(capsys):
    runpy.run_path(str(EXAMPLES / "overfitting.py"))
    table = np.loadtxt(capsys.readouterr().out.splitlines(), skiprows=1)
    assert (np.sign(np.diff(table[:, 1:], axis=0)) == [1, -1, -1]).all()


@pytest.mark.thorough
def test_the_pictures_are_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["plots.py", str(tmp_path)])
    mpl.use("agg")
    runpy.run_path(str(EXAMPLES / "plots.py"))
    mpl.pyplot.close("all")
    in_docs = (EXAMPLES.parent / "docs" / "images").iterdir()
    assert {path.name for path in tmp_path.iterdir()} | {"speed.png"} == {p.name for p in in_docs}


def test_the_multitask_logs_are_the_scores_of_the_labelled_rows():
    example = runpy.run_path(str(EXAMPLES / "multitask.py"))
    rows = example["validation"]
    y, y_pred = example["y"][rows], example["model"](example["x"][rows]).detach()
    assert y.isnan().any()
    for i, year in enumerate(example["YEARS"]):
        labelled = [each[~y[:, i].isnan(), i] for each in (y, y_pred)]
        assert example["logs"][f"val_r2_{year}"].item() == pytest.approx(
            metrics.r2_score(*labelled), abs=1e-5
        )
        assert metrics.r2_score(*labelled) > 0.7


def test_each_image_is_scored_on_its_land():
    example = runpy.run_path(str(EXAMPLES / "per_image.py"))
    images = zip(*[example[name] for name in ("y_true", "y_pred", "area", "is_land")], strict=True)
    each = [
        metrics.r2_score(y[land], p[land], sample_weight=area[land])
        for y, p, area, land in images
        if land.any()
    ]
    assert example["scores"]["r2"].item() == pytest.approx(np.mean(each), abs=1e-5)


@pytest.mark.thorough
def test_the_streamed_scores_of_each_horizon_equal_those_of_one_call():
    example = runpy.run_path(str(EXAMPLES / "quantile_forecast.py"))
    rows, levels, scores = example["test"], example["LEVELS"], example["scores"]
    y, quantiles = example["y_true"][rows], example["forecast"](rows).detach()
    for name, metric in example["metrics"].items():
        assert_allclose(scores[name], metric(y, quantiles, multioutput="raw_values"), rtol=1e-6)
    losses = [
        metrics.mean_pinball_loss(y, quantiles[..., i], alpha=level, multioutput="raw_values")
        for i, level in enumerate(levels)
    ]
    assert_allclose(scores["loss"], np.mean(losses, axis=0), rtol=1e-6)
    # The untrained model gives the usual temperature for every level.
    untrained = (y - example["usual_ahead"][rows]).abs().mean(0) / 2
    assert (scores["loss"] < untrained).all()
    assert (scores["loss"].diff() > 0).all()

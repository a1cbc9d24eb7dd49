import runpy

import numpy as np
import xarray as xr
import xskillscore
from numpy.testing import assert_allclose
from utilsforecast.losses import mase

from tests.examples.test_examples import EXAMPLES


def test_the_forecast_is_verified_as_by_xskillscore():
    example = runpy.run_path(str(EXAMPLES / "verify_forecast.py"))
    pair, area = xr.broadcast(example["observed"], example["forecast"]), example["area"]
    rmse = np.sqrt(((pair[0] - pair[1]) ** 2).weighted(area).mean(("time", "lat", "lon")))
    assert_allclose(example["scores"].rmse, rmse)
    expected = xskillscore.r2(*pair, dim="time")
    xr.testing.assert_allclose(example["r2_map"], expected, check_dim_order=False)


def test_the_leaderboard_agrees_with_utilsforecast():
    example = runpy.run_path(str(EXAMPLES / "backtest.py"))
    history = example["long"].query("quarter <= 170").rename(columns={"quarter": "ds"})
    frame, models = example["backtest"].drop(columns="cutoff"), example["MODELS"]
    expected = mase(frame, models, 4, history, id_col="series")[models].mean().sort_values()
    assert list(example["leaderboard"].index) == list(expected.index)
    assert_allclose(example["leaderboard"].mase, expected)

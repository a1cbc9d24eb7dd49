"""Named axes beside scores and xskillscore, and long frames beside utilsforecast."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import scores.continuous
import scores.probability
import utilsforecast.evaluation
import utilsforecast.losses as losses
import xarray as xr
import xskillscore

import xpmetrics as xm
from benchmarks.timing import duration, print_row, time_in_turn, verdict

DIMENSIONS = ("time", "lead", "lat", "lon")
FIELD = ("time", "lat", "lon")
RAW = {"multioutput": "raw_values"}
MODELS = ["arima", "ets", "theta", "naive", "net"]


def _print_race(cells, ours, peers, is_large):
    mine, *theirs = time_in_turn([ours, *peers.values()], rounds=3 if is_large else 21)
    fastest, name = min(zip(theirs, peers, strict=True))
    print_row(*cells, duration(mine), f"{name} {duration(fastest)}", *verdict(fastest / mine, 2))


def _forecast(shape, dimensions=DIMENSIONS):
    rng = np.random.default_rng(0)
    coordinates = {name: np.arange(size) for name, size in zip(dimensions, shape, strict=True)}
    coordinates["lat"] = np.linspace(-89, 89, len(coordinates["lat"]))
    forecast = xr.DataArray(280 + rng.standard_normal(shape, np.float32), coordinates)
    first = forecast.isel({name: 0 for name in dimensions if name not in FIELD}, drop=True)
    return first + rng.standard_normal(first.shape, np.float32), forecast


def _field_jobs(shape):
    y, p = _forecast(shape)
    weight = np.cos(np.radians(y.lat))
    # xskillscore takes only weights that have all the dimensions that it reduces.
    full = weight.broadcast_like(y)
    yield (
        "RMSE by lead, latitude weights",
        (
            partial(xm.root_mean_squared_error, y, p, axis=FIELD, sample_weight=weight, **RAW),
            partial(scores.continuous.rmse, p, y, preserve_dims="lead", weights=weight),
            partial(xskillscore.rmse, y, p, dim=list(FIELD), weights=full),
        ),
    )
    yield (
        "MAE by lead",
        (
            partial(xm.mean_absolute_error, y, p, axis=FIELD, **RAW),
            partial(scores.continuous.mae, p, y, preserve_dims="lead"),
            partial(xskillscore.mae, y, p, dim=list(FIELD)),
        ),
    )
    yield (
        "A map of R² for each lead",
        (
            partial(xm.r2_score, y, p, axis="time", **RAW),
            partial(scores.continuous.nse, p, y, reduce_dims="time"),
            partial(xskillscore.r2, y, p, dim="time"),
        ),
    )
    y, p = _forecast((10, shape[0] // 5, *shape[2:]), ("member", *FIELD))
    yield (
        "CRPS of 10 members, a fifth of the times",
        (
            partial(xm.crps_ensemble, y, p, axis=FIELD, member_axis="member"),
            partial(scores.probability.crps_for_ensemble, p, y, "member"),
            partial(xskillscore.crps_ensemble, y, p),
        ),
    )


def named_axes():
    """DataArrays of float32 (time, lead, lat, lon), against observations without a lead."""
    print_row("Job", "Shape", "xpmetrics", "Fastest peer", "Ratio", "Target", header=True)
    for shape in ((20, 4, 9, 18), (50, 6, 46, 90), (100, 10, 181, 360)):
        for job, (ours, *theirs) in _field_jobs(shape):
            np.testing.assert_allclose(ours(), theirs[0]().transpose(*ours().dims), 1e-3, 1e-3)
            peers = dict(zip(("scores", "xskillscore"), theirs, strict=True))
            _print_race((job, shape), ours, peers, shape[0] > 50)


def _long_frame(series, start, steps, columns):
    rng = np.random.default_rng(start)
    names = np.repeat([f"series {i:05}" for i in range(series)], steps)
    days = np.tile(
        np.datetime64("2024-01-01", "us")
        + np.arange(start, start + steps) * np.timedelta64(1, "D"),
        series,
    )
    values = {name: rng.uniform(1, 9, len(names)) for name in columns}
    return pd.DataFrame({"unique_id": names, "ds": days, **values})


def frames():
    """Five models, with 28 steps to score and 100 of history for each series."""
    print_row("Metrics", "Library", "Series", "xpmetrics", "Peer", "Ratio", "Target", header=True)
    ours = {"mae": "mae", "rmse": "rmse", "mase": "mean_absolute_scaled_error"}
    theirs = [losses.mae, losses.rmse, partial(losses.mase, seasonality=1)]
    score = partial(xm.evaluate_frame, y_true="y", y_pred=MODELS, groups="unique_id", time="ds")
    for series in (20, 1000, 30_000):
        pair = _long_frame(series, 100, 28, ["y", *MODELS]), _long_frame(series, 0, 100, ["y"])
        for library, (frame, history) in (("pandas", pair), ("Polars", map(pl.from_pandas, pair))):
            for count, train in ((2, None), (3, history)):
                metrics = dict(list(ours.items())[:count])
                peer = partial(
                    utilsforecast.evaluation.evaluate, frame, theirs[:count], MODELS, train
                )
                cells = (", ".join(metrics).upper(), library, f"{series:,}")
                mine = partial(score, metrics, frame, train=train)
                _print_race(cells, mine, {"utilsforecast": peer}, series > 1000)

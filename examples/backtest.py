"""Back-test three forecasts of the US economy's quarterly series, and rank them.

The data is statsmodels' `macrodata`, from the Federal Reserve Bank of St. Louis and the US Bureau
of Labor Statistics.
"""

from functools import partial

import pandas as pd
from statsmodels.datasets import macrodata

import xpmetrics as xm

SERIES = ["realgdp", "realcons", "realinv", "realgovt", "cpi", "unemp"]
MODELS = ["naive", "drift", "recent mean"]
HORIZON, CUTOFFS = 8, [170, 178, 186, 194]

wide = macrodata.load_pandas().data[SERIES].rename_axis("quarter").reset_index()
long = wide.melt("quarter", var_name="series", value_name="y")

folds = []
for cutoff in CUTOFFS:
    past = long[long.quarter <= cutoff].groupby("series").y
    fold = long[long.quarter.between(cutoff + 1, cutoff + HORIZON)].assign(cutoff=cutoff)
    slope = (past.last() - past.first()) / cutoff
    fold["naive"] = fold.series.map(past.last())
    fold["drift"] = fold.naive + fold.series.map(slope) * (fold.quarter - cutoff)
    fold["recent mean"] = fold.series.map(past.apply(lambda y: y.tail(HORIZON).mean()))
    folds.append(fold)
backtest = pd.concat(folds)

scores = xm.evaluate_frame(
    {"mase": partial(xm.mean_absolute_scaled_error, season_length=4), "mape": "mape"},
    backtest,
    y_true="y",
    y_pred=MODELS,
    groups=["series", "cutoff"],
    train=long[long.quarter <= CUTOFFS[0]],
    time="quarter",
)
leaderboard = scores.groupby("model")[["mase", "mape"]].mean().sort_values("mase")
print(leaderboard.round(3))

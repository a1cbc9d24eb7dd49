"""Draw the pictures of the docs into a folder: `python examples/plots.py docs/images`.

The data is from Efron, Hastie, Johnstone and Tibshirani (2004), as shipped with scikit-learn.
The forecasts are of NOAA's sea temperatures off Peru, as shipped with statsmodels.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from statsmodels.datasets import elnino

import xpmetrics as xm

folder = Path(sys.argv[1])
features, target = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
target, bmi = target.rename("Progress of diabetes"), features["bmi"].rename("Body mass index")

figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
line = LinearRegression().fit(bmi.to_frame(), target).predict(bmi.to_frame())
xm.plot.fit(bmi, target, line, ax=ax)
figure.savefig(folder / "diabetes.png", dpi=100)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
held_out = cross_val_predict(LinearRegression(), features, target)
xm.plot.predicted_vs_actual(target.to_numpy(), held_out, ax=axes[0])
xm.plot.residuals(target.to_numpy(), held_out, ax=axes[1])
ages = pd.cut(
    features["age"], [0, 39, 49, 59, 99], labels=["under 40", "40s", "50s", "60 and over"]
)
by_age = {
    age: xm.bootstrap(xm.r2_score, target, held_out, mask=ages == age, rng=0)
    for age in ages.cat.categories
}
xm.plot.scores(by_age, label="R² by age, with 95% intervals", ax=axes[2])
figure.savefig(folder / "plots.png", dpi=80)

figure, ax = plt.subplots(figsize=(6, 3.2), layout="constrained")
xm.plot.scores(xm.r2_shares(features, target), ax=ax)
figure.savefig(folder / "shares.png", dpi=90)

# A month's ensemble is the same month in each of the 15 years before.
years = elnino.load_pandas().data.drop(columns="YEAR").to_numpy()
actual, members = years[15:], np.lib.stride_tricks.sliding_window_view(years[:-1], 15, axis=0)
levels = np.arange(1, 16) / 16  # at which the sorted members are quantiles
middle = members.mean(axis=-1, keepdims=True)
narrowed = middle + (members - middle) / 2
figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
for ax, name, ensemble in [
    (axes[1], "Earlier years", members),
    (axes[2], "Half their spread", narrowed),
]:
    xm.plot.calibration(actual, np.sort(ensemble), levels=levels, label=name, ax=axes[0])
    xm.plot.rank_histogram(actual, ensemble, ax=ax).set_title(name)
figure.savefig(folder / "calibration.png", dpi=80)

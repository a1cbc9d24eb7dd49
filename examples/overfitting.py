"""Add columns of pure noise to a fit: R² rises, while adjusted and predicted R² fall.

On average the adjustment only cancels what noise gains, so other noise may nudge it up.
Predicted R² also pays for the noise in new predictions, and falls steeply.

The data is from Efron, Hastie, Johnstone and Tibshirani (2004), as shipped with scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression

import xpmetrics as xm

features, target = load_diabetes(return_X_y=True)
noise = np.random.default_rng(0).normal(size=(len(target), 300))

print(f"{'noise columns':>13}{'R²':>8}{'adjusted':>10}{'predicted':>11}")
for added in (0, 100, 200):
    X = np.hstack([features, noise[:, :added]])
    fitted = LinearRegression().fit(X, target).predict(X)
    r2 = xm.r2_score(target, fitted)
    adjusted = xm.adjusted_r2_score(target, fitted, n_predictors=X.shape[1])
    print(f"{added:13}{r2:8.3f}{adjusted:10.3f}{xm.predicted_r2_score(X, target):11.3f}")

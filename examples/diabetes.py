"""Predict the progress of diabetes from body mass index, and score it with each array library.

The data is from Efron, Hastie, Johnstone and Tibshirani (2004), as shipped with scikit-learn.
"""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
from sklearn.datasets import load_diabetes

import xpmetrics as xm

HELD_OUT = 20
LIBRARIES = {"NumPy": "numpy", "PyTorch": "torch", "JAX": "jax.numpy"}

features, target = load_diabetes(return_X_y=True)
bmi = features[:, 2]
line = np.polynomial.Polynomial.fit(bmi[:-HELD_OUT], target[:-HELD_OUT], deg=1)

print(f"Least squares on body mass index, scored on the last {HELD_OUT} patients\n")
print(f"{'':8}{'R²':>6}{'adjusted':>10}", *[f"{name:>10}" for name in xm.SumOfSquares._fields])
for name, module in LIBRARIES.items():
    if find_spec(module.partition(".")[0]) is None:
        print(f"{name:8} is not installed")
        continue
    xp = import_module(module)
    y_true, y_pred = xp.asarray(target[-HELD_OUT:]), xp.asarray(line(bmi[-HELD_OUT:]))
    r2 = xm.r2_score(y_true, y_pred)
    adjusted = xm.adjusted_r2_score(y_true, y_pred, n_predictors=1)
    sums = xm.sum_of_squares(y_true, y_pred)
    print(f"{name:8}{r2:6.2f}{adjusted:10.2f}", *[f"{part:10.0f}" for part in sums])
print("\ntotal = regression + residual + cross. Cross is 0 only on the rows a line was fitted to.")

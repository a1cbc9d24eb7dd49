"""Stop XGBoost and LightGBM early on the R² of scikit-learn's diabetes data."""

import lightgbm
import xgboost
from sklearn.datasets import load_diabetes

import xpmetrics as xm

x, y = load_diabetes(return_X_y=True)
training, validation = (x[:340], y[:340]), (x[340:], y[340:])

# XGBoost takes the function as it is, but has to be told that higher is better.
stop = xgboost.callback.EarlyStopping(rounds=10, metric_name="r2_score", maximize=True)
in_xgboost = xgboost.XGBRegressor(n_estimators=500, eval_metric=xm.r2_score, callbacks=[stop])
in_xgboost.fit(*training, eval_set=[validation], verbose=False)
print(f"XGBoost: R² {in_xgboost.best_score:.4f} after {in_xgboost.best_iteration + 1} trees")


def r2(y_true, y_pred, weight):  # the `eval_metric` of LightGBM's `fit`
    return "r2", xm.r2_score(y_true, y_pred, sample_weight=weight), True


# Without `metric="None"`, LightGBM would also stop on its own squared error.
in_lightgbm = lightgbm.LGBMRegressor(n_estimators=500, metric="None", verbose=-1)
stop = lightgbm.early_stopping(10, verbose=False)
in_lightgbm.fit(*training, eval_X=x[340:], eval_y=y[340:], eval_metric=r2, callbacks=[stop])
best = in_lightgbm.best_score_["valid_0"]["r2"]
print(f"LightGBM: R² {best:.4f} after {in_lightgbm.best_iteration_} trees")

"""Choose a ridge penalty by the Huber loss, which scikit-learn has no scorer for."""

from functools import partial

from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import xpmetrics as xm
from xpmetrics.integrations.sklearn import scorer

x, y = load_diabetes(return_X_y=True)
scoring = {"huber": scorer(partial(xm.huber_loss, delta=50)), "r2": scorer(xm.r2_score)}
search = GridSearchCV(Ridge(), {"alpha": [0.01, 1, 100]}, scoring=scoring, refit="huber").fit(x, y)
score = search.cv_results_["mean_test_r2"][search.best_index_]
print(f"alpha {search.best_params_['alpha']}: R² {score:.4f}")

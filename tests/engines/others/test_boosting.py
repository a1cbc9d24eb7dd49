import pytest
from sklearn.metrics import r2_score

from tests.integrations.support import run_example


def test_both_stop_early_at_their_best_r2():
    example = run_example("boosting")
    (x, y), in_xgboost, in_lightgbm = (
        example[k] for k in ("validation", "in_xgboost", "in_lightgbm")
    )
    for model, best, history in (
        (in_xgboost, in_xgboost.best_score, in_xgboost.evals_result_["validation_0"]["r2_score"]),
        (in_lightgbm, example["best"], in_lightgbm.evals_result_["valid_0"]["r2"]),
    ):
        assert best == max(history) == pytest.approx(r2_score(y, model.predict(x)), abs=1e-5)
        assert len(history) == history.index(best) + 11

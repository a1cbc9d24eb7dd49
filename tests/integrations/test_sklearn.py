import pickle
from functools import partial

import numpy as np
import pytest
import sklearn
from joblib.externals.loky import get_reusable_executor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate

import xpmetrics as xm
from tests.integrations.support import make_data, mean_powered_error, one_shot, run_example
from xpmetrics.integrations.sklearn import scorer

X, Y, WEIGHTS = (array.astype(float) for array in make_data())
MODEL = Ridge().fit(X, Y)


@pytest.mark.parametrize(
    ("metric", "theirs"),
    [
        (xm.r2_score, "r2"),
        ("mean_squared_error", "neg_mean_squared_error"),
        (xm.median_absolute_error, "neg_median_absolute_error"),
        (partial(mean_powered_error, power=1), "neg_mean_absolute_error"),
    ],
)
def test_values_and_signs_are_those_of_scikit_learn(metric, theirs):
    ours = pickle.loads(pickle.dumps(scorer(metric)))
    expected = cross_val_score(Ridge(), X, Y, scoring=theirs)
    assert cross_val_score(Ridge(), X, Y, scoring=ours) == pytest.approx(expected, rel=1e-12)


def test_a_parallel_search_picks_the_least_error_by_a_local_metric():
    @xm.metric(direction="lower")
    def cubed_error():
        return xm.mean_of(lambda xp, y, p, e: xp.abs(e) ** 3)

    scoring = {"cubed": scorer(cubed_error), "r2": scorer(xm.r2_score)}
    search = GridSearchCV(Ridge(), {"alpha": [1e4, 1, 1e6]}, scoring=scoring, refit="cubed")
    try:
        search.set_params(n_jobs=2, error_score="raise").fit(X, Y)
    finally:
        get_reusable_executor().shutdown()
    assert search.best_params_ == {"alpha": 1}
    assert -search.score(X, Y) == one_shot(cubed_error, Y, search.predict(X))


def test_a_search_passes_on_its_sample_weight():
    ours, theirs = (
        GridSearchCV(Ridge(), {"alpha": [1]}, scoring=scoring).fit(X, Y, sample_weight=WEIGHTS)
        for scoring in (scorer(xm.r2_score), "r2")
    )
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=1e-12)


def test_weights_masks_and_a_metrics_own_arrays_are_routed():
    arrays = {"sample_weight": WEIGHTS, "mask": WEIGHTS < 1.5, "std": 1 + WEIGHTS}
    with sklearn.config_context(enable_metadata_routing=True):
        routed = scorer(xm.crps_gaussian).set_score_request(**dict.fromkeys(arrays, True))
        model = Ridge().set_fit_request(sample_weight=False)
        found = cross_val_score(model, X, Y, scoring=routed, params=arrays)
    for score, (train, test) in zip(found, KFold().split(X), strict=True):
        y_pred = Ridge().fit(X[train], Y[train]).predict(X[test])
        own = {name: array[test] for name, array in arrays.items()}
        assert -score == one_shot(xm.crps_gaussian, Y[test], y_pred, **own)


def test_options_reach_the_metric_and_a_bound_multioutput_wins():
    x, y, _ = make_data(outputs=(2,))
    model = Ridge().fit(x, y)
    y[0, 0] = np.nan
    for options in [{"multioutput": [1, 3]}, {"axis": None}]:
        expected = one_shot(xm.r2_score, y, model.predict(x), nan_policy="omit", **options)
        assert scorer(xm.r2_score, nan_policy="omit", **options)(model, x, y) == expected
    second = scorer(partial(xm.r2_score, multioutput=[0, 1]), multioutput="raw_values")
    assert second(model, x, y) == one_shot(xm.r2_score, y[:, 1], model.predict(x)[:, 1])


def test_a_metric_without_a_direction_must_be_given_one():
    with pytest.raises(ValueError, match="mean_error is not better for being higher or lower"):
        scorer(xm.mean_error)
    assert scorer(xm.mean_error, greater_is_better=True)(MODEL, X, Y - 2) == pytest.approx(2)
    assert scorer(xm.mean_error, greater_is_better=False)(MODEL, X, Y - 2) == pytest.approx(-2)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        (xm.max_error, {"greater_is_better": True}, "better when lower"),
        (xm.r2_score, {"multioutput": "raw_values"}, "must give one number"),
        (xm.sum_of_squares, {"greater_is_better": True}, "must give one number"),
        (xm.r2_score, {"nan_policy": "skip"}, "nan_policy"),
        (xm.adjusted_r2_score, {}, "n_predictors"),
        (partial(xm.huber_loss, delta=-1), {}, "delta"),
    ],
)
def test_bad_options_are_refused_before_any_fold(metric, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        scorer(metric, **options)


def test_the_example():
    example = run_example("sklearn_search")
    expected = cross_val_score(Ridge(0.01), example["x"], example["y"], scoring="r2").mean()
    assert example["score"] == pytest.approx(expected, rel=1e-12)


def test_a_scorer_of_rows_needs_no_batch_axis():
    x, y, _ = make_data(outputs=(5,))
    model = Ridge().fit(x, y)
    expected = one_shot(xm.r2_score, y, model.predict(x), axis=1)
    assert scorer(xm.r2_score, axis=1)(model, x, y) == expected


def test_named_outputs_give_a_scorer_each():
    x, y, _ = make_data(outputs=(2,), offset=0)
    found = cross_validate(Ridge(), x, y, scoring=scorer("mae", output_names=["u", "v"]))
    alone = cross_validate(Ridge(), x, y[:, 1], scoring="neg_mean_absolute_error")
    assert found["test_mae_v"] == pytest.approx(alone["test_score"], rel=1e-4)


def test_an_array_that_no_fold_could_get_is_refused():
    with pytest.raises(TypeError, match="std is needed"):
        scorer(xm.crps_gaussian)

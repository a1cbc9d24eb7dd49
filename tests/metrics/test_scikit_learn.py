"""Changing the import keeps a program's values."""

import inspect
import pickle
from functools import partial

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.metrics import _regression, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score

import xpmetrics as xm

NAMES = [
    name
    for name in sklearn.metrics.__all__
    if getattr(getattr(sklearn.metrics, name), "__module__", "") == _regression.__name__
]
ONE_OUTPUT = [
    n for n in NAMES if "multioutput" not in inspect.signature(getattr(_regression, n)).parameters
]
OPTIONS = {
    "alpha": st.sampled_from([0, 0.1, 0.25, 0.5, 0.9, 1]),
    "force_finite": st.booleans(),
    "power": st.sampled_from([-2, -0.5, 0, 1, 1.25, 1.75, 2, 2.5, 4]),
}


def quarters(shape, low, high):
    """Values with ties and zeros, whose sums scikit-learn too forms exactly."""
    return arrays(np.int64, shape, elements=st.integers(low, high)).map(lambda a: a / 4)


@pytest.mark.parametrize("name", NAMES)
def test_takes_every_keyword_with_the_same_default(name):
    ours = inspect.signature(getattr(xm, name)).parameters
    for keyword, theirs in inspect.signature(getattr(_regression, name)).parameters.items():
        assert (ours[keyword].kind, ours[keyword].default) == (theirs.kind, theirs.default)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=settings().max_examples * 4)
@given(data=st.data())
@pytest.mark.thorough
def test_gives_the_same_values_and_refuses_the_same_domains(name, data):
    theirs = getattr(sklearn.metrics, name)
    keywords = inspect.signature(theirs).parameters
    length = data.draw(st.integers(2, 9))
    outputs = data.draw(st.sampled_from([(), (1,)] if name in ONE_OUTPUT else [(), (1,), (3,)]))
    lowest = data.draw(st.sampled_from([-12, 0, 1, 1]))
    y_true, y_pred = (data.draw(quarters((length, *outputs), lowest, 12)) for _ in range(2))
    options = {key: data.draw(values) for key, values in OPTIONS.items() if key in keywords}
    if "sample_weight" in keywords and data.draw(st.booleans()):
        weight = data.draw(quarters(length, 0, 8).filter(lambda w: np.count_nonzero(w) > 1))
        options["sample_weight"] = weight * data.draw(st.sampled_from([1, 4, 1 / 64]))
    if "multioutput" in keywords:
        choices = ["raw_values", "uniform_average"] + [[0.5, 0, 2]] * (outputs == (3,))
        choices += ["variance_weighted"] * ("force_finite" in keywords)
        options["multioutput"] = data.draw(st.sampled_from(choices))

    # What follows leaves out the differences that docs/scikit-learn.md lists.
    counted = options.get("sample_weight", np.ones(length)) != 0
    y_true[~counted], y_pred[~counted] = 1, 1
    if name == "d2_tweedie_score":
        assume(np.ptp(y_true[counted]) > 0)
        mean = np.average(y_true.ravel(), weights=options.get("sample_weight"))
        assume(options["power"] >= 0 or mean > 0)
    try:
        with np.errstate(all="ignore"):
            expected = theirs(y_true, y_pred, **options)
    except ValueError:
        with pytest.raises(ValueError, match="holds"):
            getattr(xm, name)(y_true, y_pred, **options)
        return
    assume(not (isinstance(options.get("multioutput"), list) and np.isnan(expected)))
    found = getattr(xm, name)(y_true, y_pred, **options)
    assert (type(found), np.shape(found)) == (type(expected), np.shape(expected))
    assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    "weight", [[0.1, 0.2, 0.3], [1 / 6, 1 / 3, 1 / 2], [0.3, 0.1, 0.1]], ids=str
)
def test_weights_that_balance_on_paper_balance_a_median(weight):
    expected = sklearn.metrics.median_absolute_error([0, 0, 0], [1, 2, 4], sample_weight=weight)
    assert xm.median_absolute_error([0, 0, 0], [1, 2, 4], sample_weight=weight) == expected


@pytest.mark.parametrize("name", NAMES)
def test_as_a_scorer(name):
    features, target = load_diabetes(return_X_y=True, as_frame=True)
    ours = getattr(xm, name)
    options = {
        key: value
        for key, value in {"alpha": 0.8, "power": 1.5}.items()
        if key in inspect.signature(ours).parameters
    }
    scorer = partial(make_scorer, greater_is_better=ours.direction == "higher", **options)
    scorers = pickle.loads(pickle.dumps(scorer(ours))), scorer(getattr(sklearn.metrics, name))
    assert_allclose(*[cross_val_score(Ridge(), features, target, scoring=s, cv=2) for s in scorers])


def test_grid_search_passes_the_weights_on():
    features, target = load_diabetes(return_X_y=True)
    weight = np.arange(len(target)) % 5

    def search(function):
        scorer = make_scorer(function, greater_is_better=False)
        grid = GridSearchCV(Ridge(), {"alpha": [0.01, 1, 100]}, scoring=scorer, cv=3)
        return grid.fit(features, target, sample_weight=weight).cv_results_["mean_test_score"]

    assert_allclose(search(xm.median_absolute_error), search(sklearn.metrics.median_absolute_error))

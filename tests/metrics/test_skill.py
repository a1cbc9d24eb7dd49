from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xpmetrics as xm

Y, P, REFERENCE = np.float32([[1, 2, 3, 4], [1, 2, 4, 6], [3, 0, 7, 5]])


def test_both_are_scored_on_the_samples_that_count_for_both(backend):
    assert_allclose(
        backend(partial(xm.skill_score, "mse"), Y, P, y_reference=REFERENCE), 0.8, rtol=1e-6
    )
    y_pred, reference = P.copy(), REFERENCE.copy()
    y_pred[0] = reference[3] = np.nan
    found = backend(
        partial(xm.skill_score, "mae", nan_policy="omit"), Y, y_pred, y_reference=reference
    )
    assert_allclose(found, 5 / 6, rtol=1e-6)


def test_a_masked_value_of_one_counts_for_neither():
    assert xm.skill_score("mae", Y, P, np.ma.masked_equal(REFERENCE, 5)) == 7 / 8


def test_ensembles_of_different_sizes_keep_samples_that_have_a_member():
    y_pred, reference = [[0, np.nan], [np.nan, np.nan], [3, 3]], [[5], [9], [3]]
    assert xm.skill_score("crps_ensemble", Y[:3], y_pred, reference, nan_policy="omit") == 0.75


def test_groups_and_perfect_references():
    found = xm.skill_score("mae", Y, P, REFERENCE, groups=["a", "a", "b", "b"])
    assert found["group"].tolist() == ["a", "b"]
    assert_allclose(found["skill_score"], [1, 0.4], rtol=1e-6)
    assert xm.skill_score("mae", Y, P, Y) == -np.inf
    assert np.isnan(xm.skill_score("mae", Y, Y, Y))


@pytest.mark.parametrize("metric", ["r2", "mean_error", "gaussian_negative_log_likelihood"])
def test_only_losses_whose_best_is_zero_are_taken(metric):
    with pytest.raises(ValueError, match="best value is 0"):
        xm.skill_score(metric, Y, P, REFERENCE)


def test_a_fault_of_the_reference_is_named_as_such():
    with pytest.raises(ValueError, match=r"y_reference has shape \(3,\)"):
        xm.skill_score("mae", Y, P, REFERENCE[:3], nan_policy="omit")

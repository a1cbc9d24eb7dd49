"""Laws that hold on any data, drawn by Hypothesis."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support import strategies as some
from tests.support.catalogue import (
    CATALOGUE,
    check_everything,
    check_same,
    everything,
    tolerance,
)
from tests.support.exact import Exact

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

draws = given(st.data())


@draws
@pytest.mark.essential
def test_agrees_with_exact_arithmetic(backend, data):
    y_true, y_pred = data.draw(some.hostile(backend))
    check_everything(backend(everything, y_true, y_pred), y_true, y_pred)


@draws
def test_weighted_agrees_with_exact_arithmetic(backend, data):
    y_true, y_pred = data.draw(some.hostile(backend))
    weight = data.draw(some.weights())
    found = backend(everything, y_true, y_pred, sample_weight=weight)
    check_everything(found, y_true, y_pred, weight)


@draws
def test_back_ends_agree(backend, data):
    y_true, y_pred = data.draw(some.hostile(backend))
    check_same(backend(everything, y_true, y_pred), everything(y_true, y_pred), y_true.dtype)


@draws
def test_adjusted_r2_is_at_most_r2_which_is_at_most_one(backend, data):
    found = backend(everything, *data.draw(some.hostile(backend)))
    assert found["adjusted_r2_score"] <= found["r2_score"] <= 1
    assert found["explained_variance_score"] <= 1


@draws
def test_total_splits_with_cross_for_any_prediction(backend, data):
    sample = data.draw(some.hostile(backend))
    total, regression, residual, cross = backend(everything, *sample)["sum_of_squares"]
    limit = tolerance(sample.dtype) * (total + residual)
    assert abs(float(regression) + float(residual) + float(cross) - total) <= limit


@draws
def test_r2_is_one_minus_mse_over_variance(backend, data):
    sample = data.draw(some.hostile(backend))
    variance = float(Exact(*sample).total / some.LENGTH)
    assume(variance > 0)
    found = backend(everything, *sample)
    limit = tolerance(sample.dtype)
    expected = 1 - float(found["mean_squared_error"]) / variance
    assert found["r2_score"] == pytest.approx(expected, rel=limit, abs=limit)


@draws
def test_least_squares_has_no_cross_term_and_scores_its_squared_correlation(backend, data):
    y_true, feature = data.draw(some.whole_numbers(backend))
    assume(np.ptp(feature) > 0)
    # Centred, the fit loses no more than its last digit to the dtype.
    y_true = y_true - np.round(y_true.mean())
    x, y = feature.astype(float) - feature.mean(), y_true.astype(float)
    fitted = np.polyval(np.polyfit(x, y, 1), x).astype(y_true.dtype)
    found = backend(everything, y_true, fitted)
    total, regression, residual, cross = found["sum_of_squares"]
    limit = tolerance(y_true.dtype)
    assert regression + residual == pytest.approx(total, rel=limit)
    assert abs(cross) <= limit * total
    assert found["r2_score"] == pytest.approx(np.corrcoef(x, y)[0, 1] ** 2, abs=limit)


@draws
def test_predicting_the_mean_scores_zero(backend, data):
    y_true, _ = data.draw(some.whole_numbers(backend))
    y_true = y_true * some.LENGTH + data.draw(st.integers(-(2**23), 2**23))
    mean = np.full_like(y_true, y_true.mean(dtype=float))
    found = backend(everything, y_true, mean)
    assert found["r2_score"] == pytest.approx(0, abs=tolerance(y_true.dtype))
    assert found["explained_variance_score"] == pytest.approx(0, abs=tolerance(y_true.dtype))


@draws
def test_shifting_changes_nothing(backend, data):
    y_true, y_pred = data.draw(some.whole_numbers(backend))
    reach = 2 ** np.finfo(y_true.dtype).nmant
    shift = data.draw(st.sampled_from([reach, -reach]) | st.integers(-reach, reach))
    shifted = backend(everything, y_true + shift, y_pred + shift)
    check_same(shifted, backend(everything, y_true, y_pred), y_true.dtype)


@draws
def test_scaling_changes_only_the_units(backend, data):
    y_true, y_pred = data.draw(some.whole_numbers(backend))
    factor = data.draw(st.sampled_from([3, -7])) * 2.0 ** data.draw(st.integers(-40, 40))
    plain = backend(everything, y_true, y_pred)
    scaled = backend(everything, y_true * factor, y_pred * factor)
    for row in CATALOGUE:
        expected = np.asarray(plain[row.name], float) * abs(factor) ** row.degree
        row.check(scaled[row.name], expected, y_true.dtype)


@draws
def test_permuting_changes_nothing(backend, data):
    y_true, y_pred = data.draw(some.hostile(backend))
    order = data.draw(st.permutations(range(some.LENGTH)))
    permuted = backend(everything, y_true[order], y_pred[order])
    check_same(permuted, backend(everything, y_true, y_pred), y_true.dtype)


@draws
def test_integer_weights_equal_repeats(backend, data):
    y_true, y_pred = data.draw(some.hostile(backend))
    times = np.array(data.draw(st.permutations([0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 4, 9])))
    weighted = backend(everything, y_true, y_pred, sample_weight=times)
    repeated = backend(everything, y_true.repeat(times), y_pred.repeat(times))
    rows = [row for row in CATALOGUE if not row.uses_count]
    check_same(weighted, repeated, y_true.dtype, rows)


@draws
def test_masking_equals_deleting(backend, data):
    y_true, y_pred = data.draw(some.hostile(backend))
    mask = np.array(data.draw(st.permutations([True] * 7 + [False] * 5)))
    junk = data.draw(st.sampled_from([np.nan, np.inf, -100, 0, 1e30]))
    masked = backend(
        everything, np.where(mask, y_true, junk), np.where(mask, y_pred, -junk), mask=mask
    )
    check_same(masked, backend(everything, y_true[mask], y_pred[mask]), y_true.dtype)

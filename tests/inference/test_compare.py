import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import xpmetrics as xm
from tests.support.catalogue import noisy
from tests.support.families import MEMBERS
from xpmetrics.statistics import quantile_of

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

Y, P = noisy(60)
OTHER = Y + np.float32(0.6) * noisy(60, seed=1)[0]
FEW = {"n_resamples": 100, "rng": 0}


def compare_on(backend, metric, y_true, a, b, **keywords):
    def run(y_true, a, b, **keywords):
        return xm.compare(metric, y_true, a, b, **keywords)

    # With no jackknife, and as many resamples as draws of swaps, JAX compiles for fewer shapes.
    return backend(run, y_true, a, b=b, **{"rng": 0, "method": "percentile", **keywords})


def every_swap(unit_of_row):
    return np.array(list(product([False, True], repeat=max(unit_of_row) + 1)))[:, unit_of_row]


def share_as_extreme(differences):
    """Return the exact p-value, where the first difference is the one observed."""
    sizes = np.abs(differences)
    return np.mean(sizes >= sizes[0] - 1e-12, axis=0)


def standardised(values):
    centred = values - np.median(values)
    return centred / np.median(abs(centred[centred != 0]))


def enumerated_p_value(score, a, b, unit_of_row):
    swaps = every_swap(unit_of_row).reshape(-1, len(a), *[1] * (a.ndim - 1))
    a, b = np.float64(a), np.float64(b)
    return share_as_extreme([score(np.where(s, b, a)) - score(np.where(s, a, b)) for s in swaps])


def test_the_p_value_is_that_of_scipys_permutation_test(backend):
    y_true = np.float64(Y[:9])

    def difference(a, b):
        return np.corrcoef(y_true, a)[0, 1] - np.corrcoef(y_true, b)[0, 1]

    models = (P[:9], OTHER[:9])
    theirs = scipy.stats.permutation_test(
        list(map(standardised, np.float64(models))), difference, permutation_type="samples"
    )
    found = compare_on(backend, xm.pearson_correlation, Y[:9], *models, n_resamples=257)
    assert found.p_value == theirs.pvalue


ON_ONE_SCALE = {
    "pearson_correlation": standardised,
    "cosine_similarity": lambda p: p / np.median(abs(p)),
    "spearman_correlation": scipy.stats.rankdata,
    "kendall_tau": scipy.stats.rankdata,
}


@pytest.mark.thorough
def test_every_metric_is_swapped(family):
    y_true, a = family.prepare(np.float64(Y[:6] + 3), np.float64(P[:6] + 3))
    _, b = family.prepare(np.float64(Y[:6] + 3), np.float64(OTHER[:6] + 3))
    for key, metric in family.metrics().items():
        if key != "max_error" and "range" not in key and key != "median_absolute_error":
            models = map(ON_ONE_SCALE.get(key, np.asarray), (a, b))
            expected = enumerated_p_value(partial(metric, y_true), *models, range(6))
            assert xm.compare(metric, y_true, a, b, **FEW).p_value == expected, key


SUBJECTS = np.arange(30) ** 2 % 13  # seven of them, scattered and of unequal sizes


@pytest.mark.parametrize(
    ("units", "unit_of_row", "multioutput"),
    [
        ({"clusters": SUBJECTS}, np.unique(SUBJECTS, return_inverse=True)[1], "uniform_average"),
        ({"block_size": 4}, np.repeat(range(7), [4, 4, 4, 4, 4, 4, 6]), "raw_values"),
    ],
)
def test_whole_units_are_swapped_with_weights_and_masks(backend, units, unit_of_row, multioutput):
    y_true, a = noisy((30, 2))
    b = y_true + np.float32(0.4) * noisy((30, 2), seed=1)[0]
    b[7, 0] = np.nan
    weight, mask = np.float32(np.arange(30) % 3 + 1), np.arange(60).reshape(30, 2) % 7 > 0
    options = {"sample_weight": weight, "axis": 0, "multioutput": multioutput}
    score = partial(xm.r2_score, np.float64(y_true), mask=mask & ~np.isnan(b), **options)
    options |= {"mask": mask, "nan_policy": "omit", "n_resamples": 65, **units}
    found = compare_on(backend, xm.r2_score, y_true, a, b, **options)
    assert_allclose(found.p_value, enumerated_p_value(score, a, b, unit_of_row), rtol=0)


def test_random_swaps_approach_the_exact_p_value():
    a, b = np.random.default_rng(0).lognormal(size=(2, 14)).astype(np.float32)
    exact = share_as_extreme((1 - 2 * every_swap(range(14))) @ (np.float64(a) - b))
    found = xm.compare(xm.mean_absolute_error, 0 * a, a, b, n_resamples=4000, rng=0)
    assert abs(found.p_value - exact) < 3 * (exact * (1 - exact) / 4000) ** 0.5


def test_rounding_does_not_break_ties(backend):
    # One model wins 9 rows and the other 3, all by as much: this is the sign test.
    y_true, a = np.float32(np.arange(12)), np.float32(np.arange(12) < 3)
    weight = np.full(12, 0.1, np.float32)
    options = {"sample_weight": weight, "n_resamples": 2049}
    found = compare_on(backend, xm.r2_score, y_true, y_true + a, y_true + 1 - a, **options)
    assert found.p_value == scipy.stats.binomtest(3, 12).pvalue


def test_equal_models_and_models_that_differ_in_one_row(backend):
    # These scores are near 0, so their rounding is large beside them.
    y_true, a = np.random.default_rng(0).normal(size=(2, 60, 40)).astype(np.float32)
    a *= 0.03
    run = partial(compare_on, backend, xm.r2_score, y_true, a, multioutput="raw_values", **FEW)
    assert_allclose(np.transpose(run(a)), [[0, 0, 0, 0, 1]] * 40, rtol=0)
    found = run(a + np.float32(0.01) * (np.arange(60) == 5)[:, None])
    assert (found.p_value == 1).all()
    assert ((found.low <= 0) & (found.high >= 0)).all()


def test_exchanging_the_models_mirrors_the_result():
    forth, back = (xm.compare(xm.r2_score, Y, *pair, **FEW) for pair in ((P, OTHER), (OTHER, P)))
    assert_allclose(back, [-forth.estimate, -forth.high, -forth.low, *forth[3:]])


@pytest.mark.parametrize(
    ("metric", "length", "noise"),
    [
        ("mean_squared_error", 100, lambda rng, size: rng.lognormal(size=size)),
        ("mean_squared_error", 100, lambda rng, size: rng.standard_t(3, size)),
        ("mean_squared_error", 10, lambda rng, size: rng.normal(size=size)),
        ("mean_absolute_error", 24, lambda rng, size: rng.normal(size=size)[:, :8].repeat(3, 1)),
    ],
)
def test_equal_models_rarely_give_a_small_p_value(metric, length, noise):
    # Each output is a trial.
    a, b = noise(np.random.default_rng(0), (2, length, 2000))
    clusters = np.arange(24) // 3 if length == 24 else None
    options = {"clusters": clusters, "multioutput": "raw_values", "method": "percentile"}
    found = xm.compare(metric, 0 * a, a, b, n_resamples=199, rng=0, **options)
    assert np.mean(found.p_value < 0.05) <= 0.065
    assert np.mean(found.p_value < 0.01) <= 0.02


def test_equal_medians_of_unlike_errors_rarely_give_a_small_p_value():
    a, b = np.random.default_rng(0).normal(size=(2, 50, 600))
    b = scipy.stats.norm.ppf(0.75) + 0.2 * b  # swaps alone find a difference in 20%
    found = xm.compare(xm.median_absolute_error, 0 * a, a, b, multioutput="raw_values", **FEW)
    assert np.mean(found.p_value < 0.05) <= 0.065


def test_a_median_gets_the_larger_p_value_of_swaps_and_resamples():
    a, b = np.random.default_rng(0).lognormal(size=(2, 7, 30)).astype(np.float32)
    swapped = enumerated_p_value(partial(np.median, axis=0), a, b, range(7))
    rng = np.random.default_rng(0)
    rng.integers(2**63)  # seeds the jackknife
    rows = rng.integers(7, size=(100, 7))
    drawn = np.median(a[rows], axis=1) - np.median(b[rows], axis=1)
    resampled = np.minimum(2 * (1 + np.minimum(sum(drawn <= 0), sum(drawn >= 0))) / 101, 1)
    assert 0 < np.mean(swapped > resampled) < 1
    found = xm.compare(xm.median_absolute_error, 0 * a, a, b, multioutput="raw_values", **FEW)
    assert_allclose(found.p_value, np.maximum(swapped, resampled), rtol=1e-6)


@pytest.mark.parametrize("method", ["bca", "percentile"])
@pytest.mark.parametrize("level", [0.5, 0.8, 0.95])
@pytest.mark.parametrize(
    ("metric", "length"),
    [("mean_absolute_error", 15), ("mean_squared_error", 7), ("median_absolute_error", 15)],
)
def test_the_p_value_agrees_with_the_interval(method, level, metric, length):
    a, b = np.random.default_rng(0).lognormal(size=(2, length, 400)) * [[[1]], [[1.5]]]
    options = {"confidence_level": level, "method": method, "multioutput": "raw_values"}
    found = xm.compare(metric, 0 * a, a, b, n_resamples=99, rng=0, **options)
    leaves_out_zero = (found.low > 0) | (found.high < 0)
    assert 0 < leaves_out_zero.mean() < 1
    assert (found.low <= found.high).all()
    for alpha in (1 - level, round(1 - level, 2)):
        assert (leaves_out_zero == (found.p_value < alpha)).all()


def test_a_sample_that_one_model_omits_counts_for_neither():
    spoilt = np.where(np.arange(60) < 5, np.nan, OTHER)
    found = xm.compare(xm.r2_score, Y, P, spoilt, nan_policy="omit", **FEW)
    assert found == pytest.approx(xm.compare(xm.r2_score, Y[5:], P[5:], OTHER[5:], **FEW))
    assert np.isnan(xm.compare(xm.r2_score, Y, P, spoilt, **FEW)).all()


def test_models_may_differ_in_dtype_and_in_a_last_axis_of_one():
    offset = 2**60
    y_true, a, b = (np.round(100 * values).astype(np.int64) for values in (Y, P, OTHER))
    expected = xm.compare(xm.r2_score, y_true, a, b, **FEW)
    assert xm.compare(xm.r2_score, y_true, np.float32(a), b[:, None], **FEW) == pytest.approx(
        expected
    )
    found = xm.compare(xm.r2_score, y_true + offset, a + offset, b + offset, **FEW)
    assert found == pytest.approx(expected)
    with pytest.raises(ValueError, match="`axis` names different samples"):
        xm.compare(xm.mean_error, Y[:, None], P, OTHER[:, None], axis=-1)


def test_few_units_limit_the_p_value():
    with pytest.raises(ValueError, match="3 independent rows, clusters or blocks"):
        xm.compare(xm.r2_score, Y, P, OTHER, clusters=np.arange(60) % 3)
    assert xm.compare(xm.mean_absolute_error, Y[:7], Y[:7], P[:7], rng=0).p_value == 2 / 2**7


def test_ensembles_of_different_sizes_are_swapped(backend):
    few, many = (Y[:8, None] + noisy((8, size), seed=size)[0] for size in (2, 5))
    metric = partial(xm.crps_ensemble, fair=True)  # repeating members would change it
    by_row = partial(metric, np.float64(Y[None, :8]), axis=0, multioutput="raw_values")
    gaps = by_row(np.float64(few[None])) - by_row(np.float64(many[None]))
    found = compare_on(backend, metric, Y[:8], few, many, n_resamples=129)
    assert_allclose(found.estimate, gaps.mean(), rtol=1e-5)
    assert found.p_value == share_as_extreme((1 - 2 * every_swap(range(8))) @ gaps)


def test_a_quantile_of_ensembles_of_different_sizes():
    @xm.metric(direction="lower")
    def median_miss():
        miss = quantile_of(lambda xp, y, p, e: xp.abs(xp.mean(e, axis=-1)), level=0.5)
        return xm.Definition(lambda xp, tally, value: value, [miss], members=(1, None))

    few, many = (np.float64(Y[:, None] + noisy((60, size), seed=size)[0]) for size in (2, 5))
    expected = xm.compare(xm.median_absolute_error, Y, many.mean(1), few.mean(1), **FEW)
    assert xm.compare(median_miss, Y, many, few, **FEW) == pytest.approx(expected)


def test_repeating_the_members_changes_nothing():
    y_true, few = MEMBERS.prepare(np.float64(Y), np.float64(P))
    found = xm.compare(xm.crps_ensemble, y_true, few, np.tile(few, 2), **FEW)
    assert_allclose(found, [0, 0, 0, 0, 1], atol=1e-12)


def test_predictions_on_two_scales_give_a_warning():
    with pytest.warns(RuntimeWarning, match="differ in scale or offset") as caught:
        xm.compare(xm.concordance_correlation, Y, P + 3, P - 4, **FEW)
    assert caught[0].filename == __file__


def test_a_bar_shows_the_swaps(capsys):
    xm.compare(xm.r2_score, Y[:7], P[:7], OTHER[:7], progress=True, **FEW)
    assert "65/65" in capsys.readouterr().err


def test_memory_does_not_grow_with_the_swaps():
    y_true, y_pred = noisy(20_000)
    peaks = []
    for resamples in (120, 600):
        tracemalloc.start()
        options = {"n_resamples": resamples, "method": "percentile"}
        xm.compare(xm.mean_absolute_error, y_true, y_pred, y_pred[::-1], **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 5e6  # the further swaps hold 10 MB even as booleans


@pytest.mark.parametrize(
    ("metric", "transform"),
    [
        (xm.pearson_correlation, lambda p: 64 * p + 256),
        (xm.cosine_similarity, lambda p: 64 * p),
        (xm.spearman_correlation, lambda p: np.exp(p) + 100),
        (xm.kendall_tau, lambda p: np.exp(p) + 100),
    ],
)
def test_what_a_metric_ignores_does_not_change_its_comparison(metric, transform):
    y_true, a, b = np.float64([Y, P, Y + 4 * (OTHER - Y)])
    weight = np.arange(60) % 4
    b[weight == 0] = np.nan
    plain, changed = (
        xm.compare(metric, y_true, a, each, sample_weight=weight, rng=0)
        for each in (b, transform(b))
    )
    scores = [metric(y_true, each, sample_weight=weight) for each in (a, b)]
    assert plain.estimate == pytest.approx(scores[0] - scores[1], rel=1e-12)
    assert plain.p_value < 0.05
    assert changed == pytest.approx(plain, rel=1e-9)

"""The rules that every metric obeys, on every back end."""

from functools import partial

import numpy as np
import pytest
import sklearn.metrics
from numpy.testing import assert_array_equal

import xpmetrics as xm
from tests.support.catalogue import CATALOGUE, ROWS, check_everything, check_same, everything, noisy

pytestmark = pytest.mark.thorough_on("jax32")  # which compiles each call

Y, P = noisy((12, 3))
ONES = np.ones((12, 3), np.float32)
PER_OUTPUT = {"axis": 0, "multioutput": "raw_values"}


def with_value(array, value, index=(4, 1)):
    changed = array.copy()
    changed[index] = value
    return changed


def assert_only_middle_output_is_nan(found):
    for name, values in found.items():
        assert np.all(np.isnan(values) == [False, True, False]), name


def test_alone_each_metric_is_exact_and_sees_nan(backend, metric):
    y_pred = with_value(P, np.nan)
    found = np.asarray(backend(metric.function, Y, y_pred, **PER_OUTPUT))
    assert_only_middle_output_is_nan({metric.name: found})
    metric.check(found[..., 2], metric.expected(Y[:, 2], P[:, 2]), np.float32)


def test_inputs_are_not_written_to(backend):
    arrays = [with_value(Y, np.nan), P, with_value(ONES, 0), ONES > 0]
    moved = [backend.asarray(array.copy()) for array in arrays]
    backend.call(everything, *moved[:2], sample_weight=moved[2], mask=moved[3], **PER_OUTPUT)
    for array, original in zip(moved, arrays, strict=True):
        assert_array_equal(backend.to_numpy(array), original)


@pytest.mark.parametrize(
    ("true", "predicted", "expected"),
    [
        ("float32", "float32", "float32"),
        ("float16", "float16", "float32"),
        ("float32", "float64", "widest"),
        ("int64", "float32", "widest"),
        ("bool", "uint8", "widest"),
    ],
)
def test_dtypes_promote(backend, true, predicted, expected):
    y_true = np.array([0, 1, 1, 0, 1], true)
    y_pred = np.array([1, 0, 3, 0, 1], predicted)
    if expected == "widest":
        expected = "float64" if backend.has_float64 else "float32"
    found = backend(everything, y_true[:, None], y_pred[:, None], multioutput="raw_values")
    assert {found[row.name].dtype.name for row in CATALOGUE[1:]} == {expected}
    check_everything(found, y_true[:, None], y_pred[:, None], dtype=np.dtype(expected))


def test_result_types_and_shapes(backend):
    y_true, y_pred = Y[:, 0], P[:, 0]
    found = backend.raw(everything, y_true, y_pred)
    array_type = float if backend.is_host else type(backend.asarray(y_true))
    for score in (*found.pop("sum_of_squares"), *found.values()):
        assert type(score) is array_type
        assert getattr(score, "shape", ()) == ()
    assert backend(xm.r2_score, y_true, y_pred, multioutput="raw_values").shape == (1,)
    assert backend(xm.sum_of_squares, Y, P).total.shape == (3,)
    assert backend(xm.sum_of_squares, Y[:, :1], P[:, :1]).total.shape == (1,)


def test_a_trailing_axis_of_length_one_pairs_row_with_row(backend):
    weight = np.arange(12, dtype=np.float32)
    found = backend(everything, Y[:, :1], P[:, 0], sample_weight=weight[:, None])
    check_everything(found, Y[:, 0], P[:, 0], weight)


@pytest.mark.parametrize("axis", [0, -1, (0, 2), None])
def test_axis_names_the_samples(backend, axis):
    y_true, y_pred = noisy((5, 4, 6), offset=1000)
    weight = np.arange(30, dtype=np.float32).reshape(5, 1, 6) % 7 + 1
    found = backend(
        everything, y_true, y_pred, sample_weight=weight, axis=axis, multioutput="raw_values"
    )
    axes = np.atleast_1d(range(3) if axis is None else axis)
    outputs = tuple(np.delete(y_true.shape, axes))
    assert found["r2_score"].shape == (outputs or (1,))

    def table(array):
        moved = np.moveaxis(np.broadcast_to(array, y_true.shape), axes, range(len(axes)))
        return moved.reshape(-1, np.prod(outputs, dtype=int))

    flat = {
        name: np.reshape(v, (4, -1) if isinstance(v, tuple) else -1) for name, v in found.items()
    }
    check_everything(flat, table(y_true), table(y_pred), table(weight))


def test_a_mask_of_lower_rank_lines_up_with_the_leading_axes(backend):
    y_true, y_pred = noisy((3, 3, 2))
    mask = np.tri(3, dtype=np.int32)
    found = backend(everything, y_true, y_pred, mask=mask, axis=(0, 1), multioutput="raw_values")
    check_everything(found, y_true[mask == 1], y_pred[mask == 1])


def test_plain_errors_pool_more_than_two_dimensions(backend):
    y_true, y_pred = noisy((3, 4, 2))
    row = ROWS["root_mean_squared_error"]
    expected = row.expected(y_true.ravel(), y_pred.ravel())
    row.check(backend(row.function, y_true, y_pred), expected, np.float32)


@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_a_sample_of_weight_zero_is_absent(backend, junk):
    weight = with_value(ONES, 0)
    found = backend(
        everything, with_value(Y, junk), with_value(P, -junk), sample_weight=weight, **PER_OUTPUT
    )
    check_everything(found, Y, P, weight)


def test_an_invalid_weight_is_harmless_under_the_mask(backend):
    mask = with_value(ONES, 0)
    found = backend(everything, Y, P, sample_weight=with_value(ONES, -1), mask=mask, **PER_OUTPUT)
    check_everything(found, Y, P, mask)


@pytest.mark.parametrize("where", range(3), ids=["y_true", "y_pred", "sample_weight"])
def test_nan_spoils_its_output_unless_omitted(backend, where):
    # A constant target is where `force_finite` might hide it.
    clean = [with_value(Y, 2.0, np.s_[:, 1]), P, ONES]
    y_true, y_pred, weight = (
        with_value(a, np.nan) if i == where else a for i, a in enumerate(clean)
    )
    keywords = {"sample_weight": weight, **PER_OUTPUT}
    assert_only_middle_output_is_nan(backend(everything, y_true, y_pred, **keywords))
    omitted = backend(everything, y_true, y_pred, nan_policy="omit", **keywords)
    check_everything(omitted, clean[0], P, with_value(ONES, 0))


def test_an_infinite_prediction_is_infinitely_bad(backend):
    found = backend(everything, Y, with_value(P, np.inf), sample_weight=ONES, **PER_OUTPUT)
    assert found["r2_score"][1] == -np.inf
    for row in CATALOGUE:
        if not row.uses_spread:
            assert found[row.name][1] == np.inf


def test_an_infinite_target_has_no_score(backend):
    found = backend(everything, with_value(Y, np.inf), P, sample_weight=ONES, **PER_OUTPUT)
    assert_only_middle_output_is_nan({r.name: found[r.name] for r in CATALOGUE if r.uses_spread})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sample_weight", -1),
        ("sample_weight", np.inf),
        ("mask", 2),
        ("mask", 0.5),
        ("mask", np.nan),
    ],
)
def test_invalid_values_never_give_a_number(backend, name, value):
    keywords = {name: with_value(ONES, value), **PER_OUTPUT}
    if backend.is_host:
        with pytest.raises(ValueError, match=rf"{name} holds {value} at index \(4, 1\)"):
            backend(everything, Y, P, **keywords)
    else:
        with backend.explains(f"{name} holds {value} "):
            assert_only_middle_output_is_nan(backend(everything, Y, P, **keywords))


@pytest.mark.parametrize(
    ("name", "value"), [("y_true", np.nan), ("y_pred", -np.inf), ("sample_weight", -2)]
)
def test_raise_names_the_value_or_says_it_cannot_read(backend, name, value):
    arrays = {"y_true": Y, "y_pred": P, "sample_weight": ONES}
    arrays[name] = with_value(arrays[name], value)
    message = rf"{name} holds {value} at index \(4, 1\)" if backend.can_read else "has to read"
    with pytest.raises(ValueError, match=message):
        backend(xm.mean_absolute_error, **arrays, axis=0, nan_policy="raise")


def test_raise_accepts_what_is_masked(backend):
    if not backend.can_read:
        pytest.skip("values cannot be read")
    weight = with_value(ONES, 0)
    found = backend(
        everything, with_value(Y, np.nan), P, sample_weight=weight, nan_policy="raise", **PER_OUTPUT
    )
    check_everything(found, Y, P, weight)


def test_no_counted_samples_give_nan(backend):
    weight = with_value(ONES, 0, np.s_[:, 1])
    assert_only_middle_output_is_nan(backend(everything, Y, P, sample_weight=weight, **PER_OUTPUT))


@pytest.mark.parametrize(
    "multioutput", ["uniform_average", "variance_weighted", (1, 5, 3)], ids=str
)
def test_masking_an_output_equals_deleting_it(backend, multioutput):
    metrics = [xm.r2_score, xm.explained_variance_score]
    score = partial(xm.evaluate, metrics, axis=0, multioutput=multioutput)
    y_true, mask = with_value(Y, np.nan, np.s_[:, 1]), with_value(ONES, 0, np.s_[:, 1]) > 0
    kept = multioutput if isinstance(multioutput, str) else multioutput[::2]
    expected = {
        metric.__name__: getattr(sklearn.metrics, metric.__name__)(
            np.float64(Y[:, ::2]), np.float64(P[:, ::2]), multioutput=kept
        )
        for metric in metrics
    }
    assert backend(score, y_true, P, mask=mask) == pytest.approx(expected, abs=1e-5)
    assert backend(score, y_true, P, nan_policy="omit") == pytest.approx(expected, abs=1e-5)
    # NaN from the data still spoils the average, and so does having no output left.
    for counted in (ONES > 0, ONES < 0):
        assert np.isnan(list(backend(score, y_true, P, mask=counted).values())).all()


def test_an_absent_output_does_not_weigh_among_constant_targets(backend):
    y_true, y_pred = np.float32([[1, 2, 3], [1, 9, 3]]), np.float32([[1, 0, 3], [1, 0, 4]])
    options = {"axis": 0, "multioutput": "variance_weighted"}
    assert backend(xm.r2_score, y_true, y_pred, mask=np.array([[1, 0, 1]]), **options) == 0.5


@pytest.mark.parametrize("name", ["sample_weight", "mask"])
def test_weights_that_fit_the_leading_and_the_trailing_axes_are_refused(backend, name):
    y_true = np.zeros((4, 1, 4, 6), np.float32)
    y_pred = y_true + np.float32([1, 2, 3, 4])[:, None]
    by_latitude = np.float32([[1], [1], [0], [0]])
    with pytest.raises(ValueError, match=rf"{name} .*\(4, 1, 1, 1\).* or to \(1, 1, 4, 1\)"):
        backend(xm.mean_absolute_error, y_true, y_pred, **{name: by_latitude})
    for shape, expected in [((1, 1, 4, 1), 1.5), ((4, 1, 1, 1), 2.5), ((4,), 2.5)]:
        weights = {name: by_latitude.reshape(shape)}
        assert backend(xm.mean_absolute_error, y_true, y_pred, **weights) == expected


def test_weights_that_differ_only_between_outputs_are_refused(backend):
    y_true, y_pred = np.zeros((2, 3), np.float32), np.float32([[1, 1, 1], [5, 5, 5]])
    weights = np.float32([[9], [1]])
    score = partial(backend, xm.mean_absolute_error, y_true, y_pred)
    with pytest.raises(ValueError, match="pass the weights as `multioutput`"):
        score(sample_weight=weights, axis=1)
    assert score(multioutput=weights[:, 0], axis=1) == pytest.approx(1.4)
    assert score(sample_weight=weights, axis=None) == pytest.approx(1.4)
    assert score(sample_weight=weights, axis=1, multioutput="pooled") == pytest.approx(1.4)
    with pytest.raises(ValueError, match="would not change the average"):
        xm.Accumulator(["r2_score"], axis=1, batch_axis=0).update(
            y_true, y_pred, sample_weight=weights
        )


def test_outputs_are_averaged_evenly_or_by_weight(backend):
    raw = everything(Y, P, multioutput="raw_values")
    even = backend(everything, Y, P, multioutput="uniform_average")
    check_same(even, {name: np.mean(v, axis=-1) for name, v in raw.items()}, np.float32)
    # The output of weight 0 is absent, NaN and all.
    expected = {name: np.average(v, axis=-1, weights=[1, 0, 3]) for name, v in raw.items()}
    for weights in ([1, 0, 3], np.array([1, 0, 3])):
        found = backend(everything, Y, with_value(P, np.nan), multioutput=weights)
        check_same(found, expected, np.float32)


@pytest.mark.parametrize("weights", [[1, -1, 3], [0, 0, 0], [1, np.nan, 1]])
def test_invalid_weights_of_outputs_never_give_a_number(backend, weights):
    with pytest.raises(ValueError, match="multioutput holds"):
        backend(xm.r2_score, Y, P, multioutput=weights)
    if not backend.is_host:
        with backend.explains("multioutput holds"):
            assert np.isnan(backend(xm.r2_score, Y, P, multioutput=np.array(weights, np.float32)))


def test_host_data_joins_the_other_arguments(backend):
    y_true, y_pred = noisy(12, np.float64, offset=1e7)
    y_pred = y_pred.astype(np.float32)
    weight = np.arange(12)

    def beside_host_data(y_pred):
        return everything(y_true, y_pred, sample_weight=weight.tolist(), mask=(weight < 10)[::-1])

    found = backend.call(beside_host_data, backend.asarray(y_pred))
    found = {
        name: list(map(backend.to_numpy, v)) if isinstance(v, tuple) else backend.to_numpy(v)
        for name, v in found.items()
    }
    dtype = np.float64 if backend.has_float64 else np.float32
    assert found["r2_score"].dtype == dtype
    check_everything(found, y_true, y_pred, weight * (weight > 1), dtype)

import subprocess
import sys
from functools import partial

import keras
import numpy as np
import pytest

import xpmetrics as xm
from tests.integrations.keras_model import make_model
from tests.integrations.support import (
    OFFSET,
    SAVED,
    make_data,
    mean_powered_error,
    one_shot,
    run_example,
    run_ranks,
    uneven,
)
from xpmetrics.integrations.keras import KerasMetric

# Keras causes this itself whenever it turns a PyTorch tensor into a NumPy array.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation doesn't accept a copy")

QUIET = {"batch_size": 32, "verbose": 0}


def only_on(backend):
    return pytest.mark.skipif(keras.config.backend() != backend, reason=f"needs Keras on {backend}")


@pytest.fixture
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")


# Near 10,000, half precision would hold no more than a constant.
@pytest.mark.parametrize(
    ("policy", "offset"),
    [("float32", OFFSET), ("mixed_bfloat16", 100), ("mixed_float16", 100)],
    indirect=["policy"],
)
def test_each_epoch_logs_the_score_of_all_its_samples(policy, offset):
    x, y, weights = make_data(offset=offset)
    own = partial(mean_powered_error, power=1.5)
    model = make_model(
        offset=offset,
        metrics=[KerasMetric("r2_score"), KerasMetric(own, name="own")],
        weighted_metrics=[KerasMetric(xm.r2_score, name="weighted")],
    )
    data = (x, y, weights)
    logs = model.fit(x, y, sample_weight=weights, validation_data=data, epochs=2, **QUIET).history
    assert keras.backend.standardize_dtype(model(x).dtype) == policy.removeprefix("mixed_")
    y_pred = model.predict(x, **QUIET)  # a compiled model rounds less often than an eager one
    assert logs["val_r2_score"][-1] == one_shot(xm.r2_score, y, y_pred)
    assert logs["val_own"][-1] == one_shot(own, y, y_pred)
    assert logs["val_weighted"][-1] == one_shot(xm.r2_score, y, y_pred, sample_weight=weights)


def test_the_training_score_covers_the_epoch():
    x, y, _ = make_data(outputs=(2,))
    model = make_model(2, metrics=[KerasMetric(xm.r2_score, multioutput="variance_weighted")])
    model.optimizer.learning_rate = 0.0  # so that the predictions can be made again
    logs = model.fit(x, y, epochs=2, shuffle=False, batch_size=32).history
    expected = one_shot(xm.r2_score, y, model(x), multioutput="variance_weighted")
    assert logs["r2_score"] == [expected] * 2


def test_early_stopping_knows_which_way_is_better():
    x, y, _ = make_data()
    names = ["r2_score", "mean_absolute_error", "mean_error"]
    model = make_model(metrics=[KerasMetric(name) for name in names])

    def epochs_until_stopped(name, validation):
        stop = keras.callbacks.EarlyStopping(f"val_{name}", mode="auto")
        model.set_weights([np.zeros((3, 1)), np.array([OFFSET])])
        return len(
            model.fit(x, y, validation_data=validation, epochs=4, callbacks=[stop], **QUIET).epoch
        )

    for name in names[:2]:
        assert epochs_until_stopped(name, (x, y)) == 4
        assert epochs_until_stopped(name, (-x, y)) == 2
    with pytest.raises(ValueError, match="isn't able to automatically determine"):
        epochs_until_stopped("mean_error", (x, y))


def test_a_saved_model_scores_the_same_in_a_fresh_process(tmp_path):
    x, y, _ = make_data(outputs=(2,))
    skill = partial(xm.r2_score, baseline=y[:20].mean(0))
    options = {"axis": (0,), "multioutput": np.array([1, 3]), "nan_policy": "omit"}
    model = make_model(2, metrics=[KerasMetric(skill, name="skill", **options)])
    model.fit(x, y, **QUIET)
    model.save(tmp_path / "model.keras")
    y[5, 0] = np.nan
    np.savez(tmp_path / "data.npz", x=x, y=y)
    program = (
        "import keras, numpy, xpmetrics.integrations.keras;"
        "model = keras.saving.load_model('model.keras');"
        "print(model.evaluate(**numpy.load('data.npz'), verbose=0, return_dict=True)['skill'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, timeout=120)
    assert float(printed) == one_shot(skill, y, model(x), **options)


def test_a_metric_of_ones_own_is_loaded_from_custom_objects(tmp_path):
    x, y, _ = make_data()
    own, path = partial(mean_powered_error, power=1.5), tmp_path / "model.keras"
    make_model(metrics=[KerasMetric(own)]).save(path)
    with pytest.raises(ValueError, match=r"'mean_powered_error' is not known.*custom_objects"):
        keras.saving.load_model(path)
    model = keras.saving.load_model(path, {"mean_powered_error": mean_powered_error})
    assert model.evaluate(x, y, **QUIET)[1] == one_shot(own, y, model(x))


def test_masked_steps_of_sequences_are_left_out():
    x, y, _ = make_data(rows=4 * 51, outputs=(2,))
    valid = np.arange(4) <= np.arange(51)[:, None] % 4
    x, y = x.reshape(51, 4, 3) * valid[..., None], y.reshape(51, 4, 2) * valid[..., None]
    dense = keras.layers.Dense(2, bias_initializer=keras.initializers.Constant(OFFSET))
    model = keras.Sequential([keras.Input((4, 3)), keras.layers.Masking(), dense])
    model.compile("sgd", "mse", metrics=[KerasMetric(xm.r2_score, axis=(0, 1))])
    logs = model.fit(x, y, validation_data=(x, y), **QUIET).history
    assert logs["val_r2_score"] == [one_shot(xm.r2_score, y, model(x), mask=valid, axis=(0, 1))]


def test_scores_of_several_numbers_are_logged_one_by_one():
    x, y, _ = make_data(outputs=(2,))
    each = KerasMetric(xm.r2_score, name="r2", multioutput="raw_values")
    model = make_model(2, metrics=[each, KerasMetric(xm.sum_of_squares, name="ss")])
    logs = model.fit(x, y, validation_data=(x, y), batch_size=32).history
    for i in range(2):
        assert logs[f"val_r2_{i}"] == [one_shot(xm.r2_score, y[:, i], model(x)[:, i])]
        total = one_shot(lambda *data: xm.sum_of_squares(*data).total, y[:, i], model(x)[:, i])
        assert logs[f"val_ss_total_{i}"] == [total]


def each_mae(**options):
    return KerasMetric(xm.mean_absolute_error, name="mae", multioutput="raw_values", **options)


def two_heads(**metrics):
    """Return a model whose heads predict their input and twice their input."""
    x = keras.Input((2,))
    heads = [keras.layers.Rescaling(scale, name=name)(x) for scale, name in [(1, "a"), (2, "b")]]
    model = keras.Model(x, heads)
    model.compile("sgd", ["mse", "mse"], **metrics)
    return model


def scores_against_zero(model):
    x, zeros = np.array([[1.0, 10], [3, 30]]), np.zeros((2, 2))
    logs = model.evaluate(x, [zeros] * 2, sample_weight=np.array([0.0, 1]), return_dict=True)
    return {key: value for key, value in logs.items() if "loss" not in key}


def test_each_head_and_each_weighted_metric_has_its_own_keys():
    model = two_heads(
        metrics={"a": each_mae(), "b": each_mae()}, weighted_metrics={"a": each_mae()}
    )
    assert scores_against_zero(model) == {
        **{"a_mae_0": 2, "a_mae_1": 20, "b_mae_0": 4, "b_mae_1": 40},
        **{"a_weighted_mae_0": 3, "a_weighted_mae_1": 30},
    }


def test_metrics_that_would_mix_or_overwrite_each_other_are_refused():
    one = KerasMetric(xm.mean_absolute_error, name="mae")
    for places in (
        {"metrics": [one, one]},
        {"metrics": {"a": one}, "weighted_metrics": {"a": one}},
    ):
        with pytest.raises(ValueError, match="Make a KerasMetric for each place"):
            scores_against_zero(two_heads(**places))
    with pytest.raises(ValueError, match="Give one of them another `name`"):
        scores_against_zero(two_heads(metrics={"a": [each_mae(), one]}))


def test_a_model_saved_by_an_earlier_version_scores_right():
    # It predicts its input. Its Huber loss has delta=0.5, multioutput=[1, 3] and omits NaN.
    model = keras.saving.load_model(SAVED / "model.keras")
    assert int(model.optimizer.iterations.numpy()) == 1
    y, x = (
        np.array([[0.0, 0], [1, 1], [2, 2], [3, 3]]),
        np.float32([[0, 0], [1, 1], [2, 2], [4, 5]]),
    )
    logs = model.evaluate(x, y, sample_weight=np.array([1.0, 1, 1, 5]), return_dict=True, **QUIET)
    expected = {"r2_0": 0.8, "r2_1": 0.2, "huber_loss": 5 / 8 * (3 / 8 + 3 * 7 / 8) / 4}
    assert {key: logs[key] for key in expected} == pytest.approx(expected, rel=1e-6)


def test_a_model_saved_without_a_batch_axis_opens_and_scores_each_row():
    model = keras.saving.load_model(SAVED / "rows.keras")
    assert int(model.optimizer.iterations.numpy()) == 1
    x, y, _ = make_data(rows=8, outputs=(3,), offset=0)
    logs = model.evaluate(x, y, batch_size=4, return_dict=True, verbose=0)
    assert logs["rows"] == one_shot(xm.r2_score, y, model(x), axis=1)


def test_each_row_is_scored_by_itself_with_any_metric():
    _, y, noise = make_data(outputs=(5,))
    y_pred = y + noise[:, None] * np.arange(5, dtype=np.float32)
    for function in (xm.r2_score, xm.median_absolute_error):
        metric = KerasMetric.from_config(KerasMetric(function, axis=1).get_config())
        for batch in uneven(y, y_pred):
            metric.update_state(*map(keras.ops.convert_to_tensor, batch))
        assert float(metric.result()) == one_shot(function, y, y_pred, axis=1)


def test_weights_of_batch_and_time_are_not_ambiguous():
    y = np.arange(27, dtype=np.float32).reshape(3, 3, 3)
    weights = np.tri(3, dtype=np.float32)
    metric = KerasMetric(xm.mean_absolute_error)
    metric.update_state(*map(keras.ops.convert_to_tensor, (y, 0 * y, weights)))
    assert float(metric.result()) == pytest.approx(y[weights > 0].mean())


def test_use_outside_a_model_with_and_without_state():
    _, y, noise = make_data()
    metric = KerasMetric(xm.r2_score)
    assert np.isnan(float(metric.result()))
    metric.build(y[:1])
    variables = metric.stateless_reset_state()
    for y_true, y_pred in uneven(y, y + noise):
        metric.update_state(y_true, y_pred)
        variables = metric.stateless_update_state(variables, y_true, y_pred)
    assert float(metric.result()) == one_shot(xm.r2_score, y, y + noise)
    metric.reset_state()
    assert np.isnan(float(metric.result()))
    assert float(metric.stateless_result(variables)) == one_shot(xm.r2_score, y, y + noise)


@only_on("torch")
def test_two_ranks_whose_variables_keras_adds_up(tmp_path):
    run_ranks("keras_ranks", tmp_path)


@only_on("tensorflow")
def test_two_replicas_whose_assignments_tensorflow_adds_up(tmp_path):
    run_ranks("keras_replicas", tmp_path, ranks=1)


@only_on("jax")
@pytest.mark.filterwarnings("ignore:jax.sharding.SingleDeviceSharding")  # which Keras uses
def test_batches_split_over_devices():
    x, y, _ = make_data(rows=104)
    assert len(keras.distribution.list_devices("cpu")) == 4
    with keras.distribution.DataParallel(devices=keras.distribution.list_devices("cpu")).scope():
        model = make_model(metrics=[KerasMetric(xm.r2_score)])
        logs = model.fit(x, y, validation_data=(x, y), **QUIET).history
        assert logs["val_r2_score"] == [one_shot(xm.r2_score, y, model.predict(x, **QUIET))]


def test_what_keras_cannot_do_is_refused_at_once(monkeypatch):
    with pytest.raises(ValueError, match="median_absolute_error needs all the samples"):
        KerasMetric(xm.median_absolute_error)
    with pytest.raises(TypeError, match="std is needed, but Keras has no way"):
        KerasMetric(xm.crps_gaussian)
    monkeypatch.setattr(keras.config, "backend", lambda: "openvino")
    with pytest.raises(RuntimeError, match="Set KERAS_BACKEND to"):
        KerasMetric(xm.r2_score)


def test_the_example():
    example = run_example("keras_fit")
    x, y = example["x"][400:], example["y"][400:]
    assert example["score"] == one_shot(xm.r2_score, y, example["model"](x))
    assert 2 < len(example["history"]["loss"]) < 50


@only_on("torch")
def test_the_variables_suit_a_device_without_float64(monkeypatch):
    import torch

    from xpmetrics._engines.torch import namespace

    def as_on_a_mac(device):
        return torch.float64 if device.type == "meta" else torch.float32

    monkeypatch.setattr(namespace, "widest_float_on", as_on_a_mac)
    metric = KerasMetric("r2_score")
    with keras.device("meta"):
        metric.build(torch.empty((8, 2), device="meta"))
    assert {variable.dtype for variable in metric.variables} == {"float32"}


def test_named_outputs_are_logged_saved_and_restored_by_path(tmp_path):
    x, y, _ = make_data(outputs=(2,), offset=0)

    def evaluated(rows):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="d")], name="m")
        model.compile("sgd", "mse", metrics=[KerasMetric("r2", output_names=["u", "v"])])
        return model, model.evaluate(x[:rows], y[:rows], return_dict=True, **QUIET)

    (model, logs), (other, _) = evaluated(len(x)), evaluated(9)
    expected = one_shot(xm.r2_score, y[:, 1], model.predict(x, **QUIET)[:, 1])
    assert logs["r2_v"] == expected
    other.set_state_tree({"metrics_variables": model.get_state_tree()["metrics_variables"]})
    assert float(other.get_metrics_result()["r2"]["r2_v"]) == expected
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate(x, y, return_dict=True, **QUIET)["r2_v"] == expected


def test_the_metrics_of_two_outputs_have_paths_of_their_own():
    x, y, _ = make_data(offset=0)
    inputs = keras.Input((3,))
    model = keras.Model(inputs, [keras.layers.Dense(1, name=name)(inputs) for name in "ab"])
    metrics = [[[KerasMetric("r2")] for _ in "ab"] for _ in range(2)]
    model.compile("sgd", ["mse", "mse"], metrics=metrics[0], weighted_metrics=metrics[1])
    model.evaluate(x, [y, y], **QUIET)
    paths = [variable.path for each in keras.tree.flatten(metrics) for variable in each.variables]
    assert len(set(paths)) == len(paths) == 8

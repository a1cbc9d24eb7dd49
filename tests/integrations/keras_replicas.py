"""Train a Keras model on two TensorFlow replicas. Devices must be set up before any is used."""

import sys
from pathlib import Path

import keras
import pytest

import xpmetrics as xm
from tests.integrations.keras_model import make_model
from tests.integrations.support import make_data, one_shot
from xpmetrics.integrations.keras import KerasMetric


def main(folder):
    import tensorflow as tf  # not above, since sessions without it also collect this module

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    x, y, _ = make_data()
    quiet = {"batch_size": 32, "verbose": 0}
    with strategy.scope():
        model = make_model(metrics=[KerasMetric("r2")])
        alone = KerasMetric("r2")
    history = model.fit(x, y, validation_data=(x, y), epochs=2, **quiet).history
    expected = one_shot(xm.r2_score, y, model(x))
    assert history["val_r2"][-1] == expected
    model.save(folder / "model.keras")
    assert keras.saving.load_model(folder / "model.keras").evaluate(x, y, **quiet)[1] == expected

    # In a loop of one's own, with a last batch that leaves one replica without rows.
    y_pred = model(x).numpy()[:, 0]
    batches = tf.data.Dataset.from_tensor_slices((y, y_pred)).batch(102)
    for wrap in (tf.function, lambda step: step):
        alone.reset_state()
        step = wrap(lambda batch: strategy.run(alone.update_state, batch))
        for batch in strategy.experimental_distribute_dataset(batches):
            step(batch)
        assert float(alone.result()) == expected

    built_outside = KerasMetric("r2")
    built_outside.build(y)
    with pytest.raises(RuntimeError, match=r"was built for 1 .* runs on 2"):
        strategy.run(built_outside.update_state, (y, y_pred))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

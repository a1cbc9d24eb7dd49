"""A small compiled Keras model."""

import keras

from tests.integrations.support import OFFSET


def make_model(outputs=1, offset=OFFSET, **metrics):
    keras.utils.set_random_seed(0)
    dense = keras.layers.Dense(outputs, bias_initializer=keras.initializers.Constant(offset))
    model = keras.Sequential([keras.Input((3,)), dense])
    model.compile(keras.optimizers.SGD(0.02), "mse", **metrics)
    return model

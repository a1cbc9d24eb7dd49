"""MLX and TensorFlow, which the `others` session installs and puts in place of the back ends."""

from contextlib import nullcontext
from unittest import mock

import mlx.core as mx
import numpy as np
import tensorflow as tf

from tests.support.backend import Backend
from xpmetrics._engines import mlx, tensorflow


class Mlx(Backend):
    """Without float64 it computes as on Apple's GPUs."""

    is_eager_on_cpu = False
    has_own_session = True

    def __init__(self, name, has_float64):
        super().__init__(name)
        self.has_float64 = has_float64

    def active(self):
        if self.has_float64:
            return nullcontext()
        return mock.patch.object(mlx, "_widest_float", return_value=mx.float32)

    def asarray(self, array):
        array = self.narrowed(np.array(array))
        return mx.array(array, mx.float64 if array.dtype == np.float64 else None)

    def to_numpy(self, result):
        assert isinstance(result, mx.array)
        return np.array(result)


class TensorFlow(Backend):
    has_own_session = True

    def active(self):
        """Let TensorFlow's own operations update and score streams, as they do in a graph."""
        return mock.patch.object(tensorflow.TENSORFLOW, "_suits_host", return_value=False)

    def asarray(self, array):
        return tf.constant(array)

    def to_numpy(self, result):
        return np.asarray(result.numpy())


OTHER_BACKENDS = [Mlx("mlx32", False), Mlx("mlx64", True), TensorFlow("tensorflow")]

"""What the tests need to know of a way to run a metric."""

from contextlib import nullcontext

import jax
import numpy as np
import pytest


class Backend:
    is_host = False
    has_float64 = True
    can_read = True
    is_eager_on_cpu = True
    has_own_session = False

    def __init__(self, name, is_secondary=False):
        self.name = name
        # Whether another back end runs most of the same code, so that this one is `thorough`.
        self.is_secondary = is_secondary

    def active(self):
        return nullcontext()

    def asarray(self, array):
        return array

    def to_numpy(self, result):
        return np.asarray(result)

    def call(self, function, *arrays, **keywords):
        return function(*arrays, **keywords)

    def raw(self, function, y_true, y_pred, **keywords):
        """Call with every NumPy argument moved to this back end."""
        keywords = {
            name: self.asarray(value) if isinstance(value, np.ndarray) else value
            for name, value in keywords.items()
        }
        y_true, y_pred = self.asarray(np.asarray(y_true)), self.asarray(np.asarray(y_pred))
        return self.call(function, y_true, y_pred, **keywords)

    def __call__(self, function, y_true, y_pred, **keywords):
        return jax.tree.map(self.to_numpy, self.raw(function, y_true, y_pred, **keywords))

    def explains(self, message):
        """Expect the warning about an invalid value, where reading it costs no wait."""
        return (
            pytest.warns(RuntimeWarning, match=message) if self.is_eager_on_cpu else nullcontext()
        )

    def narrowed(self, array):
        """Return the array as this back end would store it."""
        if self.has_float64 or array.dtype.itemsize < 8 or array.dtype.kind == "c":
            return array
        return array.astype(f"{array.dtype.kind}4")

"""XLA sorts slowly on the CPU, so eager calls that sort go through the host engine."""

from functools import cache
from typing import Any

import jax
import numpy as np

from xpmetrics._engines.host.engine import HostEngine
from xpmetrics._inputs.names import LOW
from xpmetrics._typing import Array, ArrayLike, Score


def on_host(arguments: dict[str, ArrayLike]) -> tuple[HostEngine, dict[str, ArrayLike]] | None:
    """Return an engine and NumPy views, unless JAX has to see the arithmetic."""
    own = {name: value for name, value in arguments.items() if isinstance(value, jax.Array)}
    for name, array in own.items():
        # The host engine takes no pairs of float32.
        if isinstance(array, jax.core.Tracer) or name.endswith(LOW):
            return None
        if not isinstance(array.device, jax.Device) or array.device.platform != "cpu":
            return None
    device, *others = {array.device for array in own.values() if array.committed} or [None]
    if others:
        return None
    views = {name: np.asarray(array) for name, array in own.items()}
    return _engine_on(device), arguments | views


class _JaxHostEngine(HostEngine):
    raises_for_invalid = False

    def __init__(self, device: Any) -> None:
        super().__init__("jax")
        self._device = device

    def deliver(self, score: Array, narrow: bool) -> Score:
        dtype = np.float32 if narrow else jax.dtypes.canonicalize_dtype(np.float64)
        return jax.device_put(np.array(score, dtype), self._device)


_engine_on = cache(_JaxHostEngine)

"""Eager calls on the CPU that sort, or are small, go through the host engine.

XLA sorts slowly there, and compiles for each shape and wakes a thread for each call.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from xpmetrics._definitions.definition import Definition
from xpmetrics._engines.host.engine import HostEngine
from xpmetrics._engines.jax.batch import known_size
from xpmetrics._inputs.names import LOW
from xpmetrics._typing import Array, ArrayLike, Score

_SMALL = 2**17


def on_host(
    arguments: dict[str, ArrayLike], definitions: Sequence[Definition]
) -> tuple[HostEngine, dict[str, ArrayLike]] | None:
    """Return the host engine and NumPy views, or None if JAX is faster or has to trace the call."""
    y_pred = arguments.get("y_pred")
    is_faster_on_host = isinstance(y_pred, jax.Array) and known_size(y_pred) <= _SMALL
    for definition in definitions:
        # A user's term may call JAX, or close over a traced value.
        if definition.is_fused or not definition.is_built_in:
            return None
        is_faster_on_host = is_faster_on_host or definition.needs_all_samples
    if not (is_faster_on_host and definitions):
        return None
    own = {name: value for name, value in arguments.items() if isinstance(value, jax.Array)}
    for name, array in own.items():
        # The host engine takes no pairs of float32.
        if isinstance(array, jax.core.Tracer) or name.endswith(LOW):
            return None
        if not isinstance(array.device, jax.Device) or array.device.platform != "cpu":
            return None
    sharding, *others = {array.sharding for array in own.values() if array.committed} or [None]
    if others:
        return None
    views = {name: np.asarray(array) for name, array in own.items()}
    return _engine_on(sharding), arguments | views


class _JaxHostEngine(HostEngine):
    raises_for_invalid = False

    def __init__(self, sharding: Any) -> None:
        super().__init__("jax")
        # A compiled identity takes a fraction of the time of `device_put`.
        self._put = jax.jit(jax.numpy.asarray, out_shardings=sharding)

    def deliver(self, score: Array, is_float32_or_less: bool) -> Score:
        dtype = np.float32 if is_float32_or_less else jax.dtypes.canonicalize_dtype(np.float64)
        with jax.transfer_guard_host_to_device("allow"):
            return self._put(np.array(score, dtype))


_engine_on = cache(_JaxHostEngine)

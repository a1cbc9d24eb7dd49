"""How statistics run on each kind of array. Engines hold no formula."""

import sys

import numpy as np

from xpmetrics._engines.generic import Engine
from xpmetrics._engines.host import HOST
from xpmetrics._typing import ArrayLike

__all__ = ["engine_for"]


def engine_for(arguments: dict[str, ArrayLike]) -> Engine:
    """Return the engine of the arguments' one library. Host data joins any."""
    engine: Engine = HOST
    owner = ""
    for name, value in arguments.items():
        if type(value) is np.ndarray or engine.owns(value):
            continue
        found = _engine_of(value)
        if found is HOST:
            continue
        if engine is not HOST:
            raise TypeError(
                f"{owner} is a {engine.library} array but {name} is a {found.library} array. "
                "Convert one of them, for example with `from_dlpack`."
            )
        engine, owner = found, name
    return engine


def _engine_of(value: ArrayLike) -> Engine:
    # A framework that nobody imported cannot have made the value.
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        from xpmetrics._engines.torch import TORCH

        return TORCH
    if "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array):
        from xpmetrics._engines.jax import JAX

        return JAX
    if isinstance(value, list | tuple | int | float | np.ndarray | np.generic):
        return HOST
    from array_api_compat import array_namespace, is_array_api_obj

    return Engine(array_namespace(value)) if is_array_api_obj(value) else HOST

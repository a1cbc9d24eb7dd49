"""How statistics run on each kind of array. Engines hold no formula."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from xpmetrics._engines.base import Engine
from xpmetrics._engines.generic import GenericEngine, namespace_of
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.kernels.engine import KernelEngine
from xpmetrics._typing import ArrayLike

__all__ = [
    "KERNEL_ENGINES",
    "are_float32_or_less",
    "as_host_data",
    "engine_for",
    "is_compiling",
    "no_autograph",
]

# An array with one of these attributes comes from a framework that may be tracking its gradient.
_SIGNS_OF_GRADIENTS = ("requires_grad", "stop_gradient", "attach_grad", "backward")


class _KernelEngines(dict[type, KernelEngine | None]):
    def __missing__(self, kind: type) -> KernelEngine | None:
        found = None
        if (torch := sys.modules.get("torch")) and kind in (torch.Tensor, torch.nn.Parameter):
            from xpmetrics._engines.torch.cpu import TENSOR_HOST

            found = TENSOR_HOST
        self[kind] = found
        return found


# For each type of array, the engine whose kernels can read it in place.
KERNEL_ENGINES = _KernelEngines({np.ndarray: HOST})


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


def no_autograph[Function: Callable[..., Any]](function: Function) -> Function:
    """Do what `tf.autograph.experimental.do_not_convert` does, without loading TensorFlow.

    AutoGraph would otherwise rewrite every function of this package that a call reaches.
    """
    vars(function)["autograph_info__"] = None
    return function


def are_float32_or_less(*values: ArrayLike) -> bool:
    """Tell whether these are all arrays of at most float32, as their scores then are."""
    for value in values:
        engine = engine_for({"value": value})
        is_array = engine.owns(value) or (not is_compiling() and type(value) is np.ndarray)
        if not (is_array and engine.is_float32_or_less(value)):
            return False
    return True


def as_host_data(name: str, value: ArrayLike) -> ArrayLike:
    """Copy another library's array to NumPy, and leave host data as it is."""
    engine = engine_for({name: value})
    if not engine.owns(value):
        return value
    value = engine.read({name: engine.detach(value)})[name]
    if engine.is_float32_or_less(value):  # NumPy has no bfloat16
        value = engine.xp.astype(value, engine.xp.float32, copy=False)
    return engine.to_host(value)


def is_compiling() -> bool:
    """Tell whether `torch.compile` is tracing the Python code. No cache may be used then."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def _engine_of(value: ArrayLike) -> Engine:
    # Only a framework that is already imported can have made the value. `import a.b` is used
    # because it is the fastest form of import to repeat.
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        import xpmetrics._engines.torch.engine

        return xpmetrics._engines.torch.engine.TORCH
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        import xpmetrics._engines.jax.engine

        return xpmetrics._engines.jax.engine.JAX
    if (dask := sys.modules.get("dask.array")) and isinstance(value, dask.Array):
        import xpmetrics._engines.dask

        return xpmetrics._engines.dask.DASK
    if (mlx := sys.modules.get("mlx.core")) and isinstance(value, mlx.array):
        import xpmetrics._engines.mlx

        return xpmetrics._engines.mlx.MLX
    if (tensorflow := sys.modules.get("tensorflow")) and tensorflow.is_tensor(value):
        import xpmetrics._engines.tensorflow

        return xpmetrics._engines.tensorflow.TENSORFLOW
    if isinstance(value, list | tuple | int | float) or (xp := namespace_of(value)) is None:
        _check_has_no_gradient(value)
        return HOST
    return GenericEngine(xp, xp.__name__.removeprefix("array_api_compat."))


def _check_has_no_gradient(value: ArrayLike) -> None:
    if any([hasattr(type(value), sign) for sign in _SIGNS_OF_GRADIENTS]):
        kind = type(value)
        raise TypeError(
            f"A {kind.__module__}.{kind.__name__} may carry a gradient, which reading it as host "
            "data would lose. If you need none, convert it with `numpy.asarray`."
        )

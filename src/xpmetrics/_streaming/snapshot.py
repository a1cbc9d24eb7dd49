"""A stream's state on the host, on its way to a file, a rank or another library."""

import numpy as np

from xpmetrics._engines import engine_for
from xpmetrics._engines.base import Engine
from xpmetrics._streaming.stream import State
from xpmetrics._typing import Array


def to_host(state: State) -> State:
    """Return a copy of the state in NumPy's float64."""
    engine = engine_for(state)
    return {name: np.array(engine.to_host(array), np.float64) for name, array in state.items()}


@np.errstate(all="ignore")
def from_host(state: State, engine: Engine, like: Array) -> State:
    """Move a state from `to_host` to the library and device of `like`."""
    if engine.widest_float(like) == engine.xp.float32:
        state = _as_float32(state)
    return {name: engine.keep(engine.from_host(array, like)) for name, array in state.items()}


def _as_float32(state: State) -> State:
    """Split each number into two float32. Overflow gives NaN, and underflow never gives 0."""
    narrowed = {}
    for name in [name.removesuffix(".high") for name in state if name.endswith(".high")]:
        high, low = state[f"{name}.high"], state[f"{name}.low"]
        total = high + low
        leading = total.astype(np.float32)
        rest = np.where(np.isfinite(total), (high - leading) + low, 0.0)
        smallest = np.finfo(np.float32).smallest_normal
        leading = np.where(
            (total != 0) & (abs(leading) < smallest), np.copysign(smallest, total), leading
        )
        leading = np.where(np.isinf(leading) & np.isfinite(total), np.nan, leading)
        narrowed[f"{name}.high"] = np.array(leading, np.float32)
        narrowed[f"{name}.low"] = np.array(rest, np.float32)
    return narrowed

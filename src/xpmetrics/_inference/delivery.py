"""Move scores to the host and results back."""

import numpy as np

from xpmetrics._engines import engine_for
from xpmetrics._engines.host.engine import HOST
from xpmetrics._typing import Array, ArrayLike, Score


def on_host(score: ArrayLike) -> Array:
    engine = engine_for({"score": score})
    if engine.owns(score):
        engine.check_readable([score], cannot_copy)
        score = engine.to_host(score)
    return np.asarray(score, np.float64)


def cannot_copy(situation: str) -> TypeError:
    return TypeError(
        f"This has to read the values, which is not possible {situation}. Call it on ordinary "
        "arrays, outside any transform."
    )


class ResultConverter:
    """Gives results the type, dtype and device of a score of the same data."""

    def __init__(self, like: Score) -> None:
        self.like = like

    def __call__(self, values: ArrayLike) -> Score:
        if type(self.like) is float:
            return float(values)
        engine = engine_for({"like": self.like})
        is_float32_or_less = hasattr(self.like, "dtype") and engine.is_float32_or_less(self.like)
        with np.errstate(over="ignore"):
            values = np.array(values, np.float32 if is_float32_or_less else np.float64)
        if engine is HOST:
            return values if values.ndim else float(values)
        return engine.keep(engine.from_host(values, self.like))

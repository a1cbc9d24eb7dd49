"""A namespace for NumPy scalars, on which NumPy's own functions take a microsecond each."""

from math import inf, nan
from typing import Any

import numpy as np

from xpmetrics._typing import Array


class _Scalars:
    inf = inf
    nan = nan

    @staticmethod
    def where(condition: Array, a: Array, b: Array) -> Array:
        # An array may turn up where one output is weighted or kept as shape (1,).
        if condition.ndim:
            return np.where(condition, a, b)
        chosen = a if condition else b
        return np.float64(chosen) if type(chosen) is float else chosen

    @staticmethod
    def isnan(x: Array) -> Array:
        return x != x

    @staticmethod
    def isfinite(x: Array) -> Array:
        return abs(x) < inf

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


SCALARS = _Scalars()

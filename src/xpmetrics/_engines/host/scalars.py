"""A namespace for summaries of one output, on which NumPy's own functions are slow."""

from math import inf, nan, prod
from typing import Any

import numpy as np

from xpmetrics._inputs.layout import Layout
from xpmetrics._typing import Array, Namespace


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

    @staticmethod
    def any(x: Array, **options: Any) -> Array:
        return np.any(x, **options) if x.ndim else x

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


SCALARS = _Scalars()


def namespace_for(layout: Layout) -> Namespace:
    """Return the namespace of a reader's summaries, which hold scalars if there is one cell."""
    return SCALARS if prod(layout.outputs) == 1 and not layout.groups else np

"""What every engine does with its arguments before any arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from xpmetrics._inputs.containers import read_host
from xpmetrics._inputs.labels import check_label_order
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import LOW, MASK, MISSING, MULTIOUTPUT, WEIGHT
from xpmetrics._job import Inputs, Job, plan
from xpmetrics._statistics.pairs import Number, Pair
from xpmetrics._statistics.screening import Samples
from xpmetrics._typing import Array, ArrayLike, Arrays, DType, Namespace

# For each definition of a job, the weights of its outputs if it has any.
OutputWeights: TypeAlias = Sequence[Array | None]
Runner: TypeAlias = Callable[[Arrays, OutputWeights], list[Any]]


class Engine(ABC):
    def __init__(self, xp: Namespace, remember: bool = False) -> None:
        self.xp = xp
        self.prepare = lru_cache(maxsize=1024)(self._prepare) if remember else self._prepare

    def _prepare(self, inputs: Inputs, *settings: Any) -> Runner:
        """Return the function that scores arrays like these. The arguments are those of `plan`."""
        dtypes = {key: dtype for key, dtype, _ in inputs if not key.startswith(MULTIOUTPUT)}
        return self.runner(plan(inputs, *settings), dtypes)

    @abstractmethod
    def runner(self, job: Job, dtypes: dict[str, DType]) -> Runner:
        """Return a function that gives the score of each of the job's definitions."""

    @abstractmethod
    def as_number(self, array: Array, dtype: DType) -> Number:
        """Convert a column to `dtype` without losing a digit."""

    def owns(self, value: ArrayLike) -> bool:
        """Tell this engine's arrays from host data."""
        return False

    def delegate(self, arguments: dict[str, ArrayLike]) -> tuple["Engine", dict[str, ArrayLike]]:
        """Return the engine that is best at these arguments, and them in its terms."""
        return self, arguments

    def read(self, arguments: dict[str, ArrayLike]) -> Arrays:
        """Read host data as NumPy, and leave the engine's own arrays as they are."""
        arrays = {}
        containers = 0
        for name, value in arguments.items():
            is_numpy = type(value) is np.ndarray
            if value.dtype.kind in "fiub" if is_numpy else self.owns(value):
                arrays[name] = value
            else:
                arrays.update(read_host(name, value))
                containers += not is_numpy
        if containers > 1:
            check_label_order(arguments)
        return arrays

    def align(self, layout: Layout, arrays: Arrays) -> Arrays:
        """Give every array the data's rank."""
        if not layout.reshapes:
            return arrays
        return arrays | {key: self.xp.reshape(arrays[key], to) for key, to in layout.reshapes}

    def load(self, arrays: Arrays, dtype: DType) -> Samples:
        """Sort aligned arrays by role and convert them to `dtype`."""
        xp = self.xp
        columns, weight, mask, missing = {}, None, None, []
        for key, array in arrays.items():
            if key == WEIGHT:
                weight = self.as_factor(array, dtype)
            elif key == MASK:
                mask = array if array.dtype == xp.bool else self.as_factor(array, dtype)
            elif key.endswith(MISSING):
                missing.append(array)
            elif key + LOW in arrays:
                columns[key] = Pair(array, arrays[key + LOW])
            elif not key.endswith(LOW):
                columns[key] = self.as_number(array, dtype)
        return Samples(columns, weight, mask, missing)

    def as_factor(self, array: Array, dtype: DType) -> Array:
        """Convert a weight or mask to `dtype`. Nothing is subtracted from it, so it may round."""
        return self.xp.astype(array, dtype, copy=False)

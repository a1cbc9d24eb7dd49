"""The engine for any library that follows the array API standard, and the base of the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj

from xpmetrics._engines.transfer import portable
from xpmetrics._faults import is_suspect, raise_first_fault
from xpmetrics._inputs.containers import not_real, read_host
from xpmetrics._inputs.labels import check_label_order
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import LOW, MASK, MISSING, WEIGHT
from xpmetrics._job import Job, finish
from xpmetrics._multioutput import check_weights
from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.pairs import Number, Pair, split_integers
from xpmetrics._statistics.screening import Samples, screen
from xpmetrics._statistics.summary import Summary, summarize
from xpmetrics._typing import Array, ArrayLike, Arrays, DType, Namespace

OutputWeights = Sequence[Array | None]


class Engine:
    """Runs a job on whole arrays, in the widest float that their device has."""

    batch_type = Batch

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp
        self.library = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]

    def read(self, arguments: dict[str, ArrayLike]) -> Arrays:
        """Check this library's arrays, and read the other arguments as NumPy."""
        arrays = {}
        first = ""
        containers = 0
        for name, value in arguments.items():
            if not self.owns(value):
                arrays.update(self.read_foreign(name, value))
                containers += type(value) is not np.ndarray
                continue
            self.check_real(name, value)
            arrays[name] = value
            if not first:
                first = name
            elif self.device(value) != self.device(arrays[first]):
                raise ValueError(
                    f"{first} is on device {self.device(arrays[first])} but {name} is on "
                    f"{self.device(value)}. Move one of them."
                )
        if containers > 1:
            check_label_order(arguments)
        return arrays

    def read_output_weights(self, weights: ArrayLike, arguments: dict[str, ArrayLike]) -> Array:
        array = self.read({**arguments, "multioutput": weights})["multioutput"]
        if not self.owns(array):
            array = array.astype(np.float64)
            check_weights(np, array)
            array /= array.max()
        return array

    def run(self, job: Job, arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
        """Return the score of each of the job's definitions."""
        like = next(array for array in arrays.values() if self.owns(array))
        dtype = self.widest_float(like)
        host_dtype = np.float32 if dtype == self.xp.float32 else np.float64
        arrays = self.adopt(arrays, like, host_dtype)
        output_weights = [
            w if w is None or self.owns(w) else self.from_host(w.astype(host_dtype), like)
            for w in output_weights
        ]
        scores, suspect = self.compute(job, arrays, output_weights, dtype)
        if job.nan_policy == "raise":
            self.check_readable([suspect, *arrays.values()])
            for weights in output_weights:
                if weights is not None:
                    check_weights(self.xp, self.xp.astype(weights, dtype))
            if bool(suspect):
                raise_first_fault(self.xp, job, self.load(self.align(job.layout, arrays), dtype))
        return scores

    def compute(
        self, job: Job, arrays: Arrays, output_weights: OutputWeights, dtype: DType
    ) -> tuple[list[Any], Array | None]:
        """Return the scores and, if the job asks, whether the data is suspect. Reads nothing."""
        xp = self.xp
        roomy = dtype != xp.float32 and all(
            [self.is_short_float(a) or a.dtype == xp.bool for k, a in arrays.items() if k != MASK]
        )
        summary = self.summarize(job, self.align(job.layout, arrays), dtype, roomy)
        narrow = all([self.is_short_float(arrays[name]) for name in ("y_true", "y_pred")])
        result_dtype = xp.float32 if narrow else dtype
        scores = finish(
            xp,
            job,
            summary,
            [None if weights is None else xp.astype(weights, dtype) for weights in output_weights],
            None if roomy else xp.finfo(dtype),
            lambda score: xp.astype(score, result_dtype, copy=False),
        )
        return scores, is_suspect(xp, job, summary) if job.nan_policy == "raise" else None

    def summarize(self, job: Job, arrays: Arrays, dtype: DType, roomy: bool) -> Summary:
        columns, weight = screen(self.xp, self.load(arrays, dtype), job.nan_policy == "omit")
        batch = self.batch_type(self.xp, columns, weight, job.layout, roomy)
        return summarize(job.statistics, batch)

    def align(self, layout: Layout, arrays: Arrays) -> Arrays:
        """Give every array the data's rank."""
        if not layout.reshapes:
            return arrays
        return arrays | {key: self.xp.reshape(arrays[key], to) for key, to in layout.reshapes}

    def load(self, arrays: Arrays, dtype: DType) -> Samples:
        """Convert the arrays to `dtype`, losing no digit of a column."""
        xp = self.xp
        columns, weight, mask, missing = {}, None, None, []
        for key, array in arrays.items():
            if key == WEIGHT:
                weight = xp.astype(array, dtype, copy=False)
            elif key == MASK:
                mask = array if array.dtype == xp.bool else xp.astype(array, dtype, copy=False)
            elif key.endswith(MISSING):
                missing.append(array)
            elif key + LOW in arrays:
                columns[key] = Pair(array, arrays[key + LOW])
            elif not key.endswith(LOW):
                columns[key] = self.as_number(array, dtype)
        return Samples(columns, weight, mask, missing)

    def as_number(self, array: Array, dtype: DType) -> Number:
        xp = self.xp
        if self.is_integer(array) and xp.iinfo(array.dtype).bits >= xp.finfo(dtype).bits:
            return split_integers(xp, array, dtype)
        return xp.astype(array, dtype, copy=False)

    def adopt(self, arrays: Arrays, like: Array, host_dtype: DType) -> Arrays:
        """Move host data to the library and device of `like`."""
        adopted = {}
        for key, array in arrays.items():
            if self.owns(array):
                adopted[key] = array
            elif not key.endswith(LOW):
                for part, values in portable(key, arrays, host_dtype).items():
                    adopted[part] = self.from_host(values, like)
        return adopted

    # What follows is all that differs between libraries, speed aside.

    def owns(self, value: ArrayLike) -> bool:
        return (
            bool(is_array_api_obj(value))
            and not isinstance(value, np.ndarray | np.generic)
            and array_namespace(value) is self.xp
        )

    def read_foreign(self, name: str, value: ArrayLike) -> Arrays:
        return read_host(name, value)

    def device(self, array: Array) -> object:
        return device(array)

    def from_host(self, array: Array, like: Array) -> Array:
        return self.xp.asarray(array, device=device(like))

    def widest_float(self, like: Array) -> DType:
        dtypes = self.xp.__array_namespace_info__().dtypes(device=device(like))
        return self.xp.float64 if "float64" in dtypes else self.xp.float32

    def check_real(self, name: str, array: Array) -> None:
        if not self.xp.isdtype(array.dtype, ("real floating", "integral", "bool")):
            raise not_real(name, f"values of dtype {array.dtype}")

    def check_readable(self, arrays: list[Array]) -> None:
        """Raise if the values of these arrays cannot be read."""

    def is_integer(self, array: Array) -> bool:
        return bool(self.xp.isdtype(array.dtype, "integral"))

    def is_short_float(self, array: Array) -> bool:
        """Tell float32 and half precision from float64, integers and booleans."""
        return array.dtype not in (self.xp.float64, self.xp.bool) and not self.is_integer(array)

"""The engine for any library that follows the array API standard."""

import operator
from functools import partial
from typing import Any

import array_api_compat
import numpy as np

from xpmetrics._definitions.averaging import check_weights
from xpmetrics._definitions.definition import Divide
from xpmetrics._definitions.faults import cannot_read, is_suspect, raise_first_fault
from xpmetrics._definitions.plan import (
    Inputs,
    Plan,
    convert_scores,
    finish,
    inputs_of,
    pooled_if_equivalent,
)
from xpmetrics._engines.base import Engine, Fields, OutputWeights, Runner
from xpmetrics._engines.host.floats import portable
from xpmetrics._inputs.containers import not_real
from xpmetrics._inputs.names import GROUPS, LOW, MASK, MISSING, MULTIOUTPUT
from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.grouped import GroupedBatch
from xpmetrics._statistics.pairs import Number, add_stacked, high, split_integers
from xpmetrics._statistics.screening import screen
from xpmetrics._statistics.segments import Segments
from xpmetrics._statistics.summary import (
    Statistic,
    Summary,
    fewest_members,
    merge,
    merge_batch,
    summarize,
)
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, DType, Namespace, Shape

_DLPACK_CPU = 1


def namespace_of(value: ArrayLike) -> Namespace | None:
    """Return the array API namespace of `value`, or None for host data."""
    if isinstance(value, np.ndarray | np.generic) or not array_api_compat.is_array_api_obj(value):
        return None
    return array_api_compat.array_namespace(value)


def cannot_keep(situation: str) -> TypeError:
    return TypeError(
        f"An Accumulator cannot be updated {situation}. Use MetricSet there, and return its state."
    )


class GenericEngine(Engine):
    """Works on whole arrays, in the widest float that their device has, and reads no value."""

    batch_type: type[Batch] = Batch
    segments_type = Segments
    divide: Divide = staticmethod(operator.truediv)

    def read(self, arguments: dict[str, ArrayLike], axis: Axis = "auto") -> Arrays:
        own = [(name, value) for name, value in arguments.items() if self.owns(value)]
        first, device = own[0][0], self.device(own[0][1])
        for name, array in own:
            self.check_real(name, array)
            if self.device(array) != device:
                raise ValueError(
                    f"{first} is on device {device} but {name} is on {self.device(array)}. "
                    "Move one of them."
                )
        return super().read(arguments, axis)

    def runner(self, plan: Plan, inputs: Inputs) -> Runner:
        return partial(self.run, plan)

    def run(self, plan: Plan, arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
        like = next(array for array in (*arrays.values(), *output_weights) if self.owns(array))
        dtype = self.widest_float(like)
        arrays = self.adopt(arrays, like, dtype)
        output_weights = self._adopt_weights(output_weights, like, dtype)
        scores, suspect = self.compute(plan, arrays, output_weights, dtype)
        if plan.nan_policy == "raise":
            self._raise_for_faults(plan, arrays, dtype, suspect)
            for weights in output_weights:
                if weights is not None:
                    check_weights(self.xp, self.xp.astype(weights, dtype))
        return scores

    def add_batch(
        self, plan: Plan, statistics: tuple[Statistic, ...], fields: Fields, arrays: Arrays
    ) -> Fields:
        like = fields[0]
        arrays = self.adopt(arrays, like, like.dtype)
        fields, suspect = self.compute_update(plan, arrays, fields, statistics)
        if plan.nan_policy == "raise":
            self._raise_for_faults(plan, arrays, like.dtype, suspect)
        return fields

    def scores(
        self, plan: Plan, summary: Summary, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        like = high(summary.size)
        output_weights = self._adopt_weights(output_weights, like, like.dtype)
        return self.finish(plan, summary, output_weights, is_float32_or_less, False)

    def merge(self, statistics: tuple[Statistic, ...], a: Summary, b: Summary) -> Summary:
        return merge(self.xp, statistics, a, b, add_stacked)

    # The next four take only this library's arrays, so that they can be compiled.

    def compute(
        self, plan: Plan, arrays: Arrays, output_weights: OutputWeights, dtype: DType
    ) -> tuple[list[Any], Array | None]:
        """Return the scores and, under nan_policy="raise", whether the data is suspect."""
        is_upcast_to_float64 = self._can_upcast_to_float64(arrays, dtype)
        plan = pooled_if_equivalent(plan, inputs_of(arrays)) if is_upcast_to_float64 else plan
        arrays = self.align(plan.layout, arrays)
        if plan.nan_policy != "raise" and all([weights is not None for weights in output_weights]):
            # An output of weight 0 in every metric is marked absent, to keep its NaN from
            # gradients.
            unused = self.xp.all(self.xp.stack([w == 0 for w in output_weights]), axis=0)
            arrays = {
                **arrays,
                MULTIOUTPUT + MISSING: self.xp.reshape(unused, plan.layout.per_output),
            }
        summary = self.summarize(plan, arrays, dtype, is_upcast_to_float64)
        scores = self.finish(
            plan, summary, output_weights, self.gives_float32(arrays), is_upcast_to_float64
        )
        return scores, self._suspicion(plan, summary)

    def compute_update(
        self, plan: Plan, arrays: Arrays, fields: Fields, statistics: tuple[Statistic, ...]
    ) -> tuple[Fields, Array | None]:
        dtype = fields[0].dtype
        is_upcast_to_float64 = self._can_upcast_to_float64(arrays, dtype)
        batch = self.summarize(plan, self.align(plan.layout, arrays), dtype, is_upcast_to_float64)
        fields = merge_batch(self.xp, statistics, fields, batch, self.merge)
        return fields, self._suspicion(plan, batch)

    def summarize_kept(self, plan: Plan, arrays: Arrays) -> Summary:
        dtype = self.widest_float(arrays["y_true"])
        return self.summarize(plan, arrays, dtype, self._can_upcast_to_float64(arrays, dtype))

    def finish(
        self,
        plan: Plan,
        summary: Summary,
        output_weights: OutputWeights,
        is_float32_or_less: bool,
        is_upcast_to_float64: bool,
    ) -> list[Any]:
        xp, dtype = self.xp, high(summary.size).dtype
        output_weights = [None if w is None else xp.astype(w, dtype) for w in output_weights]
        limits = None if is_upcast_to_float64 else xp.finfo(dtype)
        scores = finish(xp, plan, summary, output_weights, limits, self.divide)
        return convert_scores(scores, xp.astype, xp.float32) if is_float32_or_less else scores

    def summarize(
        self, plan: Plan, arrays: Arrays, dtype: DType, is_upcast_to_float64: bool
    ) -> Summary:
        samples = self.load(arrays, dtype)
        if plan.layout.groups:
            ordering = self.batch_type.ordering_type(self.xp, dtype, self.device(arrays["y_true"]))
            segments_of = partial(
                self.segments_type, ordering, is_upcast_to_float64=is_upcast_to_float64
            )
            settings = (plan.layout, plan.nan_policy, segments_of, ordering)
            return GroupedBatch.summary_of(plan.statistics, samples, *settings)
        columns, weight = screen(self.xp, samples, plan.nan_policy, fewest_members(plan.statistics))
        batch = self.batch_type(self.xp, columns, weight, plan.layout, is_upcast_to_float64)
        batch.has_rounded_weights = samples.has_rounded_weights
        return summarize(plan.statistics, batch)

    def as_number(self, array: Array, dtype: DType) -> Number:
        xp = self.xp
        if self.is_integer(array) and xp.iinfo(array.dtype).bits >= xp.finfo(dtype).bits:
            return split_integers(xp, array, dtype)
        return xp.astype(array, dtype, copy=False)

    def _can_upcast_to_float64(self, arrays: Arrays, dtype: DType) -> bool:
        return dtype != self.xp.float32 and all(
            [
                self.is_float32_or_less(a) or a.dtype == self.xp.bool
                for k, a in arrays.items()
                if k not in (MASK, GROUPS)
            ]
        )

    def _suspicion(self, plan: Plan, summary: Summary) -> Array | None:
        return is_suspect(self.xp, plan, summary) if plan.nan_policy == "raise" else None

    def _raise_for_faults(self, plan: Plan, arrays: Arrays, dtype: DType, suspect: Array) -> None:
        self.check_readable([suspect, *arrays.values()], cannot_read)
        if bool(suspect):
            samples = self.load(self.align(plan.layout, arrays), dtype)
            raise_first_fault(
                self.xp, plan.nan_policy, samples, plan.statistics, plan.layout.groups
            )

    def _in_numpy(self, dtype: DType) -> DType:
        return np.float32 if dtype == self.xp.float32 else np.float64

    def _adopt_weights(self, weights: OutputWeights, like: Array, dtype: DType) -> OutputWeights:
        host_dtype = self._in_numpy(dtype)
        return [
            w if w is None or self.owns(w) else self.constant_from_host(w.astype(host_dtype), like)
            for w in weights
        ]

    def adopt(self, arrays: Arrays, like: Array, dtype: DType) -> Arrays:
        host_dtype = self._in_numpy(dtype)
        adopted = {}
        for key, array in arrays.items():
            if self.owns(array):
                adopted[key] = array
            elif not key.endswith(LOW):
                for part, values in portable(key, arrays, host_dtype).items():
                    adopted[part] = self.constant_from_host(values, like)
        return adopted

    def is_float32_or_less(self, array: Array) -> bool:
        return array.dtype not in (self.xp.float64, self.xp.bool) and not self.is_integer(array)

    # An engine for one library overrides the following where the standard is slow or lacking.

    def owns(self, value: ArrayLike) -> bool:
        return namespace_of(value) is self.xp

    def device(self, array: Array) -> object:
        return array_api_compat.device(array)

    def from_host(self, array: Array, like: Array) -> Array:
        return self.xp.asarray(array, device=self.device(like))

    def constant_from_host(self, array: Array, like: Array) -> Array:
        """Like `from_host`, for an array that is only read and never reaches the caller."""
        return self.from_host(array, like)

    def to_host(self, array: Array) -> Array:
        return np.from_dlpack(array, device="cpu")

    def is_on_cpu(self, array: Array) -> bool:
        is_eager = hasattr(array, "__dlpack_device__") and not array_api_compat.is_lazy_array(array)
        return is_eager and array.__dlpack_device__()[0] == _DLPACK_CPU

    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        return self.xp.zeros(shape, dtype=dtype, device=self.device(like))

    def widest_float(self, like: Array) -> DType:
        dtypes = self.xp.__array_namespace_info__().dtypes(device=self.device(like), kind=None)
        return self.xp.float64 if "float64" in dtypes else self.xp.float32

    def is_integer(self, array: Array) -> bool:
        return bool(self.xp.isdtype(array.dtype, "integral"))

    def check_real(self, name: str, array: Array) -> None:
        if not self.xp.isdtype(array.dtype, ("real floating", "integral", "bool")):
            raise not_real(name, f"values of dtype {array.dtype}")

"""The engine for JAX: one compiled function for each configuration and shape."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from xpmetrics._engines import jax_cpu
from xpmetrics._engines.base import OutputWeights
from xpmetrics._engines.generic import GenericEngine
from xpmetrics._engines.jax_batch import JaxBatch
from xpmetrics._faults import cannot_read
from xpmetrics._inputs.containers import not_real
from xpmetrics._job import Job
from xpmetrics._statistics.summary import Summary
from xpmetrics._typing import Array, ArrayLike, Arrays, DType


class _JaxEngine(GenericEngine):
    batch_type = JaxBatch

    @partial(jax.jit, static_argnums=(0, 1, 4))
    def compute(
        self, job: Job, arrays: Arrays, output_weights: OutputWeights, dtype: DType
    ) -> tuple[list[Any], Array | None]:
        # XLA regroups sums around constants, which would undo the centring.
        return super().compute(job, jax.lax.optimization_barrier(arrays), output_weights, dtype)

    def summarize(self, job: Job, arrays: Arrays, dtype: DType, roomy: bool) -> Summary:
        whole = partial(super().summarize, dtype=dtype, roomy=roomy)
        if jax_cpu.applies(arrays):
            return jax_cpu.summarize_large(job, arrays, dtype, whole)
        return whole(job, arrays)

    def owns(self, value: ArrayLike) -> bool:
        return isinstance(value, jax.Array)

    def device(self, array: Array) -> object:
        # `jit` moves arrays that are free to move, and names both devices of those that are not.
        return None

    def from_host(self, array: Array, like: Array) -> Array:
        return array

    def widest_float(self, like: Array) -> DType:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    def check_real(self, name: str, array: Array) -> None:
        if array.dtype.kind == "c":
            raise not_real(name, f"complex numbers (dtype {array.dtype})")

    def check_readable(self, arrays: list[Array]) -> None:
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            raise cannot_read("under `jax.jit`, `grad` or `vmap`")


JAX = _JaxEngine(jnp)

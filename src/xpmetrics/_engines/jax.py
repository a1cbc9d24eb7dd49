"""The engine for JAX: one compiled function for each configuration and shape."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xpmetrics._engines import jax_cpu
from xpmetrics._engines.base import Engine, OutputWeights, Runner
from xpmetrics._engines.generic import GenericEngine
from xpmetrics._engines.jax_batch import JaxBatch, barrier
from xpmetrics._faults import cannot_read
from xpmetrics._inputs.containers import not_real
from xpmetrics._job import Job
from xpmetrics._multioutput import WEIGHTED
from xpmetrics._statistics.summary import Summary
from xpmetrics._typing import Array, ArrayLike, Arrays, DType


class _JaxEngine(GenericEngine):
    batch_type = JaxBatch

    def read(self, arguments: dict[str, ArrayLike]) -> Arrays:
        # `jit` moves arrays that are free to move, and names both devices of those that are not.
        return Engine.read(self, arguments)

    def runner(self, job: Job, dtypes: dict[str, DType]) -> Runner:
        for name, dtype in dtypes.items():
            if dtype.kind == "c":
                raise not_real(name, f"complex numbers (dtype {dtype})")
        general = super().runner(job, dtypes)
        if job.nan_policy == "raise" or WEIGHTED in job.averagings:
            return general

        @jax.jit
        def metrics(arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
            return general(arrays, output_weights)

        def run(arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
            # Host data is not left to `jit`, which would round it and wrap its integers.
            has_host_data = np.ndarray in map(type, arrays.values())
            return (general if has_host_data else metrics)(arrays, output_weights)

        return run

    @partial(jax.jit, static_argnums=(0, 1, 4))
    def compute(
        self, job: Job, arrays: Arrays, output_weights: OutputWeights, dtype: DType
    ) -> tuple[list[Any], Array | None]:
        # XLA regroups sums around constants, which would undo the centring.
        return super().compute(job, barrier(arrays), output_weights, dtype)

    def summarize(self, job: Job, arrays: Arrays, dtype: DType, roomy: bool) -> Summary:
        whole = partial(super().summarize, dtype=dtype, roomy=roomy)
        if jax_cpu.applies(arrays):
            return jax_cpu.summarize_large(job, arrays, dtype, whole)
        return whole(job, arrays)

    def owns(self, value: ArrayLike) -> bool:
        return isinstance(value, jax.Array)

    def from_host(self, array: Array, like: Array) -> Array:
        return array

    def widest_float(self, like: Array) -> DType:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    def check_readable(self, arrays: list[Array]) -> None:
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            raise cannot_read("under `jax.jit`, `grad` or `vmap`")


JAX = _JaxEngine(jnp, remember=True)

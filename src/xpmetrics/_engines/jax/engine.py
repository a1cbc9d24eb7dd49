"""The engine for JAX: one compiled function for each configuration and shape."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from xpmetrics._definitions.averaging import PARTIAL, PARTIAL_BY_VARIANCE, WEIGHTED
from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.plan import Inputs, Plan, inputs_of
from xpmetrics._engines.base import Engine, Fields, OutputWeights, Runner
from xpmetrics._engines.generic import GenericEngine, cannot_keep
from xpmetrics._engines.host.memory import has_kernels
from xpmetrics._engines.jax import cpu, gradients
from xpmetrics._engines.jax.batch import JaxBatch, barrier, is_sharded, is_split, known_size
from xpmetrics._engines.jax.host import on_host
from xpmetrics._engines.jax.segments import JaxSegments
from xpmetrics._engines.jax.shortcut import with_shortcut
from xpmetrics._inputs.containers import not_real
from xpmetrics._statistics.summary import Statistic, Summary, merge
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, DType, Shape

# Inside a jitted function a kernel has one thread, whereas XLA spreads large arrays over all cores.
_MOST_FOR_A_KERNEL = 2**20


class _JaxEngine(GenericEngine):
    batch_type = JaxBatch
    segments_type = JaxSegments
    jit = staticmethod(partial(jax.jit, static_argnums=0))
    divide = staticmethod(gradients.divide)

    def delegate(
        self, arguments: dict[str, ArrayLike], definitions: Sequence[Definition] = ()
    ) -> tuple[Engine, dict[str, ArrayLike]]:
        return on_host(arguments, definitions) or (self, arguments)

    def read(self, arguments: dict[str, ArrayLike], axis: Axis = "auto") -> Arrays:
        # Devices are not checked here: `jit` moves uncommitted arrays, and reports any other
        # mismatch.
        for name, value in arguments.items():
            if self.owns(value) and value.dtype.kind == "c":
                raise not_real(name, f"complex numbers (dtype {value.dtype})")
        return Engine.read(self, arguments, axis)

    def runner(self, plan: Plan, inputs: Inputs) -> Runner:
        general = super().runner(plan, inputs)
        if plan.nan_policy == "raise" or WEIGHTED in plan.averagings:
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
        self, plan: Plan, arrays: Arrays, output_weights: OutputWeights, dtype: DType
    ) -> tuple[list[Any], Array | None]:
        whole = super().compute

        def plain(arrays: Arrays) -> tuple[list[Any], Array | None]:
            # XLA regroups sums around constants, which would undo the centring.
            return whole(plan, barrier(arrays), output_weights, dtype)

        are_final = not {WEIGHTED, PARTIAL, PARTIAL_BY_VARIANCE} & set(plan.averagings)
        if not (are_final and self._suits_kernel(plan, arrays)):
            return plain(arrays)
        from xpmetrics._engines.jax.kernels import scoring

        fast = partial(scoring, plan, inputs_of(arrays), dtype)
        return with_shortcut(lambda arrays: plain(arrays)[0], fast, arrays), None

    @partial(jax.jit, static_argnums=(0, 1, 4))
    def compute_update(
        self, plan: Plan, arrays: Arrays, fields: Fields, statistics: tuple[Statistic, ...]
    ) -> tuple[Fields, Array | None]:
        whole = super().compute_update

        def plain(arrays: Arrays, fields: Fields) -> tuple[Fields, Array | None]:
            return whole(plan, barrier(arrays), fields, statistics)

        if plan.statistics != statistics or not self._suits_kernel(plan, arrays, *fields):
            return plain(arrays, fields)
        from xpmetrics._engines.jax.kernels import updating

        fast = partial(updating, plan, inputs_of(arrays))
        return with_shortcut(lambda *both: plain(*both)[0], fast, arrays, fields), None

    def _suits_kernel(self, plan: Plan, arrays: Arrays, *fields: Array) -> bool:
        return (
            plan.is_compiled
            and plan.nan_policy != "raise"
            # A user's term may close over a traced value.
            and plan.is_built_in
            and known_size(arrays["y_pred"]) <= _MOST_FOR_A_KERNEL
            and jax.default_backend() == "cpu"
            and not any(map(is_sharded, [*arrays.values(), *fields]))
            and has_kernels()
        )

    @partial(jax.jit, static_argnums=(0, 1))
    def summarize_kept(self, plan: Plan, arrays: Arrays) -> Summary:
        return super().summarize_kept(plan, arrays)

    @partial(jax.jit, static_argnums=(0, 1))
    def merge(self, statistics: tuple[Statistic, ...], a: Summary, b: Summary) -> Summary:
        a, b = barrier((a, b))
        return merge(self.xp, statistics, a, b)

    @partial(jax.jit, static_argnums=(0, 1, 4, 5))
    def finish(
        self,
        plan: Plan,
        summary: Summary,
        output_weights: OutputWeights,
        is_float32_or_less: bool,
        is_upcast_to_float64: bool,
    ) -> list[Any]:
        return super().finish(
            plan, summary, output_weights, is_float32_or_less, is_upcast_to_float64
        )

    def all_gather(self, array: Array, axis_name: Any, process_group: Any) -> Array:
        if axis_name is None or process_group is not None:
            raise TypeError("With JAX, all_reduce takes axis_name: the mapped axis to reduce over.")
        # Unlike `all_gather`, `psum` tells `shard_map` that every device has the same result.
        own = jnp.arange(jax.lax.axis_size(axis_name)) == jax.lax.axis_index(axis_name)
        return jax.lax.psum(jnp.where(own.reshape(-1, *[1] * array.ndim), array, 0), axis_name)

    def summarize(
        self, plan: Plan, arrays: Arrays, dtype: DType, is_upcast_to_float64: bool
    ) -> Summary:
        whole = partial(super().summarize, dtype=dtype, is_upcast_to_float64=is_upcast_to_float64)
        split = [jax.typeof(array).sharding for array in arrays.values() if is_split(array)]
        axes = {i for sharding in split for i, name in enumerate(sharding.spec) if name}
        if axes and (plan.layout.groups or not axes <= set(plan.layout.axes)):
            # On an explicit mesh, each scatter, gather and count would need to be told its layout.
            with jax.sharding.use_abstract_mesh(split[0].mesh):
                automatic = jax.sharding.auto_axes(partial(whole, plan), out_sharding=jax.P())
                return cast("Summary", automatic(arrays))
        if cpu.applies(plan, arrays):
            return cpu.summarize_large(plan, arrays, dtype, whole)
        return whole(plan, arrays)

    def owns(self, value: ArrayLike) -> bool:
        return isinstance(value, jax.Array)

    def device(self, array: Array) -> object:
        return None

    def on_one_device(self, a: Array, b: Array) -> bool:
        return bool(a.devices() == b.devices())

    def from_host(self, array: Array, like: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def keep(self, array: Array) -> Array:
        return array if isinstance(array, jax.Array) else jnp.asarray(array)

    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        # Uncommitted zeros can follow the batches to any device or mesh. Inside `shard_map` they
        # must vary over the same mesh axes as the batch, to be the carry of a `scan`.
        zeros = jnp.zeros(shape, dtype)
        varying = tuple(jax.typeof(like).manual_axis_type.varying)
        return jax.lax.pcast(zeros, varying, to="varying") if varying else zeros

    def widest_float(self, like: Array) -> DType:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    def is_on_cpu(self, array: Array) -> bool:
        return (
            not isinstance(array, jax.core.Tracer)
            and array.is_fully_addressable
            and next(iter(array.devices())).platform == "cpu"
        )

    def check_keepable(self, arrays: Iterable[Array]) -> None:
        self.check_readable(list(arrays), cannot_keep)

    def check_readable(self, arrays: list[Array], refusal: Callable[[str], Exception]) -> None:
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            raise refusal("under `jax.jit`, `grad` or `vmap`")


JAX = _JaxEngine(gradients.NAMESPACE, "jax", caches_plans=True)

"""Call the CPU kernels from inside a jitted function, where XLA would need a loop for each sum."""

from collections.abc import Callable
from ctypes import c_void_p
from hashlib import sha256
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xpmetrics._compiler.cpu.kernels import Launch
from xpmetrics._compiler.cpu.scores import ScoreKernel
from xpmetrics._compiler.cpu.xla import handler_for
from xpmetrics._compiler.graph import LOGARITHMIC, Program
from xpmetrics._compiler.programs import trace_merge, trace_summarize
from xpmetrics._definitions.plan import Inputs, Plan
from xpmetrics._engines.base import Fields
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.host.floats import as_scored
from xpmetrics._engines.host.states import score_kernel
from xpmetrics._engines.kernels.outlines import Outline, aligned
from xpmetrics._engines.kernels.scorers import scorer_for
from xpmetrics._statistics.pairs import Pair, rounded, split_floats
from xpmetrics._typing import Array, Arrays, DType

# XLA takes logarithms in float32, which for more values than this outweighs its further loops.
_MOST_LOGARITHMS = 2**14
# XLA holds only addresses, so what they point to must be kept. None if XLA refused the handler.
_REGISTERED: dict[str, Launch | None] = {}


def scoring(plan: Plan, inputs: Inputs, widest: DType) -> Callable[[Arrays], list[Any]] | None:
    """Return a function from the arrays to the scores, or None if no kernel applies."""
    plan, is_float32_or_less = as_scored(plan, inputs)
    dtype = np.dtype(np.float32 if is_float32_or_less else widest)
    if (scorer := scorer_for(plan)) is None:
        return None
    kernel = score_kernel(scorer, dtype == np.float32)
    formulas = (_spelled_out(scorer.program.program), scorer.program[1:], dtype)
    if (name := _target(plan, inputs, kernel, formulas)) is None:
        return None
    call = jax.ffi.ffi_call(name, jax.ShapeDtypeStruct([sum(scorer.sizes)], dtype))

    def scores(arrays: Arrays) -> list[Any]:
        results = call(*[arrays[key] for key, *_ in inputs])
        return scorer.arranged(scorer.split(results), jnp.stack)

    return scores


def updating(plan: Plan, inputs: Inputs) -> Callable[[Arrays, Fields], Fields] | None:
    """Return a function from a batch and fields to the next fields, or None."""
    if plan.layout.groups or (name := _target(plan, inputs, None, None)) is None:
        return None

    def updated(arrays: Arrays, fields: Fields) -> Fields:
        state = jnp.stack(fields, axis=-1).astype(np.float64)
        state = jax.ffi.ffi_call(name, state)(*[arrays[key] for key, *_ in inputs], state)
        if fields[0].dtype == np.float32:
            state = _in_float32(state)
        return list(jnp.unstack(state, axis=-1))

    return updated


def _in_float32(state: Array) -> Array:
    """Round each pair of fields to float32, and mark what leaves its range as a `Batch` does."""
    total = rounded(Pair(*jnp.unstack(state.reshape(-1, 2), axis=-1)))
    high, low = split_floats(jnp, total, np.float32)
    mark = (jnp.sign(total) * np.finfo(np.float32).smallest_normal).astype(np.float32)
    high = jnp.where(high == 0, mark, high)
    high = jnp.where(jnp.isinf(high) & jnp.isfinite(total), jnp.nan, high)
    return jnp.stack([high, low], axis=-1).reshape(state.shape)


def _target(plan: Plan, inputs: Inputs, scorer: ScoreKernel | None, formulas: Any) -> str | None:
    """Register a handler with XLA and return its name, or None if no kernel suits the arrays."""
    layout = plan.layout
    outlines = {
        key: Outline.in_elements(shape, [prod(shape[i + 1 :]) for i in range(len(shape))], dtype)
        for key, dtype, shape in inputs
    }
    reader = HOST.kernel_reader(plan, inputs)
    if reader is None or (strides := reader.strides_of(aligned(layout, outlines))) is None:
        return None
    summing = trace_summarize(reader.form)
    has_logarithms = any([node.operation in LOGARITHMIC for node in summing.graph.nodes])
    if has_logarithms and prod(layout.shape) > _MOST_LOGARITHMS:
        return None
    # A name that follows from the work alone lets JAX's compilation cache serve later processes.
    programs = map(_spelled_out, (summing, trace_merge(plan.statistics)))
    work = (*programs, formulas, inputs, strides, layout.shape, layout.axes, layout.groups)
    name = f"xpmetrics_{sha256(repr(work).encode()).hexdigest()[:32]}"
    if name not in _REGISTERED:
        launch = reader.launch_for(strides, scorer)
        handler = handler_for(launch, reader.samples, is_update=scorer is None)
        try:
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(c_void_p(handler.address)))
        except jax.errors.JaxRuntimeError:  # a later XLA no longer takes this version of handler
            _REGISTERED[name] = None
        else:
            _REGISTERED[name] = launch
    return name if _REGISTERED[name] else None


def _spelled_out(program: Program) -> tuple[Any, ...]:
    return program.graph.nodes, program.results

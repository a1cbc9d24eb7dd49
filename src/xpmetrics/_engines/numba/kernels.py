"""Have Numba compile the loops, once for each form of call."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xpmetrics._engines.numba.loops import Loops, Plan, emit_merge
from xpmetrics._engines.numba.programs import Form, trace_merge, trace_summarize
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array

# Samples of one output in a block. Those of several outputs share the cache.
_LONGEST_STEP, _SHORTEST_STEP, _CACHED_ELEMENTS = 2**13, 2**8, 2**15
_GROUPED_STEP = 2**16
# Merging costs as much for each cell as summarising does for this many samples.
_SAMPLES_PER_CELL = 32


class Kernel:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._summarize = _compiled_loops(plan, _compiled_merge(plan.form.statistics).address)

    def add(self, tables: tuple[Array, ...], state: Array) -> None:
        """Merge the samples into the state, in place. See `Loops` for their axes."""
        first, cells = tables[0], len(state)
        if self.plan.is_grouped:
            step = max(_GROUPED_STEP, _SAMPLES_PER_CELL * cells)
        elif first.strides[0] == first.itemsize:
            step = _LONGEST_STEP
        else:
            step = min(max(_CACHED_ELEMENTS // first.shape[1], _SHORTEST_STEP), _LONGEST_STEP)
        step = min(step, len(first))
        self._summarize(tables, state, np.empty(self.plan.scratch_size(step, cells)), step)


@cache
def plan_for(form: Form) -> Plan | None:
    try:
        return Plan(form, trace_summarize(form))
    except Exception as error:  # from a user's term. A true fault comes up again unfused.
        warnings.warn(f"A metric runs unfused, as its term cannot be traced: {error}", stacklevel=1)
        return None


# Numba never frees compiled code, so forgetting a kernel would gain nothing.
@cache
def kernel_for(form: Form) -> Kernel:
    return Kernel(Plan(form, trace_summarize(form)))


def merge_states(statistics: tuple[Statistic, ...], state: Array, other: Array) -> None:
    """Merge one contiguous state into another, in place."""
    cells = state.size // state.shape[-1]
    _compiled_merge(statistics).ctypes(state.ctypes.data, other.ctypes.data, cells)


@cache
def _compiled_merge(statistics: tuple[Statistic, ...]) -> Any:
    program = trace_merge(statistics)
    signature = types.void(types.voidptr, types.voidptr, types.int64)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        emit_merge(builder, program, *arguments)

    body = intrinsic(lambda _, state, other, cells: (signature, emit))
    return numba.cfunc(signature)(lambda state, other, cells: body(state, other, cells))


def _compiled_loops(plan: Plan, merge: int) -> Callable[..., None]:
    tables = [
        types.Array(numba.from_dtype(given.dtype), 3, "A", readonly=True, aligned=False)
        for given in plan.form.inputs
    ]
    others = (types.float64[:, :, :], types.float64[::1])
    signature = types.void(types.Tuple(tables), *others, types.int64)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        values = [*cgutils.unpack_tuple(builder, arguments[0]), *arguments[1:3]]
        *arrays, state, scratch = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip([*tables, *others], values, strict=True)
        ]
        Loops(builder, plan, arrays, state, scratch, merge).emit(arguments[3])

    body = intrinsic(lambda _, tables, state, scratch, step: (signature, emit))
    compile_ = numba.njit(signature, nogil=True, no_cfunc_wrapper=True)
    compiled: Callable[..., None] = compile_(
        lambda tables, state, scratch, step: body(tables, state, scratch, step)
    )
    return compiled

"""Decide whether a kernel can take a call, and describe that kernel's inputs."""

import warnings
from collections.abc import Container
from functools import lru_cache

import numpy as np

from xpmetrics._compiler.programs import Form, Input, is_bfloat16, trace_summarize
from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.plan import Plan
from xpmetrics._inputs.names import GROUPS, MASK, WEIGHT
from xpmetrics._typing import DType

_NATIVE = {np.dtype(code) for code in "?bBhHiIefd"}
# Weights, masks and codes may also be 64-bit integers. As columns, those could need two floats.
_NATIVE_FACTORS = {*_NATIVE, np.dtype(np.int64), np.dtype(np.uint64)}
# A kernel unrolls the arithmetic of each member, so larger ones would take too long to compile.
_MAX_MEMBERS, _MAX_OPERATIONS = 128, 4000


def is_native(key: str, dtype: DType) -> bool:
    """Tell whether a kernel reads such an argument as it is."""
    if key == GROUPS:
        return dtype.kind != "f" and dtype in _NATIVE_FACTORS
    return is_bfloat16(dtype) or dtype in (_NATIVE_FACTORS if key in (WEIGHT, MASK) else _NATIVE)


def form_of(
    plan: Plan, dtypes: dict[str, DType], is_upcast_to_float64: bool, shared: Container[str] = ()
) -> Form:
    inputs = [
        Input(key, dtype, plan.layout.members if key.startswith("y_pred") else 0, key in shared)
        for key, dtype in dtypes.items()
    ]
    # "raise" needs no kernel of its own, because its check is already one of the statistics.
    nan_policy = "propagate" if plan.nan_policy == "raise" else plan.nan_policy
    return Form(plan.statistics, tuple(inputs), nan_policy, is_upcast_to_float64)


def can_compile(plan: Plan, form: Form) -> bool:
    return plan.layout.members <= _MAX_MEMBERS and _can_trace(form, plan.definitions)


@lru_cache(maxsize=1024)
def _can_trace(form: Form, definitions: tuple[Definition, ...]) -> bool:
    try:
        program = trace_summarize(form)
    except (
        Exception
    ) as error:  # a real bug in a user's term is raised again by the uncompiled route
        if not (names := [each.name for each in definitions if not each.is_built_in]):
            raise
        message = f"{' or '.join(names)} runs unfused, as its term cannot be traced: {error}"
        warnings.warn(message, stacklevel=1)
        return False
    return program.count_operations_on_samples() <= _MAX_OPERATIONS

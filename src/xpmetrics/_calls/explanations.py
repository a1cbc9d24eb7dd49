"""Find the invalid value behind a NaN score, if that needs no wait for an accelerator."""

from collections.abc import Iterable, Sequence
from math import isnan
from typing import Any

import numpy as np

from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.faults import Fault, explain_invalid_weights, warn_of_nan
from xpmetrics._definitions.plan import Plan, first_field
from xpmetrics._engines import as_host_data
from xpmetrics._engines.base import Engine, OutputWeights
from xpmetrics._engines.host.engine import HOST
from xpmetrics._inputs.names import GROUPS, MASK, MULTIOUTPUT, WEIGHT
from xpmetrics._typing import Arrays


def may_be_invalid(arrays: Arrays, definitions: Sequence[Definition]) -> bool:
    """Tell whether a call has anything that could hold an invalid value."""
    for definition in definitions:
        if definition.has_domains:
            return True
    return WEIGHT in arrays or MASK in arrays or GROUPS in arrays


def has_nan_on_cpu(engine: Engine, scores: Iterable[Any]) -> bool:
    """Tell whether the scores are on the CPU and one of them is NaN."""
    for score in map(first_field, scores):
        if not engine.is_on_cpu(score):
            return False
        values = engine.to_host(score)
        if np.isnan(values).any() if values.ndim else isnan(values):
            return True
    return False


def explain_nan(plan: Plan, arrays: Arrays, output_weights: OutputWeights) -> None:
    """Warn of an invalid value, if there is one. NaN in the data needs no explanation."""
    if fault := find_fault(plan, arrays):
        warn_of_nan(fault.describe())
    for weights in output_weights:
        explain_invalid_weights(as_host_data(MULTIOUTPUT, weights))


def find_fault(plan: Plan, arrays: Arrays) -> Fault | None:
    """Search arrays of any library that lie on the CPU."""
    on_host = {key: as_host_data(key, array) for key, array in arrays.items()}
    return HOST.find_fault(plan, HOST.align(plan.layout, on_host))

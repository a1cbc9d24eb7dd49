"""The steps of a checked call that Triton kernels can take over from PyTorch's operations.

They serve what is not prepared as a whole: host data beside tensors, output weights, streams of
several parts, and resamples. Each returns None if it leaves the step to PyTorch.
"""

from collections.abc import Iterable
from math import prod
from typing import Any

import torch

from xpmetrics._definitions.averaging import PARTIAL, PARTIAL_BY_VARIANCE
from xpmetrics._definitions.plan import Plan, inputs_of
from xpmetrics._engines.base import Fields, OutputWeights
from xpmetrics._engines.host.floats import as_scored
from xpmetrics._engines.kernels.engine import Delivery, state_shape
from xpmetrics._engines.torch.cuda import CudaKernels, card_of, fields_of, given
from xpmetrics._typing import Array, Arrays


def scores(plan: Plan, arrays: Arrays, output_weights: OutputWeights) -> list[Any] | None:
    weights = _flat(output_weights)
    card = _card_for([*arrays.values(), *weights])
    if not (card and plan.is_compiled and (outlines := card.outlines(arrays))):
        return None
    plan, is_short = as_scored(plan, inputs_of(outlines))
    # The sums of a partial average keep all their digits.
    is_short = is_short and not {PARTIAL, PARTIAL_BY_VARIANCE} & set(plan.averagings)
    if (delivery := card.delivery(plan, is_short)) is None:
        return None
    results = delivery.allocate()
    has_run = _run(card, plan, arrays, 0, 0, delivery, results.data_ptr(), given(weights))
    return delivery.scores(results) if has_run else None


def merged(plan: Plan, arrays: Arrays, fields: Fields | None) -> Fields | None:
    """Return the fields of the arrays' summary, merged with any that are given."""
    if (card := _card_for(arrays.values())) is None:
        return None
    if fields is None:
        (state, after), before = card.new_state(state_shape(plan)), 0
    elif packed := card.packed(fields, plan.layout):
        state, after = packed
        before = after
    else:
        return None
    outputs = plan.layout.outputs if fields is None else tuple(fields[0].shape)
    return fields_of(state, outputs) if _run(card, plan, arrays, before, after) else None


def scores_of_fields(
    plan: Plan, fields: Fields, output_weights: OutputWeights, is_float32_or_less: bool
) -> list[Any] | None:
    weights = _flat(output_weights)
    card = _card_for([*fields, *weights])
    if not (card and (delivery := card.delivery(plan, is_float32_or_less))):
        return None
    packed = card.packed(fields, plan.layout)
    if packed is None or packed[0].numel() != prod(state_shape(plan)):
        return None
    results = delivery.allocate()
    failure = delivery.kernel.call(packed[1], given(weights), results.data_ptr())
    return None if failure else delivery.scores(results)


def _card_for(tensors: Iterable[Array]) -> CudaKernels | None:
    tensors = list(tensors)
    if torch.is_grad_enabled() and any([tensor.requires_grad for tensor in tensors]):
        return None
    card = card_of(tensors[0])
    is_readable = card and card.is_eager() and card.outlines(dict(enumerate(tensors)))  # type: ignore[arg-type]
    return card if is_readable else None


def _flat(output_weights: OutputWeights) -> list[Array]:
    return [each.double().reshape(-1) for each in output_weights if each is not None]


def _run(
    card: CudaKernels,
    plan: Plan,
    arrays: Arrays,
    before: int,
    after: int,
    delivery: Delivery | None = None,
    results: int = 0,
    weights: Iterable[int] = (),
) -> bool:
    outlines = card.outlines(arrays)
    if outlines is None or (launch := card.launch_for(plan, outlines, delivery)) is None:
        return False
    samples = prod([plan.layout.shape[i] for i in plan.layout.axes])
    addresses = [tensor.data_ptr() for tensor in arrays.values()]
    return launch.call(samples, before, after, results, *addresses, given=tuple(weights)) == 0

"""Compile a step of the PyTorch engine, once for all numbers of samples."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import torch

from xpmetrics._definitions.plan import Plan
from xpmetrics._typing import Array, Arrays

# The compiler decides how to share out a sum from the first length that it sees. A plan for
# many samples costs a few little, but one for a few would leave many to a single core.
_PLANNED_LENGTH = 2**24


class Compiled:
    """Calls `step(plan, arrays, *others)`, with aligned arrays."""

    def __init__(self, step: Callable[..., Any], plan: Plan) -> None:
        def at_any_length(arrays: Arrays, *others: Any) -> Any:
            layout = plan.layout._replace(shape=arrays["y_true"].shape)
            return step(plan._replace(layout=layout), arrays, *others)

        # The compiler allows each code object only a few variants.
        code, closure = at_any_length.__code__.replace(), at_any_length.__closure__
        self._function = torch.compile(FunctionType(code, globals(), closure=closure))
        self._axes = plan.layout.axes

    def __call__(self, arrays: Arrays, *others: Any) -> Any:
        arrays = {key: _plain(array) for key, array in arrays.items()}
        longest = max(self._axes, key=arrays["y_true"].shape.__getitem__)
        for array in arrays.values():
            for axis in self._axes:
                if array.shape[axis] > 1:
                    hint = _PLANNED_LENGTH if axis == longest else None
                    torch._dynamo.mark_dynamic(array, axis, hint_override=hint)
        return self._function(arrays, *others)


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, array: Array) -> Array:
        return array.detach()

    @staticmethod
    def backward(context: Any, gradient: Array) -> Array:
        return gradient


def _plain(array: Array) -> Array:
    """Return a new tensor to bear the marks: no view, whose base the compiler would study."""
    array = array.contiguous()
    return _Alias.apply(array) if array.requires_grad else array.detach()  # type: ignore[no-untyped-call]


def compiled(step: Callable[..., Any], plan: Plan, arrays: Arrays) -> Compiled:
    shape = (1,) * len(plan.layout.shape)
    layout = plan.layout._replace(shape=shape, reshapes=(), leading=(), ambiguous=())
    kinds = [
        (key, array.dtype, array.device, array.requires_grad, *[n == 1 for n in array.shape])
        for key, array in arrays.items()
    ]
    return _compiled(step, plan._replace(layout=layout), torch.is_grad_enabled(), *kinds)


@cache
def _compiled(step: Callable[..., Any], plan: Plan, *kinds: Any) -> Compiled:
    return Compiled(step, plan)

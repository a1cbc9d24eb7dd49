"""The interface of an engine whose arrays kernels can read in place."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, Protocol

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.base import Fields
from xpmetrics._engines.kernels.outlines import Outline, Outlines
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.summary import field_names
from xpmetrics._typing import Array, Arrays, Shape


def kernel_switch() -> str:
    """Read XPMETRICS_KERNELS: "0" turns kernels off, and "triton" sends CPU tensors to Triton."""
    return os.environ.get("XPMETRICS_KERNELS", "")


def cannot_capture() -> RuntimeError:
    return RuntimeError(
        "This update of an Accumulator cannot be captured in a CUDA graph. Update it with a "
        "similar batch before the capture, and then `reset` it. If you have, no single Triton "
        "kernel does the update, as with medians, groups, host data or a window: capture the "
        "update of a MetricSet instead."
    )


def state_shape(plan: Plan) -> Shape:
    """A state holds (groups, outputs, fields) floats. One more group takes the invalid codes."""
    return plan.layout.groups + 1, prod(plan.layout.outputs), len(field_names(plan.statistics))


class Launch(Protocol):
    """A kernel with its settings.

    `call(samples, before, after, results, *inputs)` merges the samples with the state `before`,
    and writes the state `after` and its scores. All but the first are addresses, and those of the
    states and results may be 0 for none. It returns how many sums suggest an invalid value, or
    less than 0 if it did nothing.
    """

    form: Any

    @property
    def call(self) -> Callable[..., int]: ...


class Delivery(NamedTuple):
    """The kernel that turns a state into scores, and how one library's results are built."""

    scorer: Any
    # `kernel.call(state, given, results)` takes addresses, and returns 0 if it has run.
    kernel: Any
    allocate: Callable[[], Array]
    scores: Callable[[Array], list[Any]]


class Placed(NamedTuple):
    """A constant array that kernels can read. Its address is valid while this object lives."""

    array: Array
    address: int
    outline: Outline


class KernelEngine(ABC):
    # Arrays with equal signatures pass the same checks and suit the same kernel. The shape and
    # the strides come first.
    signature: Callable[[Array], tuple[Any, ...]]
    address: Callable[[Array], int]
    # Whether kernels run after their call has returned. They then cannot report an invalid value,
    # and a CUDA graph may be recording them.
    is_asynchronous = False

    def is_eager(self) -> bool:
        """Tell whether nothing records or reinterprets operations on this library's arrays."""
        return True

    def is_capturing(self) -> bool:
        return False

    def for_device_of(self, array: Array) -> KernelEngine | None:
        return self

    def needing_gradients(self, arguments: Arrays) -> list[str]:
        return []

    @abstractmethod
    def outlines(self, arguments: Arrays) -> Outlines | None:
        """Return None unless all are plain arrays of this library and device."""

    @abstractmethod
    def launch_for(
        self, plan: Plan, outlines: Outlines, delivery: Delivery | None
    ) -> Launch | None:
        """Return None if no kernel can read such arrays in place."""

    @abstractmethod
    def delivery(self, plan: Plan, is_float32_or_less: bool) -> Delivery | None:
        """Return None if the formulas are not compiled."""

    @abstractmethod
    def scalar(self, number: float) -> Array: ...

    @abstractmethod
    def placed(self, constant: Array) -> Placed | None:
        """Put a constant NumPy array, or one of this library, where kernels can read it."""

    @abstractmethod
    def new_state(self, shape: Shape) -> tuple[Array, int]:
        """Return uninitialised memory for a state, and its address."""

    @abstractmethod
    def packed(self, fields: Fields, layout: Layout) -> tuple[Array, int] | None:
        """Return a new state with these fields and its address. None if on another device."""

    @abstractmethod
    def unpacked(self, state: Array, layout: Layout) -> Fields:
        """Return a copy of the fields, in the caller's library."""

    @abstractmethod
    def merged_states(self, launch: Any, a: Array, b: Array) -> tuple[Array, int] | None:
        """Return a new state from two that a launch without scores has written."""

    @abstractmethod
    def is_state(self, array: Array, shape: Shape) -> bool:
        """Tell whether a kernel can read a caller's array as a state of this shape."""

    @abstractmethod
    def empty_like(self, array: Array) -> Array: ...

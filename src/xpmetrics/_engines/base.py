"""The interface of an engine, and how it reads and aligns its arguments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.plan import Inputs, Plan, check_weights_have_effect, make_plan
from xpmetrics._inputs.containers import read_host
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.labels import check_labels
from xpmetrics._inputs.layout import UNKNOWN, Layout
from xpmetrics._inputs.names import MULTIOUTPUT
from xpmetrics._statistics.pairs import Number
from xpmetrics._statistics.screening import Samples, sort_by_role
from xpmetrics._statistics.summary import Statistic, Summary, unpack
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, DType, Namespace, Shape

# For each definition of a plan, the weights of its outputs if it has any.
type OutputWeights = Sequence[Array | None]
# The arrays of a summary as a flat list, which is how a stream's state holds them.
type Fields = list[Array]
type Runner = Callable[[Arrays, OutputWeights], list[Any]]


class BufferOps(NamedTuple):
    """The operations with which an accumulator buffers small batches of one library."""

    array_type: type
    # Arrays with equal signatures pass or fail the same checks. It starts with the shape.
    signature: Callable[[Array], tuple[Any, ...]]
    copy: Callable[[Array], Array]
    join: Callable[[list[Array]], Array]


class Engine(ABC):
    """Runs statistics and formulas on one kind of array."""

    # Set where copying a small batch is much cheaper than summarising it.
    buffer_ops: BufferOps | None = None
    # Compiles a function whose first argument is static. Set if that speeds up eager calls too.
    jit: Callable[[Callable[..., Any]], Any] | None = None

    def __init__(self, xp: Namespace, library: str, caches_plans: bool = False) -> None:
        self.xp = xp
        self.library = library
        self._caches_plans = caches_plans
        self.prepare = lru_cache(maxsize=1024)(self._prepare) if caches_plans else self._prepare

    def _prepare(self, inputs: Inputs, *settings: Any) -> Runner:
        """Return the function that scores arrays like these. It takes what `make_plan` does."""
        data = tuple([each for each in inputs if not each[0].startswith(MULTIOUTPUT)])
        plan = make_plan(inputs, *settings)
        check_weights_have_effect(plan, inputs)
        return self.runner(plan, data)

    @abstractmethod
    def runner(self, plan: Plan, inputs: Inputs) -> Runner:
        """Return a function that gives the score of each of the plan's definitions."""

    @abstractmethod
    def as_number(self, array: Array, dtype: DType) -> Number:
        """Convert a column to `dtype` without losing a digit."""

    @abstractmethod
    def add_batch(
        self, plan: Plan, statistics: tuple[Statistic, ...], fields: Fields, arrays: Arrays
    ) -> Fields:
        """Merge a batch into fields, which keep their library, shape and dtype.

        The fields belong to `statistics`, which the plan lists first. The plan's other statistics
        only check the batch.
        """

    @abstractmethod
    def summarize_kept(self, plan: Plan, arrays: Arrays) -> Summary:
        """Summarise samples that a stream has kept, and checked already."""

    @abstractmethod
    def scores(
        self, plan: Plan, summary: Summary, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        """Turn a summary into scores, which are float32 if `is_float32_or_less`."""

    @abstractmethod
    def is_float32_or_less(self, array: Array) -> bool:
        """Return True for float32 and half precision, and False for any other dtype."""

    def gives_float32(self, arrays: Arrays) -> bool:
        """Tell whether the data is at most float32, as its scores then are."""
        return self.is_float32_or_less(arrays["y_true"]) and self.is_float32_or_less(
            arrays["y_pred"]
        )

    @abstractmethod
    def merge(self, statistics: tuple[Statistic, ...], a: Summary, b: Summary) -> Summary: ...

    def score_fields(
        self, plan: Plan, fields: Fields, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        return self.scores(
            plan, unpack(plan.statistics, fields), output_weights, is_float32_or_less
        )

    def can_cache(self) -> bool:
        """Tell whether plans may be cached by dtype and shape. While tracing, they may not."""
        return self._caches_plans

    def stack(self, fields: Fields) -> Any:
        """Return the fields of a caller's state in the form that this engine computes on."""
        return fields

    def unstack(self, fields: Any) -> Fields:
        return list(fields)

    def keep(self, array: Array) -> Array:
        """Convert an array that this engine computed into one that the caller can hold."""
        return array

    def detach(self, value: ArrayLike) -> ArrayLike:
        """Cut a batch from its gradient."""
        return value

    def check_keepable(self, arrays: Iterable[Array]) -> None:
        """Raise if these arrays may not outlive the call that they were passed to."""
        return

    def is_recorded(self, array: Array) -> bool:
        """Tell whether a CUDA graph is capturing the work on this array's device."""
        return False

    def check_readable(self, arrays: list[Array], refusal: Callable[[str], Exception]) -> None:
        """Raise `refusal(situation)` if these arrays' values cannot be read, as under `jit`."""
        return

    def is_on_cpu(self, array: Array) -> bool:
        """Tell whether the values can be read now, without waiting for an accelerator."""
        return True

    def all_gather(self, array: Array, axis_name: Any, process_group: Any) -> Array:
        """Stack the arrays of all devices or processes, in one order on each."""
        raise TypeError(
            "all_reduce takes a JAX or PyTorch state. Combine other states with `merge`."
        )

    def widest_float(self, like: Array) -> DType:
        return np.dtype(np.float64)

    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        """Return zeros on the device of `like`."""
        return self.xp.zeros(shape, dtype=dtype)

    def adopt(self, arrays: Arrays, like: Array, dtype: DType) -> Arrays:
        """Move host data to the library and device of `like`, whose widest float is `dtype`."""
        return arrays

    def from_host(self, array: Array, like: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def device(self, array: Array) -> object:
        return None

    def on_one_device(self, a: Array, b: Array) -> bool:
        return self.device(a) == self.device(b)

    def owns(self, value: ArrayLike) -> bool:
        """Tell this engine's arrays from host data."""
        return False

    def delegate(
        self, arguments: dict[str, ArrayLike], definitions: Sequence[Definition] = ()
    ) -> tuple[Engine, dict[str, ArrayLike]]:
        """Return the fastest engine for these arguments, and the arguments converted for it."""
        return self, arguments

    def read(self, arguments: dict[str, ArrayLike], axis: Axis = "auto") -> Arrays:
        """Read host data as NumPy, and leave the engine's own arrays as they are."""
        arrays, containers = {}, {}
        for name, value in arguments.items():
            is_numpy = type(value) is np.ndarray
            if value.dtype.kind in "fiub" if is_numpy else self.owns(value):
                arrays[name] = value
            else:
                containers[name] = in_memory(value)
                arrays.update(read_host(name, containers[name]))
        if len(containers) > 1:
            check_labels({**arguments, **containers}, axis)
        return arrays

    def align(self, layout: Layout, arrays: Arrays) -> Arrays:
        """Give every array the data's rank."""
        if not layout.reshapes:
            return arrays
        aligned = dict(arrays)
        for key, shape in layout.aligned_shapes.items():
            if (array := arrays.get(key)) is None:
                continue
            if UNKNOWN not in shape:
                xp = np if isinstance(array, np.ndarray) else self.xp
                aligned[key] = xp.reshape(array, shape)
            elif array.ndim > len(shape):
                aligned[key] = array[..., 0]
            else:
                aligned[key] = array[(..., *[None] * (len(shape) - array.ndim))]
        return aligned

    def load(self, arrays: Arrays, dtype: DType) -> Samples:
        """Sort aligned arrays by role and convert them to `dtype`."""
        return sort_by_role(self.xp, arrays, dtype, self.as_number, self.as_factor)

    def as_factor(self, array: Array, dtype: DType) -> Array:
        """Convert a weight or mask to `dtype`. It is never subtracted, so rounding is harmless."""
        return self.xp.astype(array, dtype, copy=False)

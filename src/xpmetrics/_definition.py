"""What a metric is: statistics, a formula over them, and a name."""

from collections.abc import Callable, Hashable
from inspect import cleandoc
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array, Namespace

Direction: TypeAlias = Literal["higher", "lower"] | None
Divide: TypeAlias = Callable[[Array, Array], Array]
_Function = TypeVar("_Function", bound=Callable[..., Any])

METRICS: dict[str, Callable[..., Any]] = {}

_COMMON_PARAMETERS = """Parameters
----------
y_true, y_pred : array
    The truth y and the prediction p, of one shape. Host data (NumPy, lists, frames) gives
    floats; other arrays give arrays of their library, on their device.
sample_weight : array, optional
    Weights w of 0 or more. Samples of weight 0 are absent.
mask : array, optional
    True or 1 where a value counts. Masks and weights line up with the leading axes, or have
    the data's rank and broadcast.
axis : int, tuple of int, None or "auto"
    The axes that hold samples, or None for all; the others are outputs. "auto" is 0 for
    one or two dimensions.
multioutput : "uniform_average", "raw_values", "variance_weighted" or array of weights
    How to combine the outputs. Plain errors cannot be weighted by variance.
nan_policy : "propagate", "omit" or "raise"
    Whether a NaN makes its output NaN, masks its pair, or is an error."""


def metric(*, direction: Direction) -> Callable[[_Function], _Function]:
    """Make a function known to `evaluate`, and record which way its value is better.

    A line `{common}` in its docstring becomes the text on the parameters that all metrics have.
    """

    def register(function: _Function) -> _Function:
        function.direction = direction  # type: ignore[attr-defined]
        function.__doc__ = cleandoc(function.__doc__ or "").replace("{common}", _COMMON_PARAMETERS)
        METRICS[function.__name__] = function
        return function

    return register


def flag(name: str, value: object) -> bool:
    """Check an option that is true or false."""
    if type(value) is not bool and not isinstance(value, np.bool_):
        raise TypeError(
            f"{name} must be True or False, but is {value!r}. "
            "Under `jax.jit`, make it a static argument."
        )
    return bool(value)


class Definition(NamedTuple):
    # Called as formula(xp, tally, *values of the statistics, *options), for all outputs at once.
    formula: Callable[..., Any]
    statistics: tuple[Statistic, ...]
    options: tuple[Hashable, ...] = ()
    # Whether the first statistic is the target's total sum of squares. Such a metric can be
    # weighted by variance, and depends too much on `axis` to guess it.
    uses_spread: bool = False


class Tally:
    """How many samples each output counted and their weight, for use in formulas."""

    __slots__ = ("_limits", "_xp", "count", "divide", "weight")

    def __init__(
        self, xp: Namespace, count: Array, weight: Array, limits: Any, divide: Divide
    ) -> None:
        self.divide = divide  # for sums of any size, whose squares a gradient must not form
        self._xp = xp
        self.count = count
        self.weight = weight  # never zero: outputs without samples become NaN afterwards
        self._limits = limits  # the sums' `finfo`, or None if nothing can have underflowed

    def resolved(self, total: Array) -> Array:
        """Return a sum of squares, or NaN if it is so small that underflow may have eaten it."""
        if self._limits is None:
            return total
        floor = (self.count + self.weight) * float(self._limits.smallest_normal / self._limits.eps)
        return self._xp.where((total > 0) & (total < floor), self._xp.nan, total)

    def mean(self, total: Array) -> Array:
        """Divide a sum by the weight."""
        if self._limits is not None:
            # Underflow costs a mean next to nothing, unless minute weights caused it.
            minute = self.weight < self.count * float(self._limits.eps)
            total = self._xp.where(minute, self.resolved(total), total)
        return self.divide(total, self.weight)

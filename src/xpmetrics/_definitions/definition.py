"""What a metric computes: statistics, and a formula over their values."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Literal, NamedTuple, Self

from xpmetrics._inputs.layout import Demands
from xpmetrics._statistics.summary import Statistic, needs_all_samples
from xpmetrics._statistics.sums import ANY_NAN
from xpmetrics._statistics.terms import Elementwise
from xpmetrics._typing import Array, Namespace, Shape

type Divide = Callable[[Array, Array], Array]
# What a score ignores in the predictions.
type Invariance = Literal["scale", "scale and offset", "all but order"]


class LastAxis(NamedTuple):
    """The axis of a score that has a value for each level or rank. Its formula returns a list."""

    name: str
    labels: tuple[float, ...]


class Definition:
    """A formula over statistics, as the function under `xpmetrics.metric` returns it.

    Parameters
    ----------
    formula : callable
        Called as `formula(xp, tally, *values, *options)` with the array namespace, the count and
        weight of the samples, and the value of each statistic, all with one entry for each output.
    statistics : sequence
        From `xpmetrics.statistics`.
    options : sequence, optional
        Further arguments of the formula.
    members : (int, int or None), optional
        The fewest and most members that y_pred has on an extra last axis.
    variance_weighted : bool, default False
        Allows that `multioutput`, with the first statistic as each output's weight.
    needs_axis : bool, default False
        Refuses to guess `axis` for more than one dimension.
    propagates_nan : bool, default False
        Promises that a NaN in any input makes the formula NaN, which saves a search for NaN.

    Examples
    --------
    >>> from xpmetrics.statistics import SQUARED_ERROR, TARGET_ABOUT_ZERO
    >>> @xm.metric(direction="higher")
    ... def signal_to_noise_ratio():
    ...     def decibels(xp, tally, signal, noise):
    ...         return 10 * xp.log10(signal / noise)
    ...     return xm.Definition(decibels, [TARGET_ABOUT_ZERO, SQUARED_ERROR])
    >>> signal_to_noise_ratio([6, 8], [6, 9])
    20.0
    """

    def __init__(
        self,
        formula: Callable[..., Any],
        statistics: Iterable[Statistic],
        options: Iterable[Any] = (),
        *,
        members: tuple[int, int | None] | None = None,
        variance_weighted: bool = False,
        needs_axis: bool = False,
        propagates_nan: bool = False,
    ) -> None:
        own = (statistics,) if isinstance(statistics, Statistic) else tuple(statistics)
        for statistic in own:
            if not isinstance(statistic, Statistic):
                raise TypeError(
                    f"statistics holds {statistic!r:.60}. Use those of `xpmetrics.statistics`, "
                    "or make one from a term with its `sum_of`."
                )
            if members and not (
                statistic.allows_members or isinstance(statistic.term, Elementwise)
            ):
                raise TypeError(
                    f"statistics holds {statistic.name}, which is for point predictions. With "
                    "`members`, use `sum_of`, `maximum_of` or `quantile_of` a term."
                )
        self.formula = formula
        self.options = tuple(options)
        self.propagates_nan = propagates_nan
        self.statistics = own if propagates_nan else (*own, ANY_NAN)
        self.variance_weighted = variance_weighted
        self.needs_all_samples = needs_all_samples(own)
        self.has_domains = any([bool(statistic.domains) for statistic in own])
        self.can_pool = all([statistic.can_pool for statistic in own])
        is_plain_error = all([statistic.is_plain_error for statistic in own])
        self.demands = Demands(1 if needs_axis else None if is_plain_error else 2, members)
        self.name = "A metric"
        self.is_built_in = False
        self.is_fused = False
        self.invariance: Invariance | None = None
        self.last_axis: LastAxis | None = None

    @property
    def is_compiled(self) -> bool:
        """Whether kernels may compute it.

        A user's metric is compiled only on request, because it may read a global that later
        changes.
        """
        return self.is_fused or (self.is_built_in and not self.needs_all_samples)

    def ignoring(self, invariance: Invariance) -> Self:
        """Declare what the score ignores, so that `compare` can make two models alike in it."""
        self.invariance = invariance
        return self

    def along(self, name: str, labels: Iterable[float]) -> Self:
        self.last_axis = LastAxis(name, tuple(labels))
        return self

    def fused(self) -> Self:
        """Return the same definition, marked to be compiled if its statistics have a fixed size."""
        marked = copy(self)
        marked.is_fused = not self.needs_all_samples
        return marked

    def apply(self, xp: Namespace, tally: Tally, values: Sequence[Array]) -> Any:
        own = values if self.propagates_nan else values[:-1]
        found = self.formula(xp, tally, *own, *self.options)
        if not self.is_built_in:
            _check_result(found, tuple(tally.count.shape))
        if self.propagates_nan:
            return found
        if isinstance(found, tuple):
            return type(found)(*[field + values[-1] for field in found])
        if isinstance(found, list):
            return [each + values[-1] for each in found]
        return found + values[-1]


def _check_result(found: Any, shape: Shape) -> None:
    for field in found if hasattr(found, "_fields") else [found]:
        if not hasattr(field, "shape") or tuple(field.shape) != shape:
            what = f"shape {tuple(field.shape)}" if hasattr(field, "shape") else f"{field!r:.40}"
            raise ValueError(
                f"A metric's formula must give an array with one value for each output, or a named "
                f"tuple of them, but gave {what} for {shape}. Use elementwise functions of `xp`."
            )


def demands_of(definitions: Iterable[Definition], groups: int = 0) -> Demands:
    """Return what several metrics ask of one call."""
    demands = [definition.demands for definition in definitions]
    ranks = [each.auto_rank for each in demands if each.auto_rank is not None]
    members = [each.members for each in demands if each.members is not None]
    if members and len(members) < len(demands):
        raise ValueError(
            "metrics mixes scores of ensembles or intervals, whose y_pred has an extra last axis, "
            "with scores of point predictions. Evaluate the two kinds apart."
        )
    limits = [most for _, most in members if most is not None]
    return Demands(
        min(ranks) if ranks else None,
        (max([few for few, _ in members]), min(limits) if limits else None) if members else None,
        groups,
    )


class Tally:
    """How many samples each output counted and their weight, for use in formulas."""

    __slots__ = ("_limits", "_xp", "count", "divide", "is_resample", "weight")

    def __init__(
        self, xp: Namespace, count: Array, weight: Array, limits: Any, divide: Divide
    ) -> None:
        # Divides large or tiny sums safely. JAX's own gradient would square the divisor.
        self.divide = divide
        self._xp = xp
        # In a bootstrap resample, `force_finite` is off: its 0 or 1 would pass for a real score.
        self.is_resample = False
        self.count = count
        self.weight = weight  # never zero: outputs without samples become NaN afterwards
        self._limits = limits  # the sums' `finfo`, or None if nothing can have underflowed

    def resolved(self, total: Array) -> Array:
        """Return a sum of squares, or NaN if it is so small that underflow may have changed it."""
        if self._limits is None:
            return total
        floor = (self.count + self.weight) * float(self._limits.smallest_normal / self._limits.eps)
        return self._xp.where((total != 0) & (abs(total) < floor), self._xp.nan, total)

    def mean(self, total: Array) -> Array:
        """Divide a sum by the weight."""
        if self._limits is not None:
            # Underflow hardly affects a mean, unless it was caused by tiny weights.
            minute = self.weight < self.count * float(self._limits.eps)
            total = self._xp.where(minute, self.resolved(total), total)
        return self.divide(total, self.weight)


def mean(xp: Namespace, tally: Tally, total: Array) -> Array:
    return tally.mean(total)


def each_mean(xp: Namespace, tally: Tally, *totals: Array) -> list[Array]:
    return [tally.mean(total) for total in totals]

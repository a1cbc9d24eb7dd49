"""The F test of whether more predictors improve a least-squares fit."""

from functools import cache
from typing import NamedTuple

import numpy as np

from xpmetrics._calls.one_shot import collect, score_together
from xpmetrics._definitions.definition import Definition, Tally
from xpmetrics._inference import f_tests
from xpmetrics._inference.delivery import ResultConverter, on_host
from xpmetrics._inference.f_tests import Fit, holds_float32_or_less, is_no_fit, rounding_of
from xpmetrics._inputs.labels import column_names
from xpmetrics._inputs.options import flag, whole_number
from xpmetrics._metrics.sum_of_squares import SumOfSquares, sums_about_baseline, sums_about_mean
from xpmetrics._statistics.moments import Spread
from xpmetrics._statistics.summary import Statistic
from xpmetrics._statistics.sums import SquaredSum, Sum
from xpmetrics._statistics.terms import about, column
from xpmetrics._typing import Array, ArrayLike, Axis, Namespace, NanPolicy, Score
from xpmetrics.statistics import TARGET_ABOUT_ZERO, TARGET_SPREAD

_SMALL, _LARGE = "fitted_small", "y_pred"


class NestedComparison(NamedTuple):
    """The result of `compare_nested`."""

    f_statistic: Score
    p_value: Score
    r2_change: Score
    partial_r2: Score
    n_samples: Score
    note: str  # why there is no F test, or empty
    names: tuple[str, ...]  # of the outputs, if there are any


class _Gain(NamedTuple):
    """The fall in the residual sum of squares, relative to three sums."""

    over_total: Array
    over_small_residual: Array
    over_large_residual: Array
    count: Array
    fault: Array  # the position of the reason against an F test in `_reasons`, or 0


def compare_nested(
    y_true: ArrayLike,
    fitted_small: ArrayLike,
    fitted_large: ArrayLike,
    *,
    n_predictors: tuple[int, int],
    intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    nan_policy: NanPolicy = "propagate",
) -> NestedComparison:
    """Test whether further predictors improve a least-squares fit by more than chance would.

    For each output, it gives the partial `f_statistic` and its `p_value`, the rise in R² as
    `r2_change`, and `partial_r2`, the share of the small model's squared error that the large one
    removes. If the values are not two nested least-squares fits to these samples, the F test is NaN
    and `note` says why. It needs SciPy.

    Parameters
    ----------
    y_true, mask, axis, nan_policy
        As in `r2_score`. A sample counts for both models or for neither.
    fitted_small, fitted_large : array
        The fitted values. The large model has all the predictors of the small one, and more.
    n_predictors : (int, int)
        The numbers of independent columns in the two models, not counting the intercept.
    intercept, sample_weight
        As in `regression_summary`, for both fits.

    Notes
    -----
    The test is `compare_f_test` in statsmodels. For held-out predictions, use `compare`.

    Examples
    --------
    >>> mean, line = [2.5] * 4, [1.3, 2.1, 2.9, 3.7]
    >>> found = xm.compare_nested([1, 3, 2, 4], mean, line, n_predictors=(0, 1))
    >>> print(f"F = {found.f_statistic:.3f}, p = {found.p_value:.1f}, {found.r2_change:.2f}")
    F = 3.556, p = 0.2, 0.64
    """
    tail_of_f = f_tests.tail_of_f()
    small, large = _checked_counts(n_predictors)
    intercept = flag("intercept", intercept)
    arguments = collect(y_true, fitted_large, sample_weight, mask) | {_SMALL: fitted_small}
    try:
        is_float32_or_less = holds_float32_or_less(_SMALL, fitted_small) or holds_float32_or_less(
            _LARGE, fitted_large
        )
        definition = _definition(intercept, is_float32_or_less)
        [found] = score_together(
            (definition,), ("raw_values",), arguments, axis, nan_policy, definition.demands
        )
    except (TypeError, ValueError) as error:
        error.add_note("In compare_nested, y_pred stands for fitted_large.")
        raise

    # One output stays in floats, since a NumPy call costs about as much as reading a small fit.
    on_the_host = found if type(found.count) is float else map(on_host, found)
    r2_change, partial_r2, over_residual, count, fault = on_the_host
    freedom, reasons = count - (large + intercept), _reasons(intercept)
    fault = np.where(freedom <= 0, len(reasons) - 1, fault)
    faults = sorted({int(each) for each in fault.ravel().tolist() if each > 0})
    if faults:
        freedom = np.where(fault == 0, freedom, np.nan)
    f_statistic = over_residual * (freedom / (large - small))
    p_value = tail_of_f(float(large - small), freedom, f_statistic)
    return NestedComparison._make(
        [
            *map(
                ResultConverter(found.count), (f_statistic, p_value, r2_change, partial_r2, count)
            ),
            f_tests.note([reasons[each] for each in faults]),
            column_names(y_true if axis in ("auto", 0) else None, fault.shape),
        ]
    )


def _checked_counts(n_predictors: object) -> tuple[int, int]:
    if not isinstance(n_predictors, tuple | list) or len(n_predictors) != 2:
        raise TypeError(
            f"n_predictors must be a pair, but is {n_predictors!r}. Pass the number of predictors "
            "of the small model, then that of the large one."
        )
    small = whole_number("n_predictors[0]", n_predictors[0], 0, "the small model's number")
    meaning = "the large model's number, which includes the small one's"
    return small, whole_number("n_predictors[1]", n_predictors[1], small + 1, meaning)


@cache
def _reasons(intercept: bool) -> tuple[str, ...]:
    return (
        "",
        "the models are not nested, or are in the wrong order: the large one's errors correlate "
        "with fitted_small",
        "the small model leaves no error beyond rounding",
        f_tests.no_fit_reason("the values in fitted_large are", intercept),
        f_tests.no_fit_reason("the values in fitted_small are", intercept),
        f_tests.NO_SPREAD,
        "there is no degree of freedom left",
    )


@cache
def _definition(intercept: bool, is_float32_or_less: bool) -> Definition:
    """Leave the numbers of predictors out, so that one kernel serves every pair of models."""
    statistics = [
        TARGET_SPREAD if intercept else TARGET_ABOUT_ZERO,
        SquaredSum(about(_LARGE, _SMALL)).named("change_of_fit"),
        *_statistics_of_fit(_SMALL),
        *_statistics_of_fit(_LARGE),
    ]
    definition = Definition(_gain, statistics, (intercept, is_float32_or_less), propagates_nan=True)
    definition.name, definition.is_built_in = "compare_nested", True
    return definition


def _statistics_of_fit(name: str) -> list[Statistic]:
    error = about("y_true", name)
    return [
        Spread(name).named(f"{name}_spread"),
        SquaredSum(column(name)).named(f"{name}_about_zero"),
        SquaredSum(error).named(f"{name}_squared_error"),
        Sum(error).named(f"{name}_error"),
    ]


def _fit(xp: Namespace, tally: Tally, intercept: bool, total: Array, *values: Array) -> Fit:
    spread, squares, residual, error = values
    if not intercept:
        return Fit(sums_about_baseline(xp, tally, total, squares, residual), 0.0, xp.sqrt(squares))
    sums = sums_about_mean(xp, tally, total, spread, residual, error)
    return Fit(sums, xp.abs(error) / xp.sqrt(tally.weight), xp.sqrt(squares))


def _gain(xp: Namespace, tally: Tally, total: Array, change: Array, *rest: Array) -> _Gain:
    *values, intercept, is_float32_or_less = rest
    is_float32_or_less = is_float32_or_less or float(xp.finfo(total.dtype).eps) > 1e-10
    small, large = (_fit(xp, tally, intercept, total, *own) for own in (values[:4], values[4:]))
    fall = small.sums.residual - large.sums.residual
    # If the models are nested, the large one's errors do not correlate with the change of fit.
    # Add a few samples' squared errors, so that a tiny change still has a tolerance for rounding.
    padded_change = change + 25 * large.sums.residual / tally.count
    step = SumOfSquares(small.sums.residual, padded_change, large.sums.residual, fall - change)
    both = Fit(step, 0.0, small.prediction_norm + large.prediction_norm)
    faults = [  # in the order of `_reasons`, where a later one overrides the earlier
        is_no_fit(xp, both, tally.count, is_float32_or_less),
        xp.sqrt(small.sums.residual) <= rounding_of(small, is_float32_or_less),
        is_no_fit(xp, large, tally.count, is_float32_or_less),
        is_no_fit(xp, small, tally.count, is_float32_or_less),
        total == 0,
    ]
    fault = xp.zeros_like(total)
    for position, holds in enumerate(faults, 1):
        fault = xp.where(holds, float(position), fault)
    # For nested fits `change` equals `fall`, but is no difference of nearly equal sums.
    gain = xp.where(fault == 0, change, fall)
    sums = [tally.resolved(each) for each in (total, small.sums.residual, large.sums.residual)]
    # NaN, infinity and underflow make every result NaN, but say nothing against the fits.
    is_finite = xp.isfinite(sums[0] + sums[1] + sums[2])
    gain = xp.where(is_finite & (total > 0), gain, xp.nan)
    return _Gain._make(
        [*[gain / each for each in sums], tally.count, xp.where(is_finite, fault, 0.0)]
    )

"""The statistics that metrics are built from. Metrics that hold the same one share it.

Below, y is the truth, p the prediction, e = y - p and w the weight. Sums run over the counted
samples of each output.
"""

from collections.abc import Callable, Sequence
from typing import Any

from xpmetrics._inputs.options import number
from xpmetrics._statistics.extremes import Maximum, Range
from xpmetrics._statistics.moments import CoSpread, Spread, SpreadOfDifference
from xpmetrics._statistics.quantiles import Quantile
from xpmetrics._statistics.summary import Statistic
from xpmetrics._statistics.sums import AbsoluteSum, SquaredSum, Sum
from xpmetrics._statistics.terms import Domain, Elementwise, absolute_error, column, error
from xpmetrics._typing import Array

__all__ = [
    "ABSOLUTE_ERROR",
    "ABSOLUTE_TARGET",
    "CO_SPREAD",
    "ERROR",
    "ERROR_SPREAD",
    "LARGEST_ERROR",
    "PREDICTION",
    "PREDICTION_ABOUT_ZERO",
    "PREDICTION_SPREAD",
    "SQUARED_ERROR",
    "TARGET",
    "TARGET_ABOUT_ZERO",
    "TARGET_RANGE",
    "TARGET_SPREAD",
    "Domain",
    "maximum_of",
    "quantile_of",
    "sum_of",
]

ERROR = Sum(error).named("error").of_errors()  # Σwe
ABSOLUTE_ERROR = AbsoluteSum(error).named("absolute_error").of_errors()  # Σw|e|
SQUARED_ERROR = SquaredSum(error).named("squared_error").of_errors()  # Σwe²
LARGEST_ERROR = Maximum(absolute_error).named("largest_error").of_errors()  # max |e|
ERROR_SPREAD = SpreadOfDifference("y_true", "y_pred").named("error_spread")  # Σw(e - ē)²

TARGET = Sum(column("y_true")).named("target")  # Σwy
ABSOLUTE_TARGET = AbsoluteSum(column("y_true")).named("absolute_target").allowing_members()  # Σw|y|
TARGET_ABOUT_ZERO = SquaredSum(column("y_true")).named("target_about_zero")  # Σwy²
TARGET_SPREAD = Spread("y_true").named("target_spread")  # Σw(y - ȳ)²
TARGET_RANGE = Range("y_true").named("target_range")  # max y - min y

PREDICTION = Sum(column("y_pred")).named("prediction")  # Σwp
PREDICTION_ABOUT_ZERO = SquaredSum(column("y_pred")).named("prediction_about_zero")  # Σwp²
PREDICTION_SPREAD = Spread("y_pred").named("prediction_spread")  # Σw(p - p̄)²

CO_SPREAD = CoSpread().named("co_spread")  # Σw(y - ȳ)(p - p̄)


def sum_of(
    term: Callable[..., Array], *arguments: Any, domains: Sequence[Domain] = ()
) -> Statistic:
    """Return the statistic Σw·term(xp, y, p, e, *arguments).

    The term is a pure, elementwise function of arrays, written with the array API namespace `xp`.
    Each `Domain(column, is_invalid, advice)` names values that the metric must refuse.
    """
    return Sum(Elementwise(term, arguments), tuple(domains)).of_errors()


def maximum_of(term: Callable[..., Array], *arguments: Any) -> Statistic:
    """Return the statistic max term(xp, y, p, e, *arguments) over the counted samples."""
    return Maximum(Elementwise(term, arguments)).of_errors()


def quantile_of(term: Callable[..., Array], *arguments: Any, level: float) -> Statistic:
    """Return a quantile of term(xp, y, p, e, *arguments), which needs all the samples.

    Weights count as repeats, and the method is NumPy's `averaged_inverted_cdf`.
    """
    return Quantile(Elementwise(term, arguments), number("level", level, 0, 1, "[]")).of_errors()

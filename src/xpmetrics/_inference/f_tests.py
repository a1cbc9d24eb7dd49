"""What the F tests share: whether predictions are a least-squares fit, and the note if not."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._engines import engine_for
from xpmetrics._engines.host.engine import HOST
from xpmetrics._extras import require
from xpmetrics._metrics.sum_of_squares import SumOfSquares
from xpmetrics._typing import Array, ArrayLike, Namespace

NO_SPREAD = "the target has no spread to explain"
# Least squares leaves the errors uncorrelated with the fit. Iterative solvers may leave this much.
_MAX_CORRELATION = 1e-5


class Fit(NamedTuple):
    sums: SumOfSquares
    bias_norm: Array  # the part of the errors' norm that an intercept should have removed
    prediction_norm: Array


@cache
def tail_of_f() -> Any:
    """Return the function that gives a p-value for two degrees of freedom and F."""
    return require("scipy.special", "stats").fdtrc


def holds_float32_or_less(name: str, values: ArrayLike) -> bool:
    """Tell whether an array or frame holds float32 or half precision."""
    if type(values) is np.ndarray:
        return HOST.is_float32_or_less(values)
    engine = engine_for({name: values})
    return engine.is_float32_or_less(engine.read({name: values})[name])


def rounding_of(fit: Fit, is_float32_or_less: bool) -> Array:
    """Return the norm of the errors that rounding the predictions can cause."""
    return 4 * _epsilon(is_float32_or_less) * fit.prediction_norm


def is_no_fit(xp: Namespace, fit: Fit, count: Array, is_float32_or_less: bool) -> Array:
    """Tell where the errors correlate with the fit, or are biased, beyond rounding."""
    sums, rounding = fit.sums, rounding_of(fit, is_float32_or_less)
    errors, explained = xp.sqrt(sums.residual), xp.sqrt(sums.regression)
    # A fit in float32 also carries the rounding of its features. Unrelated data correlates by about
    # 1 / √count, and 2% of that is allowed.
    from_features = is_float32_or_less * 0.02 / xp.sqrt(count)
    correlation = xp.where(from_features > _MAX_CORRELATION, from_features, _MAX_CORRELATION)
    allowed = correlation * errors + rounding
    sum_tolerance = 16 * _epsilon(is_float32_or_less) * (sums.total + sums.residual)
    cross_tolerance = 2 * (allowed * explained + rounding * errors) + sum_tolerance
    return (xp.abs(sums.cross) > cross_tolerance) | (allowed < fit.bias_norm)


def no_fit_reason(subject: str, intercept: bool) -> str:
    return (
        f"{subject} not a least-squares fit to these samples, with these weights and "
        f"{'an' if intercept else 'no'} intercept, or too much rounding has gone "
        "into them: such a fit has a cross term of 0"
    )


def note(reasons: list[str]) -> str:
    return f"There is no F test where {'; or '.join(reasons)}." if reasons else ""


def _epsilon(is_float32_or_less: bool) -> float:
    return 2.0**-23 if is_float32_or_less else 2.0**-52

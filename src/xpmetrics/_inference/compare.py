"""The difference between two models' scores, with a p-value and an interval that agree."""

from functools import partial
from typing import NamedTuple

import numpy as np

from xpmetrics._calls.metric_lists import Metric
from xpmetrics._definitions.faults import warn_caller
from xpmetrics._inference.intervals import percentile_p_value
from xpmetrics._inference.procedure import Method, Options, Procedure, Resamples, Seed
from xpmetrics._inference.rows import infer_by_position
from xpmetrics._inference.study import Study
from xpmetrics._inference.swaps import SwapTest, swap_test
from xpmetrics._typing import Array, ArrayLike, Axis, Dimension, Multioutput, NanPolicy, Score


class Comparison(NamedTuple):
    """The result of `compare`: the score of a less that of b."""

    estimate: Score
    low: Score
    high: Score
    standard_error: Score
    p_value: Score


def compare(
    metric: Metric,
    y_true: ArrayLike,
    y_pred_a: ArrayLike,
    y_pred_b: ArrayLike,
    *,
    n_resamples: int = 2000,
    confidence_level: float = 0.95,
    method: Method = "auto",
    rng: Seed = None,
    clusters: ArrayLike | None = None,
    block_size: int | None = None,
    batch_axis: Dimension | None = None,
    progress: bool = False,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    member_axis: Dimension | None = None,
    multioutput: Multioutput = None,
    nan_policy: NanPolicy = "propagate",
    **per_sample: ArrayLike,
) -> Comparison:
    """Return the score of model a less that of model b, with an interval and a p-value.

    The predictions must be held out: neither model may have been fitted to these samples. On its
    own samples, a model with more predictors looks better even if they are noise. For two
    least-squares fits to these samples, use `compare_nested`.

    The two-sided p-value comes from `n_resamples` random swaps of the two models' predictions, by
    row, cluster or block, or from all swaps if there are no more than that. The interval is that
    of `bootstrap`, with an end moved where needed: it leaves out 0 exactly when the p-value is
    below 1 - `confidence_level`. Both models are scored on the samples that count for both. The
    parameters are those of `bootstrap`.

    Examples
    --------
    >>> import numpy as np
    >>> y_true = np.arange(50.0)
    >>> a, b = y_true + np.sin(y_true), y_true + 2 * np.cos(y_true)
    >>> found = xm.compare(xm.mean_absolute_error, y_true, a, b, rng=0)
    >>> print(f"{found.estimate:.2f}", found.high < 0, found.p_value < 0.05)
    -0.64 True True
    """
    options = Options.checked(n_resamples, confidence_level, method, rng, progress)
    data = {
        "y_true": y_true,
        "y_pred_a": y_pred_a,
        "y_pred_b": y_pred_b,
        "sample_weight": sample_weight,
        "mask": mask,
        "clusters": clusters,
        **per_sample,
    }
    settings = (axis, multioutput, member_axis, batch_axis)
    infer = partial(_comparison, options, block_size)
    return infer_by_position(infer, metric, data, settings, nan_policy, block_size is not None)


def _comparison(options: Options, block_size: int | None, study: Study) -> Comparison:
    with np.errstate(all="ignore"):
        procedure = Procedure(study, study.scheme(block_size), options)
        parts = _infer(procedure) if procedure.has_interval else [np.nan] * 4
    return Comparison(study.deliver(procedure.estimate), *procedure.deliver(*parts))


def _infer(procedure: Procedure) -> list[Array]:
    """Return the two ends, the standard error and the p-value, on the host."""
    scheme, options, estimate = procedure.scheme, procedure.options, procedure.estimate
    if not options.is_significant(scheme.chance_of_one_side):
        raise ValueError(
            f"{scheme.units} independent rows, clusters or blocks cannot tell two models apart at "
            "this confidence_level: one wins them all by chance with probability "
            f"{scheme.chance_of_one_side:g}. Use more data, or lower the level."
        )
    resamples, test = procedure.resample(), swap_test(procedure)
    p_value = test.p_value
    if procedure.study.reads_quantile:
        # A quantile's variance depends on the density of the errors near it. Swaps pool the two
        # models' densities, so where those differ they find false differences, however many rows.
        p_value = np.maximum(p_value, percentile_p_value(resamples.scores))
    is_significant = options.is_significant(p_value)
    _warn_if_swaps_hide_a_difference(procedure, resamples, test, ~is_significant)

    low = _agreeing_lower_end(resamples.low, estimate, test, is_significant)
    high = 0 - _agreeing_lower_end(-resamples.high, -estimate, test, is_significant)
    # 1 - 0.95 is slightly above 0.05, so raise p-values that would wrongly compare as below it.
    p_value = np.where(is_significant, p_value, np.maximum(p_value, options.alpha))
    return [low, high, resamples.standard_error, p_value]


def _agreeing_lower_end(
    end: Array, estimate: Array, test: SwapTest, is_significant: Array
) -> Array:
    """Keep the bootstrap's end if its sign agrees with the test, and otherwise use the test's."""
    must_be_positive = is_significant & (estimate > 0)
    from_test = estimate - test.critical_difference
    from_test = np.where(must_be_positive, from_test, np.minimum(from_test, 0))
    return np.where((end > 0) == must_be_positive, end, from_test)


def _warn_if_swaps_hide_a_difference(
    procedure: Procedure, resamples: Resamples, test: SwapTest, is_undecided: Array
) -> None:
    # This is the spread of the swaps for a mean over rows, and about that for other metrics.
    expected = np.hypot(resamples.standard_error, procedure.estimate / procedure.scheme.units**0.5)
    leaves_out_zero = (resamples.low > 0) | (resamples.high < 0)
    if np.any(is_undecided & leaves_out_zero & (test.spread > 1.5 * expected)):
        warn_caller(
            "The p-value may hide a real difference: swapping predictions changes this metric much "
            "more than resampling does, as when the two models differ in scale or offset. "
            "Compare them by an error, such as mean_squared_error, or by a correlation too."
        )

"""A confidence interval for a score."""

from functools import partial
from typing import NamedTuple

import numpy as np

from xpmetrics._calls.metric_lists import Metric
from xpmetrics._definitions.faults import warn_caller
from xpmetrics._inference.procedure import Method, Options, Procedure, Seed
from xpmetrics._inference.rows import infer_by_position
from xpmetrics._inference.study import Study
from xpmetrics._typing import Array, ArrayLike, Axis, Dimension, Multioutput, NanPolicy, Score


class Interval(NamedTuple):
    """The result of `bootstrap`."""

    estimate: Score
    low: Score
    high: Score
    standard_error: Score


def bootstrap(
    metric: Metric,
    y_true: ArrayLike,
    y_pred: ArrayLike,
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
) -> Interval:
    """Return a score with its confidence interval and standard error, by resampling rows.

    Rows lie along the first axis that `axis` names, and keep their weights, masks and outputs. The
    interval is widened for few rows, clusters or blocks. It covers the luck of the test set, not
    that of training.

    Parameters
    ----------
    metric : function, name or `functools.partial`
        As in `evaluate`. Metrics of extremes, such as `max_error`, are refused.
    y_true, y_pred, sample_weight, mask, axis, member_axis, multioutput, nan_policy, **per_sample
        As in `evaluate`.
    n_resamples : int, default 2000
    confidence_level : float, default 0.95
    method : "auto", "bca" or "percentile"
        "auto" is BCa, which corrects for bias and skew, unless the metric needs all the samples.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same resamples in every array library.
    clusters : array, optional
        A label for each row, such as a subject. Whole clusters are resampled. Beside it,
        `y_train` needs `train_groups`, as it does beside `groups` in `evaluate`.
    block_size : int, optional
        Resamples moving blocks of this many neighbouring rows, for series.
    batch_axis : int or str, optional
        The axis to draw along, in place of the first that `axis` names. If it is not a sample
        axis, its rows are scored one by one, such as images, and those scores are drawn.
    progress : bool, default False
        Shows a progress bar, with tqdm.

    Examples
    --------
    >>> import numpy as np
    >>> y_true = np.arange(50.0)
    >>> found = xm.bootstrap(xm.r2_score, y_true, y_true + 7 * np.sin(y_true), rng=0)
    >>> print(f"{found.estimate:.2f} in [{found.low:.2f}, {found.high:.2f}]")
    0.88 in [0.84, 0.92]
    """
    options = Options.checked(n_resamples, confidence_level, method, rng, progress)
    data = {
        "y_true": y_true,
        "y_pred": y_pred,
        "sample_weight": sample_weight,
        "mask": mask,
        "clusters": clusters,
        **per_sample,
    }
    settings = (axis, multioutput, member_axis, batch_axis)
    infer = partial(_interval, options, block_size)
    return infer_by_position(infer, metric, data, settings, nan_policy, block_size is not None)


def _interval(options: Options, block_size: int | None, study: Study) -> Interval:
    with np.errstate(all="ignore"):
        procedure = Procedure(study, study.scheme(block_size), options)
        parts = _infer(procedure) if procedure.has_interval else [np.nan] * 3
    return Interval(study.plain_scores[0], *procedure.deliver(*parts))


def _infer(procedure: Procedure) -> list[Array]:
    """Return the two ends and the standard error, on the host."""
    scheme = procedure.scheme
    if not procedure.options.is_significant(scheme.chance_of_one_side):
        warn_caller(
            f"{scheme.units} independent rows, clusters or blocks are too few for this "
            "confidence_level, so the interval is too narrow: all of them fall on one side of the "
            f"true score with probability {scheme.chance_of_one_side:g}. Lower the level."
        )
    resamples = procedure.resample()
    return [resamples.low, resamples.high, resamples.standard_error]

"""Confidence intervals for a score, and for the difference between two models' scores."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xpmetrics._engines.host.threads import one_ahead
from xpmetrics._extras import require
from xpmetrics._inference import intervals
from xpmetrics._inference.plans import Draw
from xpmetrics._inference.study import Study
from xpmetrics._options import choice, flag, number, whole_number
from xpmetrics._requests import Metric
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, NanPolicy, Score

Method: TypeAlias = Literal["auto", "bca", "percentile"]
Seed: TypeAlias = "int | np.random.Generator | None"

# Resamples are scored together until they hold this many values.
_VALUES_AT_ONCE = 2**19


class Interval(NamedTuple):
    """The result of `bootstrap`."""

    estimate: Score
    low: Score
    high: Score
    standard_error: Score


class Comparison(NamedTuple):
    """The result of `compare`: the score of a less that of b."""

    estimate: Score
    low: Score
    high: Score
    standard_error: Score
    p_value: Score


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
    progress: bool = False,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = None,
    nan_policy: NanPolicy = "propagate",
    **per_sample: ArrayLike,
) -> Interval:
    """Return a score with its confidence interval and standard error, by resampling rows.

    Rows lie along the first axis that `axis` names, and keep their weights, masks and outputs. The
    interval covers the luck of the test set, not that of training.

    Parameters
    ----------
    metric : function, name or `functools.partial`
        As in `evaluate`. Metrics of extremes, such as `max_error`, are refused.
    y_true, y_pred, sample_weight, mask, axis, multioutput, nan_policy, **per_sample
        As in `evaluate`.
    n_resamples : int, default 2000
    confidence_level : float, default 0.95
    method : "auto", "bca" or "percentile"
        "auto" is BCa, which corrects for bias and skew, unless the metric needs all the samples.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same resamples in every array library.
    clusters : array, optional
        A label for each row, such as a subject. Whole clusters are resampled.
    block_size : int, optional
        Resamples moving blocks of this many neighbouring rows, for series.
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
    options = _Options.checked(n_resamples, confidence_level, method, rng, progress)
    data = {"sample_weight": sample_weight, "mask": mask, **per_sample}
    study = Study(metric, y_true, {"y_pred": y_pred}, data, axis, multioutput, nan_policy)
    _, *ends, _ = _infer(study, options, clusters, block_size)
    return Interval(study.plain_scores[0], *map(study.deliver, ends))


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
    progress: bool = False,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = None,
    nan_policy: NanPolicy = "propagate",
    **per_sample: ArrayLike,
) -> Comparison:
    """Return the score of model a less that of model b, with an interval and a p-value.

    Both are scored on the same resamples, and on the samples that count for both. The two-sided
    p-value is below 1 - `confidence_level` exactly when the interval leaves out 0. The parameters
    are those of `bootstrap`.

    Examples
    --------
    >>> import numpy as np
    >>> y_true = np.arange(50.0)
    >>> a, b = y_true + np.sin(y_true), y_true + 2 * np.cos(y_true)
    >>> found = xm.compare(xm.mean_absolute_error, y_true, a, b, rng=0)
    >>> print(f"{found.estimate:.2f}", found.high < 0, found.p_value < 0.05)
    -0.64 True True
    """
    options = _Options.checked(n_resamples, confidence_level, method, rng, progress)
    data = {"sample_weight": sample_weight, "mask": mask, **per_sample}
    models = {"y_pred_a": y_pred_a, "y_pred_b": y_pred_b}
    study = Study(metric, y_true, models, data, axis, multioutput, nan_policy)
    return Comparison(*map(study.deliver, _infer(study, options, clusters, block_size)))


class _Options(NamedTuple):
    resamples: int
    tail: float
    method: str
    rng: Any
    progress: bool

    @classmethod
    def checked(
        cls, n_resamples: int, confidence_level: float, method: Method, rng: Seed, progress: bool
    ) -> "_Options":
        tail = (1 - number("confidence_level", confidence_level, 0, 1)) / 2
        fewest = int(1 / tail + 1e-6)  # with fewer, no resample could lie beyond an end
        meaning = f"the number of resamples, for confidence_level={confidence_level}"
        return cls(
            whole_number("n_resamples", n_resamples, fewest, meaning),
            tail,
            choice("method", method, ("auto", "bca", "percentile")),
            np.random.default_rng(rng),
            flag("progress", progress),
        )


@np.errstate(all="ignore")
def _infer(
    study: Study, options: _Options, clusters: ArrayLike | None, block_size: int | None
) -> list[Array]:
    """Return the estimate, the two ends, the standard error and the p-value, on the host."""
    plan, rng = study.plan(clusters, block_size), options.rng
    whole = np.broadcast_to(np.arange(plan.length), (1, plan.length))
    estimate = study.scores(Draw(whole))[0]
    if plan.length < 2 or not np.isfinite(estimate).any():
        return [estimate, *[np.full_like(estimate, np.nan)] * 4]

    # Even if one model wins on every unit, chance does that this often.
    least_p = 2.0 ** (1 - plan.units)
    if len(study.plain_scores) > 1 and least_p >= 2 * options.tail:
        raise ValueError(
            f"{plan.units} independent rows, clusters or blocks cannot tell two models apart at "
            f"this confidence_level: one wins them all by chance with probability {least_p:g}."
        )

    is_bca = options.method == "bca" or (options.method == "auto" and not study.needs_all_samples)
    # A generator of its own leaves the resamples the same for either method.
    groups = plan.jackknife_groups(np.random.default_rng(rng.integers(2**63)))
    left_out = int(groups.max()) + 1 if is_bca else 0
    most = max(_VALUES_AT_ONCE // (plan.length * study.row_size), 1)
    total = options.resamples + left_out
    bar = require("tqdm.auto", "progress").tqdm(total=total) if options.progress else nullcontext()

    def scores(count: int, draw: Callable[[Array], Draw]) -> Array:
        chunks = np.array_split(np.arange(count), -(-count // most))
        found = []
        # One thread draws, in a fixed order, while this one scores.
        for drawn in one_ahead(draw, chunks):
            found.append(study.scores(drawn))
            if shown is not None:
                shown.update(len(drawn.rows))
        return np.concatenate(found)

    def without_groups(chunk: Array) -> Draw:
        return Draw(whole.repeat(len(chunk), axis=0), groups != chunk[:, None])

    with bar as shown:
        resampled = scores(options.resamples, lambda chunk: plan.draw(rng, len(chunk)))
        correction = intervals.Correction()
        if is_bca:
            correction = intervals.correction_for(
                estimate, resampled, scores(left_out, without_groups)
            )

    sides = [(resampled, correction), (-resampled, correction.mirrored())]
    low, high = (intervals.lower_end(side, options.tail, own) for side, own in sides)
    tails = [intervals.p_of_lower_end(*side) for side in sides]
    p_value = np.clip(2 * np.minimum(*tails), least_p, 1)
    found = (low, 0 - high, intervals.standard_error(resampled), p_value)
    return [estimate, *[np.where(np.isfinite(estimate), part, np.nan) for part in found]]

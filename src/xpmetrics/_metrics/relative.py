"""Errors measured against a scale of the whole target, or of a training series.

A scale of 0 gives inf, or NaN if the error is 0 too.
"""

from collections.abc import Callable
from typing import Literal

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._calls.naive_scale import ScaledDefinition
from xpmetrics._definitions.definition import Definition, Tally, mean
from xpmetrics._definitions.formulas import ratio, root_mean
from xpmetrics._inputs.names import TRAIN_GROUPS, TRAINING
from xpmetrics._inputs.options import choice, whole_number
from xpmetrics._metrics.losses import mean_pinball_of_members
from xpmetrics._statistics.extremes import SharedValue
from xpmetrics._statistics.quantiles import DeviationFromMean
from xpmetrics._statistics.terms import column, magnitude
from xpmetrics._typing import Array, ArrayLike, Namespace
from xpmetrics.statistics import (
    ABSOLUTE_ERROR,
    ABSOLUTE_TARGET,
    ERROR,
    SQUARED_ERROR,
    TARGET,
    TARGET_ABOUT_ZERO,
    TARGET_RANGE,
    TARGET_SPREAD,
    sum_of,
)

_TARGET_DEVIATION = DeviationFromMean().named("target_deviation")
_NAIVE_ERROR = SharedValue(column(TRAINING)).named("naive_error").allowing_members()
_NORMS = {"mean": TARGET, "range": TARGET_RANGE, "std": TARGET_SPREAD, "l2": TARGET_ABOUT_ZERO}
MEAN_ABSOLUTE = Definition(mean, [ABSOLUTE_ERROR], propagates_nan=True)
_ROOT_MEAN_SQUARE = Definition(root_mean, [SQUARED_ERROR], propagates_nan=True)
MEAN_ABSOLUTE.is_built_in = _ROOT_MEAN_SQUARE.is_built_in = True


def _relative(xp: Namespace, tally: Tally, error: Array, total: Array) -> Array:
    return ratio(xp, tally, error, tally.resolved(total))


def _bias(xp: Namespace, tally: Tally, error: Array, total: Array) -> Array:
    excess = xp.where(total < 0, error, 0 - error)
    size = ratio(xp, tally, magnitude(xp, excess), xp.abs(total))
    return xp.where(excess < 0, -size, size)


def _normalized(xp: Namespace, tally: Tally, squares: Array, norm: Array, kind: str) -> Array:
    if kind == "mean":
        norm = xp.abs(tally.divide(norm, tally.weight))
    elif kind != "range":
        norm = root_mean(xp, tally, norm) * (xp.sqrt(tally.weight) if kind == "l2" else 1.0)
    return ratio(xp, tally, root_mean(xp, tally, squares), norm)


def _scaled(
    xp: Namespace, tally: Tally, total: Array, scale: Array, average: Callable[..., Array]
) -> Array:
    return ratio(xp, tally, average(xp, tally, total), scale)


def against_naive(
    error: Definition, naive_error: Definition, y_train: ArrayLike, season_length: int
) -> ScaledDefinition:
    if y_train is None:
        raise TypeError("y_train is None. Pass the series that the model was trained on.")
    statistics = [*error.statistics, _NAIVE_ERROR]
    definition = ScaledDefinition(
        _scaled, statistics, [error.formula], members=error.demands.members, propagates_nan=True
    )
    definition.naive_error = naive_error
    definition.season_length = whole_number(
        "season_length", season_length, 1, "the number of steps in a season"
    )
    return definition


@built_in
@metric(direction="lower")
def weighted_absolute_percentage_error() -> Definition:
    """Return Σw|y - p| / Σw|y|, as a fraction: 0 at best, with no upper bound.

    A target that is all 0 gives inf, or NaN if predicted perfectly.

    {common}

    Notes
    -----
    torchmetrics calls this `weighted_mean_absolute_percentage_error`. It pools all outputs, as
    `axis=None` does here, and keeps the divisor above 1.17e-6.

    Examples
    --------
    >>> xm.weighted_absolute_percentage_error([0, 2, 6], [1, 2, 5])
    0.25
    """
    return Definition(_relative, [ABSOLUTE_ERROR, ABSOLUTE_TARGET], propagates_nan=True)


@built_in
@metric(direction=None)
def relative_bias() -> Definition:
    """Return Σw(p - y) / Σwy, as a fraction: 0 at best, and above 0 for too much of a positive y.

    A target that adds up to 0 gives ±inf, or NaN if the errors do too.

    {common}

    Notes
    -----
    This is `pbias` in `scores`, over 100. Some hydrologists give it the other sign.

    Examples
    --------
    >>> xm.relative_bias([1, 3], [2, 3])
    0.25
    """
    return Definition(_bias, [ERROR, TARGET], propagates_nan=True)


@built_in
@metric(direction="lower")
def normalized_root_mean_squared_error(
    *, normalization: Literal["mean", "range", "std", "l2"] = "mean"
) -> Definition:
    """Return the RMSE over a scale of the target: 0 at best, with no upper bound.

    A scale of 0 gives inf, or NaN for a perfect prediction.

    {common}
    normalization : "mean", "range", "std" or "l2"
        The scale: |ȳ| by default, max y - min y, the population standard deviation, or √(Σwy²).

    Notes
    -----
    torchmetrics divides by ȳ itself, so a negative mean makes its value negative.

    Examples
    --------
    >>> xm.normalized_root_mean_squared_error([2, 10], [4, 8], normalization="range")
    0.25
    """
    kind = choice("normalization", normalization, tuple(_NORMS))
    return Definition(_normalized, [SQUARED_ERROR, _NORMS[kind]], [kind], propagates_nan=True)


@built_in
@metric(direction="lower")
def relative_squared_error() -> Definition:
    """Return Σw(y - p)² / Σw(y - ȳ)², which is 1 - R²: 0 at best, and 1 for predicting ȳ.

    A constant target gives inf, or NaN if predicted perfectly.

    {common}

    Notes
    -----
    torchmetrics forms the divisor from raw sums, which cancel, and keeps it above an epsilon.

    Examples
    --------
    >>> xm.relative_squared_error([0, 1, 2, 3], [0, 1, 2, 4])
    0.2
    """
    return Definition(_relative, [SQUARED_ERROR, TARGET_SPREAD], propagates_nan=True)


@built_in
@metric(direction="lower")
def relative_absolute_error() -> Definition:
    """Return Σw|y - p| / Σw|y - ȳ|: 0 at best, and 1 for predicting ȳ. It needs all the samples.

    A constant target gives inf, or NaN if predicted perfectly.

    {common}

    Notes
    -----
    scikit-learn's nearest metric, `d2_absolute_error_score`, measures from the median.

    Examples
    --------
    >>> xm.relative_absolute_error([0, 1, 2, 3], [0, 1, 2, 4])
    0.25
    """
    return Definition(_relative, [ABSOLUTE_ERROR, _TARGET_DEVIATION], propagates_nan=True)


@built_in
@metric(direction="lower", per_sample=[TRAINING, TRAIN_GROUPS])
def mean_absolute_scaled_error(
    *, y_train: ArrayLike, season_length: int = 1, train_groups: ArrayLike | None = None
) -> Definition:
    """Return the MAE over that of repeating the value one season back, in the training series.

    0 is best, and below 1 beats that naive forecast. If it has no error the result is inf, or NaN
    for a perfect prediction.

    {common}
    y_train : array
        The training series, of any length and laid out like y_true. With several sample axes it
        has the shape (time, *outputs). `nan_policy` applies to it; weights and masks do not.
    season_length : int, default 1
        The number of steps in a season.
    train_groups : array or "shared", optional
        Needed beside `groups` or `clusters`: the label of each training row, so that each series
        is scaled by its own history, or "shared" if one history serves them all.

    Notes
    -----
    Each output is one series with its own scale, like one `unique_id` in utilsforecast.

    Examples
    --------
    >>> xm.mean_absolute_scaled_error([7, 9], [8, 8], y_train=[1, 3, 5])
    0.5
    """
    return against_naive(MEAN_ABSOLUTE, MEAN_ABSOLUTE, y_train, season_length)


@built_in
@metric(direction="lower", per_sample=[TRAINING, TRAIN_GROUPS])
def root_mean_squared_scaled_error(
    *, y_train: ArrayLike, season_length: int = 1, train_groups: ArrayLike | None = None
) -> Definition:
    """Return the RMSE over that of repeating the value one season back, in the training series.

    0 is best, and below 1 beats that naive forecast. If it has no error the result is inf, or NaN
    for a perfect prediction.

    {common}
    y_train : array
        The training series, as in `mean_absolute_scaled_error`.
    season_length : int, default 1
        The number of steps in a season.
    train_groups : array or "shared", optional
        As in `mean_absolute_scaled_error`.

    Notes
    -----
    This equals `rmsse` in utilsforecast. Leading zeros in `y_train` count like other values.

    Examples
    --------
    >>> xm.root_mean_squared_scaled_error([7, 9], [8, 8], y_train=[1, 3, 5], season_length=2)
    0.25
    """
    return against_naive(_ROOT_MEAN_SQUARE, _ROOT_MEAN_SQUARE, y_train, season_length)


@metric(direction="lower", per_sample=["scale"])
def error_over_scale(
    *, scale: ArrayLike, is_squared: bool, levels: tuple[float, ...]
) -> Definition:
    """Return a scaled error of several series together, from the scale of each sample."""
    if levels:
        loss = sum_of(
            lambda xp, y, p, e, s: mean_pinball_of_members(xp, y, p, e, levels) / s, scale
        )
        return Definition(mean, [loss], members=(len(levels), len(levels)))
    if is_squared:
        return Definition(root_mean, [sum_of(lambda xp, y, p, e, s: (e / s) ** 2, scale)])
    return Definition(mean, [sum_of(lambda xp, y, p, e, s: xp.abs(e) / s, scale)])

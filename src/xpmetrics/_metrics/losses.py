"""Losses that weigh large errors, or the two signs of error, differently."""

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, mean
from xpmetrics._definitions.formulas import explained
from xpmetrics._inputs.options import number
from xpmetrics._statistics.quantiles import DeviationFromQuantile
from xpmetrics._statistics.summary import Statistic
from xpmetrics._statistics.terms import magnitude
from xpmetrics._typing import Array, Namespace
from xpmetrics.statistics import sum_of


def _huber(xp: Namespace, y: Array, p: Array, e: Array, delta: float) -> Array:
    inner = xp.clip(e, -delta, delta)
    return inner * (e - inner / 2)


def _log_cosh(xp: Namespace, y: Array, p: Array, e: Array) -> Array:
    # Beyond 20, log cosh rises like |e| to the last digit.
    size = magnitude(xp, e)
    inner = xp.clip(size, None, 20.0)
    grown = xp.expm1(inner)
    return xp.log1p(grown * grown / (2 * grown + 2)) + (size - inner)


def _pinball(xp: Namespace, e: Array, alpha: float) -> Array:
    return xp.maximum(alpha * e, (alpha - 1) * e)


def _pinball_of_error(xp: Namespace, y: Array, p: Array, e: Array, alpha: float) -> Array:
    return _pinball(xp, e, alpha)


def mean_pinball_of_members(
    xp: Namespace, y: Array, p: Array, e: Array, levels: tuple[float, ...]
) -> Array:
    # An array of the levels would have to be sent to the device in every call.
    losses = [_pinball(xp, e[..., i], level) for i, level in enumerate(levels)]
    return sum(losses[1:], losses[0]) / len(levels)


def _checked_alpha(alpha: float) -> float:
    advice = (
        "Make a separate call for each value. For the mean pinball loss over several quantiles, "
        "stack them on a last axis of y_pred and call `mean_quantile_loss` with `levels=`."
    )
    return number("alpha", alpha, 0, 1, "[]", advice)


def _pinball_sum(alpha: float) -> Statistic:
    return sum_of(_pinball_of_error, alpha).named("pinball", alpha)


def _pinball_share(alpha: float) -> Definition:
    null = DeviationFromQuantile(_pinball, alpha).named("null_pinball", alpha)
    return Definition(explained, [null, _pinball_sum(alpha)], (True, 2), propagates_nan=True)


@built_in
@metric(direction="lower")
def huber_loss(*, delta: float = 1.0) -> Definition:
    """Return the mean Huber loss: e²/2 up to |e| = δ and δ(|e| - δ/2) beyond. 0 is best.

    {common}
    delta : float, default 1
        δ, above 0 and in the units of the target.

    Notes
    -----
    This equals `huber_loss` in PyTorch. Its `smooth_l1_loss` is this divided by δ.

    Examples
    --------
    >>> xm.huber_loss([0, 0], [1, 5], delta=2)
    4.25
    """
    delta = number("delta", delta, 0)
    return Definition(mean, [sum_of(_huber, delta).named("huber", delta)], propagates_nan=True)


@built_in
@metric(direction="lower")
def log_cosh_loss() -> Definition:
    """Return the mean of log cosh(y - p): about e²/2 for small errors, |e| - log 2 for large.

    0 is best, and there is no upper bound.

    {common}

    Notes
    -----
    torchmetrics' `log_cosh_error` gives 0 for small float32 errors and inf for large ones.

    Examples
    --------
    >>> print(f"{xm.log_cosh_loss([0], [100]):.5f} {xm.log_cosh_loss([0], [1e-8]):.3g}")
    99.30685 5e-17
    """
    return Definition(mean, [sum_of(_log_cosh).named("log_cosh")], propagates_nan=True)


@built_in
@metric(direction="lower")
def mean_pinball_loss(*, alpha: float = 0.5) -> Definition:
    """Return the mean quantile loss: alpha·e if y is above p, else (alpha - 1)·e. 0 is best.

    {common}
    alpha : float, default 0.5
        The quantile that p is meant to be, from 0 to 1.

    Notes
    -----
    As in scikit-learn, alpha=0.5 gives half the mean absolute error. Some forecasting libraries
    double the loss.

    Examples
    --------
    >>> xm.mean_pinball_loss([1, 2], [0, 6], alpha=0.75)
    0.875
    """
    return Definition(mean, [_pinball_sum(_checked_alpha(alpha))], propagates_nan=True)


@built_in
@metric(direction="higher")
def d2_pinball_score(*, alpha: float = 0.5) -> Definition:
    """Return 1 - the pinball loss over that of predicting the target's own quantile: at most 1.

    It needs all the samples. Fewer than two give NaN. If the quantile has no loss, as for a
    constant target, the score is 1 when p has none either and 0 otherwise.

    {common}
    alpha : float, default 0.5
        The quantile that p is meant to be, from 0 to 1.

    Notes
    -----
    This equals scikit-learn's, which also counts samples of weight 0 towards the two.

    Examples
    --------
    >>> xm.d2_pinball_score([1, 2, 3], [1, 3, 3], alpha=0.75)
    0.666...
    """
    return _pinball_share(_checked_alpha(alpha))


@built_in
@metric(direction="higher")
def d2_absolute_error_score() -> Definition:
    """Return 1 - Σw|y - p| / Σw|y - median of y|: 1 at best, with no lower bound.

    It is `d2_pinball_score` with alpha=0.5, and needs all the samples.

    {common}

    Notes
    -----
    This equals scikit-learn's. `relative_absolute_error` measures from the mean instead.

    Examples
    --------
    >>> xm.d2_absolute_error_score([1, 2, 3], [1, 3, 3])
    0.5
    """
    return _pinball_share(0.5)

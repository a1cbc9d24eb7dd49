"""Deviances of the Tweedie family, and the share of them that a model explains."""

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, Tally, mean
from xpmetrics._definitions.formulas import explained
from xpmetrics._inputs.options import number
from xpmetrics._metrics import tweedie
from xpmetrics._statistics.divergence import Divergence
from xpmetrics._statistics.summary import Statistic
from xpmetrics._typing import Array, Namespace
from xpmetrics.statistics import SQUARED_ERROR, TARGET, TARGET_SPREAD, sum_of


def _checked(power: float) -> float:
    power = number("power", power)
    if 0 < power < 1:
        raise ValueError(
            f"power is {power}, but no Tweedie distribution has a power between 0 and 1. "
            "Use 0 or less, or 1 or more."
        )
    return power


def _deviance(power: float) -> Statistic:
    if power == 0:
        return SQUARED_ERROR
    total = sum_of(tweedie.deviance, power, domains=tweedie.domains(power))
    return total.named("deviance", power)


def _explained(
    xp: Namespace, tally: Tally, null: Array, deviance: Array, spread: Array, target: Array
) -> Array:
    # The target's mean must be a valid prediction, and only a constant has no null deviance.
    undefined = (spread != 0) & ((target <= 0) | (null == 0))
    null = xp.where(undefined, xp.nan, xp.where(spread == 0, 0.0, null))
    return explained(xp, tally, null, deviance, force_finite=True, fewest=2)


@built_in
@metric(direction="lower")
def mean_tweedie_deviance(*, power: float = 0) -> Definition:
    """Return the mean Tweedie deviance: 0 at best, with no upper bound.

    With q = 2 - power, a sample's is 2(max(y, 0)^q / (q(q - 1)) - y·p^(q - 1) / (q - 1) + p^q / q),
    or the limit of that.

    {common}
    power : float, default 0
        0 is the squared error, 1 Poisson and 2 gamma; none lies between 0 and 1. Except at 0, p
        must be above 0. y must be 0 or more from power 1, and above 0 from power 2.

    Notes
    -----
    scikit-learn and torchmetrics evaluate the formula as written, which loses all digits where y
    is near p. scikit-learn refuses several outputs.

    Examples
    --------
    >>> round(xm.mean_tweedie_deviance([0, 4], [1, 1], power=1.5), 6)
    4.0
    """
    return Definition(mean, [_deviance(_checked(power))], propagates_nan=True)


@built_in
@metric(direction="lower")
def mean_poisson_deviance() -> Definition:
    """Return the mean of 2(y·log(y / p) - y + p): 0 at best, with no upper bound.

    y must be 0 or more, and p above 0.

    {common}

    Notes
    -----
    This equals scikit-learn's. PyTorch's `poisson_nll_loss` is half of it plus a function of y.

    Examples
    --------
    >>> xm.mean_poisson_deviance([0, 3], [1, 3])
    1.0
    """
    return Definition(mean, [_deviance(1.0)], propagates_nan=True)


@built_in
@metric(direction="lower")
def mean_gamma_deviance() -> Definition:
    """Return the mean of 2(log(p / y) + y / p - 1): 0 at best, with no upper bound.

    y and p must be above 0. Scaling both changes nothing.

    {common}

    Notes
    -----
    This equals scikit-learn's, which loses digits where y is near p.

    Examples
    --------
    >>> round(xm.mean_gamma_deviance([1, 2], [2, 1]), 6)
    0.5
    """
    return Definition(mean, [_deviance(2.0)], propagates_nan=True)


@built_in
@metric(direction="higher")
def d2_tweedie_score(*, power: float = 0) -> Definition:
    """Return 1 - the Tweedie deviance over that of predicting ȳ: 1 at best, with no lower bound.

    Fewer than two samples give NaN, as does a mean of 0 or less with a negative power. A constant
    target scores 1 if predicted perfectly and 0 otherwise.

    {common}
    power : float, default 0
        As in `mean_tweedie_deviance`. With 0 the score is R².

    Notes
    -----
    scikit-learn refuses several outputs, and divides by zero for a constant target.

    Examples
    --------
    >>> round(xm.d2_tweedie_score([0.5, 1, 2.5, 7], [1, 1, 5, 3.5], power=1), 6)
    0.487915
    """
    power = _checked(power)
    if power == 0:
        return Definition(explained, [TARGET_SPREAD, SQUARED_ERROR], (True, 2), propagates_nan=True)
    null = Divergence(tweedie.deviance_from_mean, power).named("null_deviance", power)
    statistics = [null, _deviance(power), TARGET_SPREAD, TARGET]
    return Definition(_explained, statistics, propagates_nan=True)

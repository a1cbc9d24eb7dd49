"""The unit deviance of Tweedie distributions, without cancellation where y is near p."""

from xpmetrics._statistics.terms import Domain
from xpmetrics._typing import Array, Namespace

_SERIES_TERMS = 8


def domains(power: float) -> tuple[Domain, ...]:
    start = f"A Tweedie deviance of power {power} needs"
    prediction = Domain("y_pred", lambda p: p <= 0, f"{start} predictions above 0.")
    if power < 0:
        return (prediction,)
    if power < 2:
        return Domain("y_true", lambda y: y < 0, f"{start} targets of 0 or more."), prediction
    return Domain("y_true", lambda y: y <= 0, f"{start} targets above 0."), prediction


def deviance(xp: Namespace, y: Array, p: Array, e: Array, power: float) -> Array:
    """With q = 2 - power: 2·(max(y, 0)^q / (q(q - 1)) - y·p^(q - 1) / (q - 1) + p^q / q)."""
    reach = (0.2 if e.dtype == xp.float32 else 0.02) / max(1.0, abs(power) / 2)
    relative = e / p
    inner = xp.clip(relative, -reach, reach)
    shape = xp.where(inner == relative, _near(inner, power), _far(xp, y / p, power))
    if power == 2:
        return shape
    return shape * (p if power == 1 else p ** (2 - power))


def deviance_from_mean(xp: Namespace, y: Array, mean: Array, e: Array, power: float) -> Array:
    """Extend the deviance to a mean of 0 or less, which part of a valid target may have."""
    positive = mean > 0
    found = deviance(xp, y, xp.where(positive, mean, 1.0), e, power)
    if power >= 2:
        return found
    if power > 0:
        return xp.where(positive, found, 0.0)
    q = 2 - power
    return xp.where(positive, found, xp.clip(y, 0.0, None) ** q * (2 / (q * (q - 1))))


def _near(relative: Array, power: float) -> Array:
    """The deviance at p = 1, as a binomial series in y - 1."""
    coefficients = [1.0]
    for k in range(_SERIES_TERMS - 1):
        coefficients.append(-coefficients[-1] * (power + k) / (k + 3))
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * relative + coefficient
    return total * relative * relative


def _far(xp: Namespace, y: Array, power: float) -> Array:
    """The deviance at p = 1, in whichever of two forms has no pole near this power."""
    q = 2 - power
    log = xp.log(y if power >= 2 else xp.where(y > 0, y, 1.0))
    if power < 1.5:
        found = (y * _box_cox(xp, log, q - 1) - (y - 1)) * (2 / q)
    else:
        found = (_box_cox(xp, log, q) - (y - 1)) * (2 / (q - 1))
    if power >= 2 or 0 < power < 1.5:  # where the first form holds for y = 0 too
        return found
    return xp.where(y > 0, found, 2 / q - y * (2 / (q - 1)))


def _box_cox(xp: Namespace, log: Array, exponent: float) -> Array:
    return log if exponent == 0 else xp.expm1(exponent * log) / exponent

"""Combine the scores of several outputs."""

from typing import NamedTuple

import numpy as np

from xpmetrics._definitions.definition import Definition
from xpmetrics._inputs.names import LOW, MISSING
from xpmetrics._typing import Array, Arrays, Multioutput, Namespace, Shape

# The averaging for an array of weights. The array is passed separately, so a plan holds no data.
WEIGHTED = "weighted"
# These give a `PartialAverage`, for a stream whose batches bring new outputs.
PARTIAL, PARTIAL_BY_VARIANCE = "partial", "partial by variance"


def averaging_of(multioutput: Multioutput, definition: Definition) -> str:
    if not isinstance(multioutput, str):
        return "uniform_average" if multioutput is None else WEIGHTED
    if multioutput in ("uniform_average", "raw_values"):
        return multioutput
    if multioutput == "variance_weighted":
        if definition.variance_weighted:
            return multioutput
        raise ValueError(
            "multioutput='variance_weighted' applies to R² and explained variance, not to plain "
            "errors or other scores. Use 'uniform_average', 'raw_values' or an array of weights."
        )
    if multioutput == "pooled":
        if definition.can_pool:
            return multioutput
        raise ValueError(
            "multioutput='pooled' applies to metrics built from sums and maxima alone. "
            "Pass axis=None to score all values together."
        )
    raise ValueError(
        f"multioutput={multioutput!r} is not known. Use 'uniform_average', 'raw_values', "
        "'variance_weighted', 'pooled' or an array of weights."
    )


def take_weights(arrays: Arrays, key: str, must_check: bool) -> Array:
    """Remove weights of outputs from the arrays of a call, and return them."""
    weights = arrays.pop(key)
    if not isinstance(weights, np.ndarray):
        return weights
    arrays.pop(key + LOW, None)
    weights = np.where(arrays.pop(key + MISSING, False), 0.0, weights).astype(np.float64)
    if must_check:
        check_weights(np, weights)
    return weights


def check_weights_shape(found: Shape, outputs: Shape) -> None:
    if found != (outputs or (1,)):
        raise ValueError(
            f"multioutput has shape {found}, but the outputs have shape {outputs or (1,)}. "
            "Give one weight per output."
        )


def check_weights(xp: Namespace, weights: Array) -> None:
    if not bool(_are_valid(xp, weights)):
        raise ValueError(
            f"multioutput holds {weights}. Give finite weights of 0 or more, not all 0."
        )


def uniform_average(xp: Namespace, scores: Array, counted: Array) -> Array:
    """Average the last axis over the outputs that counted a sample."""
    outputs = xp.sum(xp.astype(counted, scores.dtype), axis=-1)
    return _sum(xp, scores, counted) / xp.where(outputs > 0, outputs, xp.nan)


def weighted_average(xp: Namespace, scores: Array, counted: Array, weights: Array) -> Array:
    """Average the last axis by the caller's weights. An output of weight 0 is ignored, even NaN."""
    weights = xp.reshape(weights, (-1,))
    average = _average(xp, scores, counted & (weights != 0), weights)
    return xp.where(_are_valid(xp, weights), average, xp.nan)


def variance_weighted_average(xp: Namespace, scores: Array, counted: Array, totals: Array) -> Array:
    """Average by total sum of squares, or evenly if every target is constant."""
    varies = xp.any(counted & (totals != 0), axis=-1, keepdims=True)
    return _average(xp, scores, counted, xp.where(varies, totals, 1.0))


class PartialAverage(NamedTuple):
    """What one batch's outputs add to an average over many batches, in full precision."""

    outputs: Array  # how many counted a sample, or NaN after an invalid weight, mask or code
    scores: tuple[Array, ...]  # for each field of the result, a score for each output
    sums: tuple[Array, ...]  # of each field; then, by variance, of the weights and weighted fields


def partial_average(
    xp: Namespace, fields: list[Array], weights: Array, totals: Array | None
) -> PartialAverage:
    """Sum over the last axis. `weights` are the samples', and `totals` those of the outputs."""
    counted = weights != 0
    terms = fields if totals is None else [*fields, totals, *[f * totals for f in fields]]
    outputs = xp.sum(xp.where(weights > 0, 1.0, weights), axis=-1)
    return PartialAverage(outputs, tuple(fields), tuple([_sum(xp, t, counted) for t in terms]))


def _are_valid(xp: Namespace, weights: Array) -> Array:
    return xp.all((weights >= 0) & xp.isfinite(weights)) & xp.any(weights > 0)


def _sum(xp: Namespace, values: Array, counted: Array) -> Array:
    return xp.sum(xp.where(counted, values, 0.0), axis=-1)


def _average(xp: Namespace, scores: Array, counted: Array, weights: Array) -> Array:
    weights = xp.where(counted, weights, 0.0)
    heaviest = xp.max(weights, axis=-1, keepdims=True)
    weights = weights / xp.where(heaviest > 0, heaviest, xp.nan)
    return xp.sum(xp.where(counted, scores, 0.0) * weights, axis=-1) / xp.sum(weights, axis=-1)

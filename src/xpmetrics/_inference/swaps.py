"""The swap test: if two models are as good as each other, their predictions may change places."""

from typing import NamedTuple

import numpy as np

from xpmetrics._inference.intervals import standard_error
from xpmetrics._inference.procedure import Procedure
from xpmetrics._inference.schemes import Draw, Generator
from xpmetrics._typing import Array


class SwapTest(NamedTuple):
    p_value: Array
    # The size that a difference must exceed for a p-value below 1 - confidence_level.
    critical_difference: Array
    spread: Array  # the standard deviation of the difference under swaps


def swap_test(procedure: Procedure) -> SwapTest:
    differences, unswapped = _score_swaps(procedure)
    # A swap without a score counts as extreme, which can only raise the p-value.
    sizes = np.sort(np.where(np.isnan(differences), np.inf, np.abs(differences)), axis=0)
    spread = standard_error(np.concatenate([differences, -differences]))

    # Differences that are equal but for rounding must count as ties. The last term is the size of
    # one unit's score, which bounds the rounding if the terms of a mean cancel.
    scale = np.abs(procedure.scores_of_models).max(axis=0)
    scale = scale + np.nan_to_num(spread, posinf=0) * procedure.scheme.units**0.5
    observed = np.abs([procedure.estimate, *unswapped]).min(axis=0)
    threshold = observed - procedure.study.relative_rounding * scale

    # The data as it stands is one of the arrangements.
    arrangements = len(sizes) + 1
    p_value = (1 + np.sum(sizes >= threshold, axis=0)) / arrangements
    rank = procedure.options.is_significant(np.arange(1, arrangements) / arrangements).sum()
    return SwapTest(p_value, sizes[-rank], spread)


def _score_swaps(procedure: Procedure) -> tuple[Array, Array]:
    """Return the differences between the scores with swaps, and those without any.

    The swaps are random, unless there are at most `n_resamples` possible ones. Rounding depends on
    the size of a batch of draws, and batches have two sizes. So the first and the last draw swap
    nothing, to give the observed difference with either rounding.
    """
    scheme, options = procedure.scheme, procedure.options
    unit_of_row = scheme.unit_of_row()
    # Swapping the other units instead only changes the sign, so the last unit may stay in place.
    distinct = 2 ** min(scheme.units - 1, 62) - 1
    count = min(distinct, options.resamples)

    def draw(numbers: Array) -> Draw:
        swapped = np.zeros((len(numbers), scheme.units), bool)
        is_swap = (numbers > 0) & (numbers <= count)
        if count == distinct:
            swapped[is_swap] = (numbers[is_swap, None] >> np.arange(scheme.units)) % 2
        else:
            swapped[is_swap] = _coin_flips(options.rng, is_swap.sum(), scheme.units)
        if unit_of_row is not None:
            swapped = swapped.take(unit_of_row, axis=1)
        return scheme.unchanged(len(numbers))._replace(swapped=swapped)

    with procedure.scoring("swaps", count + 2) as score:
        differences = score(count + 2, draw)
    return differences[1:-1], differences[[0, -1]]


def _coin_flips(rng: Generator, draws: int, units: int) -> Array:
    # Whole words for each draw keep the flips the same however the draws are chunked.
    words = rng.integers(2**32, size=(draws, -(-units // 32)), dtype=np.uint32)
    return np.unpackbits(words.view(np.uint8), axis=1, count=units).view(bool)

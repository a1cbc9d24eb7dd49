"""The summaries of all groups and outputs in one NumPy array, as kernels read and write them."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from xpmetrics._compiler.cpu.scores import ScoreKernel
from xpmetrics._engines.host.memory import address_of
from xpmetrics._engines.kernels.scorers import Scorer
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.summary import WEIGHT_FIELD
from xpmetrics._typing import Array, Shape


def packed(fields: Sequence[Array], layout: Layout) -> Array:
    """Return a state of shape (groups, outputs, fields), the last group for invalid codes."""
    cells = (layout.groups or 1, prod(layout.outputs))
    state = np.zeros((layout.groups + 1, cells[1], len(fields)))
    state[: cells[0]] = np.reshape(fields, (len(fields), *cells)).transpose(1, 2, 0)
    return state


def unpacked(state: Array, shape: Shape) -> Array:
    """Return a stacked copy of the fields. An invalid code that counts makes every weight NaN."""
    groups = len(state) - 1
    fields = state[: groups or 1].transpose(2, 0, 1).copy()
    if groups and state[-1, :, 0].any():
        fields[WEIGHT_FIELD] = np.nan
    return fields.reshape(-1, *shape)


@lru_cache(maxsize=1024)
def score_kernel(scorer: Scorer, is_float32: bool) -> ScoreKernel:
    return ScoreKernel(scorer.program, scorer.groups, scorer.outputs, is_float32)


def scores_of(scorer: Scorer, state: Array, output_weights: Sequence[Array | None]) -> list[Any]:
    """Return the scores in float64."""
    expected = (scorer.groups + 1, scorer.outputs, scorer.program.fields)
    if state.shape != expected:  # a kernel would read past its end
        raise ValueError(f"The state has shape {state.shape}, not {expected}.")
    weights = [np.ravel(each) for each in output_weights if each is not None]
    results = np.empty(sum(scorer.sizes))
    given = np.concatenate(weights, dtype=np.float64) if weights else results
    kernel = score_kernel(scorer, False)
    kernel.call(*map(address_of, (state, given, results)))
    return scorer.arranged(scorer.split(results), np.stack)

"""Hostile data for Hypothesis."""

from functools import cache
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

# One length, so that JAX compiles once; weights and masks vary how many samples count.
LENGTH = 12


class Data(NamedTuple):
    y_true: np.ndarray
    y_pred: np.ndarray

    @property
    def dtype(self):
        return self.y_true.dtype


def dtypes(backend):
    return st.sampled_from([np.float32, np.float64] if backend.has_float64 else [np.float32])


# Hypothesis validates each new strategy, which takes longer than drawing from it.
@cache
def integers(low, high):
    return arrays(np.int64, LENGTH, elements=st.integers(low, high), fill=st.nothing())


@st.composite
def hostile(draw, backend):
    """Any units, offsets up to the last digit, outliers, constants and biased predictions."""
    dtype = draw(dtypes(backend))
    digits = np.finfo(dtype).precision
    scale = 1.1 * 10.0 ** draw(st.integers(-8, 5))
    offset = draw(st.sampled_from([0, 1, -1])) * 10.0 ** draw(st.integers(0, digits + 2))
    y_true = draw(integers(-100, 100)) / 37 * draw(st.sampled_from([1, 1, 1, 0]))
    y_true[draw(st.integers(0, LENGTH - 1))] *= draw(st.sampled_from([1, 1, 1e4]))
    error = draw(integers(-100, 100)) * draw(st.sampled_from([1e-2, 1e-5, 1, 0]))
    bias = draw(st.sampled_from([0, 0, 0.3, 1e5]))
    y_pred = y_true + error + bias
    return Data(
        ((y_true + offset) * scale).astype(dtype), ((y_pred + offset) * scale).astype(dtype)
    )


@st.composite
def whole_numbers(draw, backend):
    """Data that can be shifted without rounding, with a target that varies."""
    dtype = draw(dtypes(backend))
    y_true = draw(integers(-500, 500).filter(np.ptp))
    return Data(y_true.astype(dtype), (y_true + draw(integers(-90, 90))).astype(dtype))


@cache
def masks():
    return integers(0, 2).map(lambda values: values > 0).filter(lambda mask: mask.sum() >= 4)


@st.composite
def weights(draw):
    """Over twelve orders of magnitude, with zeros."""
    return (draw(masks()) * 1.3 * 10.0 ** draw(integers(-6, 6))).astype(np.float32)

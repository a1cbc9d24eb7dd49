"""Arrays of any strides that end where readable memory does."""

import ctypes
import mmap
from math import prod

import numpy as np
from hypothesis import strategies as st

from tests.support.catalogue import noisy


def guarded(size, at_end, misalignment):
    """Return bytes that touch a page whose reading ends the process."""
    page = mmap.PAGESIZE
    inner = -(-(size + misalignment) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for start in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page + (inner - size - misalignment if at_end else misalignment)
    return memory[start : start + size]


@st.composite
def laid_out(draw, values, steps=(1, 1, 1, 2, -1, -3, 0), misalignments=(0, 0, 1)):
    """Draw a guarded array with any order of axes and any steps. One of 0 repeats a value."""
    strides, extent = [0] * values.ndim, values.itemsize
    for axis in draw(st.permutations(range(values.ndim))):
        strides[axis] = extent * draw(st.sampled_from(steps))
        extent = max(extent, abs(strides[axis]) * values.shape[axis])
    reaches = [stride * (n - 1) for stride, n in zip(strides, values.shape, strict=True)]
    size = sum(map(abs, reaches)) + values.itemsize
    memory = guarded(size, draw(st.booleans()), draw(st.sampled_from(misalignments)))
    first = -sum(reach for reach in reaches if reach < 0)
    array = np.ndarray(values.shape, values.dtype, memory, first, strides)
    array[...] = values
    return array


@st.composite
def calls(draw, dtype, **layout):
    shape = (draw(st.integers(2, 300)), *draw(st.lists(st.integers(1, 21), max_size=2)))
    shape = tuple(np.roll(shape, draw(st.integers(0, 1))).tolist())
    y_true, y_pred = (draw(laid_out((a * 9).astype(dtype), **layout)) for a in noisy(shape))
    axis = tuple(draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    keywords = {"axis": axis, "multioutput": "raw_values"}
    if draw(st.booleans()):
        own = [draw(st.sampled_from([1, n])) for n in shape]
        weight = 1 + np.arange(prod(own), dtype=np.float32).reshape(own) % 3
        keywords["sample_weight"] = draw(laid_out(weight, **layout))
    return y_true, y_pred, keywords

"""The copy of a stream's samples that metrics of ranks and quantiles share.

A chunk holds arrays of shape (samples, *outputs), as floats that lose no digit. Masks and omitted
NaN become weights of 0, and a chunk has no weights if all its samples count equally. A stream that
keeps the score of each row holds those in chunks too, with the rows on the first axis.
"""

from itertools import groupby
from math import prod

import numpy as np

from xpmetrics._definitions.plan import Plan
from xpmetrics._engines import engine_for
from xpmetrics._engines.base import Engine
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import GROUPS, LOW, MASK, MISSING, WEIGHT
from xpmetrics._statistics.pairs import Pair
from xpmetrics._statistics.screening import invalid_codes, screen
from xpmetrics._statistics.summary import fewest_members
from xpmetrics._typing import Array, Arrays, Shape

type Chunks = tuple[Arrays, ...]
# The chunks of each part of a stream, or nothing if it keeps no samples.
type Kept = tuple[Chunks, ...]

# This many small chunks are joined, so that a long stream is not made of countless arrays.
_JOINED_AT_ONCE = 32
_SMALL = 2**16


@np.errstate(all="ignore")
def chunk_of(arrays: Arrays, plan: Plan, like: Array) -> Arrays:
    """Copy a batch to the library and device of `like`, which has their widest float dtype."""
    engine, layout = engine_for({"like": like}), plan.layout
    xp = engine.xp
    arrays = engine.align(layout, engine.adopt(arrays, like, like.dtype))
    numbers = [array for key, array in arrays.items() if not key.endswith((MASK, MISSING, GROUPS))]
    dtype = xp.float32 if all(map(engine.is_float32_or_less, numbers)) else like.dtype
    samples = engine.load(arrays, dtype)
    columns, weight = screen(xp, samples, plan.nan_policy, fewest_members(plan.statistics))
    parts = {} if weight is None else {WEIGHT: weight}
    if samples.has_rounded_weights:
        parts[WEIGHT + LOW] = arrays[WEIGHT + LOW]
    if layout.groups:
        invalid = invalid_codes(xp, samples.groups, layout.groups)
        parts[GROUPS] = xp.where(invalid, -1.0, xp.astype(samples.groups, dtype))
    for name, column in columns.items():
        is_pair = isinstance(column, Pair)
        parts |= {name: column.high, name + LOW: column.low} if is_pair else {name: column}

    rank = len(layout.shape)
    order = (*layout.axes, *[i for i in range(rank) if i not in layout.axes])
    length = prod([layout.shape[i] for i in layout.axes])

    def copy(part: Array) -> Array:
        members = tuple(part.shape[rank:])
        part = xp.broadcast_to(part, (*layout.shape, *members))
        part = xp.permute_dims(part, (*order, *range(rank, part.ndim)))
        return xp.astype(xp.reshape(part, (length, *layout.outputs, *members)), dtype, copy=True)

    return {name: copy(part) for name, part in parts.items()}


def shape_of(chunk: Arrays) -> Shape:
    return tuple(_widest_array(chunk).shape)


def _widest_array(chunk: Arrays) -> Array:
    """Return y_pred, which may have an axis of members, or else any of the arrays."""
    return chunk["y_pred"] if "y_pred" in chunk else next(iter(chunk.values()))


def extended(chunks: Chunks, more: Chunks) -> Chunks:
    chunks += more
    last = chunks[-_JOINED_AT_ONCE:]
    # Join only chunks of similar length, so that each sample is copied only a few times.
    lengths = [shape_of(each)[0] for each in last]
    if len(last) == _JOINED_AT_ONCE and max(lengths) < min(_SMALL, sum(lengths) / 2):
        return (*chunks[:-_JOINED_AT_ONCE], *compacted(last))
    return chunks


def compacted(chunks: Chunks) -> Chunks:
    """Join neighbours, unless their ensembles differ in size."""
    return tuple(_join(tuple(run)) for _, run in groupby(chunks, lambda c: shape_of(c)[1:]))


def joined(chunks: Chunks, like: Array, outputs: Shape, own: list[str], members: int) -> Arrays:
    """Return all the samples as one chunk. If there are none, it holds one that is absent."""
    if not chunks:
        engine, shape = engine_for({"like": like}), (1, *outputs)
        shapes = dict.fromkeys(["y_true", WEIGHT, *own], shape)
        shapes["y_pred"] = (*shape, members) if members else shape
        return {name: engine.zeros(shape, like.dtype, like) for name, shape in shapes.items()}
    whole, *others = compacted(tuple(_with_outputs(chunk, outputs) for chunk in chunks))
    if others:
        raise ValueError(
            "A quantile of ensembles needs the same number of members in each batch, but these "
            "batches differ. Use a separate accumulator for each size of ensemble."
        )
    return whole


def layout_of(chunk: Arrays) -> Layout:
    shape = tuple(chunk["y_true"].shape)
    return Layout(shape, (0,), shape[1:], (), *chunk["y_pred"].shape[len(shape) :])


def moved(kept: Kept, like: Array) -> Kept:
    """Return the samples in the library and on the device of `like`."""
    target = engine_for({"like": like})
    return tuple(tuple(_moved(chunk, target, like) for chunk in chunks) for chunks in kept)


def _moved(chunk: Arrays, target: Engine, like: Array) -> Arrays:
    source, dtype = engine_for(chunk), target.widest_float(like)
    if source.xp is target.xp and target.on_one_device(_widest_array(chunk), like):
        return chunk
    on_host = {name: source.to_host(array) for name, array in chunk.items()}
    return {name: target.keep(array) for name, array in target.adopt(on_host, like, dtype).items()}


def _with_outputs(chunk: Arrays, outputs: Shape) -> Arrays:
    """Reshape a chunk of one output, which some batches give with an axis and some without."""
    rank = chunk["y_true"].ndim
    if rank == len(outputs) + 1:
        return chunk
    xp = engine_for(chunk).xp
    return {
        name: xp.reshape(array, (array.shape[0], *outputs, *array.shape[rank:]))
        for name, array in chunk.items()
    }


def _join(chunks: Chunks) -> Arrays:
    if len(chunks) == 1:
        return chunks[0]
    xp = engine_for(chunks[0]).xp
    is_wide = any(array.dtype != xp.float32 for chunk in chunks for array in chunk.values())

    def part(chunk: Arrays, name: str) -> Array:
        if name in chunk:
            array = chunk[name]
        elif name == WEIGHT:
            array = xp.ones_like(chunk["y_true"])
        else:
            whole = name.removesuffix(LOW)
            array = xp.zeros_like(chunk[whole if whole in chunk else "y_true"])
        return xp.astype(array, xp.float64, copy=False) if is_wide else array

    names = dict.fromkeys(name for chunk in chunks for name in chunk)
    return {name: xp.concat([part(chunk, name) for chunk in chunks]) for name in names}

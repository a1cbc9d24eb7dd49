"""The engine for Dask: the host engine on each chunk, merged in a tree, all of it lazy."""

from collections.abc import Callable
from functools import partial, reduce
from math import isnan
from typing import Any, NoReturn
from uuid import uuid4

import array_api_compat.dask.array as xp
import dask.array as da
import numpy as np
from dask.delayed import delayed

from xpmetrics._definition import demands_of
from xpmetrics._engines.base import Fields, OutputWeights, Runner
from xpmetrics._engines.generic import GenericEngine
from xpmetrics._engines.host.engine import HOST
from xpmetrics._faults import explain_invalid_weights, first_fault, is_suspect, warn_of_nan
from xpmetrics._inputs.layout import Layout
from xpmetrics._job import Inputs, Job, convert_scores, inputs_of, plan, statistics_of
from xpmetrics._statistics.summary import (
    Summary,
    field_names,
    leaves,
    needs_all_samples,
    unpack,
)
from xpmetrics._typing import Array, Arrays, DType, Shape

# Stands for a length that only computing would tell, so that two such lengths compare equal.
_UNKNOWN = -1


class _DaskEngine(GenericEngine):
    def _prepare(self, inputs: Inputs, *settings: Any) -> Runner:
        inputs = tuple(
            (key, dtype, tuple(_UNKNOWN if isnan(size) else size for size in shape))
            for key, dtype, shape in inputs
        )
        try:
            return super()._prepare(inputs, *settings)
        except ValueError as error:
            if any(_UNKNOWN in shape for _, _, shape in inputs):
                raise ValueError(
                    f"{error} -1 is an unknown length: call `compute_chunk_sizes()` to learn it."
                ) from None
            raise

    def run(self, job: Job, arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
        layout = job.layout
        if needs_all_samples(job.statistics):
            raise TypeError(
                "Medians, quantiles, ranks and the relative absolute error need all the samples "
                "at once, and Dask arrays are never gathered unasked. Leave those metrics out, or "
                "call `dask.compute` on the arrays first."
            )
        if _UNKNOWN in layout.outputs:
            raise ValueError(
                "y_true has an unknown number of outputs. Call `compute_chunk_sizes()` first."
            )
        table = _summary_table(job, self.align(layout, arrays))
        narrow = HOST.is_narrow(arrays)
        weights = [
            w if w is None else da.asarray(w).rechunk(-1).to_delayed().item()
            for w in output_weights
        ]
        whole = table.rechunk(-1).to_delayed(optimize_graph=False).item()
        scores = delayed(partial(_scores, job, narrow), pure=False)(whole, weights)

        def lazy(score: Any, example: Any) -> Any:
            if isinstance(example, tuple):
                return type(example)(*[lazy(score[i], part) for i, part in enumerate(example)])
            return da.from_delayed(score, example.shape, example.dtype)

        # Scoring no samples shows the form of each result.
        even = [None if w is None else np.ones(w.shape) for w in output_weights]
        examples = _scores(job, narrow, np.zeros(table.shape), even)
        return [lazy(scores[i], example) for i, example in enumerate(examples)]

    def align(self, layout: Layout, arrays: Arrays) -> Arrays:
        aligned = dict(arrays)
        for key, shape in layout.reshapes:
            array = arrays[key]
            if _UNKNOWN not in shape:
                aligned[key] = array.reshape(shape)
            elif array.ndim > len(shape):
                aligned[key] = array[..., 0]
            else:
                aligned[key] = array[(..., *[None] * (len(shape) - array.ndim))]
        return aligned

    def check_readable(self, arrays: list[Array], refusal: Callable[[str], Exception]) -> None:
        raise refusal("in a lazy Dask array")

    def is_on_cpu(self, array: Array) -> bool:
        return False

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def absorb(self, *batch: Any) -> NoReturn:
        raise _not_streamed()

    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        raise _not_streamed()


def _not_streamed() -> TypeError:
    return TypeError(
        "Dask arrays are scored chunk by chunk already. Pass them whole to a metric or to "
        "`evaluate`, or compute each batch first."
    )


def _summary_table(job: Job, arrays: Arrays) -> Array:
    """Return an array of the outputs' shape, with a last axis for a summary's arrays and groups."""
    axes, rank = job.layout.axes, len(job.layout.shape)
    statistics = statistics_of(job.definitions)
    index = tuple(range(rank))
    like = next(array for array in arrays.values() if isinstance(array, da.Array))
    operands = []
    for array in arrays.values():
        if not isinstance(array, da.Array):
            along = zip(like.chunks[:rank], array.shape[:rank], strict=True)
            chunks = [ours if sum(ours) == n else -1 for ours, n in along]
            array = da.from_array(array, (*chunks, *array.shape[rank:]), name=False)
        # The members of an ensemble have an index that the result lacks, which joins them.
        operands += [array, index if array.ndim == rank else (*index, rank + 1)]
    meta = np.empty((0,) * (rank + 1))
    parts = da.blockwise(
        partial(_summarize_chunk, job, {key: array.shape for key, array in arrays.items()}),
        (*index, rank),
        *operands,
        new_axes={rank: len(field_names(statistics)) * (job.layout.groups or 1)},
        adjust_chunks=dict.fromkeys(axes, 1),
        name=f"summarize-{uuid4().hex}",
        concatenate=True,
        meta=meta,
    )
    combine = partial(_merge_chunks, job)
    return da.reduction(
        parts, _unchanged, combine, axis=axes, dtype=meta.dtype, combine=combine, meta=meta
    )


def _summarize_chunk(job: Job, shapes: dict[str, Shape], *chunks: Array) -> Array:
    arrays = HOST.read(dict(zip(shapes, chunks, strict=True)))
    axes, shape = job.layout.axes, arrays["y_true"].shape
    for key, whole in shapes.items():
        found = arrays[key].shape
        if any(isnan(whole[i]) and found[i] != shape[i] for i in axes):
            raise ValueError(
                f"A chunk of {key} has shape {found}, but that of y_true has {shape}. Filter all "
                "arguments by one condition, or call `compute_chunk_sizes()` on each."
            )
    groups = job.layout.groups
    outputs = [groups] * bool(groups) + [size for i, size in enumerate(shape) if i not in axes]
    statistics = statistics_of(job.definitions)
    fields = [np.zeros(outputs)] * len(field_names(statistics))
    if arrays["y_true"].size:
        settings = (job.definitions, job.averagings, axes, job.nan_policy)
        # The arrays are aligned already, so any scale fits.
        demands = demands_of(job.definitions, groups)._replace(is_scaled_by_group=True)
        job = plan(inputs_of(arrays), *settings, demands)
        fields = HOST.absorb(job, statistics, fields, arrays)
        if is_suspect(np, job._replace(statistics=statistics), unpack(statistics, fields)):
            samples = HOST.load(HOST.align(job.layout, arrays), np.float64)
            if fault := first_fault(np, job.nan_policy, samples, statistics, groups):
                warn_of_nan(fault.describe("in a chunk"))
    return np.expand_dims(_packed(job, fields), axes)


def _unchanged(table: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    return table


def _merge_chunks(job: Job, table: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    statistics = statistics_of(job.definitions)
    table = np.moveaxis(table, axis, range(len(axis)))
    parts = (_unpacked(job, table[i]) for i in np.ndindex(table.shape[: len(axis)]))
    merged = _packed(job, leaves(reduce(partial(HOST.merge, statistics), parts)))
    return np.expand_dims(merged, axis) if keepdims else merged


@np.errstate(over="ignore")
def _scores(job: Job, narrow: bool, table: Array, output_weights: OutputWeights) -> list[Any]:
    for weights in output_weights:
        explain_invalid_weights(weights)
    summary = _unpacked(job, table)
    scores = HOST.scores(job, summary, output_weights, narrow)
    return convert_scores(scores, np.asarray, np.float32 if narrow else np.float64)


def _packed(job: Job, fields: Fields) -> Array:
    return np.moveaxis(np.concatenate(fields) if job.layout.groups else np.stack(fields), 0, -1)


def _unpacked(job: Job, table: Array) -> Summary:
    statistics, table = statistics_of(job.definitions), np.moveaxis(table, -1, 0)
    fields = np.split(table, len(field_names(statistics))) if job.layout.groups else list(table)
    return unpack(statistics, fields)


DASK = _DaskEngine(xp, "dask")

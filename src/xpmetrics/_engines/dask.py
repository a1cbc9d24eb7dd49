"""The engine for Dask: the host engine on each chunk, merged in a tree, all of it lazy."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import count
from math import isnan
from typing import Any, NoReturn
from uuid import uuid4

import array_api_compat.dask.array as xp
import dask.array as da
import numpy as np
from dask.delayed import delayed

from xpmetrics._definitions.definition import demands_of
from xpmetrics._definitions.faults import (
    explain_invalid_weights,
    is_suspect,
    warn_of_nan,
)
from xpmetrics._definitions.plan import (
    Inputs,
    Plan,
    convert_scores,
    inputs_of,
    make_plan,
    statistics_of,
)
from xpmetrics._engines.base import Fields, OutputWeights, Runner
from xpmetrics._engines.generic import GenericEngine
from xpmetrics._engines.host.engine import HOST
from xpmetrics._inputs.layout import UNKNOWN, with_unknown
from xpmetrics._statistics.summary import (
    Summary,
    field_names,
    leaves,
    needs_all_samples,
    unpack,
)
from xpmetrics._typing import Array, Arrays, DType, Shape


class _DaskEngine(GenericEngine):
    def _prepare(self, inputs: Inputs, *settings: Any) -> Runner:
        inputs = tuple((key, dtype, with_unknown(shape)) for key, dtype, shape in inputs)
        try:
            return super()._prepare(inputs, *settings)
        except ValueError as error:
            if any(UNKNOWN in shape for _, _, shape in inputs):
                raise ValueError(
                    f"{error} -1 is an unknown length: call `compute_chunk_sizes()` to learn it."
                ) from None
            raise

    def run(self, plan: Plan, arrays: Arrays, output_weights: OutputWeights) -> list[Any]:
        layout = plan.layout
        arrays = self.align(layout, arrays)
        if needs_all_samples(plan.statistics):
            _check_samples_lie_together(layout.axes, arrays)
        if UNKNOWN in layout.outputs:
            raise ValueError(
                "y_true has an unknown number of outputs. Call `compute_chunk_sizes()` first."
            )
        table = _summary_table(plan, arrays)
        is_float32_or_less = HOST.gives_float32(arrays)
        if layout.outputs and set(plan.averagings) == {"raw_values"}:
            return _scores_by_chunk(plan, is_float32_or_less, table)
        weights = [
            w if w is None else da.asarray(w).rechunk(-1).to_delayed().item()
            for w in output_weights
        ]
        whole = table.rechunk(-1).to_delayed(optimize_graph=False).item()
        scores = delayed(partial(_scores, plan, is_float32_or_less), pure=False)(whole, weights)

        def lazy(score: Any, example: Any) -> Any:
            if isinstance(example, tuple):
                return type(example)(*[lazy(score[i], part) for i, part in enumerate(example)])
            return da.from_delayed(score, example.shape, example.dtype)

        # Score an empty summary to learn the shape and dtype of each result.
        even = [None if w is None else np.ones(w.shape) for w in output_weights]
        examples = _scores(plan, is_float32_or_less, np.zeros(table.shape), even)
        return [lazy(scores[i], example) for i, example in enumerate(examples)]

    def check_readable(self, arrays: list[Array], refusal: Callable[[str], Exception]) -> None:
        raise refusal("in a lazy Dask array")

    def is_on_cpu(self, array: Array) -> bool:
        return False

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def add_batch(self, *batch: Any) -> NoReturn:
        raise _not_streamed()

    def zeros(self, shape: Shape, dtype: DType, like: Array) -> Array:
        raise _not_streamed()


def _not_streamed() -> TypeError:
    return TypeError(
        "Dask arrays are scored chunk by chunk already. Pass them whole to a metric or to "
        "`evaluate`, or compute each batch first."
    )


def _check_samples_lie_together(axes: tuple[int, ...], arrays: Arrays) -> None:
    for name, array in arrays.items():
        if isinstance(array, da.Array) and any(array.numblocks[i] > 1 for i in axes):
            raise TypeError(
                "Medians, quantiles, ranks and the relative absolute error need all the samples "
                f"of an output at once, but {name} has them in several chunks. Rechunk the sample "
                "axes to -1, as with `.chunk(time=-1)` in xarray, or compute the arrays first."
            )


def _scores_by_chunk(plan: Plan, is_float32_or_less: bool, table: Array) -> list[Any]:
    """Score each chunk of outputs by itself, so that no worker has to hold all the outputs."""
    outputs, groups = tuple(range(table.ndim - 1)), plan.layout.groups
    finish = partial(_scores_of_chunk, plan, is_float32_or_less)
    lazily = partial(da.blockwise, concatenate=True)
    # Each block of this array is a list of the scores of its outputs.
    fields = lazily(
        finish,
        outputs,
        table,
        (*outputs, len(outputs)),
        name=f"finish-{uuid4().hex}",
        meta=np.empty((0,) * len(outputs), object),
    )
    places = count()

    def lazy(example: Array) -> Array:
        before = {-1: groups} if groups else {}
        after = dict(enumerate(example.shape[len(before) + len(outputs) :], len(outputs)))
        index = (*before, *outputs, *after)
        meta = np.empty((0,) * len(index), example.dtype)
        pick = partial(_field, next(places))
        return lazily(pick, index, fields, outputs, new_axes=before | after, meta=meta)

    # Score an empty summary to learn the shape and dtype of each result.
    examples = finish(np.zeros((*[1] * len(outputs), table.shape[-1])))
    return convert_scores(examples, lazy)


def _scores_of_chunk(plan: Plan, is_float32_or_less: bool, table: Array) -> list[Any]:
    plan = plan._replace(layout=plan.layout._replace(outputs=table.shape[:-1]))
    return _scores(plan, is_float32_or_less, table, [None] * len(plan.definitions))


def _field(place: int, scores: list[Any]) -> Array:
    return leaves(scores)[place]


def _summary_table(plan: Plan, arrays: Arrays) -> Array:
    """Return all summaries in one array: the outputs' shape, then an axis of fields and groups."""
    axes, rank = plan.layout.axes, len(plan.layout.shape)
    statistics = statistics_of(plan.definitions)
    index = tuple(range(rank))
    like = next(array for array in arrays.values() if isinstance(array, da.Array))
    operands = []
    for array in arrays.values():
        if not isinstance(array, da.Array):
            along = zip(like.chunks[:rank], array.shape[:rank], strict=True)
            chunks = [ours if sum(ours) == n else -1 for ours, n in along]
            array = da.from_array(array, (*chunks, *array.shape[rank:]), name=False)
        # The result lacks the index of the members' axis, so Dask concatenates chunks along it.
        operands += [array, index if array.ndim == rank else (*index, rank + 1)]
    meta = np.empty((0,) * (rank + 1))
    parts = da.blockwise(
        partial(_summarize_chunk, plan, {key: array.shape for key, array in arrays.items()}),
        (*index, rank),
        *operands,
        new_axes={rank: len(field_names(statistics)) * (plan.layout.groups or 1)},
        adjust_chunks=dict.fromkeys(axes, 1),
        name=f"summarize-{uuid4().hex}",
        concatenate=True,
        meta=meta,
    )
    combine = partial(_merge_chunks, plan)
    return da.reduction(
        parts, _unchanged, combine, axis=axes, dtype=meta.dtype, combine=combine, meta=meta
    )


def _summarize_chunk(plan: Plan, shapes: dict[str, Shape], *chunks: Array) -> Array:
    arrays = HOST.read(dict(zip(shapes, chunks, strict=True)))
    axes, shape = plan.layout.axes, arrays["y_true"].shape
    for key, whole in shapes.items():
        found = arrays[key].shape
        if any(isnan(whole[i]) and found[i] != shape[i] for i in axes):
            raise ValueError(
                f"A chunk of {key} has shape {found}, but that of y_true has {shape}. Filter all "
                "arguments by one condition, or call `compute_chunk_sizes()` on each."
            )
    groups = plan.layout.groups
    outputs = [groups] * bool(groups) + [size for i, size in enumerate(shape) if i not in axes]
    statistics = statistics_of(plan.definitions)
    fields = [np.zeros(outputs)] * len(field_names(statistics))
    if arrays["y_true"].size:
        settings = (plan.definitions, plan.averagings, axes, plan.nan_policy)
        # The arrays are aligned already, so any scale fits.
        demands = demands_of(plan.definitions, groups)._replace(is_scaled_by_group=True)
        plan = make_plan(inputs_of(arrays), *settings, demands)
        if needs_all_samples(statistics):
            fields = HOST.fields_of(plan, arrays)[: len(fields)]
        else:
            fields = HOST.add_batch(plan, statistics, fields, arrays)
        suspect = is_suspect(np, plan._replace(statistics=statistics), unpack(statistics, fields))
        if suspect and (fault := HOST.find_fault(plan, HOST.align(plan.layout, arrays))):
            warn_of_nan(fault.describe("in a chunk"))
    return np.expand_dims(_packed(plan, fields), axes)


def _unchanged(table: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    return table


def _merge_chunks(plan: Plan, table: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    statistics = statistics_of(plan.definitions)
    table = np.moveaxis(table, axis, range(len(axis)))
    parts = (_unpacked(plan, table[i]) for i in np.ndindex(table.shape[: len(axis)]))
    merged = _packed(plan, leaves(reduce(partial(HOST.merge, statistics), parts)))
    return np.expand_dims(merged, axis) if keepdims else merged


@np.errstate(over="ignore")
def _scores(
    plan: Plan, is_float32_or_less: bool, table: Array, output_weights: OutputWeights
) -> list[Any]:
    for weights in output_weights:
        explain_invalid_weights(weights)
    summary = _unpacked(plan, table)
    scores = HOST.scores(plan, summary, output_weights, is_float32_or_less)
    return convert_scores(scores, np.asarray, np.float32 if is_float32_or_less else np.float64)


def _packed(plan: Plan, fields: Fields) -> Array:
    return np.moveaxis(np.concatenate(fields) if plan.layout.groups else np.stack(fields), 0, -1)


def _unpacked(plan: Plan, table: Array) -> Summary:
    statistics, table = statistics_of(plan.definitions), np.moveaxis(table, -1, 0)
    fields = np.split(table, len(field_names(statistics))) if plan.layout.groups else list(table)
    return unpack(statistics, fields)


DASK = _DaskEngine(xp, "dask")

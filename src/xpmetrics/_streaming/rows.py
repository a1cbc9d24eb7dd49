"""Streams in which each batch brings new outputs, such as images that are scored one by one.

Each batch is scored whole, so any metric streams. The state holds sums of those scores.
"""

from functools import partial
from typing import Any

import numpy as np

from xpmetrics._calls.metric_lists import Request
from xpmetrics._definitions.averaging import PARTIAL, PARTIAL_BY_VARIANCE, PartialAverage
from xpmetrics._definitions.definition import Definition, Tally
from xpmetrics._definitions.plan import assemble_score, inputs_of, statistics_of
from xpmetrics._engines import engine_for
from xpmetrics._inputs.layout import Layout
from xpmetrics._inputs.names import LOW, TRAINING
from xpmetrics._statistics.summary import Summary, field_names, merge_batch
from xpmetrics._statistics.sums import Sum
from xpmetrics._statistics.terms import column
from xpmetrics._streaming import samples
from xpmetrics._streaming.parts import PER_BATCH, MetricBundle, Part, bundle_of, part_of
from xpmetrics._streaming.samples import Chunks, Kept
from xpmetrics._streaming.stream import STATE, CheckedBatch, State, Stream
from xpmetrics._typing import Array, Arrays, Namespace, Score, Shape


class RowStream(Stream):
    """The state has one output: the average, or the pooled score."""

    is_by_rows = True

    def _parts_of(self, prefix: str, requests: dict[str, Request]) -> list[Part]:
        pooled = {key: r for key, r in requests.items() if _has_averaging(r, "pooled")}
        others = {key: r for key, r in requests.items() if key not in pooled}
        return [
            *([part_of(f"{prefix}pooled/", pooled)] if pooled else []),
            *([_part_of_scores(f"{prefix}rows/", others)] if others else []),
        ]

    def check_usable(self) -> None:
        if self.weight_shapes:
            raise ValueError(
                "multioutput holds a weight for each output, but each batch of this stream brings "
                "new outputs. Use 'raw_values', and weigh the scores afterwards."
            )
        for key, request in self.requests.items():
            if request.arrays.get(TRAINING, PER_BATCH) is not PER_BATCH:
                raise ValueError(
                    f"metrics[{key!r}] binds y_train, but each batch of this stream brings new "
                    "series. Pass their y_train to `update` instead."
                )

    def growing_metrics(self) -> list[str]:
        return [
            key for key, request in self.requests.items() if _has_averaging(request, "raw_values")
        ]

    def state_outputs(self, layout: Layout) -> Shape:
        return ()

    def add(self, state: State, kept: Kept, batches: list[CheckedBatch]) -> tuple[State, Kept]:
        updated, growing, chunks = dict(state), self.growing_metrics(), []
        for part, batch in zip(self.parts, batches, strict=False):
            fields, raw = [state[name] for name in part.fields], {}
            if part.on_batch is part.in_state:
                plan = batch.plan._replace(layout=batch.plan.layout.pooled())
                fields = self._with_batch(part, fields, batch._replace(plan=plan))
            else:
                fields, found = _with_scores(part, fields, batch)
                for key in filter(growing.__contains__, found):
                    for name, scores in zip(_names(part, key), found[key].scores, strict=True):
                        raw[name] = self._by_rows(scores, batch.plan.layout, fields[0])
            updated.update(zip(part.fields, fields, strict=True))
            chunks.append((raw,) if raw else ())
        return updated, self.join_kept(kept, tuple(chunks)) if growing and batches else kept

    def _by_rows(self, scores: Array, layout: Layout, like: Array) -> Array:
        """Return a batch's scores in the library of `like`, with the rows on the first axis."""
        engine = engine_for({"like": like})
        scores = scores if engine.owns(scores) else engine.from_host(np.array(scores), like)
        scores = engine.xp.reshape(scores, layout.summary_shape)
        return engine.xp.moveaxis(scores, self._place_of_rows(len(layout.shape)), 0)

    def _place_of_rows(self, rank: int) -> int:
        """Return the axis of a result on which the rows lie."""
        axes = self.axes.resolved(rank)
        before = [i for i in range(axes.rows or 0) if i not in axes.samples]
        return len(before) + bool(self.groups)

    def join_kept(self, a: Kept, b: Kept) -> Kept:
        for ours, theirs in zip(a, b, strict=False):
            shapes = [samples.shape_of(chunks[0])[1:] for chunks in (ours, theirs) if chunks]
            if len(set(shapes)) > 1:
                raise ValueError(
                    f"Each new row has scores of shape {shapes[1]}, but earlier rows have "
                    f"{shapes[0]}. If a length varies between batches, name it in `axis`."
                )
        return super().join_kept(a, b)

    def _scores_of(
        self, part: Part, state: State, is_float32_or_less: bool, chunks: Chunks
    ) -> dict[str, Score]:
        scores = super()._scores_of(part, state, is_float32_or_less, ())
        if chunks:
            (table,) = samples.compacted(chunks)
            for key in filter(scores.__contains__, self.growing_metrics()):
                fields = [
                    self._as_result(table, name, is_float32_or_less) for name in _names(part, key)
                ]
                example = _example_score(self.requests[key])
                scores[key] = assemble_score(engine_for(table).xp, example, fields)
        return scores

    def _as_result(self, table: Arrays, name: str, is_float32_or_less: bool) -> Array:
        engine = engine_for(table)
        xp, scores = engine.xp, table[name] + table.get(name + LOW, 0.0)
        rank = scores.ndim - bool(self.groups) + len(self.axes.axis)  # type: ignore[arg-type]
        scores = xp.moveaxis(scores, 0, self._place_of_rows(rank))
        with np.errstate(over="ignore"):
            return xp.astype(
                scores, xp.float32 if is_float32_or_less else engine.widest_float(scores)
            )


def _has_averaging(request: Request, averaging: str) -> bool:
    return isinstance(request.multioutput, str) and request.multioutput == averaging


def _part_of_scores(prefix: str, requests: dict[str, Request]) -> Part:
    """Return a part that scores each batch's outputs, and sums those scores in the state."""
    own = bundle_of(requests)
    averages = tuple(map(_average_of, own.keys, requests.values(), own.averagings))
    partials = [
        PARTIAL_BY_VARIANCE if a == "variance_weighted" else PARTIAL for a in own.averagings
    ]
    finishes = ["raw_values" if a == "raw_values" else "uniform_average" for a in own.averagings]
    in_state = MetricBundle(own.keys, averages, tuple(finishes), statistics_of(averages))
    return Part(
        prefix,
        next(iter(requests.values())).arrays,
        own._replace(averagings=tuple(partials)),
        in_state,
        field_names(in_state.statistics, prefix),
        bundle_of({}),
    )


def _average_of(key: str, request: Request, averaging: str) -> Definition:
    """Define the average of a metric's scores, over the sums of a `PartialAverage`."""
    example = _example_score(request)
    fields = range(len(example)) if isinstance(example, list) else getattr(example, "_fields", ())
    names = [f"{key}.{field}" for field in fields] or [f"{key}"]
    if by_variance := averaging == "variance_weighted":
        names += [f"{key}.variance", *[f"{name} times variance" for name in names]]
    # The sums carry the metric's domains, so that the warning for a NaN can name them.
    domains = tuple([d for statistic in request.definition.statistics for d in statistic.domains])
    sums = [Sum(column(name), domains).named(averaging, name) for name in names]
    average = Definition(partial(_average, example, by_variance), sums, propagates_nan=True)
    average.is_built_in = True
    return average


def _example_score(request: Request) -> Any:
    """Apply the formula to zeros, which shows whether the result has fields."""
    definition = request.definition
    if definition.is_built_in and definition.needs_all_samples:
        return None  # these give one number, and rank formulas cannot take plain zeros
    zeros = np.zeros(1)
    tally = Tally(np, zeros, zeros + 1, None, np.divide)
    with np.errstate(all="ignore"):
        return definition.apply(np, tally, [zeros] * len(definition.statistics))


def _average(example: Any, by_variance: bool, xp: Namespace, tally: Tally, *sums: Array) -> Any:
    count = len(sums) // 2 if by_variance else len(sums)
    fields = [total / tally.weight for total in sums[:count]]
    if by_variance:
        is_even = sums[count] == 0  # as when every target is constant
        weighted = [total / xp.where(is_even, 1.0, sums[count]) for total in sums[count + 1 :]]
        fields = [xp.where(is_even, *pair) for pair in zip(fields, weighted, strict=True)]
    return fields if isinstance(example, list) else assemble_score(xp, example, fields)


def _names(part: Part, key: str) -> list[str]:
    """Return the name of each field of a metric's raw scores."""
    average = part.in_state.definitions[part.in_state.keys.index(key)]
    return [str(statistic.name) for statistic in average.statistics]


def _with_scores(
    part: Part, fields: list[Array], batch: CheckedBatch
) -> tuple[list[Array], dict[str, PartialAverage]]:
    """Score the outputs of a batch, and add their scores to the fields."""
    engine, arrays = batch.engine.delegate({**batch.arrays, STATE: fields[0]})
    like = arrays.pop(STATE)
    arrays = {key: engine.keep(a) for key, a in engine.adopt(arrays, like, like.dtype).items()}
    plan = batch.plan
    settings = (plan.definitions, plan.averagings, plan.layout.axes, plan.nan_policy, batch.demands)
    found = engine.prepare(inputs_of(arrays), *settings)(arrays, [None] * len(plan.definitions))
    sums = tuple([total for each in found for total in each.sums])
    summary = Summary(found[0].outputs, found[0].outputs, sums)
    statistics = part.in_state.statistics
    fields = merge_batch(engine.xp, statistics, list(engine.stack(fields)), summary, engine.merge)
    return engine.unstack(engine.stack(fields)), dict(zip(part.on_batch.keys, found, strict=True))

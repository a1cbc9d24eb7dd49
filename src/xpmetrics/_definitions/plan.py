"""The work of one call: its plan, and the step from its summary to its scores."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xpmetrics._definitions.averaging import (
    PARTIAL,
    PARTIAL_BY_VARIANCE,
    WEIGHTED,
    PartialAverage,
    check_weights_shape,
    partial_average,
    uniform_average,
    variance_weighted_average,
    weighted_average,
)
from xpmetrics._definitions.definition import Definition, Divide, Tally, mean
from xpmetrics._inputs.layout import Demands, Layout, resolve_layout, with_unknown
from xpmetrics._inputs.names import MULTIOUTPUT, WEIGHT
from xpmetrics._statistics.pairs import rounded
from xpmetrics._statistics.summary import Statistic, Summary, needs_all_samples, position
from xpmetrics._statistics.sums import NON_FINITE
from xpmetrics._typing import Array, Arrays, Axis, DType, Namespace, NanPolicy, Score, Shape

# The key, dtype and shape of each array of a call.
type Inputs = tuple[tuple[str, DType, Shape], ...]


class Plan(NamedTuple):
    """Everything about a call but its data."""

    definitions: tuple[Definition, ...]
    averagings: tuple[str, ...]  # one per definition
    statistics: tuple[Statistic, ...]  # of all definitions, each once
    layout: Layout
    nan_policy: NanPolicy
    is_resample: bool = False

    @property
    def is_built_in(self) -> bool:
        return all([definition.is_built_in for definition in self.definitions])

    @property
    def is_compiled(self) -> bool:
        """Whether a kernel may compute the statistics: each is built in or was passed to `fuse`."""
        fused = statistics_of(tuple([each for each in self.definitions if each.is_fused]))
        are_known = [s.name is not None or s in fused for s in self.statistics]
        return all(are_known) and not needs_all_samples(self.statistics)


def inputs_of(arrays: Arrays) -> Inputs:
    return tuple([(key, array.dtype, array.shape) for key, array in arrays.items()])


def statistics_of(definitions: tuple[Definition, ...]) -> tuple[Statistic, ...]:
    statistics: tuple[Statistic, ...] = ()
    for definition in definitions:
        for statistic in definition.statistics:
            if position(statistics, statistic) == len(statistics):
                statistics += (statistic,)
    return statistics


def make_plan(
    inputs: Inputs,
    definitions: tuple[Definition, ...],
    averagings: tuple[str, ...],
    axis: Axis,
    nan_policy: NanPolicy,
    demands: Demands,
) -> Plan:
    statistics = statistics_of(definitions)
    if nan_policy == "raise":
        statistics += (NON_FINITE,)
    shapes = {k: with_unknown(shape) for k, _, shape in inputs if not k.startswith(MULTIOUTPUT)}
    layout = resolve_layout(shapes, axis, demands)
    for key, _, shape in inputs:
        if key.startswith(MULTIOUTPUT):
            check_weights_shape(tuple(shape), layout.outputs)
    return Plan(definitions, averagings, statistics, layout, nan_policy)


def check_weights_have_effect(plan: Plan, inputs: Inputs) -> None:
    """Refuse weights that differ only between outputs, which an even average would cancel."""
    layout = plan.layout
    shapes = {key: with_unknown(shape) for key, _, shape in inputs} | layout.aligned_shapes
    if (
        WEIGHT in shapes
        and any([averaging in ("uniform_average", PARTIAL) for averaging in plan.averagings])
        and all([shapes[WEIGHT][i] == 1 for i in layout.axes])
        and any([size > 1 for size in shapes[WEIGHT]])
        and any([layout.shape[i] != 1 for i in layout.axes])
    ):
        raise ValueError(
            f"sample_weight has shape {shapes[WEIGHT]}, so all the samples of an output weigh the "
            f"same, and it would not change the average over outputs (the sample axes are "
            f"{layout.axes}). To weigh the outputs' scores, pass the weights as `multioutput`, "
            f"in the shape {layout.outputs}. To weigh the samples, name their axis in `axis`. To "
            "leave outputs out, use `mask`."
        )


def pooled_if_equivalent(plan: Plan, inputs: Inputs) -> Plan:
    """Treat all values as one output, which is faster, if that gives the same score.

    It does for a uniform average of means over equally many samples. Call this only for float32
    data that is summed in float64, where the larger sum cannot overflow.
    """
    layout = plan.layout
    if (
        plan.nan_policy in ("omit", "omit_target")
        or layout.groups
        or any([definition.formula is not mean for definition in plan.definitions])
        or any([averaging != "uniform_average" for averaging in plan.averagings])
        or any([key not in ("y_true", "y_pred") and len(shape) > 0 for key, _, shape in inputs])
    ):
        return plan
    return plan._replace(layout=layout.pooled())


def finish(
    xp: Namespace,
    plan: Plan,
    summary: Summary,
    output_weights: Sequence[Array | None],
    limits: Any,
    divide: Divide = operator.truediv,
) -> list[Any]:
    """Apply each formula and average over outputs. See `Tally` for the last two arguments."""
    counts, weights = rounded(summary.size), rounded(summary.weight)
    per_output = _tally(xp, counts, weights, limits, divide)
    per_output[0].is_resample = plan.is_resample
    outputs, shape = plan.layout.outputs, plan.layout.summary_shape
    side_by_side = (plan.layout.groups, -1) if plan.layout.groups else (-1,)

    def flat(values: Array) -> Array:
        """Put the outputs on one last axis."""
        return values if len(outputs) == 1 else xp.reshape(values, side_by_side)

    results = []
    for i, definition in enumerate(plan.definitions):
        statistics, averaging = definition.statistics, plan.averagings[i]
        values = [s.value(xp, summary.states[position(plan.statistics, s)]) for s in statistics]
        tally, defined = per_output
        if averaging == "pooled" and outputs:
            values = [
                s.pool(xp, flat(v), flat(defined)) for s, v in zip(statistics, values, strict=True)
            ]
            count, weight = xp.sum(flat(counts), axis=-1), xp.sum(flat(weights), axis=-1)
            tally, defined = _tally(xp, count, weight, limits, divide)
        found = definition.apply(xp, tally, values)
        has_fields = isinstance(found, tuple)
        fields = list(found) if isinstance(found, tuple | list) else [found]
        fields = [xp.where(defined, each, xp.nan) for each in fields]
        if averaging in (PARTIAL, PARTIAL_BY_VARIANCE):
            totals = flat(values[0]) if averaging == PARTIAL_BY_VARIANCE else None
            results.append(partial_average(xp, list(map(flat, fields)), flat(weights), totals))
            continue
        if averaging == "raw_values":
            fields = [xp.reshape(each, shape if shape or has_fields else (1,)) for each in fields]
        elif averaging != "pooled" and (outputs or averaging != "uniform_average"):
            counted = flat(weights != 0)  # also where it is NaN, which must reach the average
            if averaging == WEIGHTED:
                by = output_weights[i]
                fields = [weighted_average(xp, flat(each), counted, by) for each in fields]
            elif averaging == "variance_weighted":
                by = flat(values[0])
                fields = [variance_weighted_average(xp, flat(each), counted, by) for each in fields]
            else:
                fields = [uniform_average(xp, flat(each), counted) for each in fields]
        results.append(assemble_score(xp, found, fields))
    return results


def assemble_score(xp: Namespace, example: Any, fields: list[Array]) -> Any:
    """Assemble a score from its fields, in the form that the formula returned as `example`."""
    if isinstance(example, list):
        return xp.stack(fields, axis=-1)
    return type(example)(*fields) if isinstance(example, tuple) else fields[0]


def _tally(
    xp: Namespace, count: Array, weight: Array, limits: Any, divide: Divide
) -> tuple[Tally, Array]:
    defined = weight > 0  # false also for NaN, which marks invalid input
    return Tally(xp, count, xp.where(defined, weight, 1.0), limits, divide), defined


def first_field(score: Any) -> Score:
    """Return a score, or its first field if it has several. All fields have the same type."""
    return score[0] if isinstance(score, tuple) else score


def convert_scores(scores: list[Any], convert: Callable[..., Score], *options: Any) -> list[Any]:
    """Apply `convert` to each score, or to each field of a score that has several."""
    converted: list[Any] = []
    for score in scores:
        if type(score) is PartialAverage:  # which is no score yet
            converted.append(score)
        elif isinstance(score, tuple):
            converted.append(type(score)(*convert_scores(list(score), convert, *options)))
        else:
            converted.append(convert(score, *options))
    return converted

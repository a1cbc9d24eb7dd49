"""Score whole arrays: check a call and hand it to its engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xpmetrics._definition import Definition
from xpmetrics._engines import engine_for
from xpmetrics._faults import NON_FINITE
from xpmetrics._inputs.layout import resolve_layout
from xpmetrics._inputs.names import MASK, WEIGHT
from xpmetrics._job import Job
from xpmetrics._multioutput import WEIGHTED, averaging_of, check_weights_shape
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, NanPolicy, Score

# Passed as y_true, this makes a metric return its `Request` instead of a score.
DESCRIBE = object()


class Request(NamedTuple):
    """A metric with its own keywords applied."""

    definition: Definition
    multioutput: Multioutput
    baseline: ArrayLike | None


def score(
    definition: Definition,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None,
    mask: ArrayLike | None,
    axis: Axis,
    multioutput: Multioutput,
    nan_policy: NanPolicy,
    baseline: ArrayLike | None = None,
) -> Score:
    """Compute one metric."""
    if y_true is DESCRIBE:
        return Request(definition, multioutput, baseline)
    arguments = collect(y_true, y_pred, sample_weight, mask, baseline)
    return score_together(
        (definition,), (multioutput,), arguments, axis, nan_policy, definition.uses_spread
    )[0]


def collect(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None,
    mask: ArrayLike | None,
    baseline: ArrayLike | None,
) -> dict[str, ArrayLike]:
    arguments = {"y_true": y_true, "y_pred": y_pred}
    if sample_weight is not None:
        arguments[WEIGHT] = sample_weight
    if mask is not None:
        arguments[MASK] = mask
    if baseline is not None:
        arguments["baseline"] = baseline
    return arguments


def score_together(
    definitions: tuple[Definition, ...],
    multioutputs: Sequence[Multioutput],
    arguments: dict[str, ArrayLike],
    axis: Axis,
    nan_policy: NanPolicy,
    uses_spread: bool,
) -> list[Any]:
    """Compute several metrics from one set of statistics."""
    if nan_policy not in ("propagate", "omit", "raise"):
        raise ValueError(
            f"nan_policy={nan_policy!r} is not known. Use 'propagate', 'omit' or 'raise'."
        )
    averagings: tuple[str, ...] = ()
    statistics = definitions[0].statistics
    for i, definition in enumerate(definitions):
        averagings += (averaging_of(multioutputs[i], definition.uses_spread),)
        if i:
            statistics += tuple([s for s in definition.statistics if s not in statistics])
    if nan_policy == "raise":
        statistics += (NON_FINITE,)

    engine = engine_for(arguments)
    arrays = engine.read(arguments)
    layout = resolve_layout(arrays, axis, uses_spread)
    output_weights: list[Array | None] = [None] * len(definitions)
    if WEIGHTED in averagings:
        for i, multioutput in enumerate(multioutputs):
            if averagings[i] == WEIGHTED:
                output_weights[i] = weights = engine.read_output_weights(multioutput, arguments)
                check_weights_shape(tuple(weights.shape), layout.outputs)
    job = Job(definitions, averagings, statistics, layout, nan_policy)
    return engine.run(job, arrays, output_weights)

"""Reduce a training series to the error of its seasonal naive forecast."""

from math import prod
from typing import Self

from xpmetrics._definition import Definition
from xpmetrics._engines import are_narrow, engine_for, is_compiling
from xpmetrics._inputs.labels import check_label_order, is_labelled
from xpmetrics._inputs.layout import check_axis
from xpmetrics._inputs.names import LOW, MISSING, TRAINING
from xpmetrics._one_shot import score_together
from xpmetrics._typing import Array, ArrayLike, Axis, NanPolicy

_CHEAP_TO_WIDEN = 2**16


class ScaledDefinition(Definition):
    """A metric whose `y_train` arrives as the `naive_error` of predicting one season back."""

    naive_error: Definition
    season_length: int

    def fused(self) -> Self:
        marked = super().fused()
        marked.naive_error = self.naive_error.fused()
        return marked


def with_scale(
    arrays: dict[str, ArrayLike],
    definition: Definition,
    data: dict[str, ArrayLike],
    axis: Axis,
    nan_policy: NanPolicy,
) -> dict[str, ArrayLike]:
    """Return a metric's own arrays, with its scale in place of a training series."""
    if not isinstance(definition, ScaledDefinition):
        return arrays
    axis = check_axis(axis)
    if is_compiling():  # which follows no arithmetic on host data
        both = {**data, **arrays}
        arrays = engine_for(both).read(both)
    elif is_labelled(arrays[TRAINING]):
        check_label_order({**data, **arrays}, axis)
    # With one sample axis the series is laid out like the data. Otherwise time comes first.
    time = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else 0
    # A float32 series needs a wider scale, unless the data is known to be as narrow.
    widen = not (data and are_narrow(data["y_true"], data["y_pred"]))
    return {TRAINING: _scale(definition, arrays[TRAINING], time, axis is None, nan_policy, widen)}


def _scale(
    definition: ScaledDefinition,
    series: ArrayLike,
    time: int,
    pooled: bool,
    nan_policy: NanPolicy,
    widen: bool,
) -> Array:
    engine, lag = engine_for({TRAINING: series}), definition.season_length
    parts = engine.read({TRAINING: series})
    values = parts[TRAINING]
    shape = tuple(values.shape)
    if not -len(shape) <= time < len(shape) or shape[time] <= lag or (pooled and len(shape) > 1):
        raise ValueError(
            f"y_train has shape {shape}, but needs more than season_length={lag} steps on axis "
            f"{time}, and other axes only for the outputs."
        )
    time %= len(shape)
    if (widen or prod(shape) <= _CHEAP_TO_WIDEN) and engine.is_short_float(values):
        parts[TRAINING] = engine.xp.astype(values, engine.widest_float(values))

    arguments = {}
    for name, steps in (("y_true", slice(lag, None)), ("y_pred", slice(None, -lag))):
        for suffix in ("", LOW, MISSING):
            if TRAINING + suffix in parts:
                arguments[name + suffix] = parts[TRAINING + suffix][
                    (*[slice(None)] * time, steps, ...)
                ]
    error = definition.naive_error
    try:
        (scale,) = score_together(
            (error,), ("raw_values",), arguments, time, nan_policy, error.demands
        )
    except ValueError as fault:
        if nan_policy != "raise" or " holds " not in str(fault):
            raise
        raise ValueError(
            "y_train holds NaN or inf, which nan_policy='raise' does not allow."
        ) from None
    return engine.xp.reshape(scale, shape[:time] + shape[time + 1 :])

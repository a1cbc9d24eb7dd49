"""Reduce a training series to the error of its seasonal naive forecast."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from xpmetrics._calls.one_shot import score_together
from xpmetrics._definitions.definition import Definition
from xpmetrics._engines import are_float32_or_less, as_host_data, engine_for, is_compiling
from xpmetrics._inputs.axis_labels import labels_of
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.groups import encode, places_among, renumbered
from xpmetrics._inputs.labels import check_along, check_labels, is_labelled
from xpmetrics._inputs.layout import Demands, check_axis, resolve_layout
from xpmetrics._inputs.names import GROUPS, MASK, TRAIN_GROUPS, TRAINING
from xpmetrics._statistics.screening import invalid_codes
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, NanPolicy

# A series of up to this many values is always converted to float64, since that costs little.
_CHEAP_TO_WIDEN = 2**16
SHARED = "shared"


class ScaledDefinition(Definition):
    """A metric that is scaled by the error of a seasonal naive forecast of `y_train`."""

    naive_error: Definition
    season_length: int
    levels: tuple[float, ...] = ()  # if it scores quantiles

    def fused(self) -> Self:
        marked = super().fused()
        marked.naive_error = self.naive_error.fused()
        return marked


class ScalesByGroup(NamedTuple):
    table: Array  # (groups, *outputs)
    members: tuple[int, int | None] | None  # as in the metric's demands


def with_scale(
    arrays: dict[str, ArrayLike],
    definition: Definition,
    data: dict[str, ArrayLike],
    axis: Axis,
    nan_policy: NanPolicy,
    group_labels: Array | None = None,
) -> dict[str, ArrayLike]:
    """Return a metric's own arrays, with its scale in place of a training series.

    With `group_labels` the scale may differ by group. It is then given for each sample, unless
    there is no `data` yet.
    """
    if not isinstance(definition, ScaledDefinition):
        return arrays
    axis = check_axis(axis)
    series, train_groups = arrays[TRAINING], arrays.get(TRAIN_GROUPS)
    check_train_groups(train_groups, group_labels is not None)
    if is_compiling():  # `torch.compile` cannot trace arithmetic on host data
        both = {**data, TRAINING: series}
        series = engine_for(both).read(both)[TRAINING]
    elif is_labelled(series):
        series = in_memory(series)
        check_labels({**data, TRAINING: series}, axis)
    # With one sample axis the series is laid out like the data. Otherwise time comes first.
    time = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else 0
    # A float32 series needs a wider scale, unless the data is known to be float32 too.
    widen = not (data and are_float32_or_less(data["y_true"], data["y_pred"]))
    history = _read_history(series, definition.season_length, time, axis is None, widen)
    if not is_scaled_by_group(arrays):
        if train_groups is None and not is_compiling():
            _check_one_series(series, history)
        arguments = _one_season_apart(history, definition.season_length)
        return {TRAINING: _naive_error(definition, history, arguments, nan_policy, 0)}
    codes = _codes_of_steps(train_groups, series, history, group_labels, nan_policy)
    _check_order_of_time(series, history, codes)
    labels = as_host_data(GROUPS, group_labels)
    table = _scales_by_group(
        definition, history, codes, len(labels), lambda group: f"'{labels[group]}'", nan_policy
    )
    scales = ScalesByGroup(table, definition.demands.members)
    return {TRAINING: scale_of_each_sample(scales, data, axis) if data else scales}


def is_scaled_by_group(arrays: dict[str, ArrayLike]) -> bool:
    """Tell from a metric's own arrays whether each group has a history of its own."""
    return not isinstance(arrays.get(TRAIN_GROUPS, SHARED), str)


def check_train_groups(train_groups: ArrayLike | None, has_groups: bool) -> None:
    if train_groups is None:
        if has_groups:
            raise ValueError(
                "y_train is given beside groups or clusters, so it may hold one series or many. "
                "Pass `train_groups` with a label for each training row, to scale each series by "
                f"its own history, or train_groups={SHARED!r} if one history serves them all."
            )
    elif isinstance(train_groups, str):
        if train_groups != SHARED:
            raise ValueError(
                f"train_groups={train_groups!r} is not known. Pass a label for each row of "
                f"y_train, or {SHARED!r}."
            )
    elif not has_groups:
        raise ValueError(
            "train_groups is given, but the samples have no labels to match. Pass those as "
            "`groups` to `evaluate`, or as `clusters` to `bootstrap` or `compare`."
        )


class _History(NamedTuple):
    parts: Arrays  # the values, and their companions
    time: int
    steps: int
    outputs: tuple[int, ...]


def _read_history(series: ArrayLike, lag: int, time: int, pooled: bool, widen: bool) -> _History:
    engine = engine_for({TRAINING: series})
    parts = engine.read({TRAINING: series})
    values = parts[TRAINING]
    shape = tuple(values.shape)
    if not -len(shape) <= time < len(shape) or (pooled and len(shape) > 1):
        advice = "Give it the outputs' axes of y_true too, with a series for each output."
        if pooled:
            advice = "With axis=None there is one output, so pass a one-dimensional series."
        raise ValueError(f"y_train has shape {shape}, but needs its steps on axis {time}. {advice}")
    if shape[time] <= lag:
        raise ValueError(
            f"y_train has shape {shape}, but needs more than season_length={lag} steps on axis "
            f"{time}. Pass a longer series, or a smaller season_length."
        )
    time %= len(shape)
    if (widen or prod(shape) <= _CHEAP_TO_WIDEN) and engine.is_float32_or_less(values):
        parts[TRAINING] = engine.xp.astype(values, engine.widest_float(values))
    return _History(parts, time, shape[time], shape[:time] + shape[time + 1 :])


def _index_of_steps(series: ArrayLike, history: _History) -> Any:
    axes = labels_of(series)
    return axes[history.time].values if history.time < len(axes) else None


def _check_one_series(series: ArrayLike, history: _History) -> None:
    if getattr(_index_of_steps(series, history), "nlevels", 1) > 1:
        raise ValueError(
            "y_train has an index of several levels, so it may hold one series or many. Pass "
            "`groups` and `train_groups` to `evaluate`, to scale each series by its own history, "
            f"or train_groups={SHARED!r} if it is one series."
        )
    _check_order_of_time(series, history, None)


def _check_order_of_time(series: ArrayLike, history: _History, codes: Array | None) -> None:
    """Refuse a series whose dates show that its neighbouring rows are not neighbours in time."""
    index = _index_of_steps(series, history)
    if getattr(index, "nlevels", 1) > 1:
        index = index.get_level_values(-1)
    if getattr(index, "inferred_type", None) not in ("datetime64", "period"):
        return
    codes = np.zeros(history.steps, int) if codes is None else codes
    order = np.argsort(codes, kind="stable")
    steps = np.diff(index.asi8[order])[(np.diff(codes[order]) == 0) & (codes[order[1:]] >= 0)]
    if (steps < 0).any() and (steps > 0).any():
        raise ValueError(
            "The dates of y_train go back and forth within a series, but its rows are taken as "
            "steps in time. Sort it with `sort_index()`, or label several series with "
            "`train_groups`. If the order is right, pass `.to_numpy()`."
        )


def _one_season_apart(history: _History, lag: int) -> Arrays:
    """Return the series as y_true, and its naive forecast as y_pred."""
    arguments = {}
    for name, steps in (("y_true", slice(lag, None)), ("y_pred", slice(None, -lag))):
        for key, part in history.parts.items():
            arguments[key.replace(TRAINING, name)] = part[
                (*[slice(None)] * history.time, steps, ...)
            ]
    return arguments


def _codes_of_steps(
    train_groups: ArrayLike,
    series: ArrayLike,
    history: _History,
    group_labels: Array,
    nan_policy: NanPolicy,
) -> Array:
    """Return the place in `group_labels` of each training row's label, or -1 if it has none."""
    engine, train_groups = engine_for({TRAIN_GROUPS: train_groups}), in_memory(train_groups)
    if engine.owns(train_groups):
        engine.check_readable([train_groups], _cannot_read)
    labelled = {TRAINING: dict(enumerate(labels_of(series)))}
    check_along(TRAIN_GROUPS, train_groups, labelled, history.time)
    labels, codes = encode(TRAIN_GROUPS, as_host_data(TRAIN_GROUPS, train_groups))
    if codes.shape not in ((history.steps,), (history.steps, 1)):
        raise ValueError(
            f"train_groups has shape {codes.shape}, but y_train has {history.steps} steps. "
            "Give one label for each."
        )
    if codes.min() < 0 and nan_policy != "omit":
        raise ValueError(
            f"train_groups has a null at index {codes.argmin()}. Give it a label, or drop such "
            "rows with nan_policy='omit'."
        )
    known = as_host_data(GROUPS, group_labels)
    places = places_among(labels, known)
    if len(labels) and places.max() < 0:
        raise ValueError(
            f"The series {known.tolist()[0]!r} has no history, nor has any other: train_groups "
            f"holds labels such as {labels.tolist()[0]!r}. Give both labels of one kind."
        )
    return renumbered(places, codes.ravel())


def lies_in_runs(codes: Array) -> bool:
    """Tell whether the rows of each series are neighbours. A code of -1 is of no series."""
    firsts = codes[np.append(True, codes[1:] != codes[:-1])]
    return bool(np.bincount(firsts + 1)[1:].max(initial=0) <= 1)


def scales_by_group(
    definition: ScaledDefinition,
    series: ArrayLike,
    codes: Array,
    groups: int,
    name_of: Callable[[int], str],
    nan_policy: NanPolicy,
) -> Array:
    """Return the scale of each of several series that lie in one column."""
    history = _read_history(series, 0, 0, False, True)
    return _scales_by_group(definition, history, codes, groups, name_of, nan_policy)


def _scales_by_group(
    definition: ScaledDefinition,
    history: _History,
    codes: Array,
    groups: int,
    name_of: Callable[[int], str],
    nan_policy: NanPolicy,
) -> Array:
    lag = definition.season_length
    lengths = np.bincount(codes + 1, minlength=groups + 1)[1:]
    if len(short := np.flatnonzero(lengths <= lag)):
        others = f" (nor do {len(short) - 1} more)" if len(short) > 1 else ""
        raise ValueError(
            f"The series {name_of(int(short[0]))} has no history to be scaled by{others}: it has "
            f"{lengths[short[0]]} training rows, and needs more than season_length={lag}. "
            "Give it more history, or remove its samples."
        )
    if not lies_in_runs(codes):
        order, parts = np.argsort(codes, kind="stable"), {}  # each keeps its order of time
        for key, part in history.parts.items():
            engine = engine_for({key: part})
            parts[key] = engine.xp.take(part, engine.from_host(order, part), axis=history.time)
        codes, history = codes[order], history._replace(parts=parts)
    along_time = [-1 if i == history.time else 1 for i in range(len(history.outputs) + 1)]
    is_within_series = (codes[lag:] == codes[:-lag]) & (codes[lag:] >= 0)
    arguments = _one_season_apart(history, lag)
    arguments[GROUPS] = codes[lag:].reshape(along_time)
    arguments[MASK] = is_within_series.reshape(along_time)
    return _naive_error(definition, history, arguments, nan_policy, groups)


def _naive_error(
    definition: ScaledDefinition,
    history: _History,
    arguments: Arrays,
    nan_policy: NanPolicy,
    groups: int,
) -> Array:
    error = definition.naive_error
    demands = error.demands._replace(groups=groups)
    nan_policy = "omit" if nan_policy == "omit_target" else nan_policy  # both sides are targets
    try:
        (scale,) = score_together(
            (error,), ("raw_values",), arguments, history.time, nan_policy, demands
        )
    except ValueError as refusal:
        if not hasattr(refusal, "fault"):
            raise
        raise ValueError(
            "y_train holds NaN or inf, which nan_policy='raise' does not allow. Remove those "
            "values, or drop NaN with nan_policy='omit'."
        ) from None
    shape = (groups, *history.outputs) if groups else history.outputs
    return engine_for({TRAINING: scale}).xp.reshape(scale, shape)


def scale_of_each_sample(scales: ScalesByGroup, data: dict[str, ArrayLike], axis: Axis) -> Array:
    """Look up the scale of each sample's group and output, without reading a device's codes."""
    groups, *outputs = scales.table.shape
    given = {name: data[name] for name in ("y_true", "y_pred", GROUPS)} | {TRAINING: scales.table}
    engine = engine_for(given)
    xp, arrays = engine.xp, engine.read(given, axis)
    shapes = {name: tuple(arrays[name].shape) for name in given} | {TRAINING: tuple(outputs)}
    # The call itself checks that the codes cannot be read in another way.
    layout = resolve_layout(shapes, axis, Demands(members=scales.members, leading=(GROUPS,)))
    arrays = {name: arrays[name] for name in (GROUPS, TRAINING)}
    if (like := next(filter(engine.owns, given.values()), None)) is not None:
        adopted = engine.adopt(arrays, like, engine.widest_float(like))
        arrays = {name: engine.keep(adopted[name]) for name in arrays}
    codes = xp.reshape(arrays[GROUPS], layout.aligned_shapes.get(GROUPS, shapes[GROUPS]))
    places = xp.arange(prod(outputs), device=engine.device(codes))
    # Any scale will do for an invalid code, since its sample is absent or makes the score NaN.
    codes = xp.where(invalid_codes(xp, codes, groups), xp.zeros_like(codes), codes)
    cells = xp.astype(codes, places.dtype) * prod(outputs) + xp.reshape(places, layout.per_output)
    found = xp.take(xp.reshape(arrays[TRAINING], (-1,)), xp.reshape(cells, (-1,)))
    return xp.reshape(found, cells.shape)


def _cannot_read(situation: str) -> TypeError:
    return TypeError(
        f"train_groups has to be read, which is not possible {situation}. Pass it as host data."
    )

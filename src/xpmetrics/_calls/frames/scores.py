"""Score each model of a long frame, and lay the scores out as a frame."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from xpmetrics._calls.evaluate import score_requests
from xpmetrics._calls.frames.history import History
from xpmetrics._calls.groups import check_num_groups
from xpmetrics._calls.metric_lists import Bindings, Request, build_requests, check_are_used, unbound
from xpmetrics._calls.naive_scale import with_scale
from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.frames import Table
from xpmetrics._inputs.long_frames import Series, numbers_of, series_of, with_columns
from xpmetrics._inputs.names import GROUPS, TRAIN_GROUPS, TRAINING, is_own
from xpmetrics._typing import Array, Arrays, NanPolicy, Score

_MODEL = "model"


class Columns(NamedTuple):
    """The names of the columns that a call reads."""

    shared: dict[str, Any]  # by the keyword of `evaluate`
    models: dict[str, Any]  # a column for each, or a list of them
    groups: list[str]
    time: str | None


def score_frame(
    bindings: Bindings, frame: Any, train: Any, columns: Columns, nan_policy: NanPolicy
) -> Any:
    check_are_used(filter(is_own, columns.shared), bindings)
    of_models = [name for each in columns.models.values() for name in _names(each)]
    table = with_columns("frame", frame, [*columns.shared.values(), *of_models, *columns.groups])
    arrays = {keyword: numbers_of(table, name) for keyword, name in columns.shared.items()}
    own = {keyword: arrays.pop(keyword) for keyword in list(arrays) if is_own(keyword)}
    series = series_of(table, columns.groups)
    count = check_num_groups(max(len(series.first_rows), 1)) if columns.groups else 0
    if count:
        arrays[GROUPS] = _checked_codes(series, columns.groups, nan_policy)
    history = _history(bindings, table, train, columns, series, nan_policy)
    if history:
        own |= {TRAINING: history.values, TRAIN_GROUPS: history.codes}

    results: dict[str, list[Array]] = {}
    for model, names in columns.models.items():
        arguments = arrays | {"y_pred": _predictions(table, names)}
        requests = build_requests(bindings, None, own, arguments["y_pred"])
        _check_number_of_columns(model, requests, arguments["y_pred"])
        scaled = {}
        for key, request in requests.items():
            if history and request.arrays.get(TRAINING) is history.values:
                scaled[key] = {TRAINING: history.scale_of_each_row(request.definition)}
            else:
                known = np.arange(count) if count else None
                scaled[key] = with_scale(
                    request.arrays, request.definition, arguments, 0, nan_policy, known
                )
        try:
            scores = score_requests(requests, scaled, arguments, 0, nan_policy, count)
        except ValueError as error:
            error.add_note(
                f"y_true is the column {columns.shared['y_true']!r}, and y_pred {names!r}."
            )
            raise
        for key, request in requests.items():
            for name, values in _as_columns(key, request, scores[key], count or 1):
                results.setdefault(name, []).append(values)
    if any([len(each) < len(columns.models) for each in results.values()]):
        raise ValueError(
            "The models have different numbers of columns, so their ranks differ. Score each in a "
            "call of its own."
        )
    return _as_frame(table, columns, series, results)


def _names(columns: Any) -> list[str]:
    return list(columns) if isinstance(columns, list | tuple) else [columns]


def _predictions(table: Table, names: Any) -> Array:
    if not isinstance(names, list | tuple):
        return numbers_of(table, names)
    each = [numbers_of(table, name) for name in names]
    if all([isinstance(column, np.ndarray) for column in each]):
        return np.stack(each).T
    return np.array([table.get_column(name).to_list() for name in names], object).T


def _check_number_of_columns(model: str, requests: dict[str, Request], y_pred: Array) -> None:
    shape = shape_of(y_pred)
    for key, request in requests.items():
        fewest, most = request.definition.demands.members or (1, 1)
        takes_list = bool(request.definition.demands.members)
        if takes_list != (len(shape) == 2) or not fewest <= (*shape, 1)[1] <= (most or np.inf):
            size = f"{fewest}" if fewest == most else f"{fewest} or more"
            wanted = f"a list of {size} columns" if takes_list else "the name of one column"
            raise ValueError(
                f"{key} needs {wanted} for each model, as in y_pred={{{model!r}: ...}}, but that "
                f"model has {f'a list of {shape[1]}' if shape[1:] else 'a name, not a list'}."
            )


def _checked_codes(series: Series, groups: list[str], nan_policy: NanPolicy) -> Array:
    if series.codes.min() >= 0:
        return series.codes
    if nan_policy != "omit" or not len(series.first_rows):
        raise ValueError(
            f"Row {series.codes.argmin()} of frame has a null in {groups}. Give it a label, or "
            "drop such rows with nan_policy='omit'."
        )
    return np.ma.masked_less(series.codes, 0)


def _history(
    bindings: Bindings,
    table: Table,
    train: Any,
    columns: Columns,
    series: Series,
    nan_policy: NanPolicy,
) -> History | None:
    is_needed = TRAINING in unbound(bindings)
    if train is None and not is_needed:
        return None
    if not is_needed:
        raise TypeError("train is given, but none of the metrics is a scaled error. Leave it out.")
    if train is None or columns.time is None:
        raise TypeError(
            "A scaled error needs each series' history. Pass it as the frame `train`, and name "
            "the column that orders its rows as `time`."
        )
    names = (columns.shared["y_true"], columns.time)
    return History(train, names, table, columns.groups, series, nan_policy)


def _as_columns(key: str, request: Request, score: Score, rows: int) -> Iterator[tuple[str, Array]]:
    if isinstance(score, tuple):
        for field, values in zip(score._fields, score, strict=True):  # type: ignore[attr-defined]
            yield f"{key}_{field}", np.reshape(values, rows)
    elif last := request.definition.last_axis:
        for label, values in zip(last.labels, np.reshape(score, (rows, -1)).T, strict=True):
            yield f"{key}_{label:.10g}", values
    else:
        yield key, np.reshape(score, rows)


def _as_frame(table: Table, columns: Columns, series: Series, scores: Arrays) -> Any:
    names = [*columns.groups, _MODEL, *scores]
    if len(set(names)) < len(names):
        raise ValueError(
            f"The result would have a column twice: {names}. Rename the column of groups, or pass "
            "the metrics as a dict with other keys."
        )
    models, backend = list(map(str, columns.models)), table.implementation
    rows = series.first_rows.repeat(len(models))
    labels = {name: table.get_column(name)[rows] for name in columns.groups}
    each_model = np.tile(np.arange(len(models)), len(series.first_rows))
    labels[_MODEL] = nw.new_series(_MODEL, models, backend=backend)[each_model]
    labels = {name: column.to_native() for name, column in labels.items()}
    if backend.is_pandas_like():  # which would pair the columns by their index
        labels = {name: column.array for name, column in labels.items()}
    values = {name: np.stack(each, axis=1).ravel() for name, each in scores.items()}
    return nw.from_dict(labels | values, backend=backend).to_native()

"""Score several models in a long frame."""

from collections.abc import Mapping, Sequence
from typing import Any

from xpmetrics._calls.metric_lists import Metrics, bind
from xpmetrics._inputs.frames import is_from_frame_library
from xpmetrics._typing import NanPolicy


def evaluate_frame(
    metrics: Metrics,
    frame: Any,
    *,
    y_true: str,
    y_pred: str | Sequence[str] | Mapping[str, str | Sequence[str]],
    groups: str | Sequence[str] | None = None,
    sample_weight: str | None = None,
    mask: str | None = None,
    train: Any = None,
    time: str | None = None,
    nan_policy: NanPolicy = "propagate",
    **per_sample: str,
) -> Any:
    """Return a frame with a row for each group and model, and a column for each metric.

    The result is in the library of `frame`. Its first columns are those of `groups`, sorted, and
    "model". A score with several numbers gets a column for each, such as "quantile_coverage_0.9".

    Parameters
    ----------
    metrics, nan_policy
        As in `evaluate`. Under "omit", each model is scored on the rows that it has.
    frame : frame of pandas, Polars or Arrow
        A row for each sample. Of a lazy frame, only the columns that are named are collected.
    y_true, sample_weight, mask, **per_sample : str
        The name of the column that holds each of these arguments of `evaluate`.
    y_pred : str, list or dict
        The column of each model. A dict gives the models' names, and may give a model a list of
        columns: its quantiles, its members, or the two ends of its intervals.
    groups : str or list, optional
        The columns whose values together make a group, such as a series.
    train : frame, optional
        The history that scaled errors need, in any order of rows. It has the columns `y_true` and
        `time`, and those of `groups` that tell its series apart.
    time : str, optional
        The column of `train` that orders its rows.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"id": ["a", "a", "b"], "y": [1, 2, 5], "ets": [1, 4, 2]})
    >>> xm.evaluate_frame(["mae", "max_error"], frame, y_true="y", y_pred="ets", groups="id")
      id model  mae  max_error
    0  a   ets  1.0        2.0
    1  b   ets  3.0        3.0
    """
    from xpmetrics._calls.frames.scores import Columns, score_frame  # which loads Narwhals

    if isinstance(y_pred, Mapping):
        for model, names in y_pred.items():
            _column_names(f"y_pred[{model!r}]", names)
    else:
        names = _column_names("y_pred", y_pred)
        if len(y_pred := dict(zip(names, names, strict=True))) < len(names):
            raise ValueError(f"y_pred names a column twice: {names}. Name each one once.")
    if not y_pred:
        raise ValueError("y_pred is empty. Name the column of at least one model.")
    shared = {"y_true": y_true, "sample_weight": sample_weight, "mask": mask, **per_sample}
    for name, column in (shared | {"time": time}).items():
        if not isinstance(column, str | int | None):
            raise TypeError(f"{name} must be the name of a column, but is {column!r:.60}.")
    shared = {name: column for name, column in shared.items() if column is not None}
    keys = [] if groups is None else _column_names("groups", groups)
    columns = Columns(shared, dict(y_pred), keys, time)
    return score_frame(bind(metrics), frame, train, columns, nan_policy)


def _column_names(keyword: str, names: Any) -> list[Any]:
    if isinstance(names, str | int):
        return [names]
    # A pandas Index, as from `frame.columns`, holds names. A series or a frame holds data.
    if is_from_frame_library(names) and not hasattr(names, "nlevels"):
        raise TypeError(
            f"{keyword} must name a column or list several, but is a {type(names).__name__}. "
            "Put its values in the frame, and pass their column's name."
        )
    return list(names)

"""Values for each sample that a function of y, p and e = y - p gives, and their domains."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xpmetrics._inputs.names import BASELINE
from xpmetrics._statistics.batch import Batch, Term
from xpmetrics._statistics.pairs import difference, map_parts, rounded
from xpmetrics._typing import Array


class Column(NamedTuple):
    """Stands for a metric's per-sample argument while the metric is being defined."""

    name: str


class Domain(NamedTuple):
    """The values that a column must not hold."""

    column: str
    is_invalid: Callable[[Array], Array]
    advice: str


class Elementwise:
    """The term `function(xp, y, p, e, *arguments)`.

    If p has a last axis of members, e has it too and y has one of length 1.
    """

    def __init__(self, function: Callable[..., Array], arguments: tuple[Any, ...]) -> None:
        self.function = function
        self.arguments = arguments

    def __call__(self, batch: Batch) -> Array:
        y_true, y_pred = batch.columns["y_true"], batch.columns["y_pred"]
        if batch.has_members():
            y_true = map_parts(lambda part: part[..., None], y_true)
            error = difference(y_true, y_pred)
        else:
            error = batch.difference("y_true", "y_pred")
        arguments = [
            rounded(batch.columns[given.name]) if isinstance(given, Column) else given
            for given in self.arguments
        ]
        return batch.apply(self.function, rounded(y_true), rounded(y_pred), error, *arguments)


def error(batch: Batch) -> Array:
    return batch.difference("y_true", "y_pred")


def absolute_error(batch: Batch) -> Array:
    return batch.xp.abs(error(batch))


def column(name: str) -> Term:
    return lambda batch: rounded(batch.columns[name])


def about_baseline(name: str) -> Term:
    return lambda batch: batch.difference(name, BASELINE)

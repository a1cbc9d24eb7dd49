"""Terms, which compute a value for each sample from y, p and e = y - p, and their domains."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from xpmetrics._inputs.names import COUNTED_MEMBERS
from xpmetrics._statistics.batch import Batch, Term
from xpmetrics._statistics.pairs import difference, map_parts, rounded
from xpmetrics._typing import Array, Namespace


class Column:
    """Stands for a metric's per-sample argument while the metric is being defined."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise TypeError(
            f"{self.name} is only a stand-in here. Pass it after the term, as in "
            f"`mean_of(term, {self.name})`, and compute with the argument that the term then gets."
        )

    __array__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


class Domain(NamedTuple):
    """The values that "y_true", "y_pred" or a per-sample keyword must not hold."""

    column: str
    is_invalid: Callable[[Array], Array]
    advice: str


class Elementwise:
    """The term `function(xp, y, p, e, *arguments)`.

    If p has a last axis of members, e has it too and y has one of length 1.
    """

    def __init__(
        self, function: Callable[..., Array], arguments: tuple[Any, ...], is_trusted: bool = False
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.is_trusted = is_trusted  # whether it is known not to change its operands in place

    def __call__(self, batch: Batch) -> Array:
        y_true, y_pred = batch.columns["y_true"], batch.columns["y_pred"]
        if batch.has_members():
            y_true = map_parts(lambda part: part[..., None], y_true)
            error = difference(y_true, y_pred)
        else:
            error = batch.difference("y_true", "y_pred")
        arguments = [
            rounded(batch.columns.get(given.name)) if isinstance(given, Column) else given
            for given in self.arguments
        ]
        function = self.function if self.is_trusted else self._on_copies
        return batch.apply(function, rounded(y_true), rounded(y_pred), error, *arguments)

    def _on_copies(self, xp: Namespace, *operands: Any) -> Array:
        return self.function(xp, *[x * 1 if hasattr(x, "ndim") else x for x in operands])


def magnitude(xp: Namespace, x: Array) -> Array:
    """Return |x| with a slope of 1 at 0, so that a smooth function of it keeps its curvature."""
    return xp.where(x < 0, -x, x)


def error(batch: Batch) -> Array:
    return batch.difference("y_true", "y_pred")


def absolute_error(batch: Batch) -> Array:
    return batch.xp.abs(error(batch))


def of_members(function: Callable[..., Array]) -> Elementwise:
    """Return the term `function(xp, y, p, e, counted)`, where None says that all members count."""
    return Elementwise(function, (Column(COUNTED_MEMBERS),), is_trusted=True)


def column(name: str) -> Term:
    return lambda batch: rounded(batch.columns[name])


def about(name: str, reference: str) -> Term:
    return lambda batch: batch.difference(name, reference)

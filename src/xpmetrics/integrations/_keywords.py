"""Tell a mistaken keyword from one that is meant for another member of a collection."""

from collections.abc import Callable, Collection, Iterable
from inspect import signature
from typing import Any

from xpmetrics._inputs.keywords import resembled
from xpmetrics._inputs.names import GROUPS


def options_of(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return the keywords that change a metric's score."""
    _, _, *options = signature(function).parameters
    return (*options, GROUPS)


def check_unread(
    unread: Iterable[str],
    options: tuple[str, ...],
    taken: Collection[str],
    read_by_others: Callable[[], Collection[str]],
) -> None:
    """Refuse a keyword that looks meant to change the score, unless another member reads it."""
    for keyword in unread:
        if (option := resembled(keyword, options)) and keyword not in read_by_others():
            meant = f" Did you mean {option!r}?" if option in taken else ""
            raise TypeError(
                f"No metric reads the keyword {keyword!r}, so it would not change the score."
                f"{meant} This metric's batches take {sorted(taken)}. If the keyword is for "
                "another member, name it in the signature of that member's `update`, or update "
                "that member by itself."
            )

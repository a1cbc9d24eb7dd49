"""Read the call stack, for what a framework knows but does not pass to its metrics.

A reference to the trainer would have to be set up for each metric, and would break when the metric
is copied. The stack works wherever the metric is stored.
"""

import sys
from collections.abc import Iterator
from types import FrameType


def callers() -> Iterator[FrameType]:
    """Yield the running functions, from the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def find_caller(package: str, *functions: str) -> FrameType | None:
    """Return the innermost call of a function of one of these names in a package or module."""
    for frame in callers():
        if frame.f_code.co_name in functions and module_of(frame).startswith(package):
            return frame
    return None


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def identity_of(frame: FrameType) -> object:
    """Return a token of this one call. Keeping the frame itself would keep its arrays alive."""
    return frame.f_locals.setdefault("xpmetrics call", object())

"""Read the call stack, for what a framework knows but does not pass to its metrics.

Unlike a link to its owner, the stack serves a metric wherever it is held, and after any copy.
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
    variables, key = frame.f_locals, "xpmetrics call"
    token = variables.setdefault(key, object())
    if isinstance(variables, dict):  # before Python 3.13 a copy, which would hold the arrays too
        variables.clear()
        variables[key] = token
    return token

"""Import the libraries that only some features need."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"This needs {package}, which the extra {extra!r} of xpmetrics holds. "
            f"Install it with `python -m pip install {package}`."
        ) from error

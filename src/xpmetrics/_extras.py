"""Import and check the libraries that only some features need."""

import re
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


def check_version(module: str, oldest: str) -> None:
    found = str(import_module(module).__version__)
    if [] < _numbers(found) < _numbers(oldest):
        raise ImportError(
            f"xpmetrics needs {module} {oldest} or later, but {found} is installed. Upgrade it, "
            "or convert the arrays to NumPy."
        )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]

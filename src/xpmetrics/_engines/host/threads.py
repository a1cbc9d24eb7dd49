"""Run work that releases the interpreter on several threads.

Numba's own threading layers abort the process after a fork, or when two threads use them at once.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

_IMPORTING_PROCESS = os.getpid()


class Team(NamedTuple):
    """The threads that a compiled kernel may use."""

    size: int
    # The address of an OpenMP runtime's `GOMP_parallel`, or 0 for the threads of `run_together`.
    openmp: int = 0


def is_forked() -> bool:
    return os.getpid() != _IMPORTING_PROCESS


@cache
def _pool(process: int) -> Any:
    """Threads do not survive a fork, so each process has its own."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    return ThreadPoolExecutor(thread_name_prefix="xpmetrics")


def run_together(work: Callable[[], None], threads: int) -> None:
    """Call `work` here and on other threads. Each call takes from the same tasks until all end."""
    futures = [_pool(os.getpid()).submit(work) for _ in range(1, threads)]
    work()
    for future in futures:
        if not future.cancel():
            future.result()

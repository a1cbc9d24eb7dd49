"""Run work that releases the GIL on several threads. This is also safe after a fork."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

_IMPORTING_PROCESS = os.getpid()


class Team(NamedTuple):
    """The threads that a compiled kernel may use."""

    size: int
    # The address of an OpenMP runtime's `GOMP_parallel`, or 0 for the threads of `run_together`.
    openmp: int = 0


def default_team() -> Team:
    """Follow OMP_NUM_THREADS as NumPy's own threads do, or else use every core allowed."""
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if given.isdecimal() and int(given) > 0:
        return Team(int(given))
    return Team(os.process_cpu_count() or 1)


def is_forked() -> bool:
    return os.getpid() != _IMPORTING_PROCESS


@cache
def _pool(process: int) -> Any:
    """Threads do not survive a fork, so each process has its own."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    return ThreadPoolExecutor(thread_name_prefix="xpmetrics")


def _start(work: Callable[[], Any]) -> Callable[[], Any]:
    """Return a function that waits for the result, or does the work if no thread has begun it."""
    try:
        future = _pool(os.getpid()).submit(work)
    except RuntimeError:  # pools close when the main thread ends, though others may run on
        return work
    return lambda: work() if future.cancel() else future.result()


def run_together(work: Callable[[], None], threads: int) -> None:
    """Call `work` on this thread and on others. The calls share one queue of tasks."""
    others = [_start(work) for _ in range(1, threads)]
    try:
        work()
    finally:  # even after an interrupt, since they use the caller's memory
        for finish in others:
            finish()


def prefetched(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """Yield `function` of each item, while another thread works on the next."""
    result = function(items[0])
    for item in items[1:]:
        finish = _start(partial(function, item))
        yield result
        result = finish()
    yield result

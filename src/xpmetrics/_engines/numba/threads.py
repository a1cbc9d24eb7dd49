"""Run kernels side by side.

Numba's own threading layers abort the process after a fork, or when two threads use them at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(thread_name_prefix="xpmetrics")


def run_together(work: Callable[[int], None], threads: int) -> None:
    """Call `work` with each number below `threads`, the first on this thread."""
    futures = {i: _pool(os.getpid()).submit(work, i) for i in range(1, threads)}
    work(0)
    for i, future in futures.items():
        # On a busy machine, doing it here beats waiting for a thread to start.
        if future.cancel():
            work(i)
        else:
            future.result()

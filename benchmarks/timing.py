"""Time several functions in turn, so that drift in the machine affects them alike."""

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter
from timeit import timeit

ROUNDS = 41
SECONDS_PER_TURN = 0.01
WARM_UP_CALLS = 50
WARM_UP_SECONDS = 0.5


def time_in_turn(functions: Sequence[Callable[[], object]]) -> list[float]:
    """Return the median seconds per call of each function."""
    calls = [max(1, round(SECONDS_PER_TURN / _warm_up(function))) for function in functions]
    turns = [
        [timeit(function, number=n) / n for function, n in zip(functions, calls, strict=True)]
        for _ in range(ROUNDS)
    ]
    return [median(times) for times in zip(*turns, strict=True)]


def _warm_up(function: Callable[[], object]) -> float:
    deadline = perf_counter() + WARM_UP_SECONDS
    for _ in range(WARM_UP_CALLS):
        seconds = timeit(function, number=1)
        if perf_counter() > deadline:
            break
    return seconds


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"


def print_row(*cells: object, header: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|" + "---|" * len(cells))

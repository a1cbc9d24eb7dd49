"""Time several functions in turn, so that drift in the machine affects them alike."""

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter
from timeit import timeit

SECONDS_PER_TURN = 0.01
WARM_UP_CALLS = 50


def time_in_turn(
    functions: Sequence[Callable[[], object]], rounds: int = 41, warm_up_seconds: float = 0.2
) -> list[float]:
    """Return the median seconds per call of each function."""
    calls = [
        max(1, round(SECONDS_PER_TURN / _warm_up(function, warm_up_seconds)))
        for function in functions
    ]
    turns = [
        [timeit(function, number=n) / n for function, n in zip(functions, calls, strict=True)]
        for _ in range(rounds)
    ]
    return [median(times) for times in zip(*turns, strict=True)]


def _warm_up(function: Callable[[], object], most_seconds: float) -> float:
    deadline = perf_counter() + most_seconds
    for _ in range(WARM_UP_CALLS):
        seconds = timeit(function, number=1)
        if perf_counter() > deadline:
            break
    return seconds


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.{0 if seconds >= 1e-5 else 1}f} µs"


def verdict(ratio: float, target: float | None) -> tuple[str, str]:
    """Return the cells for the ratio of the peer's time to ours, and for its target."""
    missed = ", missed" if target and ratio < target else ""
    return f"{ratio:.2f}", f"{target:.2g}{missed}" if target else ""


def print_row(*cells: object, header: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|" + "---|" * len(cells))

"""One-shot metrics beside the fastest peer of each array type."""

from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
import torch

from benchmarks.contenders import LIBRARIES, OURS
from benchmarks.formulas import LEVELS, MEMBERS, OF_ENSEMBLES, OF_QUANTILES, reference
from benchmarks.timing import duration, print_row, time_in_turn, verdict


class Case(NamedTuple):
    library: str
    shape: tuple[int, ...]
    target: float | None = None  # the least ratio of the peer's time to ours
    dtype: str = "float32"
    mean: float = 0
    metric: str = "r2_score"


class Timing(NamedTuple):
    ours: float
    first_call: float
    our_error: float
    peer: str
    theirs: float
    their_error: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


TARGETS = [
    Case("NumPy", (256,), 30),
    Case("NumPy", (10**6,), 8),
    Case("NumPy", (2 * 10**7,), 12),
    Case("NumPy", (10**6, 4), 20),
    Case("NumPy", (10**6,), dtype="float64"),
    Case("torch CPU", (128,), 6),
    Case("torch CPU", (20_000,), 5),
    Case("torch CPU", (800_000,), 3),
    Case("torch CPU", (2 * 10**7,), 15),
    Case("torch CPU", (64, 12), 4),
    Case("torch CPU", (3072, 7), 4),
    Case("torch CPU", (6144, 128), 2.5),
    Case("JAX eager", (256,), 4),
    Case("JAX eager", (10**6,), 4),
    Case("JAX eager", (2 * 10**7,), 4),
    *[Case("JAX jit", shape, 1) for shape in [(256,), (2 * 10**7,), (3072, 7), (6144, 128)]],
]


def targets() -> None:
    """R² at the sizes that have a target, about a mean of 1000."""
    print_table([case._replace(mean=1000) for case in TARGETS])
    y, p = data_for(Case("NumPy", (2 * 10**7,), mean=1000))
    reads = [partial(np.dot, y, p), partial(torch.dot, *map(torch.from_numpy, (y, p)))]
    ours, *bare = time_in_turn([partial(OURS["r2_score"], y, p), *reads])
    ratio, target = verdict(min(bare) / ours, 0.67)
    print(f"\nAgainst one read of 20,000,000 samples by `dot`: {ratio} (target {target}).")


def ranks() -> None:
    """The metrics that sort, at the size that has a target."""
    wanted = {"median_absolute_error": 4, "spearman_correlation": 3, "kendall_tau": 1}
    print_table(
        [
            Case("NumPy", (10**6,), target if dtype == "float32" else None, dtype, metric=metric)
            for dtype in ("float32", "float64")
            for metric, target in wanted.items()
        ],
        rounds=7,
    )


def shapes() -> None:
    """R² at sizes and shapes that have no target."""
    sizes = [
        (32,),
        (5000,),
        (70_000,),
        (3_300_000,),
        (48, 10),
        (2500, 6),
        (300_000, 3),
        (5000, 100),
        (256, 10_000),
    ]
    print_table([Case(library, shape, mean=5) for library in LIBRARIES for shape in sizes])


def print_table(cases: list[Case], rounds: int = 41) -> None:
    print_row(
        *("Metric", "Arrays", "Data", "Ours", "First call", "Our error"),
        *("Fastest peer", "Its error", "Ratio", "Target"),
        header=True,
    )
    for case in cases:
        if case.library in LIBRARIES:
            print_row(*_cells(case, measure(case, rounds)))


def data_for(case: Case) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.normal(case.mean, 1, case.shape)
    p = rng.normal(y + 0.1 * (case.metric in ("mean_error", "relative_bias")), 0.3)
    if case.metric in OF_ENSEMBLES:
        p = rng.normal(p[..., None], 0.3, (*case.shape, MEMBERS))
    elif case.metric in OF_QUANTILES:
        p = p[..., None] + scipy.stats.norm.ppf(LEVELS, scale=0.3)
    elif case.metric.startswith("interval"):
        p = np.stack([p - 0.4, p + 0.4], axis=-1)
    return y.astype(case.dtype), p.astype(case.dtype)


def _two_passes(y: Any, p: Any) -> Any:
    return (1 - ((y - p) ** 2).sum(0) / ((y - y.mean(0)) ** 2).sum(0)).mean()


def measure(case: Case, rounds: int) -> Timing:
    y, p = data_for(case)
    library = LIBRARIES[case.library]
    arrays = library.asarray(y), library.asarray(p)
    peers = library.peers(case.metric)
    if case.library == "JAX jit":  # metrax pools the outputs, and its raw sums lose their digits
        peers = {"two passes": _two_passes}
    metric = OURS[case.metric]
    calls = [partial(library.awaited(f), *arrays) for f in (metric, *peers.values())]

    start = perf_counter()
    calls[0]()
    first_call = perf_counter() - start
    ours, *others = time_in_turn(calls, rounds)
    best = int(np.argmin(others))

    expected = reference(case.metric, y, p)
    our_error, their_error = (_error(calls[i](), expected) for i in (0, best + 1))
    if not our_error <= (1e-12 if case.dtype == "float64" else 1e-5):
        raise SystemExit(f"{case} is off by {our_error}")
    return Timing(ours, first_call, our_error, list(peers)[best], others[best], their_error)


def _cells(case: Case, timing: Timing) -> list[str]:
    data = " x ".join(f"{n:,}" for n in case.shape)
    data += (", float64" if case.dtype == "float64" else "") + f", mean {case.mean}"
    return [
        *(
            case.metric,
            case.library,
            data,
            duration(timing.ours),
            duration(timing.first_call),
        ),
        *(f"{timing.our_error:.0e}", f"{timing.peer} {duration(timing.theirs)}"),
        *(f"{timing.their_error:.0e}", *verdict(timing.ratio, case.target)),
    ]


def _error(found: Any, expected: np.ndarray) -> float:
    is_several = isinstance(found, tuple) or getattr(found, "ndim", 0)
    values = [float(value) for value in (found if is_several else [found])]
    return float(np.max(np.abs(values - expected)) / np.max(np.abs(expected)))

"""Merge batches into a stream's state, whose fields are stacked in one array."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from xpmetrics._engines.host.replay import Replay
from xpmetrics._engines.host.scalars import SCALARS, UNANIMOUS
from xpmetrics._statistics.summary import Statistic, merge, merge_batch, unpack
from xpmetrics._typing import Array, Shape


@lru_cache(maxsize=1024)
def merger_for(
    statistics: tuple[Statistic, ...], shape: Shape, batch_shape: Shape
) -> Callable[..., list[Any]]:
    """Return a function of the fields of a state and then of a batch, with these shapes."""
    xp = UNANIMOUS if shape else SCALARS

    def merge_fields(*fields: Array) -> list[Any]:
        half = len(fields) // 2
        batch = unpack(statistics, fields[half:])
        return merge_batch(xp, statistics, fields[:half], batch, partial(merge, xp))

    return Replay(merge_fields)

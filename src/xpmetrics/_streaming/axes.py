"""The axis along which a stream's batches are joined, and whether they bring new outputs."""

from typing import NamedTuple

import numpy as np

from xpmetrics._inputs.layout import check_axis
from xpmetrics._typing import Axis


class ResolvedAxes(NamedTuple):
    """The axes of a stream whose batches have `rank` dimensions."""

    rank: int
    samples: tuple[int, ...]
    # The batch axis, if each batch brings new outputs along it. None if it is a sample axis.
    rows: int | None

    def __str__(self) -> str:
        joined = "" if self.rows is None else f" and batch_axis={self.rows}"
        return f"axis={self.samples}{joined}"


class StreamAxes(NamedTuple):
    axis: Axis
    batch_axis: int | None

    @classmethod
    def checked(cls, axis: object, batch_axis: object) -> StreamAxes:
        axis = check_axis(axis)
        if batch_axis is None:
            if isinstance(axis, tuple) and axis and min(axis) > 0:
                raise _needs_batch_axis(axis)
            return cls(axis, None)
        if isinstance(batch_axis, bool) or not isinstance(batch_axis, int | np.integer):
            raise TypeError(f"batch_axis must be an int, but is {batch_axis!r:.60}.")
        if axis == "auto" and batch_axis != 0:
            raise ValueError(
                f"axis must be given beside batch_axis={batch_axis}. Pass axis={batch_axis} if "
                "each batch brings more samples of the same outputs, or name other axes if it "
                "brings new outputs."
            )
        return cls(axis, int(batch_axis))

    def may_be_by_rows(self) -> tuple[bool, ...]:
        """Return whether batches bring new outputs: both answers, if their rank decides."""
        axis, batch_axis = self
        if batch_axis is None or not isinstance(axis, tuple) or batch_axis in axis:
            return (False,)
        return (True,) if all([(i < 0) == (batch_axis < 0) for i in axis]) else (True, False)

    def resolved(self, rank: int) -> ResolvedAxes:
        """Apply the settings to batches of this rank."""
        axis, batch_axis = self
        if isinstance(axis, tuple):
            samples = tuple(sorted([i + rank if i < 0 else i for i in axis]))
        else:
            samples = (0,) if axis == "auto" and rank <= 2 else tuple(range(rank))
        at = self.position(rank)
        return ResolvedAxes(rank, samples, None if at in samples or batch_axis is None else at)

    def position(self, rank: int) -> int:
        at = self.batch_axis or 0
        return at + rank if at < 0 else at

    def check_batch(self, shape: tuple[int, ...], samples: tuple[int, ...]) -> None:
        if self.batch_axis is None and 0 not in samples:
            raise _needs_batch_axis(samples)
        if not 0 <= self.position(len(shape)) < len(shape):
            raise ValueError(
                f"batch_axis={self.batch_axis} does not fit a batch of shape {shape}. "
                f"Name an axis between {-len(shape)} and {len(shape) - 1}."
            )

    def check_same(self, what: str, found: ResolvedAxes | None) -> None:
        if found is not None and found != (expected := self.resolved(found.rank)):
            raise ValueError(
                f"{what} has scored its batches with {found}, but this accumulator would use "
                f"{expected}. Build both with the same axes."
            )


def a_sample_axis(axis: object) -> int:
    """Return a `batch_axis` with which every batch continues the same outputs."""
    named = check_axis(axis)
    return min(named) if isinstance(named, tuple) and named and 0 not in named else 0


def _needs_batch_axis(samples: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"batch_axis must be given, because axis 0 is not among the sample axes {samples}. Pass "
        "batch_axis=0 if each batch brings new rows, each to be scored by itself, or "
        f"batch_axis={samples[0]} if each batch continues the same rows."
    )

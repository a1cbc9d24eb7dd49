"""Which rows each resample holds. All of it is drawn on the host, so any library gets the same."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from xpmetrics._typing import Array

# The jackknife leaves out this many groups in turn, at most. More would hardly move an interval.
_JACKKNIFE_GROUPS = 256
# An alias is evaluated lazily, so this does not import `numpy.random`, which is slow.
type Generator = np.random.Generator


class Draw(NamedTuple):
    rows: Array  # (resamples, length)
    counted: Array | None = None  # the same shape, if some rows are only padding
    swapped: Array | None = None  # the same shape, true where two models change places


class Scheme(ABC):
    """A way to draw resamples: by row, by block or by cluster."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.units = length  # how many independent pieces the rows make

    @property
    def chance_of_one_side(self) -> float:
        """How often all units point the same way by chance. No test can claim a lower p-value."""
        return 2.0 ** (1 - self.units)

    def unchanged(self, copies: int) -> Draw:
        return Draw(np.broadcast_to(np.arange(self.length), (copies, self.length)))

    def unit_of_row(self) -> Array | None:
        """Return the number of the unit that each row is swapped with, unless each is its own."""
        return None

    @abstractmethod
    def draw(self, rng: Generator, resamples: int) -> Draw: ...

    @abstractmethod
    def jackknife_groups(self, rng: Generator) -> Array:
        """Return the number of each row's group."""


class Rows(Scheme):
    def draw(self, rng: Generator, resamples: int) -> Draw:
        return Draw(rng.integers(self.length, size=(resamples, self.length)))

    def jackknife_groups(self, rng: Generator) -> Array:
        return rng.permutation(self.length) % _JACKKNIFE_GROUPS


class Blocks(Scheme):
    """Runs of neighbouring rows that may start anywhere (Künsch's moving blocks)."""

    def __init__(self, length: int, size: int) -> None:
        super().__init__(length)
        self.size = size
        self.units = length // size

    def draw(self, rng: Generator, resamples: int) -> Draw:
        blocks = -(-self.length // self.size)
        starts = rng.integers(self.length - self.size + 1, size=(resamples, blocks, 1))
        return Draw((starts + np.arange(self.size)).reshape(resamples, -1)[:, : self.length])

    def unit_of_row(self) -> Array:
        return np.minimum(np.arange(self.length) // self.size, self.units - 1)

    def jackknife_groups(self, rng: Generator) -> Array:
        groups = min(self.units, _JACKKNIFE_GROUPS)
        return np.arange(self.length) * groups // self.length


class Clusters(Scheme):
    """Draws as many clusters as the data has, each with all its rows."""

    def __init__(self, codes: Array) -> None:
        super().__init__(len(codes))
        _, self.codes, self.sizes = np.unique(codes, return_inverse=True, return_counts=True)
        self.units = len(self.sizes)
        self._by_cluster = self.codes.argsort(kind="stable")
        self._starts = self.sizes.cumsum() - self.sizes

    def draw(self, rng: Generator, resamples: int) -> Draw:
        picks = rng.integers(len(self.sizes), size=(resamples, len(self.sizes)))
        sizes = self.sizes[picks].ravel()
        shifts = self._starts[picks].ravel() - (sizes.cumsum() - sizes)
        drawn = self._by_cluster[shifts.repeat(sizes) + np.arange(sizes.sum())]
        if self.sizes.min() == self.sizes.max():
            return Draw(drawn.reshape(resamples, -1))
        # Padded to one of a few lengths, since JAX compiles for each.
        lengths, step = sizes.reshape(resamples, -1).sum(axis=1), -(-self.length // 2)
        counted = np.arange(-(-lengths.max() // step) * step) < lengths[:, None]
        rows = np.zeros(counted.shape, np.intp)
        rows[counted] = drawn
        return Draw(rows, counted)

    def unit_of_row(self) -> Array:
        return self.codes

    def jackknife_groups(self, rng: Generator) -> Array:
        return rng.permutation(len(self.sizes))[self.codes] % _JACKKNIFE_GROUPS

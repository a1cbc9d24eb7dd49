"""Find the rows that PyTorch's `DistributedSampler` repeats to even out the ranks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DistributedSampler

from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.layout import check_axis
from xpmetrics._inputs.names import TRAINING, is_own
from xpmetrics._typing import ArrayLike, Axis


class Shard(NamedTuple):
    """One rank's part of a loader. In PyTorch's order, only its last row can be a repeat."""

    sampler: DistributedSampler[Any]
    batch_size: int | None  # None if the rows may come in any order
    surplus: int  # the rows beyond this rank's even share: 1 if it has a repeat

    @property
    def is_wrapped(self) -> bool:
        return type(self.sampler).__iter__ is not DistributedSampler.__iter__

    @property
    def last_batch(self) -> int:
        return (len(self.sampler) - 1) // (self.batch_size or 1)

    @property
    def rank_of_original(self) -> int:
        """The rank whose first row is the one that this rank repeats."""
        position = (len(self.sampler) - 1) * self.sampler.num_replicas + self.sampler.rank
        return position % length_of_dataset(self.sampler)

    def rows_in(self, batch_index: int) -> int:
        size = self.batch_size or 1
        return min(size, len(self.sampler) - batch_index * size)


def shard_of(loader: Any) -> Shard | None:
    """Return this rank's part of a loader, if a `DistributedSampler` divides it."""
    sampler = getattr(loader, "batch_sampler", None)
    if sampler is None:
        sampler = getattr(loader, "sampler", None)
    batching = []
    while not isinstance(sampler, DistributedSampler):
        if sampler is None:
            return None
        batching.append(sampler)
        sampler = getattr(sampler, "sampler", None)
    if sampler.num_replicas == 1:
        return None
    share = range(sampler.rank, length_of_dataset(sampler), sampler.num_replicas)
    surplus = len(sampler) - len(share)
    is_in_order = (
        type(sampler).__iter__.__qualname__.partition(".")[0]
        in ("DistributedSampler", "DistributedSamplerWrapper")  # the second is Lightning's
        and [type(each).__iter__ for each in batching] in ([], [BatchSampler.__iter__])
        and getattr(loader, "in_order", True)
    )
    if not is_in_order:
        return Shard(sampler, None, surplus)
    batch_size = batching[0].batch_size if batching else 1
    is_cut_short = batching and batching[0].drop_last and len(sampler) % batch_size
    return Shard(sampler, batch_size, 0 if is_cut_short else max(surplus, 0))


def length_of_dataset(sampler: Any) -> int:
    return len(sampler.dataset)


def without_last_row(batch: Mapping[str, ArrayLike], axis: Axis) -> dict[str, ArrayLike]:
    """Cut the arrays that have a value for each row, and not those with one for each output."""
    true, predicted = shape_of(batch["y_true"]), shape_of(batch["y_pred"])
    rank, axes = min(len(true), len(predicted)), check_axis(axis)
    rows_are_outputs = isinstance(axes, tuple) and not {0, -rank} & set(axes)

    def cut(name: str, array: ArrayLike) -> ArrayLike:
        if array is None:
            return None
        if name == TRAINING and isinstance(axes, tuple) and len(axes) > 1:
            return array[:, :-1]  # its time comes first
        shape = shape_of(array)
        is_like_data = len(shape) >= rank or (*shape, 1) == true
        has_rows = shape[:1] == true[:1] and (not is_own(name) or is_like_data or rows_are_outputs)
        return array[:-1] if has_rows else array

    return {name: cut(name, array) for name, array in batch.items()}

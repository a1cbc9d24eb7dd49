"""Keep track of where a Lightning metric's rows came from, so that each counts once."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.names import MASK, WEIGHT
from xpmetrics._streaming.axes import StreamAxes
from xpmetrics._typing import ArrayLike
from xpmetrics.integrations._lightning_trainer import Run, TrainerCall
from xpmetrics.integrations._shards import Shard, without_last_row


class Source(NamedTuple):
    stage: str
    loader: int | None  # None outside a step
    is_merged: bool = False  # pooled on purpose, through `merge_state`


@dataclass
class Record:
    """What one rank saw of one source."""

    surplus: int = 0  # as in `Shard`
    doubt: str | None = None  # why the repeated row could not be identified, if it could not
    keeps_rows: bool = True  # whether every update so far had as many rows as its batch
    # Fingerprints of the targets, which show whether the row left out was the repeat.
    rank: int = 0
    first_batch: Any = ()
    rank_of_original: int = 0
    last_batch: Any = ()

    def __getstate__(self) -> dict[str, Any]:
        return {key: v.tolist() if torch.is_tensor(v) else v for key, v in vars(self).items()}


class RowLedger:
    """Where the rows since the last reset came from.

    A problem that only some ranks can see is recorded here, and raised when the ranks synchronise.
    """

    def __init__(self) -> None:
        self.records: dict[Source, Record] = defaultdict(Record)
        self._run: Run | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"records": self.records, "_run": None}

    def is_from_failed_run(self, call: TrainerCall) -> bool:
        return bool(self._run and (run := call.run) and self._run.failed_before(run))

    def note_source(self, call: TrainerCall) -> Record:
        self._run = call.run or self._run
        return self.records[Source(call.stage, call.loader_index)]

    def merge(self, other: RowLedger) -> None:
        for source, record in list(other.records.items()):
            if record.surplus:
                self.records[source._replace(is_merged=True)] = record


def without_repeats(
    batch: dict[str, ArrayLike], axes: StreamAxes, call: TrainerCall, record: Record
) -> dict[str, ArrayLike] | None:
    """Return the batch without the sampler's repeat, or None if that is all of it."""
    shards = call.shards()
    if not shards:
        return batch
    record.surplus = sum(shard.surplus for shard in shards)
    shard, index = shards[0], call.batch_index()
    if shard.batch_size is None:
        record.doubt = "the loader has a sampler or an order of its own"
    elif call.step is None:
        if len(shards) > 1 or (shard.surplus and not _hides_last_row(batch, len(shard.sampler))):
            record.doubt = "it was updated outside a step"
    elif index is None:
        record.doubt = "a step draws on several loaders, or on a `dataloader_iter`"
    else:
        return _without_last_row_of(shard, index, batch, axes, call, record)
    return batch


def _without_last_row_of(
    shard: Shard,
    index: int,
    batch: dict[str, ArrayLike],
    axes: StreamAxes,
    call: TrainerCall,
    record: Record,
) -> dict[str, ArrayLike] | None:
    rows = shard.rows_in(index)
    record.keeps_rows &= shape_of(batch["y_true"])[:1] == shape_of(batch["y_pred"])[:1] == (rows,)
    record.keeps_rows &= axes.position(len(shape_of(batch["y_true"]))) == 0
    # Augmented targets, or a wrapped sampler that draws at random, make a repeat differ.
    can_compare = record.keeps_rows and call.stage != "train" and not shard.is_wrapped
    if index == 0 and can_compare:
        record.rank, record.first_batch = shard.sampler.rank, _fingerprints(batch["y_true"])
    if index != shard.last_batch or shard.surplus <= 0:
        return batch
    if shard.batch_size == 1:
        return None
    if not record.keeps_rows:
        if not _hides_last_row(batch, rows):
            record.doubt = "a batch was flattened, filtered or transposed before `update`"
        return batch
    if can_compare:
        record.rank_of_original = shard.rank_of_original
        record.last_batch = _fingerprints(batch["y_true"])
    return without_last_row(batch, axes.axis) if rows > 1 else None


def check_one_source(ledgers: list[RowLedger], call: TrainerCall | None) -> None:
    """Refuse a score that mixes stages, or that mixes loaders under the name of one."""
    sources = {source for ledger in ledgers for source in ledger.records if not source.is_merged}
    if len(stages := sorted({source.stage for source in sources})) > 1:
        raise RuntimeError(
            f"The metric holds batches of the stages {stages}, which would give one mixed score. "
            "Give each stage its own metric, as with `clone()`, and `reset()` one that you do not "
            "log after each epoch. To pool stages, use `merge_state`."
        )
    loaders = sorted({source.loader for source in sources if source.loader is not None})
    if len(loaders) > 1 and call is not None and call.is_scoring_one_loader:
        raise RuntimeError(
            f"The metric is logged for one loader, but holds batches of the loaders {loaders}. For "
            "a score of each, keep a metric for each in a `ModuleList` and pick it by "
            "`dataloader_idx`. For one score of all, log it in `on_validation_epoch_end` or "
            "`on_test_epoch_end`, not in the step."
        )


def check_no_repeats(ledgers: list[RowLedger]) -> None:
    """Refuse a score of all these ranks that would count a row twice."""
    for source in sorted({source for ledger in ledgers for source in ledger.records}, key=repr):
        records = [ledger.records[source] for ledger in ledgers if source in ledger.records]
        # A custom sampler may give one rank more rows and another fewer, without repeating any.
        if sum(record.surplus for record in records) <= 0:
            continue
        for record in records:
            if record.surplus > 0 and (doubt := record.doubt or _reordering(record, records)):
                raise RuntimeError(
                    "The DistributedSampler repeats rows to even out the ranks, and the metric "
                    f"cannot tell which, because {doubt}. Update it in the step with the batch's "
                    "rows in order on axis 0, and leave samples out with `mask=`. Or avoid "
                    "repeats: in evaluation with `Trainer(use_distributed_sampler=False)` and "
                    "`DataLoader(..., sampler=range(rank, len(dataset), ranks))`, and in training "
                    "with `DistributedSampler(dataset, drop_last=True)`. If you leave the repeats "
                    "out yourself, or accept them, pass `drop_repeats=False` to LightningMetric."
                )


def _reordering(record: Record, records: list[Record]) -> str | None:
    """Describe the problem if the repeated row was not the last of its batch, which was dropped."""
    originals = {row for r in records if r.rank == record.rank_of_original for row in r.first_batch}
    is_original = [row in originals for row in record.last_batch]
    if any(is_original) and not is_original[-1]:
        return "a batch's rows were reordered before `update`"
    return None


def _fingerprints(target: ArrayLike) -> Any:
    """Return a sum of each row's bits, which is exact and is not changed by padding with zeros."""
    if not torch.is_tensor(target):
        return ()
    bits = target.detach().float().view(torch.int32)
    return bits.unsqueeze(-1).flatten(1).sum(1)


def _hides_last_row(batch: dict[str, ArrayLike], rows: int) -> bool:
    """Tell whether the caller's mask or weights already leave out the last row, and only that."""
    for name in batch.keys() & {MASK, WEIGHT}:
        counted = torch.as_tensor(batch[name]) != 0
        axes = [axis for axis, size in enumerate(counted.shape) if size == rows] or [0]
        if (
            len(axes) == 1
            and counted.ndim
            and counted.numel()
            and counted.shape[axes[0]] % rows == 0
        ):
            *before, last = counted.movedim(axes[0], 0).reshape(rows, -1).any(1)[-2:].tolist()
            if all(before) and not last:
                return True
    return False

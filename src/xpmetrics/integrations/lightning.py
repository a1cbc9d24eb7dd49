"""A metric for Lightning, and for anything else that takes a `torchmetrics.Metric`."""

from collections.abc import Callable, Sequence
from copy import copy
from inspect import signature
from typing import Any, Never, Self, cast

import numpy as np
import torch
import torchmetrics

from xpmetrics._calls.metric_lists import Metric
from xpmetrics._definitions.plan import convert_scores
from xpmetrics._engines.torch.ranks import gather
from xpmetrics._inputs.options import flag
from xpmetrics._streaming.accumulator import Accumulator
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy, Score
from xpmetrics.integrations._callers import callers, module_of
from xpmetrics.integrations._chosen import Chosen
from xpmetrics.integrations._keywords import check_unread
from xpmetrics.integrations._lightning_rows import (
    RowLedger,
    check_no_repeats,
    check_one_source,
    without_repeats,
)
from xpmetrics.integrations._lightning_trainer import is_logging_an_epochs_mean, trainer_call

__all__ = ["LightningMetric"]

_CHECKPOINT_KEY = "accumulator"


class LightningMetric(torchmetrics.Metric):
    """Any metric as a `torchmetrics.Metric`, to hold as a module's attribute and pass to `log`.

    Batches come by keyword, as in `metric(preds=..., target=...)`, with any of `sample_weight`,
    `mask` and the metric's own arrays.

    Parameters
    ----------
    metric : function, name or functools.partial
    axis, multioutput, nan_policy
        As in `evaluate`.
    batch_axis : int, default 0
        As in `Accumulator`.
    sync_on_compute, process_group
        As in torchmetrics: whether `compute` covers all ranks, and which ones.
    drop_repeats : bool, default True
        Leaves out the rows that a Trainer's `DistributedSampler` repeats to even out the ranks,
        and refuses a score where it cannot tell which they are. False counts every row given.
    allow_rounded_targets : bool, default False
        Scores targets that a precision such as "bf16-true" has rounded, which is otherwise refused.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(
        self,
        metric: Metric,
        *,
        axis: Axis = "auto",
        batch_axis: int = 0,
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
        sync_on_compute: bool = True,
        process_group: Any = None,
        drop_repeats: bool = True,
        allow_rounded_targets: bool = False,
    ) -> None:
        # With a cached score, a rank that got no new batch would leave the others waiting.
        super().__init__(
            sync_on_compute=sync_on_compute, process_group=process_group, compute_with_cache=False
        )
        chosen = Chosen(metric)
        self._name = chosen.name
        self._batch_keywords = {"preds", "target", "sample_weight", "mask", *chosen.arrays}
        # torchmetrics refuses to set this on an instance, and one class serves both directions.
        self.__dict__["higher_is_better"] = chosen.direction and chosen.direction == "higher"
        # Not declared with `add_state`, whose tensors are cast with the module and are shared
        # between the members of a collection that agree on its first batch.
        self._accumulator = Accumulator(
            [metric],
            axis=axis,
            batch_axis=batch_axis,
            multioutput=multioutput,
            nan_policy=nan_policy,
        )
        self._last_batch = copy(self._accumulator)
        self._is_persistent = False
        self._options = chosen.options
        self._drop_repeats = flag("drop_repeats", drop_repeats)
        self._allow_rounded_targets = flag("allow_rounded_targets", allow_rounded_targets)
        self._ledger = RowLedger()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def update(
        self,
        *positional: Never,
        preds: ArrayLike | None = None,
        target: ArrayLike | None = None,
        **arrays: ArrayLike,
    ) -> None:
        """Add a batch."""
        if positional or preds is None or target is None:
            raise TypeError(
                "Pass the batch by keyword, as `preds=..., target=...`: torchmetrics puts the "
                "prediction first and xpmetrics the truth, and a swap would change the score."
            )
        batch = {"y_true": target, "y_pred": preds}
        batch |= {name: array for name, array in arrays.items() if array is not None}
        if (call := trainer_call()) is None:
            self._accumulator.update(**batch)
            return
        if not self._allow_rounded_targets and call.has_rounded(target):
            raise ValueError(
                f"With precision={call.trainer.precision!r}, Lightning rounds each batch to half "
                "precision before the step, targets included. To score the true targets, use a "
                "mixed precision, or a precision plugin whose `convert_input` leaves them alone. "
                "To score the rounded ones, pass `allow_rounded_targets=True` to LightningMetric."
            )
        if self._ledger.is_from_failed_run(call):
            self._forget_samples()
        record = self._ledger.note_source(call)
        axes = self._accumulator._streams.axes
        kept = without_repeats(batch, axes, call, record) if self._drop_repeats else batch
        if kept is not None:
            self._accumulator.update(**kept)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *positional: Never, **batch: ArrayLike) -> Score:
        """Add a batch and return its own score, which is what `on_step` logs."""
        if self._is_synced:
            raise RuntimeError("The metric holds the samples of all ranks. Call `unsync` first.")
        self.update(*positional, **batch)
        self._last_batch._reset_beside(self._accumulator)
        self._last_batch.update(batch.pop("target"), batch.pop("preds"), **batch)
        self._forward_cache = self._score_of(self._last_batch)
        if isinstance(self._forward_cache, torch.Tensor) and trainer_call() is not None:
            return self._forward_cache.as_subclass(_BatchScore)
        return self._forward_cache

    def compute(self) -> Score:
        """Return the score of the batches since the last `reset`."""
        check_one_source([self._ledger], trainer_call())
        return self._score_of(self._accumulator)

    def reset(self) -> None:
        super().reset()
        self._forget_samples()
        self._last_batch.reset()

    def merge_state(self, incoming_state: "dict[str, Any] | torchmetrics.Metric") -> None:
        """Add the samples of another adapter of the same metric."""
        if not isinstance(incoming_state, LightningMetric):
            raise TypeError(
                f"incoming_state must be a LightningMetric, not a {type(incoming_state).__name__}."
            )
        self._accumulator.merge(incoming_state._accumulator)
        self._ledger.merge(incoming_state._ledger)
        self._update_count += incoming_state.update_count

    def persistent(self, mode: bool = False) -> None:
        """Choose whether `state_dict` holds the samples so far. At first it does not."""
        self._is_persistent = mode

    def extra_repr(self) -> str:
        return self._name

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**_defaults_for_older_pickles(), **state})

    def _forget_samples(self) -> None:
        self._accumulator.reset()
        self._ledger = RowLedger()

    def _score_of(self, accumulator: Accumulator) -> Score:
        return convert_scores([accumulator.compute(sync=False)[self._name]], _as_tensor)[0]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """Pick this metric's share of what a collection was given."""
        taken = self._batch_keywords
        check_unread(kwargs.keys() - taken, self._options, taken, _keywords_of_collection)
        return {name: value for name, value in kwargs.items() if name in taken}

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        own, group = self._accumulator, process_group or self.process_group
        ledgers = gather(self._ledger, group)
        check_one_source(ledgers, trainer_call())
        check_no_repeats(ledgers)
        self._accumulator = own._over_ranks(group)
        self._cache = cast("Any", {"_accumulator": own})  # the attributes that `unsync` restores

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> Self:
        device = self.device
        super()._apply(fn, exclude_state)
        if self.device != device:
            # A loaded state waits on the host for the next batch to take it to any device.
            self._accumulator.load_state_dict(self._accumulator.state_dict())
            self._last_batch.reset()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._is_persistent:
            destination[prefix + _CHECKPOINT_KEY] = self._accumulator.state_dict()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if (checkpoint := state_dict.pop(prefix + _CHECKPOINT_KEY, None)) is not None:
            self._accumulator.load_state_dict(checkpoint)
            self._ledger = RowLedger()
            self._update_count = int(checkpoint["outputs"] is not None)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class _BatchScore(torch.Tensor):
    """A step's score, which Lightning may log but not average over an epoch."""

    __torch_function__ = torch.nn.Parameter.__torch_function__  # so results are plain tensors

    def clone(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        if is_logging_an_epochs_mean():  # `log` clones what it is given
            raise ValueError(
                "This is one batch's score, and Lightning would log the mean of those as the "
                "epoch's. For the score of all the samples, pass the metric itself to `log`. For "
                "the mean of the batches' scores, log `score.detach()`."
            )
        return super().clone(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return super().clone()


def _keywords_of_collection() -> set[str]:
    """Return what is read by the members of the collections that led to this call."""
    holders = [f.f_locals.get("self") for f in callers() if module_of(f).startswith("torchmetrics")]
    keywords: set[str] = set()
    for holder in holders:
        for member in holder.modules() if isinstance(holder, torch.nn.Module) else ():
            if isinstance(member, LightningMetric):
                keywords |= member._batch_keywords
            elif isinstance(member, torchmetrics.Metric):
                keywords.update(signature(member.update).parameters)
    return keywords


def _defaults_for_older_pickles() -> dict[str, Any]:
    return {
        "_options": ("sample_weight", "mask", "groups"),
        "_drop_repeats": True,
        "_allow_rounded_targets": False,
        "_ledger": RowLedger(),
    }


def _as_tensor(score: Score) -> Score:
    """Convert a score of a state on the host, whatever PyTorch's default dtype is."""
    return score if isinstance(score, torch.Tensor) else torch.from_numpy(np.array(score))

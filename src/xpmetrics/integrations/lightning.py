"""Metrics for Lightning, and for anything else that takes a `torchmetrics.Metric`."""

import json
from collections.abc import Callable, Iterable, Sequence
from inspect import signature
from itertools import chain
from typing import Any, ClassVar, Never, Self, cast

import numpy as np
import torch
import torchmetrics

from xpmetrics._calls.metric_lists import Metric, Metrics, per_batch_keywords
from xpmetrics._definitions.plan import convert_scores
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.torch.namespace import widest_float_on
from xpmetrics._engines.torch_ranks import gather
from xpmetrics._inputs.layout import check_axis
from xpmetrics._inputs.names import GROUPS, MASK, WEIGHT
from xpmetrics._inputs.options import flag
from xpmetrics._streaming.accumulator import Accumulator
from xpmetrics._streaming.stream import Stream
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy, Score
from xpmetrics.integrations._callers import callers, find_caller, module_of
from xpmetrics.integrations._chosen import Chosen
from xpmetrics.integrations._keywords import check_unread, options_of
from xpmetrics.integrations._lightning_logs import BatchScore, Entry
from xpmetrics.integrations._lightning_rows import (
    RowLedger,
    check_no_repeats,
    check_one_source,
    without_repeats,
)
from xpmetrics.integrations._lightning_trainer import trainer_call
from xpmetrics.integrations._names import Names

__all__ = ["LightningMetric", "LightningMetrics"]

_CHECKPOINT_KEY = "accumulator"


class LightningMetrics(torchmetrics.Metric):
    """Several metrics from one read of each batch, to hold as an attribute and pass to `log_dict`.

    Batches come by keyword, as in `metrics(preds=..., target=...)`, with any of `sample_weight`,
    `mask`, `groups` and the metrics' own arrays. The scores are named as by `flatten_scores`.

    Parameters
    ----------
    metrics, axis, multioutput, nan_policy
        As in `evaluate`.
    output_names : sequence, optional
        A name for each output. `multioutput` is then "raw_values" unless it is given.
    group_names : sequence, optional
        A name for each group, which makes `num_groups` needless.
    prefix : str, optional
        Starts every name.
    batch_axis, num_groups, window
        As in `Accumulator`, but `batch_axis` is 0 by default.
    sync_on_compute, process_group
        As in torchmetrics: whether `compute` covers all ranks, and which ones.
    drop_repeats : bool, default True
        Leaves out the rows that a Trainer's `DistributedSampler` repeats to even out the ranks,
        and refuses a score where it cannot tell which they are. False counts every row given.
    allow_rounded_targets : bool, default False
        Scores targets that a precision such as "bf16-true" has rounded, which is otherwise refused.
    """

    is_differentiable = False
    __jit_unused_properties__: ClassVar[list[str]] = [
        *torchmetrics.Metric.__jit_unused_properties__,
        "full_state_update",
    ]

    def __init__(
        self,
        metrics: Metrics,
        *,
        output_names: Iterable[Any] | None = None,
        group_names: Iterable[Any] | None = None,
        prefix: str = "",
        axis: Axis = "auto",
        batch_axis: int = 0,
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
        num_groups: int | None = None,
        window: int | None = None,
        sync_on_compute: bool = True,
        process_group: Any = None,
        drop_repeats: bool = True,
        allow_rounded_targets: bool = False,
    ) -> None:
        # With a cached score, a rank that got no new batch would leave the others waiting.
        super().__init__(
            sync_on_compute=sync_on_compute, process_group=process_group, compute_with_cache=False
        )
        self._names = names = Names.checked(output_names, group_names, num_groups, prefix)
        # The accumulator is not declared with `add_state`. Declared tensors are cast with the
        # module, and a collection shares them between members that agree on its first batch.
        self._accumulator = Accumulator(
            metrics,
            axis=check_axis(axis),
            batch_axis=batch_axis,
            multioutput=names.multioutput(multioutput),
            nan_policy=nan_policy,
            num_groups=names.num_groups(num_groups),
            window=window,
        )
        streams = self._accumulator._streams
        self._batch_keywords = {
            "preds",
            "target",
            WEIGHT,
            MASK,
            *per_batch_keywords(streams.bindings),
        }
        self._batch_keywords |= {GROUPS} if streams.default_stream.groups else set()
        options = [options_of(recipe.function) for recipe, _ in streams.bindings.values()]
        self._options = tuple(dict.fromkeys(chain(*options)))
        self._last_batch = self._accumulator._blank()
        self._is_persistent = False
        self._drop_repeats = flag("drop_repeats", drop_repeats)
        self._allow_rounded_targets = flag("allow_rounded_targets", allow_rounded_targets)
        self._ledger = RowLedger()
        self._entries: tuple[Entry, ...] = ()
        if self._is_flattened():
            # Lightning looks for the metrics among a module's attributes before the first batch.
            keys = names.flattened(_scores_of_nothing(streams.default_stream, names))
            self._entries = tuple([Entry(self, key) for key in keys])
            self._logged = torch.nn.ModuleList(self._entries)

    @property
    def full_state_update(self) -> bool:  # type: ignore[override]
        if find_caller("torchmetrics.wrappers.running", "__init__"):  # which asks for this
            raise TypeError(
                "`Running` copies the tensors that a metric declares, and this one declares none. "
                "Pass `window=` to the adapter instead."
            )
        return False

    def items(self) -> list[tuple[str, torchmetrics.Metric]]:
        """Return each name with a metric for its number, which is what `log_dict` asks for."""
        if not self._entries:
            raise TypeError("This is one number. Pass it to `log`, or use LightningMetrics.")
        return [(entry.key, entry) for entry in self._entries]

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

    @torch.jit.unused
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *positional: Never, **batch: ArrayLike) -> Score:
        """Add a batch and return its own score, which is what `on_step` logs."""
        if self._is_synced:
            raise RuntimeError("The metric holds the samples of all ranks. Call `unsync` first.")
        self.update(*positional, **batch)
        self._last_batch._reset_like(self._accumulator)
        self._last_batch.update(batch.pop("target"), batch.pop("preds"), **batch)
        self._forward_cache = self._score_of(self._last_batch)
        for entry in self._entries:
            vars(entry)["_forward_cache"] = self._forward_cache[entry.key]  # `setattr` is slow
        if trainer_call() is None:
            return self._forward_cache
        if isinstance(self._forward_cache, dict):
            return {
                key: score.as_subclass(BatchScore) for key, score in self._forward_cache.items()
            }
        is_tensor = isinstance(self._forward_cache, torch.Tensor)
        return self._forward_cache.as_subclass(BatchScore) if is_tensor else self._forward_cache

    def compute(self) -> Score:
        """Return the score of the batches since the last `reset`."""
        check_one_source([self._ledger], trainer_call())
        return self._score_of(self._accumulator)

    def reset(self) -> None:
        super().reset()
        self._forget_samples()
        self._last_batch.reset()
        for entry in self._entries:
            entry._forward_cache = None

    def merge_state(self, incoming_state: dict[str, Any] | torchmetrics.Metric) -> None:
        """Add the samples of another adapter of the same metric."""
        if not isinstance(incoming_state, LightningMetrics):
            raise TypeError(
                f"incoming_state must be a LightningMetric, not a {type(incoming_state).__name__}."
            )
        self._accumulator.merge(incoming_state._accumulator)
        self._ledger.merge(incoming_state._ledger)
        self._update_count += incoming_state.update_count

    def persistent(self, mode: bool = False) -> None:
        """Choose whether `state_dict` holds the samples so far. At first it does not."""
        self._is_persistent = mode

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**_defaults_for_older_pickles(), **state})

    def _forget_samples(self) -> None:
        self._accumulator.reset()
        self._ledger = RowLedger()

    def _score_of(self, accumulator: Accumulator) -> Score:
        return self._flattened(self._scores_of(accumulator))

    def _is_flattened(self) -> bool:
        return True

    def _scores_of(self, accumulator: Accumulator) -> dict[str, Score]:
        scores = accumulator.compute(sync=False)
        if self._names.outputs and accumulator._is_empty():  # which then knows no outputs
            scores = _scores_of_nothing(accumulator._streams.default_stream, self._names)
        tensors = convert_scores(list(scores.values()), _as_tensor, self.device)
        return dict(zip(scores, tensors, strict=True))

    def _flattened(self, scores: dict[str, Score]) -> dict[str, Score]:
        if (flat := self._names.flattened(scores)).keys() != {e.key for e in self._entries}:
            raise ValueError(
                f"The scores are {list(flat)!s:.200}, but Lightning has to know their names before "
                "the first batch. Name the outputs in `output_names`."
            )
        return flat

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
            # As bytes in a tensor, since safetensors and its like take nothing else.
            text = bytearray(json.dumps(self._accumulator.state_dict()), "ascii")
            destination[prefix + _CHECKPOINT_KEY] = torch.frombuffer(
                text, dtype=torch.uint8
            ).clone()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if (checkpoint := state_dict.pop(prefix + _CHECKPOINT_KEY, None)) is not None:
            if torch.is_tensor(checkpoint):  # earlier releases stored the dict itself
                checkpoint = json.loads(checkpoint.numpy(force=True).tobytes())
            self._accumulator.load_state_dict(checkpoint)
            self._ledger = RowLedger()
            self._update_count = int(not self._accumulator._is_empty())
        super()._load_from_state_dict(state_dict, prefix, *rest)


class LightningMetric(LightningMetrics):
    """Any metric as a `torchmetrics.Metric`, to hold as a module's attribute and pass to `log`.

    Parameters
    ----------
    metric : function, name or functools.partial
    **options
        As in `LightningMetrics`. With `output_names` or `group_names` there is a number for each,
        so pass the metric to `log_dict`.
    """

    def __init__(self, metric: Metric, **options: Any) -> None:
        chosen = Chosen(metric)
        super().__init__([metric], **options)
        self._name = chosen.key
        # torchmetrics refuses to set this on an instance, and one class serves both directions.
        self.__dict__["higher_is_better"] = chosen.direction and chosen.direction == "higher"

    def extra_repr(self) -> str:
        return self._name

    def _is_flattened(self) -> bool:
        return self._names.are_given

    def _score_of(self, accumulator: Accumulator) -> Score:
        scores = self._scores_of(accumulator)
        return self._flattened(scores) if self._is_flattened() else scores[self._name]


def _keywords_of_collection() -> set[str]:
    """Return what is read by the members of the collections that led to this call."""
    holders = [f.f_locals.get("self") for f in callers() if module_of(f).startswith("torchmetrics")]
    keywords: set[str] = set()
    for holder in holders:
        for member in holder.modules() if isinstance(holder, torch.nn.Module) else ():
            if isinstance(member, LightningMetrics):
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
        "_names": Names(),
        "_entries": (),
    }


def _scores_of_nothing(stream: Stream, names: Names) -> dict[str, Score]:
    outputs = next(
        iter(stream.weight_shapes), () if names.outputs is None else (len(names.outputs),)
    )
    return stream.compute(stream.empty(HOST, None, outputs), False)


def _as_tensor(score: Score, device: torch.device) -> Score:
    """Convert a score of a state on the host, whatever PyTorch's default dtype is."""
    if isinstance(score, torch.Tensor):
        return score
    score = torch.from_numpy(np.array(score))
    return score.to(
        device, widest_float_on(device) if score.dtype == torch.float64 else score.dtype
    )

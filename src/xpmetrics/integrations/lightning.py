"""A metric for Lightning, and for anything else that takes a `torchmetrics.Metric`."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Never, Self, cast

import numpy as np
import torch
import torchmetrics

from xpmetrics._job import convert_scores
from xpmetrics._requests import Metric
from xpmetrics._streaming.accumulator import Accumulator
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy, Score
from xpmetrics.integrations._chosen import Chosen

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
    sync_on_compute, process_group
        As in torchmetrics: whether `compute` covers all ranks, and which ones.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(
        self,
        metric: Metric,
        *,
        axis: Axis = "auto",
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
        sync_on_compute: bool = True,
        process_group: Any = None,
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
            [metric], axis=axis, multioutput=multioutput, nan_policy=nan_policy
        )
        self._last_batch = copy(self._accumulator)
        self._is_persistent = False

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
        self._accumulator.update(target, preds, **arrays)

    def forward(self, *positional: Never, **batch: ArrayLike) -> Score:
        """Add a batch and return its own score, which is what `on_step` logs."""
        if self._is_synced:
            raise RuntimeError("The metric holds the samples of all ranks. Call `unsync` first.")
        self.update(*positional, **batch)
        self._last_batch.reset()
        self._last_batch.update(batch.pop("target"), batch.pop("preds"), **batch)
        self._forward_cache = self._score_of(self._last_batch)
        return self._forward_cache

    def compute(self) -> Score:
        """Return the score of the batches since the last `reset`."""
        return self._score_of(self._accumulator)

    def reset(self) -> None:
        super().reset()
        self._accumulator.reset()
        self._last_batch.reset()

    def merge_state(self, incoming_state: "dict[str, Any] | torchmetrics.Metric") -> None:
        """Add the samples of another adapter of the same metric."""
        if not isinstance(incoming_state, LightningMetric):
            raise TypeError(
                f"incoming_state must be a LightningMetric, not a {type(incoming_state).__name__}."
            )
        self._accumulator.merge(incoming_state._accumulator)
        self._update_count += incoming_state.update_count

    def persistent(self, mode: bool = False) -> None:
        """Choose whether `state_dict` holds the samples so far. At first it does not."""
        self._is_persistent = mode

    def extra_repr(self) -> str:
        return self._name

    def _score_of(self, accumulator: Accumulator) -> Score:
        return convert_scores([accumulator.compute(sync=False)[self._name]], _as_tensor)[0]

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """Pick this metric's share of what a collection was given."""
        return {name: value for name, value in kwargs.items() if name in self._batch_keywords}

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        own = self._accumulator
        self._accumulator = own._over_ranks(process_group or self.process_group)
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
            self._update_count = int(checkpoint["outputs"] is not None)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _as_tensor(score: Score) -> Score:
    """Convert a score of a state on the host, whatever PyTorch's default dtype is."""
    return score if isinstance(score, torch.Tensor) else torch.from_numpy(np.array(score))

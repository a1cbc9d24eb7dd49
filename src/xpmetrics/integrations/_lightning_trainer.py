"""What the Trainer that is calling a metric is doing. Lightning's private names are all here."""

from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import torch
from lightning_utilities.core.apply_func import apply_to_collection

from xpmetrics._typing import ArrayLike
from xpmetrics.integrations._callers import callers, module_of
from xpmetrics.integrations._shards import Shard, shard_of

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_TRAINERS = {f"{package}.trainer.trainer" for package in _PACKAGES}
_MODULES = {f"{package}.core.module" for package in _PACKAGES}
# The functions that run one batch, with the hooks around its step.
_STEPS = {
    (f"{package}.loops.{module}", function)
    for package in _PACKAGES
    for module, function in [
        ("training_epoch_loop", "advance"),
        ("evaluation_loop", "_evaluation_step"),
        ("prediction_loop", "_predict_step"),
    ]
}
_HALVES = (torch.bfloat16, torch.float16)


class Run(NamedTuple):
    """A snapshot of a trainer's progress, from which to tell later whether its run failed."""

    state: Any
    progress: Any
    unfinished_steps: int

    def failed_before(self, later: Run) -> bool:
        # A trainer that runs again resets its status, but not its counts of steps.
        return self.state.status == "interrupted" or (
            later.progress is self.progress and later.unfinished_steps > self.unfinished_steps
        )


@dataclass
class TrainerCall:
    """A call of a metric from a running Trainer."""

    trainer: Any
    step: dict[str, Any] | None  # the variables of the loop, during a step

    @property
    def stage(self) -> str:
        return str(self.trainer.state.stage.value)

    @property
    def loader_index(self) -> int | None:
        if self.step is None:
            return None
        if self.step["dataloader_iter"] is not None:
            return int(self.step["data_fetcher"]._dataloader_idx)
        return int(self.step.get("dataloader_idx", 0))

    @property
    def is_scoring_one_loader(self) -> bool:
        """Whether Lightning is collecting the scores of one among several loaders."""
        results = self.trainer._results
        return self.step is None and results is not None and results.dataloader_idx is not None

    @property
    def run(self) -> Run | None:
        if self.step is None:
            return None
        progress = self.step["self"].batch_progress
        return Run(self.trainer.state, progress, progress.total.ready - progress.total.completed)

    def batch_index(self) -> int | None:
        """Return the place of the step's batch in its loader, if it has one batch of one loader."""
        if self.step is None or self.step["dataloader_iter"] is not None:
            return None
        loaders = self._loaders()
        if len(loaders) > 1:
            return None
        if self.trainer.training and not hasattr(loaders[0], "load_state_dict"):
            # On resuming within an epoch, `batch_idx` carries on but this loader starts again.
            return int(self.step["data_fetcher"].iterator._iterator._idx - 1)
        return int(self.step["batch_idx"])

    def shards(self) -> list[Shard]:
        """Return this rank's part of each divided loader that the rows may come from."""
        shards = []
        for index, loader in self._loaders().items():
            if (shard := shard_of(loader)) is not None:
                limits = self.trainer._active_loop._combined_loader.limits
                stops_early = shard.batch_size and limits and limits[index] <= shard.last_batch
                shards.append(shard._replace(surplus=0) if stops_early else shard)
        return shards

    def has_rounded(self, target: ArrayLike) -> bool:
        """Tell whether the target comes from a batch that Lightning cast to half precision."""
        plugin = self.trainer.precision_plugin
        cast_to = getattr(plugin, "_desired_input_dtype", getattr(plugin, "_desired_dtype", None))
        if cast_to not in _HALVES or not (torch.is_tensor(target) and target.is_floating_point()):
            return False
        if target.dtype == cast_to:
            return True
        # The step may have cast the target back up. Assume so if all that it could come from was
        # cast.
        tensors: list[torch.Tensor] = []
        batch = self.step and self.step["batch"]
        apply_to_collection(batch, torch.Tensor, tensors.append, allow_frozen=True)
        sources = [t for t in tensors if t.is_floating_point() or t.numel() == target.numel()]
        return {tensor.dtype for tensor in sources} == {cast_to}

    def _loaders(self) -> dict[int, Any]:
        combined = self.trainer._active_loop._combined_loader
        if combined is None:
            return {}
        if (index := self.loader_index) is not None and combined._mode == "sequential":
            return {index: combined.flattened[index]}
        return dict(enumerate(combined.flattened))


def trainer_call() -> TrainerCall | None:
    """Describe the running Trainer, if the caller is within one of its loops."""
    step: FrameType | None = None
    for frame in callers():
        module = module_of(frame)
        if step is None and (module, frame.f_code.co_name) in _STEPS:
            step = frame
        elif module in _TRAINERS and "self" in frame.f_locals:
            trainer = frame.f_locals["self"]
            if trainer._active_loop is None:
                return None
            return TrainerCall(trainer, None if step is None else dict(step.f_locals))
    return None


def is_logging_an_epochs_mean() -> bool:
    """Tell whether the caller is `LightningModule.log`, about to average a value over an epoch."""
    for frame in callers():
        if frame.f_code.co_name == "log" and module_of(frame) in _MODULES:
            options = frame.f_locals
            return options["on_epoch"] and options["reduce_fx"] in ("mean", "avg", torch.mean)
    return False

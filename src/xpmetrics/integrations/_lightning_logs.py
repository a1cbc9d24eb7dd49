"""What Lightning's `log` is given: a metric for each number, or the score of one batch."""

from typing import Any, ClassVar, NoReturn

import torch
import torchmetrics

from xpmetrics._typing import Score
from xpmetrics.integrations._lightning_trainer import is_logging_an_epochs_mean


class Entry(torchmetrics.Metric):
    """One score of an adapter, as a metric that Lightning can compute and reset."""

    full_state_update = False
    __jit_unused_properties__: ClassVar[list[str]] = [
        *torchmetrics.Metric.__jit_unused_properties__,
        "update_called",
    ]

    def __init__(self, adapter: Any, key: str) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.__dict__["_adapter"] = adapter  # `setattr` would register its owner as a submodule
        self.key = key

    @property
    def update_called(self) -> bool:
        adapter: Any = self._adapter
        return bool(adapter.update_called)

    def update(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("Update the adapter that this entry belongs to.")

    def compute(self) -> Score:
        adapter: Any = self._adapter
        return adapter.compute()[self.key]

    def reset(self) -> None:
        super().reset()
        adapter: Any = self._adapter
        adapter.reset()


class BatchScore(torch.Tensor):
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

"""The `compute_metrics` of a Hugging Face Trainer."""

from collections.abc import Iterator
from typing import Any

from xpmetrics._requests import Metrics, bind, unbound
from xpmetrics._streaming.accumulator import Accumulator
from xpmetrics._typing import Array, Axis, Multioutput, NanPolicy
from xpmetrics.integrations._chosen import check_no_array_needed
from xpmetrics.integrations._logs import log_entries

__all__ = ["ComputeMetrics"]

# What the Trainer and its collators pad labels with.
_PADDING = -100


class ComputeMetrics:
    """Metrics for `Trainer(compute_metrics=...)`, with `batch_eval_metrics` or without.

    Parameters
    ----------
    metrics, axis, multioutput, nan_policy
        As in `evaluate`.
    padded : bool, optional
        Whether a label of -100 is padding, to be left out, or a target like any other. Unless this
        is given, such a label is an error.
    """

    def __init__(
        self,
        metrics: Metrics,
        *,
        padded: bool | None = None,
        axis: Axis = "auto",
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
    ) -> None:
        if not isinstance(padded, bool | None):
            raise TypeError(f"padded must be True, False or None, but is {padded!r:.60}.")
        if isinstance(metrics, Iterator):  # it is read twice
            metrics = list(metrics)
        check_no_array_needed(unbound(bind(metrics)), "the Trainer")
        self._padded = padded
        self._accumulator = Accumulator(
            metrics, axis=axis, multioutput=multioutput, nan_policy=nan_policy
        )

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """Add an `EvalPrediction`. With `compute_result`, return the scores and start afresh."""
        try:
            for labels, predictions in _batches_of(prediction):
                self._accumulator.update(labels, predictions, mask=self._mask_of(labels))
        except BaseException:
            self.reset()  # the evaluation ends here, and must not leak into the next
            raise
        if not compute_result:
            return {}
        # The Trainer has already gathered every rank's batches.
        scores = self._accumulator.compute(sync=False)
        self.reset()
        return {
            name: float(value)
            for key, score in scores.items()
            for name, value in log_entries(key, score).items()
        }

    def reset(self) -> None:
        """Forget the batches of an evaluation that was interrupted."""
        self._accumulator.reset()

    def _mask_of(self, labels: Array) -> Array | None:
        if self._padded is None and (labels == _PADDING).any():
            raise ValueError(
                f"The labels hold {_PADDING}, which the Trainer uses for padding but which could "
                "be a target. Pass padded=True to leave those out, or padded=False to score them."
            )
        return labels != _PADDING if self._padded else None


def _batches_of(prediction: Any) -> list[tuple[Array, Array]]:
    labels, predictions = prediction.label_ids, prediction.predictions
    # With `eval_do_concat_batches=False`, both are lists of batches.
    is_list = isinstance(labels, list) and isinstance(predictions, list)
    batches = list(zip(labels, predictions, strict=True)) if is_list else [(labels, predictions)]
    for labels, predictions in batches:
        if not hasattr(predictions, "shape"):
            raise TypeError(
                f"The predictions are a {type(predictions).__name__}, not one array. Pick the "
                "model's output to score with the Trainer's `preprocess_logits_for_metrics`."
            )
        if not hasattr(labels, "shape"):
            raise TypeError(
                f"The labels are a {type(labels).__name__}, not one array. Name the one to score "
                "in the `label_names` of the training arguments."
            )
    return batches

"""The `compute_metrics` of a Hugging Face Trainer."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from xpmetrics._calls.metric_lists import Metrics, bind, unbound
from xpmetrics._engines.torch_ranks import count_ranks
from xpmetrics._streaming.accumulator import Accumulator
from xpmetrics._typing import Array, Axis, Multioutput, NanPolicy
from xpmetrics.integrations._callers import find_caller, identity_of
from xpmetrics.integrations._chosen import check_no_array_needed
from xpmetrics.integrations._names import Names

__all__ = ["ComputeMetrics"]

# What the Trainer and its collators pad labels with.
_PADDING = -100


class ComputeMetrics:
    """Metrics for `Trainer(compute_metrics=...)`, with `batch_eval_metrics` or without.

    Parameters
    ----------
    metrics, axis, multioutput, nan_policy
        As in `evaluate`.
    output_names : sequence, optional
        A name for each output. `multioutput` is then "raw_values" unless it is given.
    padded : bool, optional
        Whether a label of -100 is padding, to be left out, or a target like any other. Unless this
        is given, such a label is an error.
    """

    # The Trainer's evaluation that the batches so far belong to.
    _evaluation: object = None
    _names = Names()  # for older pickles

    def __init__(
        self,
        metrics: Metrics,
        *,
        output_names: Iterable[Any] | None = None,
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
        self._padded, self._names = padded, Names.checked(output_names)
        multioutput = self._names.multioutput(multioutput)
        self._accumulator = Accumulator(
            metrics, axis=axis, batch_axis=0, multioutput=multioutput, nan_policy=nan_policy
        )

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """Add an `EvalPrediction`. With `compute_result`, return the scores and start afresh."""
        # The Trainer signals only an evaluation's last batch. So detect a new evaluation from the
        # stack, in case the previous one failed.
        loop = find_caller("", "evaluation_loop")
        if (evaluation := loop and identity_of(loop)) is not self._evaluation:
            self.reset()
            self._evaluation = evaluation
        try:
            # The Trainer pads when it joins batches, which gives NumPy arrays, or ranks.
            is_joined = isinstance(prediction.label_ids, np.ndarray) or count_ranks(None) > 1
            for labels, predictions in _batches_of(prediction):
                if self._padded is False and is_joined:
                    _check_not_padded(labels, predictions)
                self._accumulator.update(labels, predictions, mask=self._mask_of(labels))
        except BaseException:
            self.reset()  # the evaluation ends here, and must not leak into the next
            raise
        if not compute_result:
            return {}
        # The Trainer has already gathered every rank's batches.
        scores = self._accumulator.compute(sync=False)
        self.reset()
        return {name: float(value) for name, value in self._names.flattened(scores).items()}

    def reset(self) -> None:
        """Forget the batches so far. Each evaluation of a Trainer starts afresh without this."""
        self._accumulator.reset()

    def _mask_of(self, labels: Array) -> Array | None:
        if self._padded is None and (labels == _PADDING).any():
            raise ValueError(
                f"The labels hold {_PADDING}, which the Trainer uses for padding but which could "
                "be a target. Pass padded=True to leave those out, or padded=False to score them."
            )
        return labels != _PADDING if self._padded else None


def _check_not_padded(labels: Array, predictions: Array) -> None:
    """Refuse the Trainer's own padding, which ends a row's labels and predictions alike."""
    if labels.ndim < 2 or labels.shape[:2] != predictions.shape[:2] or 0 in labels.shape:
        return
    ends = [(a[:, -1] == _PADDING).reshape(len(a), -1).all(1) for a in (labels, predictions)]
    if (ends[0] & ends[1]).any():
        raise ValueError(
            f"A row's labels and predictions both end in {_PADDING}, as when the Trainer pads "
            "batches of unequal length, and padded=False would score that. Pass padded=True to "
            f"leave out every label of {_PADDING}. To score real ones, evaluate in one process "
            "with `eval_do_concat_batches=False`, where the Trainer pads nothing."
        )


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
    return [(labels, _with_row_axis(labels, predictions)) for labels, predictions in batches]


def _with_row_axis(labels: Array, predictions: Array) -> Array:
    """Undo a model's `squeeze` of a batch of one row."""
    is_squeezed = labels.shape[:1] == (1,) and predictions.shape[:1] != (1,)
    return predictions[None] if is_squeezed else predictions

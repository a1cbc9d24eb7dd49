"""What the Keras model that is calling a metric is doing. Keras's private names are all here."""

from importlib import import_module
from typing import Any

from keras.src.backend import device_scope
from keras.src.backend.common.masking import get_keras_mask

from xpmetrics.integrations._callers import callers, find_caller, module_of

__all__ = ["get_keras_mask", "key_in_logs", "on_true_device", "running_batch", "unique_name"]


def key_in_logs(metric: Any, own_keys: list[str]) -> str | None:
    """Return the key for `metric`, if a compiled model is collecting its result.

    Keras adds an output's name or "weighted" to that key, but not to those of a result that is a
    dict, such as `own_keys`.
    """
    frame = find_caller("keras.src.trainers.compile_utils", "result")
    variables: Any = frame.f_locals if frame else {}
    if variables.get("m") is not metric:
        return None
    compiled, own_list = variables["self"], variables["mls"]
    if sum(other is metric for other in compiled.metrics) > 1:
        raise ValueError(
            f"The model is compiled with the one KerasMetric {metric.name!r} in several places, "
            "whose batches would be mixed into one score. Make a KerasMetric for each place."
        )
    unweighted = compiled._flat_metrics
    for each in unweighted if own_list in unweighted else compiled._flat_weighted_metrics:
        for other in each.metrics if each and each.output_name == own_list.output_name else ():
            # Keras adds numbers to repeated names, which may collide with this metric's output
            # keys.
            is_namesake = other.name == metric.name and other.get_config() != metric.get_config()
            if own_keys and (is_namesake or other.name in own_keys):
                raise ValueError(
                    f"The metric {metric.name!r} logs {own_keys}, which another metric named "
                    f"{other.name!r} could overwrite. Give one of them another `name`."
                )
    return str(variables["name"])


def unique_name(metric: Any) -> str:
    """Return the metric's name, numbered if the calling model has several of that name."""
    holders = [f.f_locals.get("self") for f in callers() if module_of(f).endswith("compile_utils")]
    namesakes = [
        m for m in getattr(holders and holders[-1], "metrics", ()) if m.name == metric.name
    ]
    place = next((i for i, other in enumerate(namesakes) if other is metric), 0)
    return f"{metric.name}.{place}" if place else str(metric.name)


def running_batch() -> tuple[Any, int] | None:
    """Return any PyTorch loader that `fit` or `evaluate` is reading, and the batch's index."""
    frame = find_caller("keras.src.backend.torch.trainer", "fit", "evaluate")
    if frame is None or "begin_step" not in (variables := frame.f_locals):
        return None
    batches = variables["epoch_iterator"]
    # Not `begin_step`: with `steps_per_epoch`, an epoch carries on where the last one stopped.
    return getattr(batches.data_adapter, "_dataloader", None), batches._steps_seen - 1


def on_true_device(batch: Any) -> Any:
    """Move a `meta` tensor to the device that Keras will train on.

    Keras builds on `meta`, which has float64 even if the real device does not.
    """
    if not getattr(batch, "is_meta", False):
        return batch
    device = import_module(device_scope.__module__).DEFAULT_DEVICE
    return batch.new_empty(batch.shape, device=device)

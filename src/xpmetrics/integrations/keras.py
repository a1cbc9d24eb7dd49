"""A metric for Keras 3 on its TensorFlow, JAX and PyTorch back ends."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial, reduce
from typing import Any, Self

import keras
import numpy as np

from xpmetrics._calls.metric_lists import Metric
from xpmetrics._calls.recipe import METRICS
from xpmetrics._engines import engine_for, is_compiling, no_autograph
from xpmetrics._inputs.containers import shape_of
from xpmetrics._streaming.axes import a_sample_axis
from xpmetrics._streaming.metric_set import MetricSet
from xpmetrics._streaming.stream import State
from xpmetrics._typing import Array, ArrayLike, Axis, Multioutput, NanPolicy, Score
from xpmetrics.integrations._chosen import Chosen, check_no_array_needed
from xpmetrics.integrations._keras_replicas import current_replica
from xpmetrics.integrations._keras_trainer import (
    get_keras_mask,
    key_in_logs,
    on_true_device,
    running_batch,
    unique_name,
)
from xpmetrics.integrations._names import Names

__all__ = ["KerasMetric"]


class KerasMetric(keras.metrics.Metric):
    """Any metric of fixed size as a Keras metric, for `metrics` and `weighted_metrics`.

    The first batch gives the outputs. The mask of a prediction, as from `keras.layers.Masking`,
    is obeyed. Import this module before loading a model that was saved with one.

    Parameters
    ----------
    metric : function, name or functools.partial
    name : str, optional
        The key in the logs. By default, the metric's name.
    output_names : sequence, optional
        A name for each output. `multioutput` is then "raw_values" unless it is given.
    axis, multioutput, nan_policy
        As in `evaluate`.
    batch_axis : int, default 0
        As in `Accumulator`.
    """

    def __init__(
        self,
        metric: Metric,
        *,
        name: str | None = None,
        output_names: Iterable[Any] | None = None,
        axis: Axis = "auto",
        batch_axis: int = 0,
        multioutput: Multioutput = None,
        nan_policy: NanPolicy = "propagate",
    ) -> None:
        if (backend := keras.config.backend()) not in ("jax", "tensorflow", "torch"):
            raise RuntimeError(
                f"Keras is on its {backend} back end. Set KERAS_BACKEND to 'tensorflow', 'jax' or "
                "'torch'."
            )
        chosen = Chosen(metric)
        chosen.check_fixed_size("Keras", axis, batch_axis)
        check_no_array_needed(chosen.arrays, "Keras")
        super().__init__(name=name or chosen.key)
        self._chosen, self._names = chosen, Names.checked(output_names)
        multioutput = self._names.multioutput(multioutput)
        self._metric_set = MetricSet(
            {chosen.name: metric},
            axis=axis,
            batch_axis=batch_axis,
            multioutput=multioutput,
            nan_policy=nan_policy,
        )
        self._options = _plain(
            {
                "axis": axis,
                "batch_axis": batch_axis,
                "multioutput": multioutput,
                "nan_policy": nan_policy,
                "output_names": self._names.outputs,
            }
        )
        self._fields: dict[str, keras.Variable] = {}
        self._key_in_logs = self.name
        if chosen.direction is not None:
            self._direction = {"higher": "up", "lower": "down"}[chosen.direction]  # for callbacks

    @no_autograph
    def build(self, y_batch: ArrayLike) -> None:
        """Make the variables from an example batch of y_true, as a stateless loop needs first."""
        if self._fields:
            return
        # Keras adds up the variables of all replicas, which is wrong for means. So each replica
        # fills one row and leaves the others zero, and `result` merges the rows.
        self._replicas = current_replica().total
        empty = self._metric_set.init(on_true_device(keras.ops.convert_to_tensor(y_batch)))
        # `set_state_tree` finds a variable by its path, which must be the same in every model.
        with keras.name_scope(unique_name(self).replace("/", ">")):
            for i, (field, zeros) in enumerate(empty.items()):
                self._fields[field] = keras.Variable(
                    "zeros",
                    shape=(self._replicas,) * (self._replicas > 1) + tuple(zeros.shape),
                    dtype=keras.backend.standardize_dtype(zeros.dtype),
                    trainable=False,
                    autocast=False,
                    aggregation="sum",
                    name=f"field_{i}",
                )

    @no_autograph
    def update_state(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> None:
        self.build(y_true)
        replica = current_replica()
        if replica.total not in (1, self._replicas):
            raise RuntimeError(
                f"The metric {self.name!r} was built for {self._replicas} replica(s), but runs on "
                f"{replica.total}. Make it inside the strategy's scope, or after the process group "
                "has started."
            )
        batch = {"y_true": y_true, "y_pred": y_pred}
        selectors = {"sample_weight": sample_weight, "mask": get_keras_mask(y_pred)}
        batch |= {name: _on_leading_axes(array, y_true) for name, array in selectors.items()}
        if replica.total > 1 and keras.config.backend() == "torch":
            batch = _without_repeats(batch, self._options["axis"])
        state = self._metric_set.update(self._row(replica.number), **batch)
        if getattr(y_pred, "is_meta", False):
            # Keras is only building. After an error it tries again with real tensors, and a state
            # left on `meta` would then hide that error behind one about devices.
            return
        # The first variable holds all the fields. The other only identifies the state.
        field, variable = next(iter(self._fields.items()))
        if self._replicas == 1:
            variable.assign(state[field])
            return
        engine, own = engine_for(state), state[field]  # Keras's own functions round to float32
        xp, rows = engine.xp, _read(variable)
        numbers = xp.arange(self._replicas, device=engine.device(own))
        is_own = xp.reshape(numbers == replica.number, (-1, *[1] * own.ndim))
        variable.assign(xp.where(is_own, own, 0.0 if replica.sums_assignments else rows))

    @no_autograph
    def result(self) -> Score:
        """Return the score, or a dict of named numbers if it is more than one number."""
        if not self._fields:
            return keras.ops.convert_to_tensor(np.nan, "float32")
        state = reduce(self._metric_set.merge, map(self._row, range(self._replicas)))
        score = self._metric_set.compute(state)[self._chosen.name]
        entries = self._names.flattened({self.name: score})
        if not is_compiling():  # Keras has by then made an eager call, to build the metrics
            own_keys = [key for key in entries if key != self.name]
            self._key_in_logs = key_in_logs(self, own_keys) or self._key_in_logs
        return score if self.name in entries else self._names.flattened({self._key_in_logs: score})

    def get_config(self) -> dict[str, Any]:
        chosen = self._chosen
        return {
            "metric": chosen.name
            if chosen.is_built_in
            else keras.saving.get_registered_name(chosen.function),
            "built_in": chosen.is_built_in,
            "keywords": _plain(chosen.keywords),
            "name": self.name,
            **self._options,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = _with_tuples(config)
        name, keywords = options.pop("metric"), options.pop("keywords")
        known = METRICS.get if options.pop("built_in") else keras.saving.get_registered_object
        if (function := known(name)) is None:
            raise ValueError(
                f"The metric {name!r} is not known. If it is your own, pass it in `custom_objects` "
                "or decorate it with `keras.saving.register_keras_serializable()`."
            )
        metric = partial(function, **keywords)
        if "batch_axis" not in options:  # which earlier releases did not save
            with suppress(ValueError):
                return cls(metric, **options)
            # The raw or weighted scores of rows only fit a stream that continues its rows.
            options["batch_axis"] = a_sample_axis(options["axis"])
        return cls(metric, **options)

    def _row(self, replica: Any) -> State:
        values = {field: _read(variable) for field, variable in self._fields.items()}
        return values if self._replicas == 1 else {k: rows[replica] for k, rows in values.items()}


keras.saving.register_keras_serializable(package="xpmetrics")(KerasMetric)


def _read(variable: keras.Variable) -> Array:
    """On TensorFlow, the value may itself be a variable, which has no `ndim` until it is read."""
    value = variable.value
    return value if hasattr(value, "ndim") else value.value()


def _on_leading_axes(selector: ArrayLike | None, y_true: ArrayLike) -> ArrayLike | None:
    """Give weights or a mask the data's rank, since Keras always puts them on the leading axes."""
    if selector is None or len(shape := shape_of(selector)) < 2:
        return selector
    missing = len(shape_of(y_true)) - len(shape)
    return selector[(..., *[None] * missing)] if missing > 0 else selector


def _without_repeats(batch: dict[str, ArrayLike], axis: Axis) -> dict[str, ArrayLike]:
    """Leave out the row that a `DistributedSampler` repeats to even out the ranks."""
    from xpmetrics.integrations import _shards  # imports PyTorch

    loader, index = running_batch() or (None, 0)
    if (shard := _shards.shard_of(loader)) is None:
        return batch
    if shard.batch_size is None or len(batch["y_true"]) != shard.rows_in(index):
        # Unlike a rank's own surplus, this is the same on every rank.
        if shard.sampler.total_size > _shards.length_of_dataset(shard.sampler):
            raise RuntimeError(
                "The DistributedSampler repeats rows to even out the ranks, and the metric cannot "
                "tell which, because the loader orders or shapes its batches in a way of its own. "
                "Give the DataLoader a `batch_size` and a plain DistributedSampler, and keep the "
                "rows in order on axis 0. Or have the sampler drop rows, with `drop_last=True`."
            )
    elif shard.surplus > 0 and index == shard.last_batch:
        return _shards.without_last_row(batch, axis)
    return batch


def _plain(value: Any) -> Any:
    """Return options and arrays as JSON can hold them."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return (value if hasattr(value, "tolist") else np.asarray(value)).tolist()


def _with_tuples(value: Any) -> Any:
    """Undo `_plain`, with tuples in place of lists."""
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value

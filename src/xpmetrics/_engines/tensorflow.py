"""The engine for TensorFlow, with the part of the array API that metrics use."""

from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from xpmetrics._definitions.plan import Plan, convert_scores
from xpmetrics._engines.base import Fields, OutputWeights
from xpmetrics._engines.generic import GenericEngine, cannot_keep
from xpmetrics._engines.host.engine import HOST
from xpmetrics._inputs.layout import UNKNOWN
from xpmetrics._inputs.names import MASK, SELECTORS, WEIGHT
from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.pairs import high
from xpmetrics._statistics.summary import Statistic, Summary, needs_all_samples
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, DType, Shape


def _alike(*values: Any) -> list[Array]:
    """Give numbers the dtype of the tensor beside them."""
    dtype = next((x.dtype for x in values if tf.is_tensor(x)), tf.float64)
    return [x if tf.is_tensor(x) else tf.constant(x, dtype) for x in values]


def _extreme(choose: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Share the gradient between tensors that tie, as other libraries do."""

    def extreme(a: Array, b: Array) -> Array:
        if not (tf.is_tensor(a) and tf.is_tensor(b)):
            return choose(*_alike(*((a, b) if tf.is_tensor(a) else (b, a))))
        return tf.where((a == b) & (tf.abs(a) < 1e300), (a + b) / 2, choose(a, b))

    return extreme


_maximum, _minimum = _extreme(tf.maximum), _extreme(tf.minimum)


def _clip(x: Array, min: Array = None, max: Array = None) -> Array:
    x = x if min is None else _maximum(x, min)
    return x if max is None else _minimum(x, max)


def _broadcast_to(x: Array, shape: Shape) -> Array:
    """An unknown length is that of x itself."""
    lengths = [tf.shape(x)[i] if n is None else n for i, n in enumerate(shape)]
    return tf.ensure_shape(tf.broadcast_to(x, lengths), shape)


def _argsort(x: Array, axis: int = -1, stable: bool = True) -> Array:
    # TensorFlow's own order is undefined around a NaN, and it cannot negate unsigned integers.
    x = (
        tf.where(tf.math.is_nan(x), *_alike(np.inf, x))
        if x.dtype.is_floating
        else tf.cast(x, tf.int64)
    )
    return tf.argsort(tf.stop_gradient(x), axis, stable=True)


def _take_along_last(x: Array, indices: Array, axis: int = -1) -> Array:
    return tf.gather(x, indices, batch_dims=x.ndim - 1)


def _sort(x: Array, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    x = _moveaxis(x, axis, -1)
    return _moveaxis(_take_along_last(x, _argsort(-x if descending else x)), -1, axis)


def _svd(x: Array, full_matrices: bool) -> tuple[Array, Array, Array]:
    values, left, right = tf.linalg.svd(x, full_matrices)
    return left, values, tf.linalg.matrix_transpose(right)


def _moveaxis(x: Array, source: int, destination: int) -> Array:
    order = [i for i in range(x.ndim) if i != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return tf.transpose(x, order)


def _isdtype(dtype: DType, kinds: str | tuple[str, ...]) -> bool:
    found = {
        "integral": dtype.is_integer,
        "real floating": dtype.is_floating,
        "bool": dtype.is_bool,
    }
    return any([found[kind] for kind in ([kinds] if isinstance(kinds, str) else kinds)])


def _test(test: Callable[[Array], Array], of_integers: bool) -> Callable[[Array], Array]:
    return lambda x: test(x) if x.dtype.is_floating else tf.fill(tf.shape(x), of_integers)


NAMESPACE = SimpleNamespace(
    **vars(tf.math)
    | {name: getattr(tf, name) for name in ("float32", "float64", "uint8", "bool")}
    | {name: getattr(tf, name) for name in ("reshape", "stack", "unstack", "matmul")}
    | {name: getattr(tf, name) for name in ("zeros_like", "ones_like")}
    | {name: getattr(tf, f"reduce_{name}") for name in ("sum", "mean", "max", "min", "any", "all")}
    | {"inf": np.inf, "nan": np.nan, "pi": np.pi, "e": np.e},
    isnan=_test(tf.math.is_nan, False),
    isinf=_test(tf.math.is_inf, False),
    isfinite=_test(tf.math.is_finite, True),
    isdtype=_isdtype,
    finfo=lambda dtype: np.finfo(dtype.as_numpy_dtype),
    iinfo=lambda dtype: np.iinfo(dtype.as_numpy_dtype),
    astype=lambda x, dtype, copy=True: tf.cast(x, dtype),
    asarray=lambda x, dtype=None, device=None: tf.convert_to_tensor(x, dtype),
    arange=lambda n, dtype=tf.int32, device=None: tf.cast(tf.range(n), dtype),
    zeros=lambda shape, dtype, device=None: tf.zeros(shape, dtype),
    full_like=lambda x, value: tf.zeros_like(x) + value,
    where=lambda condition, a, b: tf.where(condition, *_alike(a, b)),
    clip=_clip,
    log2=lambda x: tf.math.log(x) / np.log(2),
    log10=lambda x: tf.math.log(x) / np.log(10),
    broadcast_to=_broadcast_to,
    concat=lambda arrays, axis=0: tf.concat(arrays, axis),
    permute_dims=tf.transpose,
    matrix_transpose=tf.linalg.matrix_transpose,
    moveaxis=_moveaxis,
    roll=lambda x, shift: tf.roll(x, shift, 0),
    cumulative_sum=tf.cumsum,
    argsort=_argsort,
    sort=_sort,
    linalg=SimpleNamespace(qr=tf.linalg.qr, svd=_svd),
    searchsorted=tf.searchsorted,
    take=lambda x, indices, axis=0: tf.gather(x, indices, axis=axis),
    take_along_axis=_take_along_last,
    nonzero=lambda x: np.nonzero(x.numpy()),
)
NAMESPACE.maximum, NAMESPACE.minimum = _maximum, _minimum


class _TensorFlowBatch(Batch):
    """A batch of unknown length may turn out to be empty."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.divisor = self._unless_empty(self.divisor, 1.0)

    def maximum(self, values: Array) -> Array:
        return self._unless_empty(super().maximum(values), 0.0)

    def _heaviest_sample(self, values: Array) -> Array:
        return self._unless_empty(super()._heaviest_sample(values), 0.0)

    def _any_sample(self, values: Array) -> Array:
        axes = self.layout.axes
        first = tuple([slice(1 if i in axes else None) for i in range(values.ndim)])
        return tf.reduce_sum(values[first], axes)

    def _unless_empty(self, values: Array, fill: float) -> Array:
        return (
            self.xp.where(self.count > 0, values, fill) if UNKNOWN in self.layout.shape else values
        )

    def constant(self, value: Array) -> Array:
        return tf.stop_gradient(value)

    def _full(self, value: int) -> Array:
        y_true = high(self.columns["y_true"])
        length = tf.reduce_prod(tf.gather(tf.shape(y_true, tf.int64), self.layout.axes))
        outputs = [
            n for i, n in enumerate(tf.unstack(tf.shape(y_true))) if i not in self.layout.axes
        ]
        return tf.fill(outputs or tf.constant([], tf.int32), tf.cast(length, y_true.dtype))

    def _add_up(self, values: Array) -> Array:
        # Float32 data that is held in float64 is accurate enough in any order of summation.
        if self.is_upcast_to_float64 or UNKNOWN in self.layout.shape:
            return tf.reduce_sum(values, self.layout.axes)
        return super()._add_up(values)


def _with_known_lengths(arrays: Arrays) -> Arrays:
    """Give an unknown length that of another argument, which TensorFlow checks as it runs."""
    data = {key: a for key, a in arrays.items() if key in ("y_true", "y_pred", *SELECTORS)}
    known = {
        i: length
        for key, array in data.items()
        for i, length in enumerate(array.shape)
        if length is not None and (length != 1 or (i == 0 and key not in SELECTORS))
    }
    return arrays | {
        key: tf.ensure_shape(a, [known.get(i) if n is None else n for i, n in enumerate(a.shape)])
        for key, a in data.items()
        if None in a.shape
    }


def _of_one_shape(arrays: Arrays) -> Arrays:
    """Fail as the graph runs if unknown lengths differ, where a length of 1 would broadcast."""
    y_true, y_pred = arrays["y_true"], arrays["y_pred"]
    shape, of_pred = tf.shape(y_true), tf.shape(y_pred)[: y_true.ndim]
    tf.debugging.Assert(tf.reduce_all(shape == of_pred), ["y_true and y_pred differ in shape."])
    # XLA drops assertions, but only equal shapes broadcast both ways.
    shapes = {"y_true": of_pred, "y_pred": tf.concat([shape, tf.shape(y_pred)[y_true.ndim :]], 0)}
    shapes |= dict.fromkeys(arrays.keys() & {WEIGHT, MASK}, shape)
    return arrays | {
        key: tf.ensure_shape(
            tf.broadcast_to(arrays[key], to), (y_pred if key == "y_pred" else y_true).shape
        )
        for key, to in shapes.items()
    }


class _TensorFlowEngine(GenericEngine):
    batch_type = _TensorFlowBatch

    def read(self, arguments: dict[str, ArrayLike], axis: Axis = "auto") -> Arrays:
        arguments = dict(arguments)
        for name, value in arguments.items():
            if isinstance(value, tf.SparseTensor | tf.RaggedTensor):
                raise TypeError(
                    f"{name} is a sparse or ragged tensor. Make it dense, and pass `mask` "
                    "for padding."
                )
            if self.owns(value):
                arguments[name] = tf.convert_to_tensor(value)  # a variable has no `ndim`
                if value.shape.rank is None:
                    raise ValueError(f"{name} has an unknown rank. Tell it with `tf.ensure_shape`.")
        return _with_known_lengths(super().read(arguments, axis))

    def add_batch(
        self, plan: Plan, statistics: tuple[Statistic, ...], fields: Fields, arrays: Arrays
    ) -> Fields:
        if not self._suits_host(plan, [fields[0], *arrays.values()]):
            return super().add_batch(plan, statistics, fields, arrays)
        views = {key: np.asarray(array) for key, array in arrays.items()}
        with tf.device(fields[0].device):
            return list(map(tf.constant, HOST.add_batch(plan, statistics, fields, views)))

    def score_fields(
        self, plan: Plan, fields: Fields, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        if any(map(self.owns, output_weights)) or not self._suits_host(plan, fields[:1]):
            return super().score_fields(plan, fields, output_weights, is_float32_or_less)
        scores = HOST.score_fields(plan, fields, output_weights, is_float32_or_less)
        dtype = tf.float32 if is_float32_or_less else tf.float64
        with tf.device(fields[0].device), np.errstate(over="ignore"):
            return convert_scores(scores, tf.constant, dtype)

    def _suits_host(self, plan: Plan, arrays: list[Array]) -> bool:
        """A stream needs no gradient, and one eager operation takes as long as a whole kernel."""
        # A user's term or formula may call TensorFlow.
        return plan.is_built_in and all(map(self.is_on_cpu, filter(self.owns, arrays)))

    def summarize(
        self, plan: Plan, arrays: Arrays, dtype: DType, is_upcast_to_float64: bool
    ) -> Summary:
        summarize = partial(
            super().summarize, dtype=dtype, is_upcast_to_float64=is_upcast_to_float64
        )
        shape, axes, outputs, *_ = layout = plan.layout
        if UNKNOWN not in shape:
            return summarize(plan, arrays)
        arrays = _of_one_shape(arrays)
        if not (layout.groups or needs_all_samples(plan.statistics)):
            return summarize(plan, arrays)
        if layout.groups or 0 in axes or UNKNOWN in shape[1:]:
            raise ValueError(
                "Groups, medians and ranks need every length of the samples to be known in "
                "`tf.function`. Fix them with `tf.ensure_shape`, or with `drop_remainder=True`."
            )
        row = layout._replace(
            shape=shape[1:], axes=tuple([i - 1 for i in axes]), outputs=outputs[1:]
        )
        summary: Summary = tf.vectorized_map(
            tf.autograph.experimental.do_not_convert(
                lambda own: summarize(plan._replace(layout=row), own)
            ),
            arrays,
            warn=False,
        )
        return summary

    def owns(self, value: ArrayLike) -> bool:
        return bool(tf.is_tensor(value))

    def device(self, array: Array) -> object:
        return None  # TensorFlow copies between devices by itself

    def widest_float(self, like: Array) -> DType:
        return tf.float64

    def to_host(self, array: Array) -> Array:
        return np.asarray(array)

    def detach(self, value: ArrayLike) -> ArrayLike:
        return tf.stop_gradient(value) if isinstance(value, tf.Tensor | tf.Variable) else value

    def is_on_cpu(self, array: Array) -> bool:
        return bool(tf.executing_eagerly() and "CPU" in array.device)

    def check_keepable(self, arrays: Iterable[Array]) -> None:
        self.check_readable(list(arrays), cannot_keep)

    def check_readable(self, arrays: list[Array], refusal: Callable[[str], Exception]) -> None:
        if not tf.executing_eagerly():
            raise refusal("inside `tf.function`")


TENSORFLOW = _TensorFlowEngine(NAMESPACE, "tensorflow", caches_plans=True)

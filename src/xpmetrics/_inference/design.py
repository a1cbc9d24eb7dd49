"""Read the predictors and target of a least-squares fit, and prepare them for factorising."""

from math import inf, log2, sqrt
from typing import NamedTuple

import numpy as np

from xpmetrics._definitions.faults import (
    cannot_read,
    check_nan_policy,
    first_fault,
    raise_first_fault,
    warn_of_nan,
)
from xpmetrics._engines import are_float32_or_less, as_host_data, engine_for
from xpmetrics._engines.base import Engine
from xpmetrics._engines.host.engine import HOST
from xpmetrics._inference.delivery import ResultConverter, cannot_copy
from xpmetrics._inputs import frames
from xpmetrics._inputs.names import MASK, WEIGHT
from xpmetrics._statistics.pairs import Number, difference, map_parts
from xpmetrics._statistics.screening import screen
from xpmetrics._typing import Array, ArrayLike, Arrays, Namespace, NanPolicy

_EPSILON = float(np.finfo(np.float64).eps)
# The binary digits of a dtype, by the first of these words that its name holds in any library.
_DIGITS = {"bfloat16": 8, "float16": 11, "f2": 11, "float32": 24, "f4": 24, "int": inf}


class Design(NamedTuple):
    """The data of a fit in float64, with zeros in the rows that do not count."""

    xp: Namespace
    X: Number
    y: Number  # a table too
    weight: Array | None  # one column
    rounding: Array  # relative, of each predictor as it was stored
    is_float32_or_less: bool
    delivery: ResultConverter | None  # the way back, if another library's arrays went to the host


def read_design(
    X: ArrayLike,
    y_true: ArrayLike,
    sample_weight: ArrayLike | None,
    mask: ArrayLike | None,
    nan_policy: NanPolicy,
    to_host: bool = False,
) -> Design:
    """Check the arguments. They stay on their device if it has float64, unless `to_host`."""
    check_nan_policy(nan_policy)
    optional = {WEIGHT: sample_weight, MASK: mask}
    arguments = {"X": X, "y_true": y_true, **{k: v for k, v in optional.items() if v is not None}}
    owner = engine = engine_for(arguments)
    if owner.library == "dask":
        raise TypeError("A least-squares fit needs all of X at once. Compute the arrays first.")
    arrays = _in_rows(owner, owner.read(arguments))
    owned = list(filter(owner.owns, arrays.values()))
    like, delivery = owned[0] if owned else None, None
    is_float32_or_less = are_float32_or_less(arrays["X"], arrays["y_true"])
    roundings = _roundings(X, arrays["X"])
    if owner is not HOST and (to_host or owner.widest_float(like) == owner.xp.float32):
        owner.check_readable(owned, cannot_copy if to_host else _needs_float64)
        result_dtype = owner.xp.float32 if is_float32_or_less else owner.widest_float(like)
        engine, delivery = HOST, ResultConverter(owner.zeros((), result_dtype, like))
        arrays = {key: as_host_data(key, array) for key, array in arrays.items()}

    xp, dtype = engine.xp, engine.widest_float(like)
    with np.errstate(all="ignore"):
        samples = engine.load(engine.adopt(arrays, like, dtype), dtype)
        # Screen by row, so that the columns of a row are kept or dropped together.
        samples = samples._replace(rank=1)
        if nan_policy == "raise":
            owner.check_readable(owned, cannot_read)
        if nan_policy == "raise" or owner is HOST:
            raise_first_fault(xp, nan_policy, samples)
        elif owner.is_on_cpu(like) and (fault := first_fault(xp, nan_policy, samples)):
            warn_of_nan(fault.describe())
        columns, weight = screen(xp, samples, nan_policy)
    return Design(
        *(xp, columns["X"], columns["y_true"], None if weight is None else weight[:, None]),
        *(engine.from_host(roundings, like), is_float32_or_less, delivery),
    )


def normalised_weights(xp: Namespace, weight: Array) -> Array:
    share = weight / xp.max(weight)  # so that the sum cannot overflow
    return share / xp.sum(share)


def centred(xp: Namespace, table: Number, share: Array) -> Array:
    """Subtract the means. Starting from a sample leaves a constant column exactly 0."""
    heaviest = xp.reshape(xp.argmax(share), (1,))
    table = difference(table, map_parts(lambda part: xp.take(part, heaviest, axis=0), table))
    for _ in range(2):
        table = table - xp.matmul(xp.matrix_transpose(share), table)
    return table


def column_norms(xp: Namespace, table: Array) -> Array:
    peak = xp.max(xp.abs(table), axis=0)
    return peak * xp.sqrt(xp.sum((table / xp.where(peak > 0, peak, 1.0)) ** 2, axis=0))


def column_noise(rounding: Array, stored_norms: Array, rows: int) -> Array:
    """Return the error that storage and arithmetic may leave in columns scaled to a norm of 1.

    `stored_norms` are their norms before centring, on the same scale.
    """
    return rounding * stored_norms + 4 * sqrt(stored_norms.shape[0]) * log2(rows + 1) * _EPSILON


def _roundings(source: ArrayLike, table: Array) -> Array:
    """Return the relative rounding of each column as it was stored. A frame's may differ."""
    frame = frames.as_table(source)
    names = [str(d).lower() for d in ([table.dtype] if frame is None else frames.dtypes_of(frame))]
    digits = [next((n for word, n in _DIGITS.items() if word in name), 53) for name in names]
    return 0.5 ** np.array(digits)


def _needs_float64(situation: str) -> TypeError:
    return TypeError(
        f"Without float64 this runs on the host, which is not possible {situation}. "
        "Enable 64-bit floats, or call it outside the transform."
    )


def _in_rows(engine: Engine, arrays: Arrays) -> Arrays:
    """Make X and y_true tables, and the rest vectors."""
    rows = tuple(arrays["y_true"].shape[:1])
    shaped = {}
    for key, array in arrays.items():
        name, shape = key.partition(":")[0], tuple(array.shape)
        is_table = name in ("X", "y_true")
        fits = len(shape) in (1, 2) and (is_table or shape[1:] in ((), (1,)))
        if not fits or shape[:1] != rows or 0 in shape:
            wanted = "(samples,) or (samples, columns)" if is_table else "(samples,)"
            raise ValueError(
                f"{name} has shape {shape} and y_true {tuple(arrays['y_true'].shape)}. "
                f"Give it the shape {wanted}, with at least one value."
            )
        xp = engine.xp if engine.owns(array) else np
        shaped[key] = xp.reshape(array, (*rows, -1) if is_table else rows)
    return shaped

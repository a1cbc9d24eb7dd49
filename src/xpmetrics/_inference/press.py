"""Leave-one-out R² of least squares, from the leverages of one fit."""

from math import log2, sqrt

import numpy as np

from xpmetrics._definitions.faults import (
    cannot_read,
    check_nan_policy,
    first_fault,
    raise_first_fault,
    warn_of_nan,
)
from xpmetrics._engines import are_float32_or_less, engine_for
from xpmetrics._engines.base import Engine
from xpmetrics._engines.host.engine import HOST
from xpmetrics._inference.delivery import Delivery
from xpmetrics._inputs import frames
from xpmetrics._inputs.names import MASK, WEIGHT
from xpmetrics._inputs.options import flag
from xpmetrics._metrics.r2 import r2_score
from xpmetrics._statistics.pairs import Number, difference, high, map_parts, rounded
from xpmetrics._statistics.screening import screen
from xpmetrics._typing import Array, ArrayLike, Arrays, Multioutput, Namespace, NanPolicy, Score

_EPSILON = float(np.finfo(np.float64).eps)
# With less of its own error left than this, a sample decides a coefficient alone.
_LEAST_SLACK = 1e-10


def predicted_r2_score(
    X: ArrayLike,
    y_true: ArrayLike,
    *,
    intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
    nan_policy: NanPolicy = "propagate",
) -> Score:
    """Return the R² of predicting each sample by least squares on the others: 1 - PRESS / total.

    It is at most R², and falls as useless columns are added. Nothing is refitted. Columns may have
    any scale and offset, and those that depend on others within their rounding add nothing. It is
    NaN if some sample alone decides a coefficient, as the only member of a category does.

    Parameters
    ----------
    X : array
        The predictors, of shape (samples,) or (samples, columns), without an intercept.
    y_true : array
        Of shape (samples,) or (samples, outputs).
    intercept : bool, default True
        False fits through the origin, and uses the uncentred total.
    sample_weight, mask : array, optional
        One for each row. The weights apply to the fit and to the score.
    multioutput, nan_policy
        As in `r2_score`, except that an omitted NaN drops its row from all outputs.

    Notes
    -----
    PRESS is the sum of squares of `resid_press` in statsmodels. The arithmetic is float64, on the
    host if the arrays' device has none.

    Examples
    --------
    >>> round(xm.predicted_r2_score([0, 1, 2, 3], [1, 3, 2, 4]), 4)
    -0.0612
    """
    check_nan_policy(nan_policy)
    baseline = None if flag("intercept", intercept) else 0
    optional = {WEIGHT: sample_weight, MASK: mask}
    arguments = {"X": X, "y_true": y_true, **{k: v for k, v in optional.items() if v is not None}}
    owner = engine = engine_for(arguments)
    if owner.library == "dask":
        raise TypeError("A least-squares fit needs all of X at once. Compute the arrays first.")
    arrays = _in_rows(owner, owner.read(arguments))
    like = next(filter(owner.owns, arrays.values()), None)
    is_float32_or_less = are_float32_or_less(*[arrays[key] for key in list(arguments)[:2]])
    if owner is not HOST and owner.widest_float(like) == owner.xp.float32:
        owner.check_readable(list(filter(owner.owns, arrays.values())), _needs_float64)
        engine = HOST
        arrays = {key: owner.to_host(a) if owner.owns(a) else a for key, a in arrays.items()}

    roundings = _roundings(X, arrays["X"])
    xp, dtype = engine.xp, engine.widest_float(like)
    with np.errstate(all="ignore"):
        samples = engine.load(engine.adopt(arrays, like, dtype), dtype)
        # To the screening, the rows are samples and the columns are members of each.
        samples = samples._replace(rank=1)
        if nan_policy == "raise":
            owner.check_readable(list(filter(owner.owns, arrays.values())), cannot_read)
        if nan_policy == "raise" or owner is HOST:
            raise_first_fault(xp, nan_policy, samples)
        elif owner.is_on_cpu(like) and (fault := first_fault(xp, nan_policy, samples)):
            warn_of_nan(fault.describe())
        columns, weight = screen(xp, samples, nan_policy)
        weight = xp.ones_like(high(columns["X"])[:, :1]) if weight is None else weight[:, None]
        rounding = engine.from_host(roundings, like)
        y, left_out = _left_out(xp, columns["X"], columns["y_true"], weight, intercept, rounding)
    keywords = {"sample_weight": weight, "multioutput": multioutput, "baseline": baseline}
    score = r2_score(y, left_out, axis=0, **keywords)
    if engine is not owner:
        return Delivery(owner.zeros((), owner.xp.float32, like))(score)
    return xp.astype(score, xp.float32) if is_float32_or_less and hasattr(score, "dtype") else score


def _roundings(source: ArrayLike, table: Array) -> Array:
    """Return the relative rounding of each column as it was stored. A frame's may differ."""
    frame = frames.as_table(source)
    names = [str(d).lower() for d in ([table.dtype] if frame is None else frames.dtypes_of(frame))]
    single = ("float32", "float16", "f4", "f2")
    return np.array(
        [
            2.0**-24 if any(s in name for s in single) else 0.0 if "int" in name else 2.0**-53
            for name in names
        ]
    )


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


def _left_out(
    xp: Namespace, X: Number, y: Number, weight: Array, intercept: bool, rounding: Array
) -> tuple[Array, Array]:
    """Return y, centred if there is an intercept, and each sample's prediction by the others."""
    # LAPACK may raise for NaN, so what is not finite is left out here and spoils the result.
    usable = xp.all(xp.isfinite(rounded(X))) & xp.all(xp.isfinite(weight))
    X = map_parts(lambda part: xp.where(usable, part, 0.0), X)
    weight = xp.where(usable & xp.any(weight > 0), weight, 1.0)
    share = weight / xp.max(weight)
    share = share / xp.sum(share)
    root = xp.where(share > 0, xp.sqrt(xp.where(share > 0, share, 1.0)), 0.0)
    design, y = (_centred(xp, a, share) if intercept else rounded(a) for a in (X, y))

    basis = _basis(xp, design * root, rounded(X) * root, rounding)
    fitted = xp.matmul(basis, xp.matmul(xp.matrix_transpose(basis), y * root))
    slack = 1 - xp.sum(basis * basis, axis=1, keepdims=True) - (share if intercept else 0.0)
    error = (y - fitted / xp.where(root > 0, root, 1.0)) / slack
    return y, xp.where(usable & (slack > _LEAST_SLACK), y - error, xp.nan)


def _centred(xp: Namespace, table: Number, share: Array) -> Array:
    """Subtract the means. Starting from a sample leaves a constant column exactly 0."""
    heaviest = xp.reshape(xp.argmax(share), (1,))
    table = difference(table, map_parts(lambda part: xp.take(part, heaviest, axis=0), table))
    for _ in range(2):
        table = table - xp.sum(share * table, axis=0)
    return table


def _basis(xp: Namespace, design: Array, stored: Array, rounding: Array) -> Array:
    """Return orthonormal columns that span the design, padded with columns of zeros.

    A direction counts if it stands above the rounding of the stored columns and of the arithmetic.
    """
    rows, width = design.shape
    size = _norms(xp, design)
    size = xp.where(size > 0, size, 1.0)
    q, r = xp.linalg.qr(design / size)
    noise = rounding * (_norms(xp, stored) / size) + 4 * sqrt(width) * log2(rows + 1) * _EPSILON
    directions, strengths, _ = xp.linalg.svd(r / noise, full_matrices=False)
    return xp.matmul(q, xp.where(strengths > 1, directions, 0.0))


def _norms(xp: Namespace, table: Array) -> Array:
    peak = xp.max(xp.abs(table), axis=0)
    return peak * xp.sqrt(xp.sum((table / xp.where(peak > 0, peak, 1.0)) ** 2, axis=0))

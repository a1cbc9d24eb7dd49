"""Leave-one-out R² of least squares, from the leverages of one fit."""

import numpy as np

from xpmetrics._inference.design import (
    centred,
    column_noise,
    column_norms,
    normalised_weights,
    read_design,
)
from xpmetrics._inputs.options import flag
from xpmetrics._metrics.r2 import r2_score
from xpmetrics._statistics.pairs import Number, high, map_parts, rounded
from xpmetrics._typing import Array, ArrayLike, Multioutput, Namespace, NanPolicy, Score

# If 1 - leverage is below this, a sample decides a coefficient alone and cannot be left out.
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
    baseline = None if flag("intercept", intercept) else 0
    design = read_design(X, y_true, sample_weight, mask, nan_policy)
    xp = design.xp
    weight = xp.ones_like(high(design.X)[:, :1]) if design.weight is None else design.weight
    with np.errstate(all="ignore"):
        y, left_out = _left_out(xp, design.X, design.y, weight, intercept, design.rounding)
    keywords = {"sample_weight": weight, "multioutput": multioutput, "baseline": baseline}
    score = r2_score(y, left_out, axis=0, **keywords)
    if design.delivery:
        return design.delivery(score)
    is_narrowed = design.is_float32_or_less and hasattr(score, "dtype")
    return xp.astype(score, xp.float32) if is_narrowed else score


def _left_out(
    xp: Namespace, X: Number, y: Number, weight: Array, intercept: bool, rounding: Array
) -> tuple[Array, Array]:
    """Return y, centred if there is an intercept, and each sample's prediction by the others."""
    # LAPACK may raise for NaN, so what is not finite is left out here and spoils the result.
    usable = xp.all(xp.isfinite(rounded(X))) & xp.all(xp.isfinite(weight))
    X = map_parts(lambda part: xp.where(usable, part, 0.0), X)
    share = normalised_weights(xp, xp.where(usable & xp.any(weight > 0), weight, 1.0))
    root = xp.where(share > 0, xp.sqrt(xp.where(share > 0, share, 1.0)), 0.0)
    design, y = (centred(xp, a, share) if intercept else rounded(a) for a in (X, y))

    basis = _basis(xp, design * root, rounded(X) * root, rounding)
    fitted = xp.matmul(basis, xp.matmul(xp.matrix_transpose(basis), y * root))
    slack = 1 - xp.sum(basis * basis, axis=1, keepdims=True) - (share if intercept else 0.0)
    error = (y - fitted / xp.where(root > 0, root, 1.0)) / slack
    return y, xp.where(usable & (slack > _LEAST_SLACK), y - error, xp.nan)


def _basis(xp: Namespace, design: Array, stored: Array, rounding: Array) -> Array:
    """Return orthonormal columns that span the design, padded with columns of zeros.

    A direction counts if it stands above the rounding of the stored columns and of the arithmetic.
    """
    size = column_norms(xp, design)
    size = xp.where(size > 0, size, 1.0)
    q, r = xp.linalg.qr(design / size)
    noise = column_noise(rounding, column_norms(xp, stored) / size, design.shape[0])
    directions, strengths, _ = xp.linalg.svd(r / noise, full_matrices=False)
    return xp.matmul(q, xp.where(strengths > 1, directions, 0.0))

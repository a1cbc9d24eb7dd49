"""Split the R² of a least-squares fit among its predictors."""

from math import comb
from typing import NamedTuple

import numpy as np

from xpmetrics._inference import f_tests, report
from xpmetrics._inference.delivery import ResultConverter
from xpmetrics._inference.design import (
    Design,
    centred,
    column_noise,
    column_norms,
    normalised_weights,
    read_design,
)
from xpmetrics._inference.procedure import Seed, generator_of
from xpmetrics._inference.progress import progress_bar
from xpmetrics._inference.subsets import Fits, gains_in_orders, r2_of_subsets
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.labels import column_names
from xpmetrics._inputs.options import flag, whole_number
from xpmetrics._statistics.pairs import high, map_parts, rounded
from xpmetrics._typing import Array, ArrayLike, NanPolicy, Score

_MAX_EXACT_PREDICTORS = 20
_USUAL_ORDERS = 2000
# Rows are factorised in blocks, and orders in batches, of about so many values.
_VALUES_IN_BLOCK, _VALUES_IN_BATCH = 2**13, 2**17


class R2Shares(NamedTuple):
    """The result of `r2_shares`. Printing it, or a notebook, shows a table."""

    shares: Score  # one for each predictor
    standard_error: Score  # from sampling the orders, so 0 if all were taken
    r2: Score
    names: tuple[str, ...]  # of the predictors

    def __repr__(self) -> str:
        return report.shares_as_text(self)

    def _repr_html_(self) -> str:
        return report.shares_as_html(self)


def r2_shares(
    X: ArrayLike,
    y_true: ArrayLike,
    *,
    intercept: bool = True,
    n_orders: int | None = None,
    rng: Seed = None,
    progress: bool = False,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    nan_policy: NanPolicy = "propagate",
) -> R2Shares:
    """Return each predictor's gain in R², averaged over all the orders in which they can enter.

    The `shares` are 0 or more, and add up to `r2`, the R² of least squares on all of X. `names`
    holds a frame's column names. Columns may have any scale and offset. A constant one gets 0, and
    copies of a column get equal shares.

    Parameters
    ----------
    X : array
        The predictors, of shape (samples,) or (samples, columns), without an intercept.
    y_true : array
        One value for each sample.
    n_orders : int, optional
        Averages over this many random orders, half of which are the others reversed, and gives a
        `standard_error`. By default, up to 20 predictors get all orders, and more get 2,000.
    rng : int or numpy.random.Generator, optional
        The seed of those orders.
    progress : bool, default False
        Shows a progress bar, with tqdm.
    intercept, sample_weight, mask, nan_policy
        As in `predicted_r2_score`.

    Notes
    -----
    This is the measure of Lindeman, Merenda and Gold, which is the Shapley value of R², and
    `relimp` in pingouin. X is factorised once, in float64 on the host.

    Examples
    --------
    >>> xm.r2_shares([[0, 0], [1, 0], [0, 1], [1, 1]], [0, 2, 1, 3])
    Predictor  Share of R²
    ----------------------
    column 0           0.8
    column 1           0.2
    Total                1
    """
    intercept, progress = flag("intercept", intercept), flag("progress", progress)
    if n_orders is not None:
        n_orders = whole_number("n_orders", n_orders, 4, "the number of orders to draw")
    X = in_memory(X)
    design = read_design(X, y_true, sample_weight, mask, nan_policy, to_host=True)
    width, outputs = high(design.X).shape[1], high(design.y).shape[1]
    if outputs > 1:
        raise ValueError(f"y_true has {outputs} columns, but the shares are of one. Choose it.")

    factor = _scaled_factor(design, intercept)
    if not np.isfinite(factor).all():
        shares = errors = np.full(width, np.nan)
    else:
        # No subset of the columns is nearer to dependence than all of them are.
        may_be_dependent = bool(np.linalg.svdvals(factor[:-1, :-1])[-1] <= 1)
        if n_orders is None and width <= _MAX_EXACT_PREDICTORS:
            shares, errors = _over_all_orders(factor, may_be_dependent, progress), np.zeros(width)
        else:
            pairs = -(-(n_orders or _USUAL_ORDERS) // 2)
            shares, errors = _over_some_orders(factor, may_be_dependent, pairs, rng, progress)
    dtype = np.float32 if design.is_float32_or_less else np.float64
    deliver = design.delivery or ResultConverter(np.zeros(0, dtype))
    r2 = deliver(shares.sum())
    return R2Shares(deliver(shares), deliver(errors), r2, column_names(X, (width,), "column"))


@np.errstate(all="ignore")
def _scaled_factor(design: Design, intercept: bool) -> Array:
    """Return the R of the predictors and the target, scaled as the module `subsets` takes it."""
    rows, width = high(design.X).shape
    if design.weight is None:
        share = np.full((rows, 1), 1 / rows)
    elif design.weight.any():
        share = normalised_weights(np, design.weight)
    else:
        raise ValueError(
            "No sample counts: each is masked, omitted or of weight 0. Keep at least one."
        )
    # NumPy is much quicker along long columns than along short rows.
    X, y = (map_parts(np.asfortranarray, table) for table in (design.X, design.y))
    tables = [centred(np, table, share) if intercept else rounded(table) for table in (X, y)]
    table = np.concatenate([each.T for each in tables]).T
    table *= rows**-0.5 if design.weight is None else np.sqrt(share)
    if not np.isfinite(table).all():  # LAPACK may raise for NaN
        return np.full((width + 1, width + 1), np.nan)

    factor = _triangular_factor(table)
    size = column_norms(np, factor)
    if size[-1] == 0:
        raise ValueError(f"There is no R² to share, because {f_tests.NO_SPREAD}.")
    size = np.where(size > 0, size, 1.0)
    means = share[:, 0] @ high(X) if intercept else np.zeros(width)
    noise = column_noise(design.rounding, np.hypot(1, means / size[:-1]), rows)
    return factor / size / np.append(noise, 1)


def _triangular_factor(table: Array) -> Array:
    """Return a square R, by factorising blocks of rows and then their stacked factors."""
    rows, width = table.shape
    step = max(_VALUES_IN_BLOCK // width, 16 * width)
    if rows > 2 * step:
        whole = rows - rows % step
        factors = np.linalg.qr(table[:whole].reshape(-1, step, width), mode="r")
        return _triangular_factor(np.concatenate([factors.reshape(-1, width), table[whole:]]))
    factor = np.zeros((width, width))
    factor[:rows] = np.linalg.qr(table, mode="r")
    return factor


def _over_all_orders(factor: Array, may_be_dependent: bool, progress: bool) -> Array:
    """Weigh a predictor's gain over each subset by the chance that just that subset precedes it."""
    width, pieces = len(factor) - 1, []
    with progress_bar(progress, "subsets", 2**width) as advance:
        for piece in r2_of_subsets(Fits.start(factor, may_be_dependent)):
            pieces.append(piece)
            advance(len(piece))
    r2 = np.concatenate(pieces)
    by_size = np.array([1 / (width * comb(width - 1, size)) for size in range(width)])
    chances = by_size[np.bitwise_count(np.arange(2 ** (width - 1)))]
    halves = [r2.reshape(2**i, 2, -1) for i in range(width)]
    shares = [np.sum((half[:, 1] - half[:, 0]).ravel() * chances) for half in halves]
    return np.maximum(shares, 0)


def _over_some_orders(
    factor: Array, may_be_dependent: bool, pairs: int, rng: Seed, progress: bool
) -> tuple[Array, Array]:
    """Pair each order with its reverse, in which a predictor that came early comes late."""
    width, generator = len(factor) - 1, generator_of(rng)
    gains, step = np.empty((pairs, width)), max(_VALUES_IN_BATCH // factor.size, 1)
    with progress_bar(progress, "orders", 2 * pairs) as advance:
        for batch in np.split(gains, range(step, pairs, step)):
            orders = generator.permuted(np.broadcast_to(np.arange(width), batch.shape), axis=1)
            both = gains_in_orders(factor, np.vstack([orders, orders[:, ::-1]]), may_be_dependent)
            batch[:] = both.reshape(2, *batch.shape).mean(axis=0)
            advance(len(both))
    return gains.mean(axis=0), gains.std(axis=0, ddof=1) / pairs**0.5

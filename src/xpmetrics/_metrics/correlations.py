"""How closely the prediction moves with the truth."""

from typing import Literal

from xpmetrics._calls.metric import built_in, metric
from xpmetrics._definitions.definition import Definition, Tally
from xpmetrics._definitions.formulas import correlation, root, within_one
from xpmetrics._inputs.options import choice
from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.pairs import difference
from xpmetrics._statistics.ranks import Association, PairCounts, RankProducts
from xpmetrics._statistics.sums import ProductSum, SquaredSum, Sum
from xpmetrics._statistics.terms import about
from xpmetrics._typing import Array, ArrayLike, Namespace
from xpmetrics.statistics import (
    CO_SPREAD,
    ERROR,
    PREDICTION,
    PREDICTION_ABOUT_ZERO,
    PREDICTION_SPREAD,
    TARGET,
    TARGET_ABOUT_ZERO,
    TARGET_SPREAD,
)

_CLIMATOLOGY = "climatology"
_SPREADS = (CO_SPREAD, TARGET_SPREAD, PREDICTION_SPREAD)
_PRODUCT = ProductSum().named("product")
_RANK_PRODUCTS = RankProducts().named("rank_products")
_PAIR_COUNTS = PairCounts().named("pair_counts")


def _of_sums(xp: Namespace, tally: Tally, both: Array, of_y: Array, of_p: Array) -> Array:
    return correlation(xp, tally, both, tally.resolved(of_y), tally.resolved(of_p))


def _of_ranks(xp: Namespace, tally: Tally, association: Association) -> Array:
    return correlation(xp, tally, *association)


def _concordance(
    xp: Namespace, tally: Tally, both: Array, of_y: Array, of_p: Array, error: Array
) -> Array:
    total = tally.resolved(of_y + of_p + error * tally.divide(error, tally.weight))
    defined = (total > 0) & (total < xp.inf)
    found = 2 * tally.divide(both, xp.where(defined, total, 1.0))
    return xp.where(defined, within_one(xp, found), xp.nan)


def _kling_gupta(
    xp: Namespace,
    tally: Tally,
    both: Array,
    of_y: Array,
    of_p: Array,
    target: Array,
    prediction: Array,
    method: str,
) -> Array:
    bias = tally.divide(prediction, xp.where(target == 0, 1.0, target))
    variability = tally.divide(root(xp, of_p), xp.sqrt(xp.where(of_y == 0, 1.0, of_y)))
    undefined = target == 0
    if method == "2012":
        undefined = undefined | (bias == 0)
        variability = tally.divide(variability, xp.where(undefined, 1.0, bias))
    pearson = _of_sums(xp, tally, both, of_y, of_p)
    undefined = undefined | xp.isnan(pearson)
    misses = [xp.where(undefined, 0.0, part - 1) for part in (pearson, variability, bias)]
    distance = root(xp, misses[0] * misses[0] + misses[1] * misses[1] + misses[2] * misses[2])
    return xp.where(undefined, xp.nan, 1 - distance)


@built_in
@metric(direction="higher")
def pearson_correlation() -> Definition:
    """Return Pearson's r, Cov(y, p) / √(Var(y)·Var(p)): from -1 to 1, NaN if either is constant.

    {common}

    Notes
    -----
    This equals SciPy's `pearsonr`, which takes no weights. It forgives bias and scale, so its
    square is R² only for least squares with an intercept.

    Examples
    --------
    >>> round(xm.pearson_correlation([0, 1, 2, 3], [0, 1, 2, 4]), 5)
    0.98271
    """
    return Definition(_of_sums, _SPREADS, propagates_nan=True).ignoring("scale and offset")


@built_in
@metric(direction="higher")
def cosine_similarity() -> Definition:
    """Return Σwyp / √(Σwy²·Σwp²): from -1 to 1, and NaN if either is all 0.

    The sums run over the sample axes. For more than one dimension, `axis` must be given.

    {common}

    Notes
    -----
    PyTorch and torchmetrics compare rows, as `axis=1` does; torchmetrics then adds the values up.
    SciPy's `cosine` is 1 minus this.

    Examples
    --------
    >>> xm.cosine_similarity([[1, 0], [0, 2]], [[3, 0], [2, 0]], axis=1, multioutput="raw_values")
    array([1., 0.])
    """
    statistics = [_PRODUCT, TARGET_ABOUT_ZERO, PREDICTION_ABOUT_ZERO]
    return Definition(_of_sums, statistics, needs_axis=True, propagates_nan=True).ignoring("scale")


@built_in
@metric(direction="higher")
def concordance_correlation() -> Definition:
    """Return Lin's concordance, 2·Cov(y, p) / (Var(y) + Var(p) + (ȳ - p̄)²): from -1 to 1.

    Unlike Pearson's r it is 1 only if p equals y. Two equal constants give NaN.

    {common}

    Notes
    -----
    Moments divide by n, as in Lin's paper. torchmetrics divides by n - 1.

    Examples
    --------
    >>> round(xm.concordance_correlation([0, 2], [1, 3]), 6)
    0.666667
    """
    return Definition(_concordance, [*_SPREADS, ERROR], propagates_nan=True)


@built_in
@metric(direction="higher")
def spearman_correlation() -> Definition:
    """Return Pearson's r of the ranks of y and p: from -1 to 1, and NaN if either is constant.

    Ties share their average rank, and weights count as repeats. It needs all the samples.

    {common}

    Notes
    -----
    This equals SciPy's `spearmanr`, column by column. torchmetrics ranks NaN like a number. Ranks
    have no useful gradient.

    Examples
    --------
    >>> xm.spearman_correlation([1, 2, 3, 4], [10, 30, 20, 99])
    0.8
    """
    return Definition(_of_ranks, [_RANK_PRODUCTS]).ignoring("all but order")


@built_in
@metric(direction="higher")
def kendall_tau() -> Definition:
    """Return Kendall's tau-b: from -1 to 1, and NaN if y or p is constant.

    It is (concordant - discordant pairs) / √(pairs that differ in y · pairs that differ in p).
    Weights count as repeats. It needs all the samples, and takes n log n time.

    {common}

    Notes
    -----
    This equals SciPy's `kendalltau`; its `weightedtau` weighs pairs by their ranks instead.
    torchmetrics compares all pairs. Ranks have no useful gradient.

    Examples
    --------
    >>> round(xm.kendall_tau([1, 2, 3, 4], [10, 30, 20, 99]), 6)
    0.666667
    """
    return Definition(_of_ranks, [_PAIR_COUNTS]).ignoring("all but order")


@built_in
@metric(direction="higher")
def kling_gupta_efficiency(*, method: Literal["2009", "2012"] = "2009") -> Definition:
    """Return the Kling-Gupta efficiency, 1 - √((r - 1)² + (a - 1)² + (b - 1)²): at most 1.

    r is Pearson's correlation, b = p̄ / ȳ, and a is the ratio of p's standard deviation to y's.
    It is NaN if y or p is constant, or if a mean that it divides by is 0.

    {common}
    method : "2009" or "2012"
        With "2012", a is the ratio of the coefficients of variation.

    Notes
    -----
    This equals `kge` in `scores`, which takes the prediction first.

    Examples
    --------
    >>> xm.kling_gupta_efficiency([1, 2, 3], [2, 3, 4])
    0.5
    """
    options = [choice("method", method, ("2009", "2012"))]
    return Definition(_kling_gupta, [*_SPREADS, TARGET, PREDICTION], options, propagates_nan=True)


def _product_of_anomalies(batch: Batch) -> Array:
    reference = batch.columns[_CLIMATOLOGY]
    y, p = [difference(batch.columns[name], reference) for name in ("y_true", "y_pred")]
    return y * p


@built_in
@metric(direction="higher", per_sample=[_CLIMATOLOGY])
def anomaly_correlation(*, climatology: ArrayLike) -> Definition:
    """Return Σw(y - c)(p - c) / √(Σw(y - c)² Σw(p - c)²): from -1 to 1, and 1 at best.

    It is NaN if the truth or the prediction equals the climatology c throughout.

    {common}
    climatology : array or float
        c: a number, one for each output, or an array of the data's rank.

    Notes
    -----
    This is the uncentred form, as in WeatherBench 2. The centred form is `pearson_correlation` of
    the anomalies.

    Examples
    --------
    >>> xm.anomaly_correlation([13, 14], [14, 13], climatology=10)
    0.96
    """
    if climatology is None:
        raise TypeError("climatology is None. Pass the usual value of each sample or output.")
    statistics = [
        Sum(_product_of_anomalies).named("product_of_anomalies"),
        SquaredSum(about("y_true", _CLIMATOLOGY)).named("target_about_climatology"),
        SquaredSum(about("y_pred", _CLIMATOLOGY)).named("prediction_about_climatology"),
    ]
    return Definition(_of_sums, statistics, propagates_nan=True)

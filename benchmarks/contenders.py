"""Each metric as xpmetrics and its peers compute it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import metrax
import numpy as np
import polars as pl
import scipy.spatial.distance
import scipy.stats
import scores.continuous
import scores.probability
import scoringrules
import sklearn.metrics as sk
import torch
import torcheval.metrics
import torcheval.metrics.functional as te
import torchmetrics.functional as tm
import torchmetrics.functional.regression
import utilsforecast.losses
import xarray as xr

import xpmetrics as xm
from benchmarks.formulas import (
    ALPHA,
    CLIMATOLOGY,
    LEVELS,
    MEMBERS,
    OF_QUANTILES,
    ORDER,
    POWER,
    PREDICTORS,
    SCALED,
    STD,
    TEXTBOOK,
    adjust,
    rank_histogram_without_ties,
)

Metric = Callable[[Any, Any], Any]
OPTIONS: dict[str, dict[str, Any]] = {
    "adjusted_r2_score": {"n_predictors": PREDICTORS},
    "minkowski_distance": {"p": ORDER},
    **{
        name: {"alpha": ALPHA}
        for name in ("mean_pinball_loss", "d2_pinball_score", "interval_score")
    },
    **{name: {"power": POWER} for name in ("mean_tweedie_deviance", "d2_tweedie_score")},
    **{name: {"std": STD} for name in ("crps_gaussian", "gaussian_negative_log_likelihood")},
    **{name: {"levels": LEVELS} for name in OF_QUANTILES},
    "anomaly_correlation": {"climatology": CLIMATOLOGY},
    "rank_histogram": {"n_members": MEMBERS},
}


def _bound(function: Callable[..., Any], name: str) -> Metric:
    bound = partial(function, **OPTIONS[name]) if name in OPTIONS else function
    if name in SCALED:
        return lambda y, p, **keywords: bound(y, p, y_train=y, **keywords)
    return bound


OURS = {name: _bound(getattr(xm, name), name) for name in TEXTBOOK}


def _scores(function: Callable[..., Any], **keywords: Any) -> dict[str, Metric]:
    return {"scores": lambda y, p: function(xr.DataArray(p), xr.DataArray(y), **keywords)}


def _interval_score(ends: Any, y: Any) -> Any:
    return scores.continuous.interval_score(ends[:, 0], ends[:, 1], y, 1 - ALPHA).total


def _scoringrules_loss(y: Any, p: Any) -> Any:
    return scoringrules.quantile_score(y[:, None], p, LEVELS).mean()


def _scoringrules_intervals(y: Any, p: Any) -> Any:
    middle = len(LEVELS) // 2
    lower, upper = p[:, :middle], p[:, list(range(-1, -middle - 1, -1))]
    alphas = [2 * level for level in LEVELS[:middle]]
    # Without Numba, version 0.12 adds the median itself where its absolute error belongs.
    median = abs(y - p[:, middle])
    return scoringrules.weighted_interval_score(y, median, lower, upper, alphas).mean()


def _utilsforecast(loss: Callable[..., Any]) -> dict[str, Metric]:
    """It scores frames. Those of Polars are its quickest, and are built once for each array."""
    columns, built = [f"q{level}" for level in LEVELS], {}

    def score(y: Any, p: Any) -> Any:
        if built.get("y") is not y or built.get("p") is not p:
            frame = pl.DataFrame(p, columns).with_columns(y=y, unique_id=0, ds=np.arange(len(y)))
            built.update(y=y, p=p, frame=frame)
        history = (1, built["frame"]) if loss is utilsforecast.losses.scaled_mqloss else ()
        return loss(built["frame"], {"model": columns}, np.array(LEVELS), *history)["model"].item()

    return {"utilsforecast": score}


def _scipy(function: Callable[..., Any]) -> dict[str, Metric]:
    return {"SciPy": lambda y, p: function(y, p).statistic}


def _metrax(metric: Any) -> Metric:
    return lambda y, p: metric.from_model_output(p, y).compute()


def _swapped(function: Callable[..., Any], *options: Any, **keywords: Any) -> Metric:
    return lambda y, p: function(p, y, *options, **keywords)


def _torchmetrics(function: Callable[..., Any], *options: Any) -> dict[str, Metric]:
    return {"torchmetrics": _swapped(function, *options)}


_ANY_ARRAY_PEERS = {
    "mean_quantile_loss": {"scoringrules": _scoringrules_loss},
    "weighted_interval_score": {"scoringrules": _scoringrules_intervals},
    "rank_histogram": {"formula": rank_histogram_without_ties},
}
_NUMPY_PEERS = {
    name: {"scikit-learn": _bound(getattr(sk, name), name)} for name in OURS if hasattr(sk, name)
} | {
    "adjusted_r2_score": {"scikit-learn": lambda y, p: adjust(sk.r2_score(y, p), len(y))},
    "nash_sutcliffe_efficiency": {"scikit-learn": sk.r2_score, **_scores(scores.continuous.nse)},
    "mean_error": _scores(scores.continuous.mean_error),
    "kling_gupta_efficiency": _scores(scores.continuous.kge),
    "crps_ensemble": _scores(scores.probability.crps_for_ensemble, ensemble_member_dim="dim_1"),
    "interval_score": _scores(_interval_score),
    "relative_bias": _scores(lambda p, y: scores.continuous.pbias(p, y) / 100),
    **_ANY_ARRAY_PEERS,
    "rank_histogram": _scores(scores.probability.rank_histogram, ens_member_dim="dim_1"),
    "mean_quantile_loss": _ANY_ARRAY_PEERS["mean_quantile_loss"]
    | _utilsforecast(utilsforecast.losses.mqloss),
    "scaled_quantile_loss": _utilsforecast(utilsforecast.losses.scaled_mqloss),
    "minkowski_distance": {"SciPy": partial(scipy.spatial.distance.minkowski, p=ORDER)},
    "cosine_similarity": {"SciPy": lambda y, p: 1 - scipy.spatial.distance.cosine(y, p)},
    "huber_loss": {"SciPy": lambda y, p: scipy.special.huber(1, y - p).mean()},
    "gaussian_negative_log_likelihood": {
        "SciPy": lambda y, p: -scipy.stats.norm.logpdf(y, p, STD).mean()
    },
    "pearson_correlation": _scipy(scipy.stats.pearsonr),
    "spearman_correlation": _scipy(scipy.stats.spearmanr),
    "kendall_tau": _scipy(scipy.stats.kendalltau),
}
_TORCH_PEERS = {
    **_ANY_ARRAY_PEERS,
    "r2_score": {"torcheval": _swapped(te.r2_score), "torchmetrics": _swapped(tm.r2_score)},
    "adjusted_r2_score": {
        "torcheval": _swapped(te.r2_score, num_regressors=PREDICTORS),
        "torchmetrics": _swapped(tm.r2_score, adjusted=PREDICTORS),
    },
    "explained_variance_score": {"torchmetrics": _swapped(tm.explained_variance)},
    "mean_squared_error": {
        "torcheval": _swapped(te.mean_squared_error),
        "torchmetrics": _swapped(tm.mean_squared_error),
    },
    "root_mean_squared_error": {"torchmetrics": _swapped(tm.mean_squared_error, squared=False)},
    "mean_absolute_error": {"torchmetrics": _swapped(tm.mean_absolute_error)},
    "nash_sutcliffe_efficiency": {"torcheval": _swapped(te.r2_score)},
    "minkowski_distance": _torchmetrics(tm.minkowski_distance, ORDER),
    "huber_loss": {"torch": torch.nn.functional.huber_loss},
    "log_cosh_loss": _torchmetrics(tm.log_cosh_error),
    "mean_absolute_percentage_error": _torchmetrics(tm.mean_absolute_percentage_error),
    "symmetric_mean_absolute_percentage_error": _torchmetrics(
        tm.symmetric_mean_absolute_percentage_error
    ),
    "weighted_absolute_percentage_error": _torchmetrics(tm.weighted_mean_absolute_percentage_error),
    "mean_squared_log_error": _torchmetrics(tm.mean_squared_log_error),
    "root_mean_squared_log_error": {
        "torchmetrics": lambda y, p: tm.mean_squared_log_error(p, y).sqrt()
    },
    "mean_tweedie_deviance": _torchmetrics(tm.tweedie_deviance_score, POWER),
    "mean_poisson_deviance": _torchmetrics(tm.tweedie_deviance_score, 1),
    "mean_gamma_deviance": _torchmetrics(tm.tweedie_deviance_score, 2),
    "normalized_root_mean_squared_error": _torchmetrics(tm.normalized_root_mean_squared_error),
    "relative_squared_error": _torchmetrics(tm.relative_squared_error),
    "pearson_correlation": _torchmetrics(tm.pearson_corrcoef),
    "concordance_correlation": _torchmetrics(tm.concordance_corrcoef),
    "cosine_similarity": {"torch": partial(torch.nn.functional.cosine_similarity, dim=0)},
    "spearman_correlation": _torchmetrics(tm.spearman_corrcoef),
    # torchmetrics compares all pairs, which takes hours at the large size.
    "kendall_tau": {"SciPy on the host": TEXTBOOK["kendall_tau"]},
    "crps_ensemble": _torchmetrics(
        torchmetrics.functional.regression.continuous_ranked_probability_score
    ),
    "gaussian_negative_log_likelihood": {
        "torch": lambda y, p: torch.nn.functional.gaussian_nll_loss(p, y, STD**2, full=True)
    },
}
_JAX_PEERS = {
    **_ANY_ARRAY_PEERS,
    "r2_score": {"metrax": _metrax(metrax.RSQUARED)},
    "adjusted_r2_score": {"metrax": lambda y, p: adjust(_metrax(metrax.RSQUARED)(y, p), len(y))},
    "mean_squared_error": {"metrax": _metrax(metrax.MSE)},
    "root_mean_squared_error": {"metrax": _metrax(metrax.RMSE)},
    "mean_absolute_error": {"metrax": _metrax(metrax.MAE)},
    "nash_sutcliffe_efficiency": {"metrax": _metrax(metrax.RSQUARED)},
    **{
        name: {"SciPy on the host": TEXTBOOK[name]}
        for name in ("spearman_correlation", "kendall_tau")
    },
}


def _module(kind: Any, *options: Any, by_output: bool = False, **keywords: Any) -> dict[str, Any]:
    def build(outputs: int) -> Any:
        return kind(*options, **keywords, **({"num_outputs": outputs} if by_output else {}))

    return {kind.__module__.partition(".")[0]: build}


# Each builds a stream for a number of outputs.
STREAMING_PEERS = {
    ("torch CPU", name): peers
    for name, peers in {
        "r2_score": _module(torcheval.metrics.R2Score) | _module(torchmetrics.R2Score),
        "adjusted_r2_score": _module(torcheval.metrics.R2Score, num_regressors=PREDICTORS),
        "nash_sutcliffe_efficiency": _module(torcheval.metrics.R2Score),
        "explained_variance_score": _module(torchmetrics.ExplainedVariance),
        "mean_squared_error": _module(torcheval.metrics.MeanSquaredError),
        "root_mean_squared_error": _module(torchmetrics.MeanSquaredError, False, by_output=True),
        "mean_absolute_error": _module(torchmetrics.MeanAbsoluteError),
        "log_cosh_loss": _module(torchmetrics.LogCoshError, by_output=True),
        "mean_absolute_percentage_error": _module(torchmetrics.MeanAbsolutePercentageError),
        "mean_squared_log_error": _module(torchmetrics.MeanSquaredLogError),
        "mean_tweedie_deviance": _module(torchmetrics.TweedieDevianceScore, POWER),
        "mean_poisson_deviance": _module(torchmetrics.TweedieDevianceScore, 1),
        "mean_gamma_deviance": _module(torchmetrics.TweedieDevianceScore, 2),
        "pearson_correlation": _module(torchmetrics.PearsonCorrCoef, by_output=True),
        "concordance_correlation": _module(torchmetrics.ConcordanceCorrCoef, by_output=True),
        "spearman_correlation": _module(torchmetrics.SpearmanCorrCoef, by_output=True),
    }.items()
}


class Library(NamedTuple):
    asarray: Callable[[np.ndarray], Any]
    known_peers: dict[str, dict[str, Metric]]
    # Makes a metric return only once its result is ready.
    awaited: Callable[[Metric], Metric] = lambda metric: metric

    def peers(self, name: str) -> dict[str, Metric]:
        return self.known_peers.get(name, {"formula": TEXTBOOK[name]})


def _await_jax(metric: Metric) -> Metric:
    return lambda y, p: jax.block_until_ready(metric(y, p))


def _await_cuda(metric: Metric) -> Metric:
    return lambda y, p: (metric(y, p), torch.cuda.synchronize())[0]


LIBRARIES = {
    "NumPy": Library(np.asarray, _NUMPY_PEERS),
    "torch CPU": Library(torch.tensor, _TORCH_PEERS),
    "JAX eager": Library(jax.numpy.asarray, _JAX_PEERS, _await_jax),
    "JAX jit": Library(jax.numpy.asarray, _JAX_PEERS, lambda metric: _await_jax(jax.jit(metric))),
}
if torch.cuda.is_available():
    LIBRARIES["torch CUDA"] = Library(
        partial(torch.tensor, device="cuda"), _TORCH_PEERS, _await_cuda
    )

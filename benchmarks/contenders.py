"""Each metric as xpmetrics, its peers and an extended-precision reference compute it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import metrax
import numpy as np
import sklearn.metrics as sk
import torch
import torcheval.metrics.functional as te
import torchmetrics.functional as tm

import xpmetrics as xm

Metric = Callable[[Any, Any], Any]
PREDICTORS = 8


def _adjust(r2: Any, n: int) -> Any:
    return 1 - (1 - r2) * (n - 1) / (n - PREDICTORS - 1)


def _textbook_sums(y: Any, p: Any) -> Any:
    mean = y.mean(0)
    error, centred = y - p, p - mean
    terms = ((y - mean) ** 2, centred**2, error**2, 2 * error * centred)
    return tuple(term.sum(0) for term in terms)


def _textbook_r2(y: Any, p: Any) -> Any:
    return (1 - ((y - p) ** 2).mean(0) / y.var(0)).mean()


TEXTBOOK: dict[str, Metric] = {
    "r2_score": _textbook_r2,
    "adjusted_r2_score": lambda y, p: _adjust(_textbook_r2(y, p), len(y)),
    "explained_variance_score": lambda y, p: (1 - (y - p).var(0) / y.var(0)).mean(),
    "sum_of_squares": _textbook_sums,
    "mean_squared_error": lambda y, p: ((y - p) ** 2).mean(),
    "root_mean_squared_error": lambda y, p: (((y - p) ** 2).mean(0) ** 0.5).mean(),
    "mean_absolute_error": lambda y, p: abs(y - p).mean(),
}
OURS: dict[str, Metric] = {name: getattr(xm, name) for name in TEXTBOOK} | {
    "adjusted_r2_score": partial(xm.adjusted_r2_score, n_predictors=PREDICTORS)
}


def reference(name: str, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return np.array(TEXTBOOK[name](y.astype(np.longdouble), p.astype(np.longdouble)))


def _metrax(metric: Any) -> Metric:
    return lambda y, p: metric.from_model_output(p, y).compute()


def _swapped(function: Callable[..., Any], **keywords: Any) -> Metric:
    return lambda y, p: function(p, y, **keywords)


_NUMPY_PEERS = {name: {"scikit-learn": getattr(sk, name)} for name in OURS if hasattr(sk, name)} | {
    "adjusted_r2_score": {"scikit-learn": lambda y, p: _adjust(sk.r2_score(y, p), len(y))}
}
_TORCH_PEERS = {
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
}
_JAX_PEERS = {
    "r2_score": {"metrax": _metrax(metrax.RSQUARED)},
    "adjusted_r2_score": {"metrax": lambda y, p: _adjust(_metrax(metrax.RSQUARED)(y, p), len(y))},
    "mean_squared_error": {"metrax": _metrax(metrax.MSE)},
    "root_mean_squared_error": {"metrax": _metrax(metrax.RMSE)},
    "mean_absolute_error": {"metrax": _metrax(metrax.MAE)},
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

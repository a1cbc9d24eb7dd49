"""Mark metrics to be compiled into one pass over the data."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import cache, partial
from typing import Any, overload

from xpmetrics._calls.evaluate import evaluate
from xpmetrics._calls.metric import Metric, Own, function_of
from xpmetrics._calls.metric_lists import Metrics, bind, unwrap
from xpmetrics._calls.recipe import Recipe
from xpmetrics._typing import ArrayLike, Score


@overload
def fuse(metrics: Metric[Own]) -> Metric[Own]: ...
@overload
def fuse(metrics: Callable[..., Any] | str | Metrics) -> Callable[..., Any]: ...
def fuse(metrics: Any) -> Any:
    """Return a metric, or several, compiled into one pass over the data.

    Built-in metrics are compiled anyway. This is for your own metrics, which llvmlite then
    compiles for NumPy and CPU tensors, and Triton for CUDA tensors.
    Medians, ranks and others that need all the samples run as ever.

    Parameters
    ----------
    metrics : metric, list or dict
        One function, name or `functools.partial`, or several as in `evaluate`.

    Returns
    -------
    callable
        For one metric, a metric with the same arguments, which `evaluate`, `Accumulator`,
        `MetricSet` and `bootstrap` take too. For several, a dict of such metrics, which can
        also be called with the other arguments of `evaluate`.

    Examples
    --------
    >>> fast_r2 = xm.fuse(xm.r2_score)
    >>> fast_r2([0, 1, 2, 3], [0, 1, 2, 4])
    0.8
    >>> xm.fuse(["r2_score", "max_error"])([0, 1, 2, 3], [0, 1, 2, 4])
    {'r2_score': 0.8, 'max_error': 1.0}
    """
    if isinstance(metrics, Iterable) and not isinstance(metrics, str):
        return fuse_each(metrics)
    if not isinstance(metrics, partial):
        return _fused(unwrap(metrics)[0])
    return partial(fuse(metrics.func), *metrics.args, **metrics.keywords)


def fuse_each(metrics: Metrics) -> _FusedMetrics:
    return _FusedMetrics(
        {key: partial(_fused(recipe), **own) for key, (recipe, own) in bind(metrics).items()}
    )


class _FusedMetrics(dict[str, Any]):
    """Metrics by key, which can be called as `evaluate` can."""

    __hash__ = object.__hash__  # type: ignore[assignment]  # for `jax.jit`

    def __reduce__(self) -> tuple[Any, ...]:
        return fuse, (dict(self),)

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, **keywords: Any) -> dict[str, Score]:
        return evaluate(self, y_true, y_pred, **keywords)


# Engines compile once for each definition, so a metric must always give the same fused one.
@cache
def _fused(recipe: Recipe) -> Callable[..., Any]:
    return recipe.function if recipe.is_fused else _FusedMetric(recipe)


class _FusedMetric:
    """Unlike a function, this can be pickled although no module holds it."""

    def __init__(self, plain: Recipe) -> None:
        self._plain = plain.function
        self._recipe = copy(plain)
        self._recipe.is_fused, self._recipe.function = True, self
        self._function = function_of(self._recipe)
        for attribute in ("__name__", "__doc__", "__signature__", "direction"):
            setattr(self, attribute, getattr(plain.function, attribute))

    def __call__(self, /, *arrays: Any, **keywords: Any) -> Score:
        return self._function(*arrays, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return fuse, (self._plain,)

    def __repr__(self) -> str:
        return f"fuse({self._recipe.name})"

"""Turn a definition into a function with the keywords that every metric has."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, ParamSpec, Protocol, cast

from xpmetrics._calls.call import Call
from xpmetrics._calls.evaluate import score_call
from xpmetrics._calls.naive_scale import with_scale
from xpmetrics._calls.one_shot import collect, score, score_together
from xpmetrics._calls.positions import by_position, is_xarray_or_dask
from xpmetrics._calls.recipe import METRICS, Recipe, recipe_of
from xpmetrics._definitions.definition import Definition
from xpmetrics._engines import is_compiling, no_autograph
from xpmetrics._inputs.names import MULTIOUTPUT
from xpmetrics._typing import ArrayLike, Axis, Dimension, Multioutput, NanPolicy, Score

type Direction = Literal["higher", "lower"] | None
Own = ParamSpec("Own")


_AUTO: Axis = "auto"

_COMMON_PARAMETERS = """Parameters
----------
y_true, y_pred : array
    The truth y and the prediction p, of one shape unless said above. Host data (NumPy, lists,
    frames) gives floats; other arrays give arrays of their library, on their device.
sample_weight : array, optional
    Weights w of 0 or more. Samples of weight 0 are absent.
mask : array, optional
    True or 1 where a value counts. Masks and weights line up with the leading axes, or have
    the data's rank and broadcast. An output in which nothing counts is absent from averages.
axis : int, str, tuple of these, None or "auto"
    The axes that hold samples, or None for all; the others are outputs. "auto" is 0 for
    one or two dimensions. With the names of xarray's dimensions, the arguments line up by name,
    and the result has their coordinates.
member_axis : int or str, optional
    For ensembles, quantiles and intervals, the extra axis of y_pred. By default it is the last.
multioutput : "uniform_average", "raw_values", "variance_weighted", "pooled" or array of weights
    How to combine the outputs. Only R² and its like can be weighted by variance, and only
    metrics of sums and maxima can be pooled.
nan_policy : "propagate", "omit", "omit_target" or "raise"
    Whether a NaN makes its output NaN, masks its pair, masks it only if it is in y_true, or is
    an error."""


class Metric(Protocol[Own]):
    """The type of a metric. All but its first two arguments are keyword-only."""

    __name__: str
    direction: Direction

    def __call__(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        sample_weight: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        axis: Axis = "auto",
        multioutput: Multioutput = ...,
        nan_policy: NanPolicy = "propagate",
        member_axis: Dimension | None = None,
        *args: Own.args,
        **own: Own.kwargs,
    ) -> Score: ...


def metric(
    *,
    direction: Direction,
    per_sample: Sequence[str] = (),
    multioutput: Multioutput = "uniform_average",
) -> Callable[[Callable[Own, Definition]], Metric[Own]]:
    """Define a metric, with all the common keywords and for use in every form.

    The decorated function takes the metric's own options, by keyword only, and returns `mean_of`
    a term or a `Definition`. It runs once for each choice of options. A line `{common}` in its
    docstring becomes the text on the common parameters.

    Parameters
    ----------
    direction : "higher", "lower" or None
        Which way is better.
    per_sample : sequence of str, optional
        The keywords that take an array. The function gets a stand-in for each, to pass on as an
        argument of a term.
    multioutput : optional
        The metric's default for that keyword.

    Examples
    --------
    >>> @xm.metric(direction="lower")
    ... def mean_powered_error(*, power=3):
    ...     return xm.mean_of(lambda xp, y, p, e: xp.abs(e) ** power)
    >>> mean_powered_error([1, 2, 9], [1, 4, 0], mask=[1, 1, 0])
    4.0
    """
    if direction not in ("higher", "lower", None):
        raise ValueError(f"direction={direction!r} is not known. Use 'higher', 'lower' or None.")

    def decorate(build: Callable[Own, Definition]) -> Metric[Own]:
        recipe = Recipe(
            build, [per_sample] if isinstance(per_sample, str) else per_sample, multioutput
        )
        function: Any = function_of(recipe)
        function.__signature__ = _signature(function, build, recipe)
        for attribute in ("__name__", "__qualname__", "__module__"):
            setattr(function, attribute, getattr(build, attribute))
        documentation = inspect.cleandoc(build.__doc__ or "{common}")
        function.__doc__ = documentation.replace("{common}", _COMMON_PARAMETERS)
        function.direction, function._recipe, recipe.function = direction, recipe, function
        return cast("Metric[Own]", function)

    return decorate


def built_in[**Own](function: Metric[Own]) -> Metric[Own]:
    """Let `evaluate` know a metric by its name."""
    METRICS[function.__name__] = function
    cast("Recipe", recipe_of(function)).is_built_in = True
    return function


def function_of(recipe: Recipe) -> Callable[..., Score]:
    @no_autograph
    def function(
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        axis: Axis = _AUTO,
        member_axis: Dimension | None = None,
        multioutput: Multioutput = recipe.multioutput,
        nan_policy: NanPolicy = "propagate",
        **own: Any,
    ) -> Score:
        arguments = collect(y_true, y_pred, sample_weight, mask)
        if member_axis is not None or is_xarray_or_dask(y_true, y_pred):
            bindings = {recipe.name: (recipe, {**own, MULTIOUTPUT: multioutput})}
            call = Call(bindings, arguments, axis, None, member_axis)
            return by_position(partial(score_call, nan_policy, None), call)[recipe.name]
        if not (own or recipe.counts_members or is_compiling()) and axis is _AUTO:
            definition = recipe.remembered()
            settings = ((definition,), (multioutput,), axis, nan_policy, definition.demands)
            return score(settings, arguments)[0]
        definition, arrays = recipe.define(own, y_pred)
        if arrays:
            arguments.update(with_scale(arrays, definition, arguments, axis, nan_policy))
        return score_together(
            (definition,), (multioutput,), arguments, axis, nan_policy, definition.demands
        )[0]

    return function


def _signature(
    function: Callable[..., Score], build: Callable[..., Definition], recipe: Recipe
) -> inspect.Signature:
    template = inspect.signature(function)
    common = dict(list(template.parameters.items())[:-1])
    own = inspect.signature(build).parameters
    for name, parameter in own.items():
        if name in common or parameter.kind is not parameter.KEYWORD_ONLY:
            raise TypeError(
                f"{recipe.name} has the parameter {name!r}, but may take only options of its own, "
                "after a `*`. The data goes to the term or formula that it returns."
            )
    for name in recipe.per_sample:
        if name not in own or name.startswith(MULTIOUTPUT):
            raise TypeError(f"per_sample names {name!r}, which is not a keyword of {recipe.name}.")
    return template.replace(parameters=[*common.values(), *own.values()])

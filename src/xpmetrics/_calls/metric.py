"""Turn a definition into a function with the keywords that every metric has."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, ParamSpec, Protocol, TypeAlias, cast

import numpy as np

from xpmetrics._calls.naive_scale import with_scale
from xpmetrics._calls.one_shot import collect, score, score_together
from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.probes import check_elementwise
from xpmetrics._engines import as_host_data, engine_for, is_compiling, unconverted
from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.names import BASELINE, MULTIOUTPUT, N_MEMBERS
from xpmetrics._inputs.options import STATIC_ADVICE
from xpmetrics._statistics.terms import Column
from xpmetrics._typing import ArrayLike, Axis, Multioutput, NanPolicy, Score

Direction: TypeAlias = Literal["higher", "lower"] | None
Own = ParamSpec("Own")

METRICS: dict[str, Callable[..., Any]] = {}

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
axis : int, tuple of int, None or "auto"
    The axes that hold samples, or None for all; the others are outputs. "auto" is 0 for
    one or two dimensions.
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
        *args: Own.args,
        **own: Own.kwargs,
    ) -> Score: ...


class Recipe:
    """How a metric's own keywords give its definition."""

    function: Callable[..., Any]
    counts_members = False

    def __init__(
        self, build: Callable[..., Definition], per_sample: Sequence[str], multioutput: Multioutput
    ) -> None:
        self.name = build.__name__
        self.per_sample = tuple(per_sample)
        self.multioutput = multioutput
        self.defaults = dict(build.__kwdefaults__ or {})
        self.is_built_in = self.is_fused = False
        self._build = build
        self._keywords = tuple(inspect.signature(build).parameters)
        self.counts_members = N_MEMBERS in self._keywords
        self.__setstate__({})

    # A metric of a script or notebook travels to other processes by value, which no cache can.
    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "remembered"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Engines compile once for each definition, so equal options must give the same one.
        self.remembered = lru_cache(maxsize=1024, typed=True)(self._checked)

    def define(
        self, keywords: dict[str, Any], y_pred: ArrayLike = None
    ) -> tuple[Definition, dict[str, ArrayLike]]:
        """Return the definition and the arrays among the keywords."""
        options, arrays = {}, {}
        if self.counts_members and y_pred is not None and keywords.get(N_MEMBERS) is None:
            keywords = {**keywords, N_MEMBERS: (1, *shape_of(y_pred))[-1]}
        for name, value in keywords.items():
            if name not in self._keywords:
                raise TypeError(f"{self.name}() got an unexpected keyword argument {name!r}")
            if name in self.per_sample and value is not None:
                if name == BASELINE and _is_plain_zero(value):
                    value = 0
                else:
                    arrays[name], value = value, Column(name)
            elif not _is_constant(value):
                value = as_option(name, value)
            options[name] = value
        return (self._checked if is_compiling() else self.remembered)(**options), arrays

    def _checked(self, /, **options: Any) -> Definition:
        definition = self._build(**options)
        if not isinstance(definition, Definition):
            raise TypeError(
                f"{self.name} must return `xpmetrics.mean_of(...)` or an `xpmetrics.Definition`, "
                f"but returned {definition!r:.60}."
            )
        for statistic in definition.statistics:
            for domain in statistic.domains:
                if domain.column not in (known := ("y_true", "y_pred", *self.per_sample)):
                    raise ValueError(f"A Domain names {domain.column!r}. Use one of {known}.")
        definition.name, definition.is_built_in = self.name, self.is_built_in
        if not (self.is_built_in or is_compiling()):
            check_elementwise(definition)
        # Inside `torch.compile` it is compiled with the rest.
        return definition.fused() if self.is_fused and not is_compiling() else definition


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


def built_in(function: Metric[Own]) -> Metric[Own]:
    """Let `evaluate` know a metric by its name."""
    METRICS[function.__name__] = function
    cast("Recipe", recipe_of(function)).is_built_in = True
    return function


def recipe_of(function: Any) -> Recipe | None:
    # `functools.wraps` copies attributes to a wrapper, which may compute something else.
    recipe: Recipe | None = getattr(function, "_recipe", None)
    return recipe if recipe is not None and not hasattr(function, "__wrapped__") else None


def function_of(recipe: Recipe) -> Callable[..., Score]:
    @unconverted
    def function(
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        axis: Axis = _AUTO,
        multioutput: Multioutput = recipe.multioutput,
        nan_policy: NanPolicy = "propagate",
        **own: Any,
    ) -> Score:
        arguments = collect(y_true, y_pred, sample_weight, mask)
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


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all([_is_constant(item) for item in value])
    return value is None or isinstance(value, str | Real | np.bool_)


def as_option(name: str, value: Any) -> Any:
    """Return an option in a form that can be a key: a list or a vector becomes a tuple."""

    def refusal(situation: str = "") -> TypeError:
        return TypeError(
            f"{name} must be a plain number, a string or a list of them, but is {value!r:.60}. "
            f"{STATIC_ADVICE} A value for each sample needs a keyword declared `per_sample`."
        )

    found = tuple(value) if isinstance(value, list | range) else value
    if getattr(value, "ndim", None) == 1:
        if (engine := engine_for({name: value})).owns(value):
            engine.check_readable([value], refusal)
        vector = np.asarray(as_host_data(name, value))
        # Through text, 0.1 in float32 becomes 0.1.
        found = tuple(
            (vector.astype(str).astype(float) if vector.dtype == "f4" else vector).tolist()
        )
    if not _is_constant(found):
        raise refusal()
    return found


def _is_plain_zero(baseline: ArrayLike) -> bool:
    """Tell the one baseline that serves any outputs and needs no array."""
    is_host_number = isinstance(baseline, Real) or (
        type(baseline).__module__ == "numpy" and baseline.ndim == 0
    )
    return is_host_number and bool(baseline == 0)

"""How the keywords of a metric give its definition."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.probes import check_elementwise
from xpmetrics._engines import as_host_data, engine_for, is_compiling
from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.keywords import suggestion
from xpmetrics._inputs.names import BASELINE, N_MEMBERS
from xpmetrics._inputs.options import STATIC_ADVICE
from xpmetrics._statistics.terms import Column
from xpmetrics._typing import ArrayLike, Multioutput

METRICS: dict[str, Callable[..., Any]] = {}
# The common types come first, since asking an abstract class takes long.
_CONSTANT_TYPES = (float, int, str, type(None), np.bool_, Real)


class Recipe:
    """Builds and caches the definition of a decorated metric for each choice of its options."""

    function: Callable[..., Any]
    counts_members = False  # for a metric that was pickled without this attribute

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

    # A metric defined in a script or notebook is pickled by value, and its cache cannot be pickled.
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
                raise self._unexpected(name)
            if name in self.per_sample and value is not None:
                if name == BASELINE and _is_plain_zero(value):
                    value = 0
                else:
                    arrays[name], value = value, Column(name)
            elif not _is_constant(value):
                # In a user's metric, a vector is more likely meant to have a value for each sample.
                value = as_option(name, value, takes_vector=self.is_built_in)
            options[name] = value
        return (self._checked if is_compiling() else self.remembered)(**options), arrays

    @property
    def keywords(self) -> tuple[str, ...]:
        """The metric's own keywords, and those that every metric has."""
        return tuple(inspect.signature(self.function).parameters)

    def _unexpected(self, name: str) -> TypeError:
        advice = suggestion(name, self.keywords)
        if name in ("groups", "num_groups"):
            advice = "To score each group, pass it to `evaluate`."
        return TypeError(f"{self.name}() got an unexpected keyword argument {name!r}. {advice}")

    def _checked(self, /, **options: Any) -> Definition:
        for name in self._keywords:
            if name not in options and name not in self.defaults:
                raise TypeError(
                    f"{self.name}() is missing the keyword {name!r}. Pass it, or where the metric "
                    "is itself an argument, bind it with `functools.partial`."
                )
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


def recipe_of(function: Any) -> Recipe | None:
    # `functools.wraps` copies attributes to a wrapper, which may compute something else.
    recipe: Recipe | None = getattr(function, "_recipe", None)
    return recipe if recipe is not None and not hasattr(function, "__wrapped__") else None


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all([_is_constant(item) for item in value])
    return isinstance(value, _CONSTANT_TYPES)


def as_option(name: str, value: Any, takes_vector: bool = True) -> Any:
    """Return an option in a hashable form: a list or a vector becomes a tuple."""

    def refusal(situation: str = "") -> TypeError:
        return TypeError(
            f"{name} is {value!r:.60}, which cannot be an option of a metric. Pass a Python number "
            f"or string, or a list if the option takes several values. {STATIC_ADVICE} In a metric "
            "of your own, declare a keyword `per_sample` if it takes a value for each sample."
        )

    found = tuple(value) if isinstance(value, list | range) else value
    if takes_vector and getattr(value, "ndim", None) == 1:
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
    """Tell whether the baseline is a plain 0, which suits any outputs and needs no array."""
    is_host_number = isinstance(baseline, Real) or (
        type(baseline).__module__ == "numpy" and baseline.ndim == 0
    )
    return is_host_number and bool(baseline == 0)

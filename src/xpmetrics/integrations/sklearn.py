"""Scorers for scikit-learn's model selection."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import make_scorer

from xpmetrics._calls.flatten import flatten_scores, names_of
from xpmetrics._calls.metric_lists import Metric
from xpmetrics._inputs.names import MULTIOUTPUT
from xpmetrics._streaming.accumulator import Accumulator
from xpmetrics._streaming.axes import a_sample_axis
from xpmetrics._typing import Axis, Multioutput, NanPolicy
from xpmetrics.integrations._chosen import Chosen, check_no_array_needed

__all__ = ["scorer"]


def scorer(
    metric: Metric,
    *,
    output_names: Iterable[Any] | None = None,
    greater_is_better: bool | None = None,
    axis: Axis = "auto",
    multioutput: Multioutput = None,
    nan_policy: NanPolicy = "propagate",
) -> Any:
    """Return a scorer for `scoring=`. It negates a metric for which lower is better.

    Parameters
    ----------
    metric : function, name or functools.partial
    output_names : sequence, optional
        Gives a dict with a scorer for each output, which `cross_validate` takes as `scoring`.
    greater_is_better : bool, optional
        Needed only for a metric that has no `direction`.
    axis, multioutput, nan_policy
        As in `evaluate`.
    """
    chosen = Chosen(metric)
    if not get_config()["enable_metadata_routing"]:
        check_no_array_needed(chosen.arrays, "scikit-learn, without metadata routing,")
    if (names := names_of("output", output_names)) is not None:
        if multioutput is not None or MULTIOUTPUT in chosen.keywords:
            raise ValueError("output_names asks for each output's score. Leave multioutput out.")
        options: Any = {
            "greater_is_better": greater_is_better,
            "axis": axis,
            "nan_policy": nan_policy,
        }
        # An output of weight 0 is absent, even if its score is NaN.
        scorers = [scorer(metric, multioutput=only, **options) for only in np.eye(len(names))]
        keys = flatten_scores({chosen.key: np.zeros(len(names))}, output_names=names)
        return dict(zip(keys, scorers, strict=True))
    # This checks the options now. In a fold, scikit-learn would turn the error into a NaN.
    joined = a_sample_axis(axis)
    Accumulator(
        [metric], axis=axis, batch_axis=joined, multioutput=multioutput, nan_policy=nan_policy
    )
    keywords = {"axis": axis, "nan_policy": nan_policy, **chosen.keywords}
    if multioutput is not None:
        keywords.setdefault(MULTIOUTPUT, multioutput)
    averaging = keywords.get(MULTIOUTPUT, chosen.multioutput)
    if isinstance(averaging, str) and averaging == "raw_values":
        raise ValueError(
            f"A scorer must give one number, but {chosen.name} with multioutput='raw_values' gives "
            "several. Choose a `multioutput` that averages."
        )
    return make_scorer(
        chosen.function, greater_is_better=_is_greater_better(chosen, greater_is_better), **keywords
    )


def _is_greater_better(chosen: Chosen, given: bool | None) -> bool:
    if chosen.direction is None:
        if given is None:
            raise ValueError(
                f"{chosen.name} is not better for being higher or lower, so it cannot rank models. "
                "Pass greater_is_better=True to report it as it is, or False to negate it."
            )
        return given
    if given not in (None, chosen.direction == "higher"):
        raise ValueError(
            f"greater_is_better={given}, but {chosen.name} is better when {chosen.direction}. "
            "Leave it out."
        )
    return chosen.direction == "higher"

"""Score DataArrays and Datasets by the names of their dimensions."""

from collections.abc import Callable, Hashable
from itertools import combinations
from typing import Any

import numpy as np

from xpmetrics._calls.call import Call
from xpmetrics._calls.members import check_take_members
from xpmetrics._calls.metric_lists import Bindings, Request
from xpmetrics._calls.named.datasets import joined, of_variable, variables_of
from xpmetrics._calls.named.dimensions import Dimensions, in_order_of_time
from xpmetrics._calls.named.results import Outputs, labelled
from xpmetrics._calls.recipe import as_option
from xpmetrics._inputs.axis_labels import first_difference
from xpmetrics._inputs.labels import check_units, units_of
from xpmetrics._inputs.names import GROUPS, MULTIOUTPUT
from xpmetrics._typing import Score


def score_by_name(
    score: Callable[[Call], dict[str, Score]], call: Call, stays_lazy: bool
) -> dict[str, Score]:
    if (variables := variables_of(call.data)) is None:
        return _score_data_arrays(score, call, stays_lazy)
    results = {}
    for variable in variables:
        try:
            results[variable] = _score_data_arrays(score, of_variable(call, variable), stays_lazy)
        except (TypeError, ValueError) as error:
            error.add_note(f"This is about the variable {variable!r}.")
            raise
    found: dict[str, Score] = joined(results)
    return found


def _score_data_arrays(
    score: Callable[[Call], dict[str, Score]], call: Call, stays_lazy: bool
) -> dict[str, Score]:
    dimensions = Dimensions.of(call.data, call.axis, call.member_axis)
    if (batch_axis := call.batch_axis) is not None:
        if batch_axis not in dimensions.names:
            raise ValueError(f"batch_axis is {batch_axis!r}. Name one of {dimensions.names}.")
        dimensions.rows = batch_axis
        batch_axis = dimensions.names.index(batch_axis)
    check_same_units(call.bindings, call.data)
    if not stays_lazy:  # as for the bootstrap, whose blocks are of neighbouring rows
        name, first = next(iter(call.predictions.items()))
        if dimensions.rows not in first.dims:
            name, first = "y_true", call.data["y_true"]
        call = call._replace(data=call.data | {name: in_order_of_time(first, dimensions.rows)})
    data = dimensions.placed(call.data, stays_lazy)
    placed = with_placed_options(call._replace(data=data, batch_axis=batch_axis), dimensions)
    requests = placed.requests()
    check_members(call.bindings, requests, dimensions)
    outputs = Outputs.of(dimensions, dimensions.outputs)
    return labelled(score(placed), requests, outputs, group_dimension(call, dimensions))


def with_placed_options(call: Call, dimensions: Dimensions) -> Call:
    """Lay out the arrays that are bound to the metrics, and the weights of outputs."""
    bindings = {}
    for key, (recipe, keywords) in call.bindings.items():
        arrays = {k: v for k, v in keywords.items() if k in (*recipe.per_sample, MULTIOUTPUT)}
        bindings[key] = recipe, keywords | dimensions.placed(arrays)
    multioutput = dimensions.placed({MULTIOUTPUT: call.multioutput})[MULTIOUTPUT]
    return call._replace(bindings=bindings, multioutput=multioutput, axis=dimensions.axis)


def check_same_units(bindings: Bindings, data: dict[str, Any]) -> None:
    units = [
        *units_of(data).items(),
        *[pair for _, keywords in bindings.values() for pair in units_of(keywords).items()],
    ]
    for (a, unit_of_a), (b, unit_of_b) in combinations(units, 2):
        check_units(f"{a} and {b}", unit_of_a, unit_of_b)


def check_members(bindings: Bindings, requests: dict[str, Request], dimensions: Dimensions) -> None:
    if dimensions.member is None:
        for request in requests.values():
            if request.definition.demands.members:
                raise TypeError(
                    f"{request.definition.name} needs member_axis: the name of the dimension of "
                    "y_pred that holds the members, the quantiles or the ends of the intervals."
                )
        return
    check_take_members(requests.values())
    labels = dimensions.known.labels(dimensions.member)
    if labels is None or labels.dtype.kind != "f" or labels.min() < 0 or labels.max() > 1:
        return
    for _, keywords in bindings.values():
        levels = np.ravel(as_option("levels", keywords.get("levels", ())))
        if len(levels) == len(labels) and first_difference(levels, labels) is not None:
            raise ValueError(
                f"levels is {levels.tolist()}, but y_pred's coordinate {dimensions.member!r} is "
                f"{labels.tolist()}. Pass that coordinate as `levels`."
            )


def group_dimension(call: Call, dimensions: Dimensions) -> Hashable:
    """Name the dimension of groups after their DataArray, as xarray's `groupby` does."""
    name = getattr(call.data.get(GROUPS), "name", None)
    if name is None:
        return "group"
    is_taken = name in dimensions.outputs or name in dimensions.known.over(dimensions.outputs)
    return "group" if is_taken else name

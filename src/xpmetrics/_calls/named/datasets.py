"""Score a Dataset one variable at a time, and join the results."""

from collections.abc import Hashable, Iterable
from typing import Any

import xarray as xr

from xpmetrics._calls.call import Call
from xpmetrics._inputs.names import is_prediction


def variables_of(data: dict[str, Any]) -> list[Hashable] | None:
    """Return the variables that the truth and the predictions share, or None for DataArrays."""
    y_true = data["y_true"]
    shared = _measured_variables(y_true) if isinstance(y_true, xr.Dataset) else None
    for name in filter(is_prediction, data):
        if isinstance(y_true, xr.Dataset) != isinstance(data[name], xr.Dataset):
            raise TypeError(
                f"y_true is a {type(y_true).__name__} but {name} is a {type(data[name]).__name__}. "
                "Pass two Datasets, or choose one variable."
            )
        if shared is not None:
            check_same_variables("y_true", shared, name, _measured_variables(data[name]))
    if shared == []:
        raise ValueError("y_true is a Dataset without variables.")
    return shared


def _measured_variables(dataset: xr.Dataset) -> list[Hashable]:
    """Leave out the map projections and cell bounds that files in the CF conventions carry."""
    variables = dataset.variables
    bounds = [(each.encoding | each.attrs).get("bounds") for each in variables.values()]
    return [
        name
        for name in dataset.data_vars
        if name not in bounds and "grid_mapping_name" not in variables[name].attrs
    ]


def check_same_variables(
    a: str, of_a: Iterable[Hashable], b: str, of_b: Iterable[Hashable]
) -> None:
    for owner, own, other, theirs in ((a, of_a, b, of_b), (b, of_b, a, of_a)):
        for variable in own:
            if variable not in theirs:
                raise ValueError(
                    f"The variable {variable!r} is in {owner} but not in {other}. Select the same "
                    "variables from both, as with `dataset[['a', 'b']]`."
                )


def of_variable(call: Call, variable: Hashable) -> Call:
    """Choose one variable from every Dataset of a call."""

    def chosen(arguments: dict[str, Any]) -> dict[str, Any]:
        datasets = {k: each for k, each in arguments.items() if isinstance(each, xr.Dataset)}
        for name, dataset in datasets.items():
            if variable is None:
                raise TypeError(f"{name} is a Dataset, but y_true is not. Choose one variable.")
            if variable not in dataset.data_vars:
                raise ValueError(f"{name} lacks the variable {variable!r}, which y_true has.")
        return arguments | {name: dataset[variable] for name, dataset in datasets.items()}

    return call._replace(
        bindings={key: (recipe, chosen(own)) for key, (recipe, own) in call.bindings.items()},
        data=chosen(call.data),
        **chosen({"multioutput": call.multioutput}),
    )


def joined(results: dict[Hashable, Any]) -> Any:
    """Turn each variable's DataArrays, in any nest of dicts and tuples, into Datasets."""
    first = next(iter(results.values()))
    if isinstance(first, dict):
        return {
            key: first[key] if key == "group" else joined({v: r[key] for v, r in results.items()})
            for key in first
        }
    if isinstance(first, tuple):
        fields = zip(*results.values(), strict=True)
        return type(first)(*[joined(dict(zip(results, each, strict=True))) for each in fields])
    named = [result.rename(variable) for variable, result in results.items()]
    return xr.merge(named, compat="minimal", join="outer")

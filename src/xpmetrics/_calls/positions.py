"""Turn any call into one of plain arrays, whose axes are given by position."""

import sys
from collections.abc import Callable

from xpmetrics._calls.call import Call
from xpmetrics._calls.members import check_take_members, with_members_last
from xpmetrics._inputs.layout import has_names
from xpmetrics._inputs.units import is_dataset, is_xarray
from xpmetrics._typing import ArrayLike, Score

type Scorer = Callable[[Call], dict[str, Score]]


def is_xarray_or_dask(y_true: ArrayLike, y_pred: ArrayLike) -> bool:
    """Tell whether either is an xarray or Dask object. All of those have `__dask_graph__`."""
    return hasattr(type(y_true), "__dask_graph__") or hasattr(type(y_pred), "__dask_graph__")


def by_position(score: Scorer, call: Call, stays_lazy: bool = True) -> dict[str, Score]:
    """Convert any named axes to positions, call `score`, and put the names back on its results."""
    sides = (call.data["y_true"], *call.predictions.values())
    are_axes_named = has_names(call.axis) or has_names(call.member_axis)
    if any([is_dataset(side) or (are_axes_named and is_xarray(side)) for side in sides]):
        from xpmetrics._calls.named.calls import score_by_name

        return score_by_name(score, call, stays_lazy)
    if call.member_axis is not None:
        moved = {
            name: with_members_last(name, y_pred, call.member_axis)
            for name, y_pred in call.predictions.items()
        }
        call = call._replace(data={**call.data, **moved})
        check_take_members(call.requests().values())
    if stays_lazy and is_xarray_or_dask(*sides[:2]) and "dask.array" in sys.modules:
        from xpmetrics._calls.dask_backed import with_dask_arrays

        call = with_dask_arrays(call)
    return score(call)

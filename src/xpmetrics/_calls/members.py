"""Bring the members of an ensemble, or the quantiles of a forecast, to the last axis."""

from collections.abc import Iterable

import numpy as np

from xpmetrics._calls.metric_lists import Request
from xpmetrics._engines import engine_for
from xpmetrics._inputs.containers import shape_of
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.units import is_xarray
from xpmetrics._typing import ArrayLike, Dimension


def with_members_last(name: str, y_pred: ArrayLike, member_axis: Dimension) -> ArrayLike:
    rank = len(shape_of(y_pred))
    if isinstance(member_axis, bool) or not isinstance(member_axis, int | np.integer):
        raise TypeError(
            f"member_axis is {member_axis!r:.60}, but {name} has no named dimensions. Pass the "
            "position of the axis, or pass xarray's DataArrays and name `axis` too."
        )
    if not -rank <= member_axis < rank:
        raise ValueError(
            f"member_axis is {member_axis}, but {name} has {rank} dimension(s). "
            f"Name an axis between {-rank} and {rank - 1}."
        )
    if member_axis % rank == rank - 1:
        return y_pred
    if is_xarray(y_pred):
        return y_pred.transpose(..., y_pred.dims[member_axis])
    engine = engine_for({name: y_pred})
    if engine.owns(y_pred):
        return engine.xp.moveaxis(y_pred, member_axis, -1)
    if rank == 2 and hasattr(y_pred, "T"):  # which keeps a frame's labels
        return y_pred.T
    return np.moveaxis(np.asanyarray(in_memory(y_pred)), member_axis, -1)


def check_take_members(requests: Iterable[Request]) -> None:
    for request in requests:
        if request.definition.demands.members is None:
            raise TypeError(
                f"member_axis is given, but {request.definition.name} scores point predictions. "
                "Pass the members' mean as y_pred, or choose a metric such as crps_ensemble."
            )

"""Read the `clusters` of a resampling, and scale each one's errors by its own history."""

from functools import partial
from typing import cast

import numpy as np

from xpmetrics._calls.groups import Grouping, read_labels
from xpmetrics._calls.metric_lists import Metric, Request
from xpmetrics._calls.naive_scale import ScaledDefinition, with_scale
from xpmetrics._definitions.formulas import root_mean
from xpmetrics._inputs.containers import data_shape
from xpmetrics._inputs.frames import in_memory
from xpmetrics._inputs.labels import check_along, placed_labels
from xpmetrics._inputs.names import GROUPS, TRAINING
from xpmetrics._metrics.relative import error_over_scale
from xpmetrics._typing import ArrayLike, Axis, NanPolicy


def read_clusters(clusters: ArrayLike, arguments: dict[str, ArrayLike], axis: Axis) -> Grouping:
    """Return the labels, and codes of the data's rank that lie along the first named axis."""
    shape = data_shape(arguments) or (1,)
    row_axis = axis[0] % len(shape) if isinstance(axis, tuple) and axis else 0
    clusters = in_memory(clusters)
    check_along("clusters", clusters, placed_labels(arguments, axis), row_axis)
    labels, codes = read_labels("clusters", clusters, {}, 0, "omit")
    if codes.shape not in ((shape[row_axis],), (shape[row_axis], 1)):
        raise ValueError(
            f"clusters has shape {codes.shape}, but the first sample axis (axis {row_axis}) "
            f"has {shape[row_axis]} rows. Give one label for each."
        )
    if np.ma.is_masked(codes):
        raise ValueError("clusters has nulls. Give those rows a label, and mask them if need be.")
    return Grouping(labels, codes.reshape([-1 if i == row_axis else 1 for i in range(len(shape))]))


def scaled_by_cluster(
    request: Request,
    data: dict[str, ArrayLike],
    clusters: Grouping,
    axis: Axis,
    nan_policy: NanPolicy,
) -> Metric:
    """Return the same error of all series together, in which each sample has its series' scale."""
    definition = cast("ScaledDefinition", request.definition)
    data = {**data, GROUPS: clusters.codes}
    own = with_scale(request.arrays, definition, data, axis, nan_policy, clusters.labels)
    is_squared = definition.naive_error.formula is root_mean
    return partial(
        error_over_scale,
        scale=own[TRAINING],
        is_squared=is_squared,
        levels=definition.levels,
        multioutput=request.multioutput,
    )

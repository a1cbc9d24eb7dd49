"""Take the Dask arrays out of DataArrays, series and frames, so that they are scored lazily."""

import sys
from functools import partial

import dask.array as da
import numpy as np

from xpmetrics._calls.call import Call
from xpmetrics._engines import engine_for
from xpmetrics._inputs.axis_labels import labels_of
from xpmetrics._inputs.containers import read_host
from xpmetrics._inputs.frames import is_dask_frame
from xpmetrics._inputs.labels import check_labels, check_pair
from xpmetrics._inputs.layout import check_axis
from xpmetrics._inputs.names import GROUPS, TRAIN_GROUPS, TRAINING
from xpmetrics._inputs.units import is_xarray
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis


def with_dask_arrays(call: Call) -> Call:
    """Unwrap what can be scored chunk by chunk. The rest is loaded when it is read."""
    requests, axis = call.requests().values(), check_axis(call.axis)
    needs_all_samples = any([request.definition.needs_all_samples for request in requests])
    if needs_all_samples or engine_for(call.data).library not in ("numpy", "dask"):
        return call
    bound = {name: value for request in requests for name, value in request.arrays.items()}
    arrays = {
        name: value
        for name, value in {**bound, **call.data}.items()
        if not isinstance(value, int | float | str)
    }
    if _are_frames_partitioned_alike(arrays) and bound.keys() & arrays.keys() <= call.data.keys():
        return call._replace(data=call.data | _values_of_frames(arrays, axis))
    backed = {
        name: value.data
        for name, value in call.data.items()
        if is_xarray(value) and value.chunks and isinstance(value.data, da.Array)
        if name not in (GROUPS, TRAINING, TRAIN_GROUPS)
    }
    if backed:
        check_labels(arrays, axis)
    return call._replace(data=call.data | backed)


def _are_frames_partitioned_alike(arrays: Arrays) -> bool:
    return (
        TRAINING not in arrays
        and all(map(is_dask_frame, arrays.values()))
        and len({each.divisions for each in arrays.values()}) == 1
    )


def _values_of_frames(frames: Arrays, axis: Axis) -> Arrays:
    """Return arrays of unknown length, whose chunks compare their labels as they are computed."""
    map_partitions, arrays = sys.modules["dask.dataframe"].map_partitions, {}
    for name, frame in frames.items():
        read = partial(_values_of_partition, name, axis, frame.npartitions == 1)
        meta = np.empty((0, len(frame.columns)) if frame.ndim == 2 else 0)
        arrays[name] = map_partitions(read, frame, frames["y_true"], meta=meta)
    return arrays


def _values_of_partition(
    name: str, axis: Axis, is_whole: bool, partition: ArrayLike, y_true: ArrayLike
) -> Array:
    check_labels({"y_true": y_true, name: partition}, axis)
    if not is_whole:
        # `check_labels` excuses a default index 0, 1, 2, ..., which one partition may have by
        # chance. So compare the indexes again as coordinates, which always have to agree.
        ours, theirs = (
            labels_of(each)[0]._replace(is_coordinate=True) for each in (y_true, partition)
        )
        check_pair(f"y_true and {name}", {0: ours}, {0: theirs})
    parts = read_host(name, partition)
    # Long integers beside floats or nulls keep their digits only as Python's own numbers.
    return parts[name] if len(parts) == 1 else partition.to_numpy(object)

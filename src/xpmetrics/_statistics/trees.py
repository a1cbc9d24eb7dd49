"""Sums whose rounding does not grow with their length, in any array API library."""

from xpmetrics._typing import Array, Namespace

# The most values added in one call of `sum`, since a library may add them one by one.
_RUN = 32


def tree_sum(xp: Namespace, values: Array, axis: int) -> Array:
    values = xp.moveaxis(values, axis, 0)
    while (length := values.shape[0]) > _RUN:
        whole = length - length % _RUN
        runs = xp.reshape(values[:whole, ...], (whole // _RUN, _RUN, *values.shape[1:]))
        sums = [xp.sum(runs, axis=1)]
        if whole < length:
            sums.append(xp.sum(values[whole:, ...], axis=0, keepdims=True))
        values = xp.concat(sums)
    return xp.sum(values, axis=0)

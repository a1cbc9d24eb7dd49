"""Sums that XLA adds in a tree."""

import jax.numpy as jnp

from xpmetrics._typing import Array


def sum_over(values: Array, axes: tuple[int, ...]) -> Array:
    # Beside an axis of length 1 that is kept, XLA's CPU back end adds products one by one.
    shape = tuple([size for i, size in enumerate(values.shape) if i not in axes])
    longer = [i for i, size in enumerate(values.shape) if size != 1]
    along = tuple([place for place, i in enumerate(longer) if i in axes])
    return jnp.sum(values.squeeze(), along).reshape(shape)

"""Sums that XLA adds in a tree."""

import jax.numpy as jnp

from xpmetrics._typing import Array


def sum_over(values: Array, axes: tuple[int, ...]) -> Array:
    # If the result keeps an axis of length 1, XLA's CPU back end adds one by one. So squeeze first.
    shape = tuple([size for i, size in enumerate(values.shape) if i not in axes])
    longer = [i for i, size in enumerate(values.shape) if size != 1]
    along = tuple([place for place, i in enumerate(longer) if i in axes])
    squeezed = values.squeeze(tuple([i for i in range(values.ndim) if i not in longer]))
    return jnp.sum(squeezed, along).reshape(shape)

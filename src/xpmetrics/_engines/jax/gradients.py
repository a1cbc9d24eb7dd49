"""Operations whose derivatives in JAX would serve a metric badly."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp

from xpmetrics._typing import Array


@jax.custom_jvp
def divide(a: Array, b: Array) -> Array:
    """JAX's own rule squares b, which leaves float32's range long before b does."""
    return a / b


@divide.defjvp
def _divide_jvp(values: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    quotient = divide(*values)
    return quotient, (tangents[0] - quotient * tangents[1]) / values[1]


@jax.custom_jvp
def magnitude(x: Array) -> Array:
    """JAX's own slope at 0 is 1, which would push a perfect prediction away."""
    return jnp.abs(x)


magnitude.defjvps(lambda tangent, _, x: jnp.sign(x) * tangent)

NAMESPACE = SimpleNamespace(**vars(jnp) | {"abs": magnitude})

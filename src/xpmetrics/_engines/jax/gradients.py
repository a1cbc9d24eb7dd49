"""Operations with derivatives of their own, where JAX's would give a metric wrong gradients."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp

from xpmetrics._typing import Array


@jax.custom_jvp
def divide(a: Array, b: Array) -> Array:
    """Divide. JAX's own derivative squares b, which overflows float32 long before b does."""
    return a / b


@divide.defjvp
def _divide_jvp(values: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    quotient = divide(*values)
    return quotient, (tangents[0] - quotient * tangents[1]) / values[1]


@jax.custom_jvp
def magnitude(x: Array) -> Array:
    """Return |x| with slope 0 at 0. JAX's slope of 1 would push a perfect prediction away."""
    return jnp.abs(x)


magnitude.defjvps(lambda tangent, _, x: jnp.sign(x) * tangent)

NAMESPACE = SimpleNamespace(**vars(jnp) | {"abs": magnitude})

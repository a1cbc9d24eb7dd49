"""How statistics run on JAX."""

from xpmetrics._extras import check_version

check_version("jax", "0.10.2")

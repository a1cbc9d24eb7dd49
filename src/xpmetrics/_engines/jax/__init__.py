"""How statistics run on JAX."""

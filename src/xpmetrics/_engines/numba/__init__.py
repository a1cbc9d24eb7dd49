"""How fused statistics run on host memory: traced once, and compiled into loops by Numba."""

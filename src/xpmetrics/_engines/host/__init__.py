"""How statistics run on NumPy and host containers."""

"""How statistics run on PyTorch."""

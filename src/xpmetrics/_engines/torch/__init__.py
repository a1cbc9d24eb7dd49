"""How statistics run on PyTorch."""

from xpmetrics._extras import check_version

check_version("torch", "2.11")

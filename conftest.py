"""Settings shared by tests/ and the examples in docstrings and docs."""

import os

import pytest
from hypothesis import HealthCheck, Phase, settings

import xpmetrics

# JAX reads these when it starts: four CPU devices for sharding, and GPU memory left for PyTorch.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_common = {"deadline": None, "suppress_health_check": list(HealthCheck)}
# Shrinking a failure takes minutes on the slower back ends, so it is left to the long profile.
settings.register_profile(
    "quick", max_examples=20, derandomize=True, phases=[Phase.generate], **_common
)
settings.register_profile("interpreted", settings.get_profile("quick"), max_examples=8)
settings.register_profile("long", max_examples=500, derandomize=False, **_common)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace["xm"] = xpmetrics

import re

import pytest
import torch

from tests.support.backends import BACKENDS, fixture_over
from tests.support.catalogue import CATALOGUE
from tests.support.families import FAMILIES

backend = fixture_over(BACKENDS)

# Slow cases whose code a like case runs too. `-m thorough` runs them.
_THOROUGH = re.compile(
    r"(streaming/|inputs/|test_(rules|properties|particulars|definitions|outside_answers)\.py)"
    r"(?!.*(dtypes_promote|host_data|exact_arithmetic|nist|merging_any_split)).*\[.*jax64"
    r"|long_repeating_pattern.*\[jax32-(errors|ratios|positive)-\(3,\)"
    r"|every_metric_in_each_group\[jax32-(errors|ratios|positive|members)-False"
    r"|test_families.*(any_split|a_metric_set).*\[jax32-(errors|ratios|positive)"
    r"|running_sum_does_not_stall\[strict\]"
    r"|test_rules.*axis_names_the_samples\[jax32-jit"
    r"|\[torch-traced"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _THOROUGH.search(item.nodeid):
            item.add_marker("thorough")


@pytest.fixture(params=CATALOGUE, ids=lambda row: row.name)
def metric(request):
    return request.param


@pytest.fixture(params=FAMILIES, ids=lambda family: family.name)
def family(request):
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param

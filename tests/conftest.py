import re

import pytest
import torch

from tests.support.backends import BACKENDS, TorchTriton, fixture_over
from tests.support.catalogue import CATALOGUE
from tests.support.families import FAMILIES

backend = fixture_over(BACKENDS)

# Slow cases whose code a like case runs too. `-m thorough` runs them.
_THOROUGH = [
    r"(streaming/|inputs/|test_(rules|properties|particulars|definitions|outside_answers)\.py)"
    r"(?!.*(dtypes_promote|host_data|exact_arithmetic|nist|merging_any_split)).*\[.*jax64",
    r"test_large_inputs.*jax64",
    r"test_rules.*\[jax32-jit",
    r"test_families.*(any_split|a_metric_set|axis_names)\w*\[jax32-(errors|ratios|positive)",
    r"long_repeating_pattern.*\[jax32-(errors|positive|members|ratios-\(3,\))",
    r"every_metric_in_each_group\[(jax32|numpy-pieces)-(errors|ratios|positive|members)-False",
    r"test_families.*\[numpy-pieces-(errors|positive|members)",
    r"running_sum_does_not_stall\[strict\]",
    r"(torch_compiles_to_one_graph|under_32_mb_in_jax)\[(errors|positive)",
    r"test_jax.*under_32_mb\[function[12]",
    r"test_torch.*compiles_to_one_graph\[cpu-False",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(re.search(pattern, item.nodeid) for pattern in _THOROUGH):
            item.add_marker("thorough")
        parameters = getattr(item, "callspec", None)
        if parameters and any(isinstance(each, TorchTriton) for each in parameters.params.values()):
            item.add_marker("interpreted")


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

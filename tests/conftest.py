import pytest
import torch

from tests.support.backends import BACKENDS, fixture_over
from tests.support.catalogue import CATALOGUE
from tests.support.families import FAMILIES

backend = fixture_over(BACKENDS)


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

import pytest

from tests.support.backends import BACKENDS
from tests.support.catalogue import CATALOGUE


@pytest.fixture(params=BACKENDS, ids=lambda backend: backend.name)
def backend(request):
    with request.param.active():
        yield request.param


@pytest.fixture(params=CATALOGUE, ids=lambda row: row.name)
def metric(request):
    return request.param

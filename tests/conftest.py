import pytest

from tests.support.backends import BACKENDS, fixture_over
from tests.support.catalogue import CATALOGUE

backend = fixture_over(BACKENDS)


@pytest.fixture(params=CATALOGUE, ids=lambda row: row.name)
def metric(request):
    return request.param

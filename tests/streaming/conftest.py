import pytest

from tests.support.backends import STREAMING_BACKENDS, JaxJitted

EAGER = [backend for backend in STREAMING_BACKENDS if not isinstance(backend, JaxJitted)]


@pytest.fixture(params=STREAMING_BACKENDS, ids=lambda backend: backend.name)
def backend(request):
    with request.param.active():
        yield request.param


@pytest.fixture(params=EAGER, ids=lambda backend: backend.name)
def eager(request):
    with request.param.active():
        yield request.param

import pytest
import torch

from tests.support.backend import Backend
from tests.support.backends import BACKENDS, TorchTriton, fixture_over
from tests.support.catalogue import CATALOGUE
from tests.support.families import FAMILIES, Family

backend = fixture_over(BACKENDS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Sort the cases by how many of their parameters mostly repeat the code of another."""
    for item in items:
        parameters = list(item.callspec.params.values()) if hasattr(item, "callspec") else []
        if any(isinstance(each, TorchTriton) for each in parameters):
            item.add_marker("interpreted")
        secondary = sum(
            each.is_secondary for each in parameters if isinstance(each, Backend | Family)
        )
        level = secondary - bool(item.get_closest_marker("essential"))
        if level > 0:
            item.add_marker("thorough" if level == 1 else "exhaustive")
        slow = item.get_closest_marker("thorough_on")
        names = {each.name for each in parameters if isinstance(each, Backend)}
        if slow and names & set(slow.args) and not item.get_closest_marker("essential"):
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

import pytest
import torch
import triton  # noqa: F401 (these tests fail without it)

from xpmetrics._engines.torch.cuda import card_of


@pytest.fixture(autouse=True)
def card():
    found = card_of(torch.zeros(()))
    assert found, "Run these through `python dev.py triton`."
    yield found
    assert found.is_usable

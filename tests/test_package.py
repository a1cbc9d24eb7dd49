import re
import subprocess
import sys
import tomllib
from importlib import import_module, reload
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_importing_and_scoring_lists_loads_no_framework():
    program = "import sys, xpmetrics; xpmetrics.r2_score([1, 2], [1, 3]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "xpmetrics" in loaded
    heavy = {
        "torch",
        "jax",
        "dask",
        "pandas",
        "xarray",
        "narwhals",
        "scipy",
        "matplotlib",
        "tqdm",
    }
    assert not heavy & set(loaded)
    program = "import sys, xpmetrics; print('llvmlite' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(("module", "old"), [("torch", "2.9.1+cpu"), ("jax", "0.10.1")])
def test_a_framework_older_than_the_project_allows_is_refused(module, old, monkeypatch):
    frameworks = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    oldest = dict(each.split(">=") for each in frameworks["frameworks"])[module]
    engine = import_module(f"xpmetrics._engines.{module}")
    monkeypatch.setattr(import_module(module), "__version__", old)
    with pytest.raises(
        ImportError, match=re.escape(f"needs {module} {oldest} or later, but {old}")
    ):
        reload(engine)

import subprocess
import sys


def test_importing_and_scoring_lists_loads_no_framework():
    program = "import sys, xpmetrics; xpmetrics.r2_score([1, 2], [1, 3]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "xpmetrics" in loaded
    assert not {"torch", "jax", "dask", "pandas", "scipy", "matplotlib", "tqdm"} & set(loaded)

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn import datasets, linear_model, metrics


def test_importing_and_scoring_lists_loads_no_framework():
    program = "import sys, xpmetrics; xpmetrics.r2_score([1, 2], [1, 3]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "xpmetrics" in loaded
    assert not {"torch", "jax", "dask", "pandas", "scipy"} & set(loaded)


def test_the_demo_agrees_with_scikit_learn_on_each_library(capsys):
    features, target = datasets.load_diabetes(return_X_y=True)
    model = linear_model.LinearRegression().fit(features[:-20, [2]], target[:-20])
    residual = 20 * metrics.mean_squared_error(target[-20:], model.predict(features[-20:, [2]]))
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "diabetes.py"))
    rows = {
        line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line
    }
    for library in ("NumPy", "PyTorch", "JAX"):
        assert rows[library][:2] == ["0.47", "0.44"]
        assert float(rows[library][4]) == np.round(residual)

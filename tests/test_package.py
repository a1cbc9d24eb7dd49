import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "xpmetrics"


def test_importing_and_scoring_lists_loads_no_framework():
    program = "import sys, xpmetrics; xpmetrics.r2_score([1, 2], [1, 3]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "xpmetrics" in loaded
    heavy = {
        "torch",
        "jax",
        "dask",
        "pandas",
        "narwhals",
        "scipy",
        "matplotlib",
        "tqdm",
    }
    assert not heavy & set(loaded)
    program = "import sys, xpmetrics; print('llvmlite' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def module_name(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


def import_graph():
    """Return the modules of the package that each one imports, at its top or later."""
    paths = {module_name(path): path for path in SOURCE.rglob("*.py")}
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                inner = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[name] |= {each if each in paths else node.module for each in inner}
    return {name: imported & set(paths) for name, imported in graph.items()}


def test_each_part_imports_only_from_those_above_it_in_the_manual():
    page = (ROOT / "docs" / "development.md").read_text("utf-8")
    table = page.partition("| In `src/xpmetrics/`")[2].partition("\n\n")[0]
    rows = [re.findall(r"`(\w+)(?:/|\.py)`", row.split("|")[1]) for row in table.splitlines()[2:]]
    levels = {part: i for i, row in enumerate(rows) for part in row}

    def level(module):
        return levels[module.split(".")[1]] if "." in module else len(rows)

    edges = [(module, other) for module, others in import_graph().items() for other in others]
    assert [(module, other) for module, other in edges if level(other) > level(module)] == []


def test_no_modules_import_each_other():
    graph = import_graph()
    assert set(TopologicalSorter(graph).static_order()) == set(graph)

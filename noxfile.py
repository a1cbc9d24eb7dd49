"""Development tasks, each in its own environment: `python dev.py` lists them."""

import doctest
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"
# uv stores each package once for all the environments, and PyTorch alone is gigabytes.
nox.options.default_venv_backend = "uv"


PROJECT = nox.project.load_toml("pyproject.toml")
PYTEST = ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
# For models this small, threads only wait for one another.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
RUN_EXAMPLE = """
import doctest, sys
assert not doctest.testfile("example.txt", module_relative=False).failed
assert "xpmetrics._compiler.cpu.machine_code" in sys.modules, "No kernel was compiled."
"""


def install(session: nox.Session, group: str, *pins: str) -> None:
    session.env["PYTHONDONTWRITEBYTECODE"] = ""  # uv installs none, and each import would compile
    session.install("--quiet", "--editable", ".", "--group", group, *pins)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after `--` go to pytest."""
    install(session, "test")
    session.run(*PYTEST, *session.posargs)


@nox.session(python="3.15")
def newest(session: nox.Session) -> None:
    """Run the tests on Python 3.15. `.python-version` names 3.14, the newest with TensorFlow."""
    tests(session)


@nox.session
def oldest(session: nox.Session) -> None:
    """Run the tests on the oldest versions that pyproject.toml allows."""
    groups = [
        PROJECT["project"]["dependencies"],
        *PROJECT["project"]["optional-dependencies"].values(),
        PROJECT["dependency-groups"]["frameworks"],
    ]
    pins = [each.replace(">=", "==", 1) for group in groups for each in group]
    install(session, "test", *pins, "pyparsing<3.3")  # a later one warns about old Matplotlib
    session.run(*PYTEST, *session.posargs)


@nox.session
def triton(session: nox.Session) -> None:
    """Interpret the CUDA kernels on the CPU, and compile them for cards that need not be there."""
    install(session, "test")
    # The first comes with the oldest PyTorch that the README promises. Each has a folder of its
    # own, so that any build of PyTorch keeps the Triton that it came with.
    for name, requirement, interpreted in (
        ("oldest", "triton==3.6.0", ["tests/engines/test_gradient_kernels.py"]),
        ("newest", "triton", ["tests", "tests/engines/triton/test_interpreted.py"]),
    ):
        folder = session.cache_dir.absolute() / f"triton-{name}"
        if not folder.exists():
            session.install("--no-deps", "--target", str(folder), requirement)
        on_cpu = {"PYTHONPATH": str(folder), "XPMETRICS_KERNELS": "triton"}
        pytest = ["python", "-m", *PYTEST, *session.posargs]
        # Beside "tests", pytest would drop a path that lies in one of `norecursedirs`.
        for path in interpreted:
            session.run(
                *(*pytest, path, "-p", "tests.engines.triton.interpreter"),
                *("-m", "interpreted and not long", "--hypothesis-profile=interpreted"),
                "--ignore=tests/inference",  # thousands of resamples take minutes
                env=on_cpu | {"TRITON_INTERPRET": "1"},
            )
        session.run(*pytest, "tests/engines/triton/test_compiled.py", env=on_cpu)


@nox.session
def others(session: nox.Session) -> None:
    """Test MLX, TensorFlow, Keras on TensorFlow, and the recipes for XGBoost and LightGBM."""
    install(session, "others")
    on_others = {"XPMETRICS_TEST_OTHERS": "1"}
    laws = ["tests", "-k", "mlx or tensorflow", "-m", ""]
    session.run(*PYTEST, *laws, *session.posargs, env=on_others)
    session.run(*PYTEST, "tests/engines/others", *session.posargs, env=on_others)
    session.run(
        "pytest",
        "tests/integrations/test_keras.py",
        env=ONE_THREAD | {"KERAS_BACKEND": "tensorflow"},
    )


@nox.session
def integrations(session: nox.Session) -> None:
    """Train a small model with each framework's adapter."""
    install(session, "integrations")
    session.run(*PYTEST, "tests/integrations", *session.posargs, env=ONE_THREAD)
    keras = "tests/integrations/test_keras.py"
    session.run(*PYTEST, keras, env=ONE_THREAD | {"KERAS_BACKEND": "torch"})


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into docs/_build, with warnings as errors."""
    install(session, "docs")
    session.run(
        "sphinx-build", "--fail-on-warning", "--fresh-env", "--quiet", "docs", "docs/_build"
    )


@nox.session
def package(session: nox.Session) -> None:
    """Install the wheel, the sdist and the last commit, and run the README's first example."""
    session.install("build", "pip")
    blocks = Path("README.md").read_text("utf-8").split("```")
    assert doctest.DocTestParser().get_examples(blocks[1])
    repository = f"git+{Path.cwd().as_uri()}"
    with TemporaryDirectory() as name:
        folder = Path(name)
        session.run("python", "-m", "build", "--outdir", folder / "dist", silent=True)
        (folder / "example.txt").write_text(blocks[1], "utf-8")
        with session.chdir(folder):
            for i, source in enumerate([*sorted(folder.glob("dist/*")), repository]):
                session.run("python", "-m", "venv", "--without-pip", f"empty{i}")
                python = folder / f"empty{i}" / Path(session.bin).name / "python"
                pip = ["python", "-m", "pip", "--python", python]
                session.run(*pip, "install", "--quiet", source)
                listed = session.run(*pip, "list", "--format=freeze", silent=True, stderr=None)
                names = {line.partition("==")[0].replace("_", "-") for line in listed.split()}
                if names != {"array-api-compat", "llvmlite", "narwhals", "numpy", "xpmetrics"}:
                    session.error(f"{source} installs {sorted(names)}")
                session.run(python, "-I", "-c", RUN_EXAMPLE, external=True)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything, and mypy and import-linter on the source."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def demo(session: nox.Session) -> None:
    """Score a fit to the diabetes data with NumPy, PyTorch and JAX."""
    install(session, "demo")
    session.run("python", "examples/diabetes.py")


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Time the metrics beside their peers. Name a table after `--` to get only that one."""
    install(session, "benchmarks")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def benchmark_tensorflow(session: nox.Session) -> None:
    """Time the Keras adapter on TensorFlow, which needs an older NumPy than the other peers."""
    install(session, "others")
    session.run("python", "-c", "from benchmarks.adapters import adapters; adapters()")


@nox.session
def cuda(session: nox.Session) -> None:
    """Run the tests and timings that need a CUDA card. Arguments after `--` go to pytest."""
    install(session, "cuda")
    session.run("python", "-m", "benchmarks.card", *session.posargs)

"""Development tasks, each in its own environment: `nox -s tests lint demo benchmarks`."""

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"


def install(session: nox.Session, group: str) -> None:
    requirements = nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), group)
    session.install("--editable", ".", *requirements)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after `--` go to pytest."""
    install(session, "test")
    session.run(
        "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal", *session.posargs
    )


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything and mypy on the source."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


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

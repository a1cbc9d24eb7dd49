"""Write the text of a Triton kernel, and load it."""

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from importlib import import_module
from itertools import count
from typing import Any, Protocol

from xpmetrics._typing import Array

WARPS = 8
THREADS = 32 * WARPS
THREAD = f"tl.arange(0, {THREADS})"
PROGRAM, PROGRAMS = "tl.program_id(0).to(tl.int64)", "tl.num_programs(0).to(tl.int64)"
# Fused multiply-adds would change what the compensated sums lose.
OPTIONS = {"num_warps": WARPS, "num_stages": 1, "enable_fp_fusion": False}

_MODULE = """import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit(do_not_specialize={numbers})
def {name}({parameters}):
{body}
"""


class Card(Protocol):
    """The device that a kernel runs on."""

    @property
    def processors(self) -> int: ...

    def new_state(self, shape: tuple[int, ...]) -> tuple[Array, int]:
        """Return memory for so many floats, and its address."""

    def launch(self, text: str, programs: int, *arguments: int) -> bool:
        """Start a kernel on the current stream. Return False if that is not possible."""


class Source:
    """The body of a kernel. Every value gets a name of its own.

    All parameters are 64-bit integers: lengths, addresses, and the bits of floats. Triton would
    otherwise pass a float as float32, and compile again for some lengths and alignments.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._parameters: list[str] = []
        self._constants: dict[str, str] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = count()

    def parameter(self, stem: str) -> str:
        self._parameters.append(name := f"{stem}_{next(self._numbers)}")
        return name

    def parameters(self, stem: str, number: int) -> list[str]:
        return [self.parameter(stem) for _ in range(number)]

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def let(self, expression: str, stem: str = "v") -> str:
        name = f"{stem}_{next(self._numbers)}"
        self.line(f"{name} = {expression}")
        return name

    def constant(self, expression: str) -> str:
        """Write it once, at the top. Triton takes its time over each line."""
        return self._constants.setdefault(expression, f"constant_{len(self._constants)}")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def loop(self, start: str, stop: str, step: str | int) -> Iterator[str]:
        index = f"index_{next(self._numbers)}"
        with self.block(f"for {index} in range({start}, {stop}, {step})"):
            yield index

    def barrier(self) -> None:
        """Let the threads of a program see what the others have stored."""
        self.line("tl.debug_barrier()")

    def text(self) -> str:
        # Triton's interpreter ignores the annotations.
        widened = [f"    {name} = {name}.to(tl.int64)" for name in self._parameters]
        constants = [f"    {name} = {expression}" for expression, name in self._constants.items()]
        return _MODULE.format(
            name=self._name,
            numbers=self._parameters,
            parameters=", ".join([f"{name}: tl.int64" for name in self._parameters]),
            body="\n".join([*widened, *constants, *self._lines]),
        )


@cache
def load(text: str) -> Any:
    """Return the `triton.jit` function of a text. Triton compiles it at its first launch."""
    path = f"<xpmetrics kernel {sha256(text.encode()).hexdigest()[:16]}>"
    # Triton reads a function's source back through `inspect`.
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(text, path, "exec"), namespace)
    return namespace[next(reversed(namespace))]


class Compiled:
    """A kernel that has run on the current device.

    Triton's own way to its launcher takes longer than a small kernel does.
    """

    def __init__(self, kernel: Any) -> None:
        driver = import_module("triton.runtime").driver.active
        self.kernel, self.current_device = kernel, driver.get_current_device
        self.device = self.current_device()
        self._current_stream, self._run = driver.get_current_stream, kernel.run
        # The last three are for the hooks of Triton's profiler.
        self._handles = kernel.function, kernel.packed_metadata, None, None, None

    def start(self, programs: int, arguments: tuple[int, ...]) -> None:
        self._run(programs, 1, 1, self._current_stream(self.device), *self._handles, *arguments)

"""A driver for Triton that compiles for a card as a real one would, and records the launches."""

import re
import subprocess
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import NamedTuple

from triton import knobs
from triton.backends.compiler import GPUTarget


class Launched(NamedTuple):
    name: str
    grid: tuple
    stream: int
    signature: dict
    arguments: tuple


class AbsentCard:
    stream = 7
    shared_memory = 48 * 1024  # what every card gives a program

    def __init__(self, capability):
        self.capability, self.launches = capability, []
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": self.shared_memory},
            load_binary=self._load_binary,
            unload_module=lambda module: None,
        )

    def get_current_device(self):
        return self.capability  # Triton keeps its kernels apart by device

    def get_current_stream(self, device):
        return self.stream

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def _load_binary(self, name, cubin, shared, device):
        with NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            report = subprocess.check_output(command, text=True)
        registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups())
        # A program's threads share 65,536 registers.
        return object(), object(), registers, stack // 4, 2**16 // registers

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, function, packed, described, on_enter, on_exit, *arguments):
            self.launches.append(
                Launched(metadata.name, (x, y, z), stream, source.signature, arguments)
            )

        return launch

"""Optimise a module of LLVM IR for this processor, and make its function callable."""

from collections.abc import Sequence
from ctypes import CFUNCTYPE
from typing import Any

from llvmlite import binding, ir

binding.initialize_native_target()
binding.initialize_native_asmprinter()


class Compiled:
    """The function "entry" of a module. Its code lives as long as this object."""

    def __init__(self, module: Any, parameters: Sequence[type]) -> None:
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), 3, jit=True
        )
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # A context of its own lets several threads compile at once.
        parsed = binding.parse_assembly(str(module), binding.create_context())
        parsed.verify()
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
        passes.getModulePassManager().run(parsed, passes)
        self._engine = binding.create_mcjit_compiler(parsed, machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("entry")
        # ctypes releases the interpreter for the call, and holds its arguments until the end.
        self.call = CFUNCTYPE(None, *parameters)(self.address)


def new_function(module: Any, name: str, parameters: Sequence[Any]) -> tuple[Any, Any]:
    """Return a function that gives no result, and a builder in its body."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), name)
    # The first block is kept for the variables.
    builder = ir.IRBuilder(function.append_basic_block())
    body = function.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    return function, builder

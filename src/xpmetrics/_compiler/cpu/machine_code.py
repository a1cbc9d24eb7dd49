"""Optimise a module of LLVM IR for this processor, and make its function callable."""

from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int64, c_void_p
from typing import Any

from llvmlite import binding, ir

binding.initialize_native_target()
binding.initialize_native_asmprinter()

# Kernels call one another by address, so none is freed: not even if two threads compiled the same.
_ENGINES: list[Any] = []


class Compiled:
    """The function "entry" of a module, of integers and addresses."""

    def __init__(self, module: Any, parameters: int, unrolls: bool = True) -> None:
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), 2, jit=True
        )
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # A context of its own lets several threads compile at once.
        parsed = binding.parse_assembly(str(module), binding.create_context())
        parsed.verify()
        tuning = binding.create_pipeline_tuning_options(2)
        tuning.loop_unrolling = unrolls  # which takes long, and pays only in loops over samples
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(parsed, passes)
        _ENGINES.append(engine := binding.create_mcjit_compiler(parsed, machine))
        engine.finalize_object()
        self.address: int = engine.get_function_address("entry")
        # Getting the interpreter back from another thread can take longer than a short call.
        signature = [c_int64, *[c_void_p] * parameters]
        self.call = PYFUNCTYPE(*signature)(self.address)
        self.call_releasing = CFUNCTYPE(*signature)(self.address)


def new_function(module: Any, name: str, signature: Any) -> tuple[Any, Any]:
    """Return a function, and a builder in its body."""
    function = ir.Function(module, signature, name)
    function.attributes.add("nounwind")
    # The first block is kept for the variables.
    builder = ir.IRBuilder(function.append_basic_block())
    body = function.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    return function, builder

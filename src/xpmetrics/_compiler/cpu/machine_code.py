"""Optimise a module of LLVM IR for this processor, and make its function callable."""

from collections.abc import Callable
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_char_p, c_int64, c_void_p, cast, py_object, pythonapi
from typing import Any

from llvmlite import binding, ir

from xpmetrics._compiler.cpu.building import ADDRESS, INTEGER, call_address, typed

binding.initialize_native_target()
binding.initialize_native_asmprinter()
binding.initialize_native_asmparser()

# Kernels call one another by address, so none is ever freed, even if two threads compiled it twice.
_COMPILED: list[Compiled] = []
_METH_FASTCALL = 0x80
_NAME = c_char_p(b"kernel")
_new_builtin = PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", pythonapi)
)


class Compiled:
    """The machine code of a module's function "entry", which takes integers and addresses."""

    def __init__(self, module: Any, unrolls: bool = True) -> None:
        entry = module.get_global("entry")
        _add_python_entry(entry)
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), 1, jit=True
        )
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # A context of its own lets several threads compile at once.
        parsed = binding.parse_assembly(str(module), binding.create_context())
        parsed.verify()
        # Level 2 takes longer to compile, and its kernels are no faster.
        tuning = binding.create_pipeline_tuning_options(1)
        tuning.loop_vectorization = tuning.loop_interleaving = True
        tuning.loop_unrolling = unrolls  # slow to compile, and useful only in loops over samples
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(parsed, passes)
        self._engine = engine = binding.create_mcjit_compiler(parsed, machine)
        _COMPILED.append(self)
        engine.finalize_object()
        self.address: int = engine.get_function_address("entry")
        self.call_without_gil = CFUNCTYPE(c_int64, *[c_void_p] * len(entry.args))(self.address)
        # A `PyMethodDef`.
        self._method = (c_void_p * 4)(
            cast(_NAME, c_void_p), engine.get_function_address("from_python"), _METH_FASTCALL
        )

    def bind_first(self, first: int) -> Callable[..., int]:
        """Bind the first argument, and return a built-in function of the others, all integers.

        Calling it takes a tenth of the time that ctypes does. It holds the GIL, because taking that
        back from another thread can last longer than a short kernel.
        """
        function: Callable[..., int] = _new_builtin(self._method, first, None)
        return function


def _add_python_entry(entry: Any) -> None:
    entry.attributes.add("noinline")
    signature = ir.FunctionType(ADDRESS, [ADDRESS, ADDRESS, INTEGER])
    function, builder = new_function(entry.module, "from_python", signature)
    leave_unoptimised(function)
    first, others, _ = function.args

    def call_python(name: str, result: Any, operand: Any) -> Any:
        address = INTEGER(cast(getattr(pythonapi, name), c_void_p).value)
        return call_address(builder, address, ir.FunctionType(result, [operand.type]), operand)

    others = typed(builder, others, ADDRESS)
    objects = [builder.load(builder.gep(others, [INTEGER(i)])) for i in range(len(entry.args) - 1)]
    arguments = [
        call_python("PyLong_AsVoidPtr", parameter.type, each)
        for parameter, each in zip(entry.args, [first, *objects], strict=True)
    ]
    builder.ret(call_python("PyLong_FromLongLong", ADDRESS, builder.call(entry, arguments)))


def leave_unoptimised(function: Any) -> None:
    """Save the time of optimising code that runs once for each call."""
    function.attributes.add("noinline")
    function.attributes.add("optnone")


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

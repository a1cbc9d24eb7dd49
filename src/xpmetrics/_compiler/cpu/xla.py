"""Wrap a kernel in a handler for XLA's foreign function interface, so that jitted code can call it.

The records of that interface are those of `xla/ffi/api/c_api.h`, which comes with jaxlib. They are
read here as rows of 64-bit words, and each constant is the index of a word in one of them.
"""

from ctypes import addressof, create_string_buffer
from typing import Any

from llvmlite import ir

from xpmetrics._compiler.cpu.building import (
    ADDRESS,
    INTEGER,
    INTEGER32,
    ZERO,
    call_address,
    is_set,
    typed,
    variable,
)
from xpmetrics._compiler.cpu.kernels import Launch, signature_for
from xpmetrics._compiler.cpu.machine_code import Compiled, new_function
from xpmetrics._compiler.cpu.pieces import read_numbers

# The major and minor version of the interface that these indices were taken from.
_VERSION = (0, 3)
_FRAME_EXTENSION, _FRAME_API, _FRAME_ARGUMENTS, _FRAME_RESULTS = 1, 2, 9, 14
_EXTENSION_TYPE, _EXTENSION_METADATA = 1, 3
_METADATA_VERSION, _METADATA_TRAITS, _METADATA_STATE = 3, 4, 5
_BUFFER_DATA = 3
_API_CREATE_ERROR = 6
_ASKS_FOR_METADATA, _RESOURCE_EXHAUSTED = 1, 8
_NO_MEMORY = create_string_buffer(b"A kernel of xpmetrics could not get its working memory.")


def handler_for(launch: Launch, samples: int, is_update: bool) -> Compiled:
    """Compile a handler whose first arguments are the kernel's tables. It runs on one thread.

    An update takes a state as its last argument and returns the next. Otherwise the one result is
    the vector of scores.
    """
    module = ir.Module()
    function, builder = new_function(module, "entry", ir.FunctionType(INTEGER, [INTEGER]))
    (frame,) = function.args
    _answer_request_for_metadata(builder, frame)

    def buffer(listed_at: int, i: int) -> Any:
        data = _read(builder, frame, listed_at, i, _BUFFER_DATA)
        return builder.inttoptr(data, ADDRESS)

    count, nothing = len(launch.form.inputs), ADDRESS(None)
    tables, result = [buffer(_FRAME_ARGUMENTS, i) for i in range(count)], buffer(_FRAME_RESULTS, 0)
    states_and_scores = (
        [buffer(_FRAME_ARGUMENTS, count), result, nothing]
        if is_update
        else [nothing, nothing, result]
    )
    kernel, settings = map(INTEGER, launch.addresses)
    operands = [builder.inttoptr(settings, ADDRESS), INTEGER(samples), *states_and_scores, *tables]
    status = call_address(builder, kernel, signature_for(count), *operands)
    with builder.if_then(builder.icmp_signed("<", status, ZERO)):
        builder.ret(_memory_error(builder, frame))
    builder.ret(ZERO)
    return Compiled(module, unrolls=False)


def _answer_request_for_metadata(builder: Any, frame: Any) -> None:
    """XLA calls a handler once as it is registered, only to ask for its version and traits."""
    extension = _read(builder, frame, _FRAME_EXTENSION)
    with builder.if_then(is_set(builder, extension)):
        kind = builder.trunc(_read(builder, extension, _EXTENSION_TYPE), INTEGER32)
        with builder.if_then(builder.icmp_signed("==", kind, INTEGER32(_ASKS_FOR_METADATA))):
            metadata = _read(builder, extension, _EXTENSION_METADATA)
            major, minor = _VERSION
            builder.store(INTEGER(major | minor << 32), _word(builder, metadata, _METADATA_VERSION))
            for unused in (_METADATA_TRAITS, _METADATA_STATE):
                builder.store(ZERO, _word(builder, metadata, unused))
            builder.ret(ZERO)


def _memory_error(builder: Any, frame: Any) -> Any:
    words = [32, 0, addressof(_NO_MEMORY), _RESOURCE_EXHAUSTED]  # its size in bytes comes first
    request = variable(builder, ir.ArrayType(INTEGER, len(words)))
    builder.store(request.type.pointee(words), request)
    create = _read(builder, frame, _FRAME_API, _API_CREATE_ERROR)
    return call_address(builder, create, ir.FunctionType(INTEGER, [request.type]), request)


def _word(builder: Any, record: Any, index: int) -> Any:
    return builder.gep(typed(builder, record, INTEGER), [INTEGER(index)])


def _read(builder: Any, record: Any, *path: int) -> Any:
    """Read a word of a record, then a word of the record that it points to, and so on."""
    for index in path:
        (record,) = read_numbers(builder, record, index, 1)
    return record

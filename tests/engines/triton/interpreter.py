"""A pytest plugin that mends Triton's interpreter where it falls short of a card."""

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from xpmetrics._compiler.graph import TRIGONOMETRIC


def _from_numpy(function):
    def call(*operands):
        found = function(*[x.handle.data for x in operands])
        like = max(operands, key=lambda x: (len(x.shape), x.handle.data.size))
        kind = tl.block_type(tl.float64, list(found.shape)) if like.shape else tl.float64
        return tl.tensor(TensorHandle(found, tl.float64), kind)

    return call


def pytest_configure():
    # It has none of CUDA's maths library.
    for name in (*TRIGONOMETRIC, "log1p", "expm1", "pow", "rint", "trunc", "copysign"):
        assert hasattr(libdevice, name)
        setattr(libdevice, name, _from_numpy(getattr(np, name)))

    # It gives a comparison the type of its operands, which shows when a scalar is broadcast.
    binary_op = InterpreterBuilder.binary_op

    def typed_binary_op(*arguments):
        found = binary_op(*arguments)
        return TensorHandle(found.data, tl.int1) if found.data.dtype == bool else found

    InterpreterBuilder.binary_op = typed_binary_op

    # Version 3.6 turns a loop's bounds into integers in a way that NumPy 2.4 refuses.
    patch_tensor = interpreter._patch_lang_tensor

    def patch_with_index(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    interpreter._patch_lang_tensor = patch_with_index

    # It computes with NumPy, which warns about NaN.
    interpreter.GridExecutor.__call__ = np.errstate(all="ignore")(interpreter.GridExecutor.__call__)

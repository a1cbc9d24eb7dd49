"""Each way to run a metric, behind one call that takes and returns NumPy."""

import os
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from unittest import mock

import array_api_strict
import dask.array
import jax
import numpy as np
import pytest
import torch

from tests.support.backend import Backend
from xpmetrics._calls.one_shot import PREPARED_CALLS
from xpmetrics._compiler.cpu import pieces, walks
from xpmetrics._engines.host import blocks, compiled
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.jax.engine import JAX
from xpmetrics._engines.torch.cpu import TENSOR_HOST

PER_SAMPLE = ("sample_weight", "mask", "baseline")


class NumPy(Backend):
    is_host = True


@contextmanager
def afresh():
    """Let no work that was prepared before serve within, nor the other way round."""
    forget_plans()
    try:
        yield
    finally:
        forget_plans()


def forget_plans():
    PREPARED_CALLS.clear()
    for engine in (HOST, TENSOR_HOST):
        engine.prepare.cache_clear()
        engine.reader_for.cache_clear()


@contextmanager
def without_kernels():
    with mock.patch.dict(os.environ, XPMETRICS_KERNELS="0"), afresh():
        yield


@contextmanager
def as_on_a_card():
    """Take CPU tensors through PyTorch's own operations."""
    with (
        mock.patch("xpmetrics._engines.torch.engine.host_views", return_value=None),
        mock.patch.object(TENSOR_HOST, "is_eager", bool),
    ):
        yield


@contextmanager
def in_tiny_pieces():
    """Take even small inputs through several blocks, pieces and threads."""
    steps = dict.fromkeys(["_MAX_STEP", "_GROUPED_STEP", "_RUNS"], 3)
    with (
        mock.patch.multiple(walks, SAMPLES_PER_CELL=1, **steps),
        mock.patch.multiple(pieces, _WORK_PER_THREAD=16, _WORK_PER_OPENMP_THREAD=16),
        mock.patch.multiple(compiled, _FEWEST_IN_A_SLICE=2, _FEWEST_IN_A_CELL=2),
        mock.patch.dict(os.environ, OMP_NUM_THREADS="3"),
        afresh(),
    ):
        yield


class NumPyPlain(NumPy):
    def active(self):
        return without_kernels()


class NumPyBlocks(NumPyPlain):
    """Takes even small inputs through tiles and merges."""

    def call(self, function, *arrays, **keywords):
        if arrays[0].size > 10_000:
            pytest.skip("large inputs are in blocks on plain NumPy")
        with mock.patch.multiple(blocks, _BLOCK=5, _TILE_WIDTH=2):
            return function(*arrays, **keywords)


class NumPyPieces(NumPy):
    def active(self):
        return in_tiny_pieces()


class Torch(Backend):
    def asarray(self, array):
        return torch.from_numpy(array.copy())

    def to_numpy(self, result):
        return result.detach().cpu().numpy()


class TorchMeta(Torch):
    """Runs on `meta`, where a host read fails, then takes the same engine's values from the CPU."""

    can_read = False

    def active(self):
        self._tried = set()
        return nullcontext()

    def call(self, function, *arrays, **keywords):
        def to_meta(value):
            return value.to("meta") if isinstance(value, torch.Tensor) else value

        # `meta` is slow and sees no values, so a test tries each kind of call there once.
        unread, unread_keywords = (
            list(map(to_meta, arrays)),
            {k: to_meta(v) for k, v in keywords.items()},
        )
        kind = (getattr(function, "__qualname__", function), repr([unread, unread_keywords]))
        is_new = kind not in self._tried
        self._tried.add(kind)
        unread = function(*unread, **unread_keywords) if is_new else None
        with as_on_a_card():
            results = function(*arrays, **keywords)
        for a, b in zip(jax.tree.leaves(unread), jax.tree.leaves(results), strict=is_new):
            assert (a.device.type, a.shape, a.dtype) == ("meta", b.shape, b.dtype)
        return results


class TorchCuda(Torch):
    is_eager_on_cpu = False

    def active(self):
        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
        return nullcontext()

    def asarray(self, array):
        return super().asarray(array).cuda()

    def call(self, function, *arrays, **keywords):
        torch.cuda.set_sync_debug_mode(0 if keywords.get("nan_policy") == "raise" else "error")
        try:
            return function(*arrays, **keywords)
        finally:
            torch.cuda.set_sync_debug_mode(0)


class TorchTriton(Torch):
    """Runs the CUDA kernels on CPU tensors in Triton's interpreter: `python dev.py triton`."""

    is_eager_on_cpu = False
    has_own_session = True


class CuPy(Backend):
    is_eager_on_cpu = False

    def active(self):
        self.cupy = pytest.importorskip("cupy", reason="no CuPy")
        return nullcontext()

    def asarray(self, array):
        return self.cupy.asarray(array)

    def to_numpy(self, result):
        return result.get()


class _WithoutKernels(type(JAX)):
    def _suits_kernel(self, *arguments):
        return False

    def delegate(self, arguments, definitions=()):
        return self, arguments


# An engine of its own has its own entries in the caches of `jit`.
_XLA_ALONE = _WithoutKernels(JAX.xp, "jax", caches_plans=True)


def in_xla_alone():
    """Let XLA take every call, as it does on an accelerator."""
    return mock.patch("xpmetrics._engines.jax.engine.JAX", _XLA_ALONE)


class Jax(Backend):
    def __init__(self, name, has_float64, is_secondary=False):
        super().__init__(name, is_secondary)
        self.has_float64 = has_float64

    @property
    def is_eager_on_cpu(self):
        return jax.default_backend() == "cpu"

    @contextmanager
    def active(self):
        with jax.enable_x64(self.has_float64), in_xla_alone():
            yield

    def asarray(self, array):
        return jax.numpy.asarray(self.narrowed(array))


class JaxOnHost(Jax):
    """Lets the host engine take the calls that it would."""

    def active(self):
        return nullcontext()


class JaxJitted(Jax):
    """On the CPU, the jitted function calls a kernel wherever one applies."""

    can_read = is_eager_on_cpu = False

    def active(self):
        return jax.enable_x64(self.has_float64)

    def call(self, function, *arrays, **keywords):
        traced = {k: v for k, v in keywords.items() if isinstance(v, jax.Array)}
        static = [(k, v) for k, v in keywords.items() if k not in traced]
        if any(isinstance(value, list) for _, value in static):
            return jax.jit(partial(function, **dict(static)))(*arrays, **traced)
        return _jitted(function, *static)(*arrays, **traced)


@cache
def _jitted(function, *static):
    return jax.jit(partial(function, **dict(static)))


class Strict(Backend):
    def __init__(self, name, device, is_secondary=False):
        super().__init__(name, is_secondary)
        self.device = array_api_strict.Device(device)
        self.has_float64 = device != "no_float64"

    @contextmanager
    def active(self):
        # It computes with NumPy, which warns about NaN.
        with array_api_strict.ArrayAPIStrictFlags(api_version="2024.12"), np.errstate(all="ignore"):
            yield

    def asarray(self, array):
        if array.dtype == np.float16:
            pytest.skip("the standard has no float16")
        return array_api_strict.asarray(self.narrowed(array), device=self.device)

    def to_numpy(self, result):
        assert result.device == self.device
        return np.from_dlpack(result.to_device(array_api_strict.Device("CPU_DEVICE")))


class Dask(Backend):
    def active(self):
        return dask.config.set(scheduler="synchronous")

    def asarray(self, array):
        return dask.array.from_array(array, chunks=[max(n // 2 + 1, 3) for n in array.shape])

    def to_numpy(self, result):
        return np.asarray(result.compute())

    def __call__(self, function, y_true, y_pred, **keywords):
        (results,) = dask.compute(self.raw(function, y_true, y_pred, **keywords))
        return jax.tree.map(np.asarray, results)


BACKENDS = [
    NumPy("numpy"),
    NumPyPlain("numpy-plain"),
    NumPyBlocks("numpy-blocks"),
    NumPyPieces("numpy-pieces", is_secondary=True),
    Torch("torch-cpu"),
    TorchMeta("torch-meta"),
    TorchCuda("torch-cuda"),
    CuPy("cupy"),
    Jax("jax32", has_float64=False),
    Jax("jax64", has_float64=True, is_secondary=True),
    JaxOnHost("jax-host", has_float64=False, is_secondary=True),
    JaxJitted("jax32-jit", has_float64=False, is_secondary=True),
    Strict("strict", "device1"),
    Strict("strict32", "no_float64", is_secondary=True),
    Dask("dask"),
]
if os.environ.get("XPMETRICS_KERNELS") == "triton":
    BACKENDS = [TorchTriton("torch-triton")]
if os.environ.get("XPMETRICS_TEST_OTHERS"):
    from tests.support.other_backends import OTHER_BACKENDS as BACKENDS
STREAMING_BACKENDS = [b for b in BACKENDS if b.name not in ("dask", "jax-host")]


def backends_named(*names):
    """Return those back ends or, in a session for others, all of these."""
    return [each for each in BACKENDS if each.name in names or each.has_own_session]


def fixture_over(backends):
    @pytest.fixture(params=backends, ids=lambda backend: backend.name)
    def each(request):
        with request.param.active():
            yield request.param

    return each

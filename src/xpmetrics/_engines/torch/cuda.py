"""Hand CUDA tensors to Triton kernels, where they lie."""

import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from xpmetrics._compiler.cuda import backward, kernels, source
from xpmetrics._compiler.cuda.scores import ScoreKernel
from xpmetrics._compiler.cuda.tiles import Geometry, Table
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.base import Fields
from xpmetrics._engines.host.floats import can_upcast_to_float64
from xpmetrics._engines.kernels.engine import Delivery, Placed, kernel_switch
from xpmetrics._engines.kernels.forms import can_compile, form_of, is_native
from xpmetrics._engines.kernels.outlines import Outlines, aligned, sample_axes
from xpmetrics._engines.kernels.scorers import scorer_for
from xpmetrics._engines.torch.constants import constant_on, is_capturing
from xpmetrics._engines.torch.tensors import (
    NUMPY_DTYPES,
    GradientWriter,
    TensorKernels,
    is_plain,
    outline_of,
)
from xpmetrics._inputs.layout import Layout
from xpmetrics._typing import Array, Arrays, DType, Shape

# Triton takes seconds to compile the sort of so many members, and minutes for fifty.
_MOST_MEMBERS = 16
# Stands in for a card's count when Triton's interpreter runs the kernels.
_INTERPRETED_PROCESSORS = 3


def card_of(tensor: Array) -> CudaKernels | None:
    """Return the engine for a tensor's device, if Triton can serve there."""
    switch = kernel_switch()
    if switch == "0" or not (tensor.is_cuda or (switch == "triton" and tensor.is_cpu)):
        return None
    card = _card(tensor.device)
    return card if card.is_usable else None


class CudaKernels(TensorKernels):
    is_asynchronous = writes_half_precision = True

    def __init__(self, device: torch.device) -> None:
        self.kernel_device = device
        self.is_usable = find_spec("triton") is not None
        self.processors = _INTERPRETED_PROCESSORS
        if device.type == "cuda":
            self.processors = torch.cuda.get_device_properties(device).multi_processor_count
        self._index = -1 if device.index is None else device.index
        self._compiled: dict[str, source.Compiled] = {}
        self._launches = lru_cache(maxsize=1024)(self._launch)
        self._deliveries = lru_cache(maxsize=1024)(self._new_delivery)

    def launch(self, text: str, programs: int, *arguments: int) -> bool:
        if not self.is_usable:
            return False
        try:
            compiled = self._compiled.get(text)
            if compiled and compiled.current_device() == compiled.device:
                compiled.start(programs, arguments)
                return True
            with torch.cuda.device(self._index):
                if compiled:
                    compiled.start(programs, arguments)
                # Triton's interpreter returns no kernel.
                elif kernel := source.load(text)[(programs,)](*arguments, **source.OPTIONS):
                    self._compiled[text] = source.Compiled(kernel)
        except Exception as error:  # as without a C compiler, or on a card that is too old
            self.is_usable = False
            warnings.warn(
                f"Triton cannot run on {self.kernel_device}, so metrics there take PyTorch's own "
                f"operations, which are slower. {type(error).__name__}: {error}",
                RuntimeWarning,
                stacklevel=1,
            )
        return self.is_usable

    def is_capturing(self) -> bool:
        return is_capturing(self.kernel_device)

    def outlines(self, arguments: Arrays) -> Outlines | None:
        if not all([is_plain(t) and t.device == self.kernel_device for t in arguments.values()]):
            return None
        return {name: outline_of(tensor) for name, tensor in arguments.items()}

    def launch_for(
        self, plan: Plan, outlines: Outlines, delivery: Delivery | None
    ) -> kernels.Launch | None:
        dtypes = {key: outline.dtype for key, outline in outlines.items()}
        if plan.layout.groups or not (
            plan.is_compiled and all(map(is_native, dtypes, dtypes.values()))
        ):
            return None
        if plan.layout.members > _MOST_MEMBERS:
            return None
        if not can_compile(plan, form := form_of(plan, dtypes, can_upcast_to_float64(dtypes))):
            return None
        geometry = self.geometry(aligned(plan.layout, outlines), plan.layout.axes)
        return self._launches(form, geometry, delivery.kernel if delivery else None)

    def _launch(self, form: Any, geometry: Geometry, scorer: ScoreKernel | None) -> kernels.Launch:
        return kernels.Launch(self, form, geometry, scorer)

    def delivery(self, plan: Plan, is_float32_or_less: bool) -> Delivery | None:
        scorer = None if plan.layout.groups else scorer_for(plan)
        return self._deliveries(scorer, is_float32_or_less) if scorer else None

    def _new_delivery(self, scorer: Any, is_float32: bool) -> Delivery:
        dtype = np.dtype(np.float32 if is_float32 else np.float64)
        kernel = ScoreKernel(self, scorer.program, scorer.outputs, dtype)
        return self._delivery(scorer, kernel, is_float32)

    def geometry(self, outlines: Outlines, axes: tuple[int, ...]) -> Geometry:
        y_true = outlines["y_true"]
        rank = len(y_true.shape)
        steps = [
            [
                0 if n == 1 else step // dtype.itemsize
                for n, step in zip(shape, strides, strict=True)
            ]
            for shape, strides, dtype in outlines.values()
        ]
        samples = _joined(sample_axes(y_true, axes), y_true.shape, steps)
        outputs = _joined([i for i in range(rank) if i not in axes], y_true.shape, steps)
        members = [each[-1] if len(each) > rank else 0 for each in steps]
        strides = tuple(zip(*[along for _, along in samples + outputs], members, strict=True))
        at = list(outlines).index("y_true")
        of_samples, of_outputs = samples[-1][1][at], outputs[-1][1][at]
        return Geometry(
            tuple([size for size, _ in samples[1:]]),
            tuple([size for size, _ in outputs]),
            strides,
            of_outputs == 1 or 0 < of_outputs < of_samples,
        )

    def gradient_writer(
        self,
        programs: Any,
        form: Any,
        gradients: Sequence[tuple[DType, int]],
        geometry: Any,
        outputs: int,
        score_dtype: DType,
    ) -> GradientWriter:
        kinds = [*[(given.dtype, given.members) for given in form.inputs], *gradients]
        tables = tuple([Table(*kind) for kind in kinds])
        launch = backward.GradientLaunch(
            self, programs, score_dtype, tables, len(form.inputs), geometry
        )

        def write(samples: int, state: int, seeds: Sequence[Array], *tables: int) -> bool:
            flat = [seed.resolve_neg().reshape(-1) for seed in seeds]
            return all(map(self.address, flat)) and launch.run(samples, state, given(flat), *tables)

        return write

    def scalar(self, number: float) -> Array:
        return constant_on(self.kernel_device, np.array(number))

    def placed(self, constant: Array) -> Placed | None:
        if type(constant) is np.ndarray and constant.dtype in NUMPY_DTYPES.values():
            constant = constant_on(self.kernel_device, constant)
        outlines = self.outlines({"constant": constant})
        return Placed(constant, constant.data_ptr(), outlines["constant"]) if outlines else None

    def new_state(self, shape: Shape) -> tuple[Array, int]:
        state = torch.empty(shape, dtype=torch.float64, device=self.kernel_device)
        return state, state.data_ptr()

    def packed(self, fields: Fields, layout: Layout) -> tuple[Array, int] | None:
        if not self.outlines({"field": fields[0]}) or fields[0].dtype != torch.float64:
            return None
        state = torch.stack(fields, dim=-1).contiguous()
        return state, state.data_ptr()

    def merged_states(self, launch: Any, a: Array, b: Array) -> tuple[Array, int] | None:
        pair = torch.stack([a, b.view_as(a)])
        return (pair[0], pair.data_ptr()) if launch.merge_pair(pair.data_ptr()) else None

    def unpacked(self, state: Array, layout: Layout) -> Fields:
        return fields_of(state.clone(), layout.outputs)


_card = cache(CudaKernels)


def fields_of(state: Array, outputs: Shape) -> Fields:
    return list(state.reshape(*outputs, -1).unbind(-1))


def given(vectors: Sequence[Array]) -> list[int]:
    """Return the address and the stride of each."""
    return [number for vector in vectors for number in (vector.data_ptr(), vector.stride(0))]


def _joined(
    axes: Sequence[int], shape: Shape, steps: list[list[int]]
) -> list[tuple[int, list[int]]]:
    """Return the size of each run of axes that can be read as one, and each array's stride."""
    runs: list[tuple[int, list[int]]] = []
    for axis in [axis for axis in axes if shape[axis] > 1]:
        size, along = shape[axis], [each[axis] for each in steps]
        if runs and runs[-1][1] == [step * size for step in along]:
            size *= runs.pop()[0]
        runs.append((size, along))
    return runs or [(1, [0] * len(steps))]

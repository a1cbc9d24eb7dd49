"""Give the scores of a prepared call their gradients, from one more kernel."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch

from xpmetrics._compiler.cpu.backward import GradientLaunch, Operand
from xpmetrics._compiler.cpu.pieces import floats
from xpmetrics._compiler.cpu.scores import ScoreKernel
from xpmetrics._compiler.gradients import trace_backward
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.host.calls import Fallback, PreparedCall
from xpmetrics._engines.host.compiled import KernelReader
from xpmetrics._engines.host.engine import HostEngine
from xpmetrics._engines.host.memory import address_of
from xpmetrics._engines.host.states import Delivery, scoring_of
from xpmetrics._engines.host.tables import sample_axes, table_strides
from xpmetrics._inputs.names import MASK, TRAINING
from xpmetrics._statistics.summary import leaves
from xpmetrics._typing import Array, Arrays, Shape

_traced = lru_cache(maxsize=1024)(trace_backward)


def has_gradient_kernel(plan: Plan, wanted: Sequence[str]) -> bool:
    """An extreme's gradient is shared among ties, which one pass cannot count."""
    return not (
        plan.layout.groups
        or any([statistic.is_extreme for statistic in plan.statistics])
        or {MASK, TRAINING} & set(wanted)
    )


class DifferentiableCall(PreparedCall):
    def __init__(
        self,
        engine: HostEngine,
        reader: KernelReader,
        delivery: Delivery,
        arrays: Arrays,
        strides: tuple[int, ...],
        wanted: Sequence[str],
        fallback: Fallback,
    ) -> None:
        super().__init__(engine, reader, delivery, arrays, strides)
        self._engine, self._form, self._fallback = engine, reader.form, fallback
        self._names, self._strides = list(arrays), strides
        self._wanted = tuple(map(self._names.index, wanted))
        layout = self.plan.layout
        axes = sample_axes(engine.align(layout, arrays)["y_true"], layout.axes)
        outputs = [i for i in range(len(layout.shape)) if i not in axes]
        # Gradients lie in memory as y_true does.
        self._order = (*outputs, *axes) if strides[1] > strides[0] else (*axes, *outputs)
        self._axes = axes
        self._backward_for = lru_cache(maxsize=256)(self._backward)
        self._kernels_for = lru_cache(maxsize=16)(self._kernels)

    def run(self, samples: int, arguments: Arrays, state: int | None = None) -> list[Any] | None:
        if not torch.is_grad_enabled():
            return super().run(samples, arguments)
        summaries = np.zeros(self.launch.state_shape)
        scores = super().run(samples, arguments, address_of(summaries))
        if scores is None:
            return None
        scorer = self.delivery.scorer
        fields = leaves(scores) if scorer.has_fields else scores
        try:
            return scorer.arranged(_attach((self, samples, summaries, fields), *arguments.values()))
        except RuntimeError:  # a tensor from inference mode cannot be saved
            return None

    def gradients(
        self, samples: int, summaries: Array, tensors: Sequence[Array], seeds: Sequence[Any]
    ) -> list[Any] | None:
        """Return None where PyTorch has to see the arithmetic."""
        if torch.is_grad_enabled() or not self._engine.is_eager():
            return None
        given: list[float] = []
        try:
            for seed in seeds:
                if seed is not None:
                    given += seed.flatten().tolist() if seed.ndim else (seed.item(),)
            tables = [*map(self.address, tensors)]
        except RuntimeError:  # batched gradients
            return None
        seeded = tuple([seed is not None for seed in seeds])
        if not given or 0 in tables:
            return None
        found = self._backward_for(seeded, samples, *map(self._engine.signature, tensors))
        if found is None:
            return None
        of_outputs, of_samples, blanks = found
        factors, numbers = np.empty(of_outputs.size), floats(given)
        where = address_of(factors)
        of_outputs.code.call(
            of_outputs.settings.address, address_of(summaries), numbers.address, where
        )
        written = [
            torch.empty_strided(s, steps, dtype=t, device="cpu") for s, steps, t, _ in blanks
        ]
        of_samples.run(samples, where, *tables, *map(self.address, written))
        gradients: list[Any] = [None] * len(tensors)
        for i, gradient, (shape, _, _, aligned) in zip(self._wanted, written, blanks, strict=True):
            if shape != tensors[i].shape:
                gradient = gradient.sum_to_size(aligned).reshape(tensors[i].shape)
            gradients[i] = gradient
        return gradients

    def plain_gradients(self, tensors: Sequence[Array], seeds: Sequence[Any]) -> list[Any]:
        gradients: list[Any] = [None] * len(tensors)
        is_recorded = torch.is_grad_enabled()
        with torch.enable_grad():
            # One argument may stem from another, and each must get only its own part.
            own = [tensor.view_as(tensor) for tensor in tensors]
            fields = leaves(self._fallback(dict(zip(self._names, own, strict=True))))
        used = [i for i, seed in enumerate(seeds) if seed is not None and fields[i].requires_grad]
        if used:
            found = torch.autograd.grad(
                [fields[i] for i in used],
                [own[i] for i in self._wanted],
                [seeds[i] for i in used],
                create_graph=is_recorded,
                allow_unused=True,
            )
            for i, gradient in zip(self._wanted, found, strict=True):
                gradients[i] = gradient
        return gradients

    def _backward(self, seeded: tuple[bool, ...], samples: int, *signatures: Any) -> Any:
        """Return both kernels and how to allocate each gradient, or None for other strides."""
        layout = self.plan.layout
        rows = samples // self.samples_per_row if self.serves_other_lengths else layout.shape[0]
        shape, reshapes = (rows, *layout.shape[1:]), dict(layout.reshapes)
        stand_ins = {}
        for given, (found, steps, *_) in zip(self._form.inputs, signatures, strict=True):
            steps = [step * given.dtype.itemsize for step in steps]
            array = np.lib.stride_tricks.as_strided(np.empty(1, given.dtype), found, steps)
            aligned = reshapes.get(given.key, found)
            is_by_row = self.serves_other_lengths and aligned[0] > 1
            stand_ins[given.key] = array.reshape((rows, *aligned[1:]) if is_by_row else aligned)
        # Hooks on saved tensors may hand back copies.
        if table_strides(stand_ins, layout.axes) != self._strides:
            return None
        blanks, operands = [], []
        for i in self._wanted:
            given = self._form.inputs[i]
            aligned, full = (
                stand_ins[given.key].shape,
                shape + (given.members,) * bool(given.members),
            )
            # What is still to be summed keeps all its digits.
            is_wide = given.dtype == np.float64 or prod(aligned) < prod(full)
            dtype = np.dtype(np.float64 if is_wide else np.float32)
            steps = _dense_strides(full, (*self._order, *range(len(shape), len(full))))
            outputs = [axis for axis in range(len(shape)) if axis not in self._axes]
            inner = [steps[self._axes[-1]], steps[outputs[-1]] if outputs else 0, 1]
            strides: Any = tuple([step * dtype.itemsize for step in inner])
            operands.append(Operand(dtype, given.members, strides))
            blanks.append((full, steps, torch.float64 if is_wide else torch.float32, aligned))
        return *self._kernels_for(seeded, tuple(operands)), blanks

    def _kernels(
        self, seeded: tuple[bool, ...], gradients: tuple[Operand, ...]
    ) -> tuple[ScoreKernel, GradientLaunch]:
        factors, samples = _traced(self._form, scoring_of(self.plan), seeded, self._wanted)
        _, outputs, fields = self.launch.state_shape
        per_output = self.delivery.scorer.per_output
        given = tuple([each for each, used in zip(per_output, seeded, strict=True) if used])
        strides: Any = [self._strides[i : i + 3] for i in range(0, len(self._strides), 3)]
        inputs = [Operand(e.dtype, e.members, strides[i]) for i, e in enumerate(self._form.inputs)]
        return (
            ScoreKernel(factors, (True,) * len(factors.results), given, (0, outputs, fields)),
            GradientLaunch(samples, inputs, gradients, outputs, self._engine.team),
        )


def _dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """Return the strides, in elements, of an array whose axes lie in this order in memory."""
    return tuple([prod([shape[j] for j in order[order.index(i) + 1 :]]) for i in range(len(shape))])


class CompiledScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, finished: tuple[Any, ...], *tensors: Array) -> tuple[Array, ...]:
        ctx.finished = finished[:3]
        ctx.save_for_backward(*tensors)
        # A score that is not used may be NaN, which a gradient of 0 would let through.
        ctx.set_materialize_grads(False)
        return tuple(finished[3])

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        (call, samples, summaries), tensors = ctx.finished, ctx.saved_tensors
        found = call.gradients(samples, summaries, tensors, seeds)
        return None, *(found or call.plain_gradients(tensors, seeds))


# `Function.apply` first looks for transforms, which have been ruled out.
_attach: Any = super(torch.autograd.Function, CompiledScores).apply

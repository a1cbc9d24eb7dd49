"""Give the scores of a prepared call their gradients, from one more kernel."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch

from xpmetrics._compiler.gradients import trace_backward
from xpmetrics._definitions.plan import Plan
from xpmetrics._engines.kernels.calls import PreparedCall
from xpmetrics._engines.kernels.engine import Delivery, Launch, state_shape
from xpmetrics._engines.kernels.outlines import Outline, Outlines, sample_axes
from xpmetrics._engines.kernels.scorers import scoring_of
from xpmetrics._engines.torch.tensors import NUMPY_DTYPES, GradientWriter, TensorKernels
from xpmetrics._inputs.names import MASK, TRAINING
from xpmetrics._statistics.summary import leaves
from xpmetrics._typing import Array, Arrays, DType, Shape


def has_gradient_kernel(plan: Plan, wanted: Sequence[str]) -> bool:
    """Tell whether a kernel can write the gradients of the `wanted` arguments.

    It cannot for a maximum, whose gradient is shared among ties that one pass cannot count.
    """
    return not (
        plan.layout.groups
        or any([statistic.is_extreme for statistic in plan.statistics])
        or any([definition.last_axis for definition in plan.definitions])
        or {MASK, TRAINING} & set(wanted)
    )


class _GradientSpec(NamedTuple):
    """How to allocate a gradient, which has a value for each sample."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype
    aligned: Shape  # of the input, which may broadcast


class DifferentiableCall(PreparedCall):
    """A prepared call with gradients. `fallback` computes the same scores in PyTorch operations."""

    engine: TensorKernels

    def __init__(
        self,
        engine: Any,
        plan: Plan,
        outlines: Outlines,
        launch: Launch,
        delivery: Delivery,
        wanted: Sequence[str],
        fallback: Callable[[Arrays], list[Any]],
    ) -> None:
        super().__init__(engine, plan, outlines, launch, delivery)
        self._fallback, self._names, self._state_shape = fallback, list(outlines), state_shape(plan)
        self._wanted = tuple(map(self._names.index, wanted))
        self._score_dtype = NUMPY_DTYPES[delivery.allocate().dtype]
        self._backward_for = lru_cache(maxsize=256)(self._backward)
        self._writer_for = lru_cache(maxsize=16)(self._writer)

    def run(self, samples: int, arguments: Arrays, state: int = 0) -> list[Any] | None:
        if not torch.is_grad_enabled():
            return super().run(samples, arguments)
        summaries = self.engine.new_state(self._state_shape)
        if (scores := super().run(samples, arguments, summaries[1])) is None:
            return None
        scorer = self.delivery.scorer
        fields = leaves(scores) if scorer.has_fields else scores
        try:
            attached = _attach((self, samples, summaries, fields), *arguments.values())
        except RuntimeError:  # a tensor from inference mode cannot be saved
            return None
        return list(scorer.arranged(attached, torch.stack) if scorer.has_fields else attached)

    def gradients(
        self, samples: int, state: int, tensors: Sequence[Array], seeds: Sequence[Any]
    ) -> list[Any] | None:
        """Compute the gradients with a kernel, or return None if PyTorch has to record them."""
        engine, used = self.engine, [seed for seed in seeds if seed is not None]
        if torch.is_grad_enabled() or not (used and engine.is_eager()):
            return None
        seeded = tuple([seed is not None for seed in seeds])
        # Hooks on saved tensors may hand back copies with other strides.
        if (found := self._backward_for(seeded, *map(engine.signature, tensors))) is None:
            return None
        write, specs, device = *found, engine.kernel_device
        written = [
            torch.empty_strided(s, steps, dtype=t, device=device) for s, steps, t, _ in specs
        ]
        try:
            tables = [*map(engine.address, (*tensors, *written))]
            if 0 in tables or not write(samples, state, used, *tables):
                return None
        except RuntimeError:  # batched gradients
            return None
        gradients: list[Any] = [None] * len(tensors)
        for i, gradient, spec in zip(self._wanted, written, specs, strict=True):
            if spec.shape != tensors[i].shape:
                gradient = gradient.sum_to_size(spec.aligned).reshape(tensors[i].shape)
            gradients[i] = gradient
        return gradients

    def plain_gradients(self, tensors: Sequence[Array], seeds: Sequence[Any]) -> list[Any]:
        gradients: list[Any] = [None] * len(tensors)
        is_recorded = torch.is_grad_enabled()
        with torch.enable_grad():
            # One argument may be computed from another. Views give each only its direct gradient.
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

    def _backward(
        self, seeded: tuple[bool, ...], *signatures: Any
    ) -> tuple[GradientWriter, list[_GradientSpec]] | None:
        layout, inputs = self.plan.layout, self.launch.form.inputs
        rank, reshapes, outlines = len(layout.shape), layout.aligned_shapes, {}
        for given, (shape, steps, *_) in zip(inputs, signatures, strict=True):
            outline = Outline.in_elements(shape, steps, given.dtype)
            if aligned := reshapes.get(given.key):
                # The plan may have been made for another length, so take the lengths from the
                # tensor.
                lengths = iter([n for n in shape if n != 1])
                outline = outline.reshaped(tuple([n if n == 1 else next(lengths) for n in aligned]))
            outlines[given.key] = outline
        # Gradients lie in memory as y_true does.
        order = sample_axes(outlines["y_true"], tuple(range(rank)))
        specs, kinds = [], []
        for i in self._wanted:
            members, aligned = inputs[i].members, outlines[inputs[i].key].shape
            full = outlines["y_true"].shape + (members,) * bool(members)
            dtype = signatures[i][2]
            if prod(aligned) < prod(full):  # it will be summed over the broadcast axes
                dtype = torch.float64
            elif dtype.itemsize < 4 and not self.engine.writes_half_precision:
                dtype = torch.float32
            steps = _dense_strides(full, (*order, *range(rank, len(full))))
            specs.append(_GradientSpec(full, steps, dtype, aligned))
            kinds.append((NUMPY_DTYPES[dtype], members))
            outlines[f"gradient {i}"] = Outline.in_elements(full, steps, NUMPY_DTYPES[dtype])
        if (geometry := self.engine.geometry(outlines, layout.axes)) is None:
            return None
        return self._writer_for(seeded, tuple(kinds), geometry), specs

    def _writer(
        self, seeded: tuple[bool, ...], gradients: tuple[tuple[DType, int], ...], geometry: Any
    ) -> GradientWriter:
        form, outputs = self.launch.form, self._state_shape[1]
        programs = trace_backward(form, scoring_of(self.plan), seeded, self._wanted)
        return self.engine.gradient_writer(
            programs, form, gradients, geometry, outputs, self._score_dtype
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
        (call, samples, (_, state)), tensors = ctx.finished, ctx.saved_tensors
        found = call.gradients(samples, state, tensors, seeds)
        return None, *(found or call.plain_gradients(tensors, seeds))


# This skips `Function.apply`'s slow search for transforms, which `is_eager` has ruled out.
_attach: Any = super(torch.autograd.Function, CompiledScores).apply

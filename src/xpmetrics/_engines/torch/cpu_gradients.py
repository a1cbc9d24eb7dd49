"""Run the two kernels of a gradient on CPU tensors."""

from collections.abc import Callable, Sequence

import numpy as np

from xpmetrics._compiler.cpu.backward import GradientLaunch, Operand
from xpmetrics._compiler.cpu.pieces import floats
from xpmetrics._compiler.cpu.scores import ScoreKernel
from xpmetrics._compiler.cpu.threads import Team
from xpmetrics._compiler.gradients import Backward
from xpmetrics._compiler.programs import Form
from xpmetrics._engines.host.memory import address_of
from xpmetrics._engines.torch.tensors import GradientWriter
from xpmetrics._typing import Array, DType


def gradient_writer(
    backward: Backward,
    form: Form,
    gradients: Sequence[tuple[DType, int]],
    strides: tuple[int, ...],
    outputs: int,
    team: Callable[[], Team],
) -> GradientWriter:
    kinds = [*[(given.dtype, given.members) for given in form.inputs], *gradients]
    steps = zip(strides[::3], strides[1::3], strides[2::3], strict=True)
    operands = [Operand(*kind, each) for kind, each in zip(kinds, steps, strict=True)]
    inputs, size = len(form.inputs), outputs * len(backward.factors.per_output)
    of_outputs = ScoreKernel(backward.factors, 0, outputs)
    of_samples = GradientLaunch(
        backward.samples, operands[:inputs], operands[inputs:], outputs, team
    )

    def write(samples: int, state: int, seeds: Sequence[Array], *tables: int) -> bool:
        given: list[float] = []
        for seed in seeds:
            given += seed.flatten().tolist() if seed.ndim else (seed.item(),)
        factors, numbers = np.empty(size), floats(given)
        place = address_of(factors)
        of_outputs.call(state, numbers.address, place)
        of_samples.run(samples, place, *tables)
        return True

    return write

"""Launch the kernels through Triton's compiler and runtime, up to the driver of an absent card."""

import re
from functools import partial

import pytest
import torch
import triton
from triton.runtime import driver

import xpmetrics as xm
from tests.engines.triton.cards import AbsentCard
from tests.support.backends import afresh
from tests.support.catalogue import noisy
from tests.support.families import FIXED_SIZE, ORDERS
from xpmetrics._calls.recipe import METRICS
from xpmetrics._compiler.graph import TRIGONOMETRIC

FIVE = ["r2_score", "explained_variance_score", "mean_squared_error", "root_mean_squared_error"]
FIVE += ["mean_absolute_error"]
CAPABILITIES = [80, 90, 120]
WITHOUT_GRADIENT_KERNEL = {"max_error", "interval_coverage", "quantile_coverage", "rank_histogram"}


def on_each_card(cases):
    """A kernel takes seconds to compile, so by default the oldest Triton takes only one card."""
    is_oldest = triton.__version__.startswith("3.6.")
    return [
        pytest.param(
            *(case, capability),
            marks=[pytest.mark.thorough] * (is_oldest and i % len(CAPABILITIES) != j),
            id=f"{case}-{capability}",
        )
        for i, case in enumerate(cases)
        for j, capability in enumerate(CAPABILITIES)
    ]


@pytest.fixture
def compile_for(card):
    """Runs some work, whose values mean nothing, and returns the kernels that it launched."""

    def run(capability, work):
        driver.set_active(absent := AbsentCard(capability))
        card._compiled.clear()
        with afresh():
            work()
        for launch in absent.launches:
            assert launch.stream == absent.stream
            assert set(launch.signature.values()) == {"i64"}
            assert len(launch.arguments) == len(launch.signature)
            assert all(type(n) is int and -(2**63) <= n < 2**63 for n in launch.arguments)
            assert all(type(n) is int and 0 < n < 2**31 for n in launch.grid)
        kernels = [compiled.kernel for compiled in card._compiled.values()]
        for kernel in kernels:
            check(kernel, capability)
        return kernels

    return run


def check(kernel, capability):
    assert f".target sm_{capability}" in kernel.asm["ptx"]
    assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"])
    # Neither a literal nor an argument has become a float32 on its way into the arithmetic.
    assert not re.search(
        r"arith\.(constant|addf|subf|mulf|divf)(?! dense<0\.0+e\+00>).*f32", kernel.asm["ttir"]
    )
    # Neighbouring threads read neighbouring elements.
    layouts = re.findall(r"tt\.load.*, #(\w+)>", kernel.asm["ttgir"])
    for name in set(layouts):
        assert (
            f"#{name} = #ttg.blocked<{{sizePerThread = [1], threadsPerWarp = [32]"
            in kernel.asm["ttgir"]
        )


def with_gradient(function, y_true, y_pred, **keywords):
    score = function(y_true, y_pred.detach().requires_grad_(), **keywords)
    (score[0] if isinstance(score, tuple) else score).sum().backward()


def test_every_metric_of_fixed_size_has_a_case():
    assert set(FIXED_SIZE) == set(METRICS) - {row.function.__name__ for row in ORDERS.rows}


@pytest.mark.parametrize(("name", "capability"), on_each_card(FIXED_SIZE))
def test_each_metric_compiles_and_fits_the_registers(compile_for, name, capability):
    function, prepare = FIXED_SIZE[name]
    y_true, y_pred = map(torch.tensor, prepare(*noisy(50)))

    def work():
        function(y_true, y_pred)
        if name not in WITHOUT_GRADIENT_KERNEL:
            with_gradient(function, y_true, y_pred)

    kernels = compile_for(capability, work)
    assert "xpmetrics_summarize" in [kernel.name for kernel in kernels]
    # A division's slow path takes a few words of stack.
    assert max(kernel.n_spills for kernel in kernels) <= 8


LAYOUTS = [
    ((30_000,), 0, torch.float64),
    ((300, 7), 0, torch.bfloat16),
    ((2, 70_000), 0, torch.float16),
    ((3000, 9), 1, torch.float32),
    ((4, 3, 5, 6), (0, 2, 3), torch.float32),
]


@pytest.mark.parametrize(("layout", "capability"), on_each_card(LAYOUTS))
def test_weights_masks_dtypes_and_outputs(compile_for, layout, capability):
    shape, axis, dtype = layout
    y_true, y_pred = (torch.tensor(a).to(dtype) for a in noisy(shape))
    keywords = {"axis": axis, "mask": y_true > 0, "sample_weight": y_true.abs()}
    kernels = compile_for(
        capability, partial(with_gradient, xm.r2_score, y_true, y_pred, **keywords)
    )
    assert [kernel.name for kernel in kernels] == ["xpmetrics_summarize", "xpmetrics_gradients"]


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_a_stream(compile_for, capability):
    def work():
        accumulator = xm.Accumulator(FIVE)
        for length in (1, 16, 33, 100_000):
            accumulator.update(*[torch.ones(length + 1)[1:]] * 2)
        accumulator.compute()

    kernels = compile_for(capability, work)
    assert [kernel.name for kernel in kernels] == ["xpmetrics_summarize", "xpmetrics_scores"]


def test_two_programs_of_r2_fit_one_processor(compile_for):
    (kernel,) = compile_for(90, lambda: xm.r2_score(torch.ones(9), torch.ones(9)))
    assert kernel.n_regs <= 128
    # One read: eight samples of both arrays at a time, and the first target as the anchor.
    assert len(re.findall(r"tt\.load.*ptr<f32>", kernel.asm["ttir"])) == 17


def test_every_function_of_a_users_term_is_in_the_maths_library(compile_for):
    def term(xp, y, p, e):
        names = [*TRIGONOMETRIC, "log1p", "expm1", "round", "trunc", "floor", "ceil", "copysign"]
        binary = ("atan2", "hypot", "copysign")
        return sum(getattr(xp, name)(*[e, y][: 1 + (name in binary)]) for name in names) + y**p

    @xm.metric(direction=None)
    def assorted():
        return xm.mean_of(term)

    assert len(compile_for(90, lambda: xm.fuse(assorted)(torch.ones(9), torch.ones(9)))) == 1

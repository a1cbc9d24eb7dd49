"""Score whole arrays: check a call and hand it to its engine."""

from functools import partial
from typing import Any

from xpmetrics._calls.explanations import explain_nan, has_nan_on_cpu, may_be_invalid
from xpmetrics._definitions.averaging import WEIGHTED, averaging_of, take_weights
from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.faults import check_nan_policy
from xpmetrics._definitions.plan import check_weights_have_effect, inputs_of, make_plan
from xpmetrics._engines import engine_for, is_compiling
from xpmetrics._engines.host.engine import HOST
from xpmetrics._engines.host.floats import as_scored
from xpmetrics._engines.kernels.calls import PreparedCall
from xpmetrics._engines.kernels.engine import KernelEngine
from xpmetrics._engines.kernels.signatures import SignatureTable, with_numbers_as_arrays
from xpmetrics._inputs.layout import Demands, check_axis
from xpmetrics._inputs.names import GROUPS, MASK, MULTIOUTPUT, WEIGHT
from xpmetrics._typing import Array, ArrayLike, Arrays, Axis, Multioutput, NanPolicy

# All of a call but its arrays.
type Settings = tuple[tuple[Definition, ...], tuple[Multioutput, ...], Axis, NanPolicy, Demands]


def collect(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None,
    mask: ArrayLike | None,
    groups: ArrayLike | None = None,
) -> dict[str, ArrayLike]:
    arguments = {"y_true": y_true, "y_pred": y_pred}
    if sample_weight is not None:
        arguments[WEIGHT] = sample_weight
    if mask is not None:
        arguments[MASK] = mask
    if groups is not None:
        arguments[GROUPS] = groups
    return arguments


def score_together(
    definitions: tuple[Definition, ...],
    multioutputs: tuple[Multioutput, ...],
    arguments: dict[str, ArrayLike],
    axis: Axis,
    nan_policy: NanPolicy,
    demands: Demands,
) -> list[Any]:
    """Compute several metrics from one set of statistics."""
    if type(axis) is not str or axis != "auto":
        axis = check_axis(axis)
    settings = (definitions, multioutputs, axis, nan_policy, demands)
    return _check_and_score(settings, arguments) if is_compiling() else score(settings, arguments)


def score(settings: Settings, arguments: dict[str, ArrayLike]) -> list[Any]:
    """Score a call on the compiled route if possible.

    The caller has checked `axis`, and that `torch.compile` is not tracing.
    """
    arrays = with_numbers_as_arrays(arguments) if len(arguments) > 2 else arguments
    call, samples = PREPARED_CALLS.find(settings, arrays)
    return (call and call.run(samples, arrays)) or _check_and_score(settings, arguments)


def _prepare(engine: KernelEngine, settings: Settings, arguments: Arrays) -> PreparedCall | None:
    """Check a call, and compile it if one kernel can score the arrays in place."""
    definitions, multioutputs, axis, nan_policy, demands = settings
    check_nan_policy(nan_policy)
    averagings = tuple(map(averaging_of, multioutputs, definitions))
    if WEIGHTED in averagings or (nan_policy == "raise" and engine.is_asynchronous):
        return None
    if (outlines := engine.outlines(arguments)) is None:
        return None
    inputs = inputs_of(outlines)
    plan = make_plan(inputs, definitions, averagings, axis, nan_policy, demands)
    check_weights_have_effect(plan, inputs)
    plan, is_float32_or_less = as_scored(plan, inputs)
    delivery = engine.delivery(plan, is_float32_or_less) if plan.is_compiled else None
    if delivery is None or (launch := engine.launch_for(plan, outlines, delivery)) is None:
        return None
    call = (engine, plan, outlines, launch, delivery)
    if not (wanted := engine.needing_gradients(arguments)):
        return PreparedCall(*call)
    from xpmetrics._engines.torch.gradients import DifferentiableCall, has_gradient_kernel

    if not has_gradient_kernel(plan, wanted):
        return None
    return DifferentiableCall(*call, wanted, partial(_check_and_score, settings))


PREPARED_CALLS = SignatureTable(_prepare)


def _check_and_score(settings: Settings, arguments: dict[str, ArrayLike]) -> list[Any]:
    definitions, multioutputs, axis, nan_policy, demands = settings
    check_nan_policy(nan_policy)
    averagings: tuple[str, ...] = ()
    for i, definition in enumerate(definitions):
        averagings += (averaging_of(multioutputs[i], definition),)
        if averagings[i] == WEIGHTED:
            arguments = {**arguments, _weights_key(i, definitions): multioutputs[i]}

    owner = engine_for(arguments)
    engine, delegated = owner.delegate(arguments, definitions)
    arrays = engine.read(delegated, axis)
    run = engine.prepare(inputs_of(arrays), definitions, averagings, axis, nan_policy, demands)
    output_weights: list[Array | None] = [None] * len(definitions)
    if WEIGHTED in averagings:
        for i, averaging in enumerate(averagings):
            if averaging == WEIGHTED:
                must_check = nan_policy == "raise" or not owner.owns(multioutputs[i])
                output_weights[i] = take_weights(arrays, _weights_key(i, definitions), must_check)
    scores = run(arrays, output_weights)
    # The host engine raises for invalid values. With other engines they give NaN, so warn of them.
    is_at_risk = WEIGHTED in averagings or may_be_invalid(arrays, definitions)
    if is_at_risk and owner is not HOST and has_nan_on_cpu(owner, scores):
        plan = make_plan(inputs_of(arrays), definitions, averagings, axis, nan_policy, demands)
        # The delegate's views may be in a form that only it can read.
        own = {key: arguments[key] for key in arrays if owner.owns(arguments.get(key))}
        explain_nan(plan, arrays | own, output_weights)
    return scores


def _weights_key(i: int, definitions: tuple[Definition, ...]) -> str:
    return MULTIOUTPUT if len(definitions) == 1 else f"{MULTIOUTPUT} of metric {i}"

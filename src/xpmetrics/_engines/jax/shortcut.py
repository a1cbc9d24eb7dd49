"""A JAX primitive that stands for a function, but may be compiled to a faster one for the CPU.

Derivatives, `vmap`, several devices and `jax.export` all get the function itself. Whether any of
them applies is only known once the whole program is lowered, which is why this is a primitive.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from xpmetrics._typing import Array

type Flat = Callable[..., list[Array]]


class _Work(NamedTuple):
    """The primitive's one parameter. Its functions take and return flat lists of arrays."""

    plain: Flat
    build_fast: Callable[[], Flat | None]
    result_types: tuple[Any, ...]


def with_shortcut(
    plain: Callable[..., Any], build_fast: Callable[[], Callable[..., Any] | None], *arguments: Any
) -> Any:
    """Return `plain(*arguments)`. `build_fast` returns its equivalent for the CPU, or None.

    Neither function may close over a traced value. The fast one may always use float64.
    """
    arrays, structure = jax.tree.flatten(arguments)
    traced, example = jax.make_jaxpr(plain, return_shape=True)(*arguments)

    def build_flat() -> Flat | None:
        fast = build_fast()
        return fast and (
            lambda *arrays: jax.tree.leaves(fast(*jax.tree.unflatten(structure, arrays)))
        )

    work = _Work(jaxpr_as_fun(traced), build_flat, tuple(traced.out_avals))
    return jax.tree.unflatten(jax.tree.structure(example), _SHORTCUT.bind(*arrays, work=work))


def _differentiated(
    arrays: Sequence[Array], tangents: Sequence[Array], work: _Work
) -> tuple[list[Array], list[Array]]:
    # A tangent of zeros for a constant could meet an infinite slope, and give NaN.
    varied = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}

    def of_varied(given: dict[int, Array]) -> list[Array]:
        return work.plain(*[given.get(i, array) for i, array in enumerate(arrays)])

    results, slopes = jax.jvp(of_varied, [{i: arrays[i] for i in varied}], [varied])
    return results, slopes


def _mapped(
    axis: Any, arrays: Sequence[Array], places: Sequence[int | None], work: _Work
) -> tuple[list[Array], list[int | None]]:
    if all([place is None for place in places]):
        results = _SHORTCUT.bind(*arrays, work=work)
        return results, [None] * len(results)
    results = jax.vmap(work.plain, tuple(places))(*arrays)
    return results, [0] * len(results)


def _lowered(context: Any, *operands: Any, work: _Work) -> Any:
    program = context.module_context
    stays_on_one_cpu = (
        tuple(program.platforms) == ("cpu",)
        and getattr(program.axis_context, "num_devices", None) == 1
        and not program.lowering_parameters.for_export
    )
    if stays_on_one_cpu and (fast := work.build_fast()):
        with jax.enable_x64(True):
            return mlir.lower_fun(fast)(context, *operands)
    return mlir.lower_fun(work.plain)(context, *operands)


_SHORTCUT = Primitive("xpmetrics")
_SHORTCUT.multiple_results = True
_SHORTCUT.def_impl(lambda *arrays, work: work.plain(*arrays))
_SHORTCUT.def_abstract_eval(lambda *types, work: work.result_types)
ad.primitive_jvps[_SHORTCUT] = _differentiated
batching.fancy_primitive_batchers[_SHORTCUT] = _mapped
mlir.register_lowering(_SHORTCUT, _lowered)

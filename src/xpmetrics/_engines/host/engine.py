"""The engine for host memory: it uses a kernel if it can, and otherwise NumPy in blocks."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from xpmetrics._compiler.cpu.threads import Team, default_team
from xpmetrics._definitions.faults import Fault, first_fault, is_suspect
from xpmetrics._definitions.plan import (
    Inputs,
    Plan,
    convert_scores,
    finish,
    inputs_of,
)
from xpmetrics._engines.base import BufferOps, Engine, Fields, OutputWeights, Runner
from xpmetrics._engines.host.blocks import BlockReader
from xpmetrics._engines.host.floats import as_scored, exact_floats, is_float32_or_less
from xpmetrics._engines.host.groups import GroupReader
from xpmetrics._engines.host.memory import address_of, has_kernels
from xpmetrics._engines.host.scalars import SCALARS
from xpmetrics._engines.host.tables import cut_block
from xpmetrics._engines.kernels.engine import Delivery, KernelEngine, Launch, Placed
from xpmetrics._engines.kernels.outlines import Outline, Outlines, aligned
from xpmetrics._inputs.containers import BFLOAT16_BITS
from xpmetrics._inputs.layout import Layout
from xpmetrics._statistics.pairs import Number, high
from xpmetrics._statistics.summary import (
    Statistic,
    Summary,
    merge,
    merge_batch,
    pack,
    unpack,
)
from xpmetrics._typing import Array, Arrays, DType, Score, Shape

if TYPE_CHECKING:  # it loads llvmlite
    from xpmetrics._engines.host.compiled import KernelReader

type Reader = KernelReader | BlockReader | GroupReader
type StateScorer = Callable[[Array, OutputWeights], list[Any]]

_LIMITS = np.finfo(np.float64)
_SEARCHED_AT_ONCE = 2**17


class HostEngine(Engine, KernelEngine):
    buffer_ops = BufferOps(
        np.ndarray, attrgetter("shape", "dtype", "__class__"), np.array, np.concatenate
    )
    # Invalid values in host data raise an error. In other libraries' arrays they give NaN.
    raises_for_invalid = True
    signature: Callable[[Array], tuple[Any, ...]] = attrgetter(
        "shape", "strides", "dtype", "__class__"
    )
    address: Callable[[Array], int] = staticmethod(address_of)

    def __init__(self, library: str) -> None:
        super().__init__(np, library, caches_plans=True)
        self.reader_for = lru_cache(maxsize=1024)(self._reader)

    def _reader(self, plan: Plan, inputs: Inputs) -> Reader:
        if plan.is_compiled and has_kernels():
            from xpmetrics._engines.host.compiled import KernelReader

            reader = KernelReader(plan, inputs, self.as_number, self.team)
            if reader.is_possible:
                return reader
        dtypes = {key: dtype for key, dtype, _ in inputs}
        return (GroupReader if plan.layout.groups else BlockReader)(plan, dtypes, self.load)

    def kernel_reader(self, plan: Plan, inputs: Inputs) -> KernelReader | None:
        reader = self.reader_for(plan, inputs)
        return None if isinstance(reader, BlockReader | GroupReader) else reader

    def views(self, arguments: Arrays) -> Arrays | None:
        """Return the arguments as NumPy arrays, if all are plain arrays of this library."""
        views = {}
        for name, array in arguments.items():
            if type(array) is not np.ndarray:
                return None
            if array.dtype.name == "bfloat16":
                array = array.view(BFLOAT16_BITS)
            elif array.dtype.kind not in "fiub":
                return None
            views[name] = array
        return views

    def outlines(self, arguments: Arrays) -> Outlines | None:
        views = self.views(arguments)
        return None if views is None else {name: Outline.of(view) for name, view in views.items()}

    def launch_for(
        self, plan: Plan, outlines: Outlines, delivery: Delivery | None
    ) -> Launch | None:
        reader = self.kernel_reader(plan, inputs_of(outlines))
        if reader is None or (strides := reader.strides_of(aligned(plan.layout, outlines))) is None:
            return None
        return reader.launch_for(strides, delivery.kernel if delivery else None)

    def delivery(self, plan: Plan, is_float32_or_less: bool) -> Delivery | None:
        if not has_kernels():
            return None
        from xpmetrics._engines.host.states import score_kernel
        from xpmetrics._engines.kernels.scorers import scorer_for

        if (scorer := scorer_for(plan)) is None:
            return None

        @np.errstate(over="ignore")
        def scores(results: Array) -> list[Any]:
            found = scorer.arranged(scorer.split(results), np.stack)
            return convert_scores(found, self.deliver, is_float32_or_less)

        are_floats = not (scorer.has_fields or any(scorer.shapes))
        kernel, allocate = score_kernel(scorer, False), partial(np.empty, sum(scorer.sizes))
        as_floats: Any = np.ndarray.tolist
        return Delivery(scorer, kernel, allocate, as_floats if are_floats else scores)

    def scalar(self, number: float) -> Array:
        return np.array(number)

    def placed(self, constant: Array) -> Placed | None:
        if type(constant) is not np.ndarray:
            constant = (self.views({"constant": constant}) or {}).get("constant")
        if constant is None:
            return None
        return Placed(constant, address_of(constant), Outline.of(constant))

    def new_state(self, shape: Shape) -> tuple[Array, int]:
        state = np.empty(shape)
        return state, address_of(state)

    def packed(self, fields: Fields, layout: Layout) -> tuple[Array, int] | None:
        from xpmetrics._engines.host.states import packed

        if self.views({"field": fields[0]}) is None:
            return None
        state = packed(self.stack(fields), layout)
        return state, address_of(state)

    def unpacked(self, state: Array, layout: Layout) -> Fields:
        from xpmetrics._engines.host.states import unpacked

        return self.unstack(unpacked(state, layout.summary_shape))

    def merged_states(self, launch: Any, a: Array, b: Array) -> tuple[Array, int]:
        launch.merge(address := address_of(state := a.copy()), address_of(b))
        return state, address

    def is_state(self, array: Array, shape: Shape) -> bool:
        is_like = type(array) is np.ndarray and array.dtype == np.float64 and array.shape == shape
        return is_like and array.flags.c_contiguous and array.flags.aligned

    def empty_like(self, array: Array) -> Array:
        return np.empty_like(array)

    def runner(self, plan: Plan, inputs: Inputs) -> Runner:
        plan, gives_float32 = as_scored(plan, inputs)
        if reader := self.kernel_reader(plan, inputs):
            return partial(self._run_kernel, reader, self._state_scorer(plan, gives_float32))
        return partial(self._run_uncompiled, plan, gives_float32, inputs)

    @np.errstate(all="ignore")
    def _run_kernel(
        self,
        reader: KernelReader,
        score: StateScorer,
        arrays: Arrays,
        output_weights: OutputWeights,
    ) -> list[Any]:
        arrays, state = self.align(reader.plan.layout, arrays), reader.empty_state()
        if reader.add(arrays, state):
            self._refuse_faults(reader.plan, arrays, self.raises_for_invalid)
        return score(state, output_weights)

    @np.errstate(all="ignore")
    def _run_uncompiled(
        self,
        plan: Plan,
        is_float32_or_less: bool,
        inputs: Inputs,
        arrays: Arrays,
        output_weights: OutputWeights,
    ) -> list[Any]:
        arrays = self.align(plan.layout, arrays)
        summary = self._checked_summary(plan, inputs, arrays, self.raises_for_invalid)
        return self._finished(plan, summary, output_weights, is_float32_or_less)

    @np.errstate(all="ignore")
    def add_batch(
        self, plan: Plan, statistics: tuple[Statistic, ...], fields: Fields, arrays: Arrays
    ) -> Fields:
        inputs, arrays = inputs_of(arrays), self.align(plan.layout, arrays)
        stacked, reader = self.stack(fields), self.kernel_reader(plan, inputs)
        if reader is None or plan.nan_policy == "raise" or len(plan.statistics) > len(statistics):
            batch = self._checked_summary(plan, inputs, arrays, False)
            merged = merge_batch(np, statistics, list(stacked), batch, self.merge)
            return self.unstack(np.array(merged))
        from xpmetrics._engines.host.states import packed, unpacked

        state = packed(stacked, plan.layout)
        reader.add(arrays, state)
        return self.unstack(unpacked(state, stacked.shape[1:]))

    @np.errstate(all="ignore")
    def fields_of(self, plan: Plan, arrays: Arrays) -> Fields:
        """Summarise all the samples of some outputs."""
        summary = self._checked_summary(
            plan, inputs_of(arrays), self.align(plan.layout, arrays), False
        )
        return pack(summary, np.zeros(high(summary.size).shape))

    @np.errstate(all="ignore")
    def summarize_kept(self, plan: Plan, arrays: Arrays) -> Summary:
        return self._summary(plan, inputs_of(arrays), arrays)

    def _summary(self, plan: Plan, inputs: Inputs, arrays: Arrays) -> Summary:
        reader = self.reader_for(plan, inputs)
        if isinstance(reader, BlockReader | GroupReader):
            return reader.summarize(arrays)
        from xpmetrics._engines.host.states import unpacked

        state = reader.empty_state()
        reader.add(arrays, state)
        return unpack(plan.statistics, list(unpacked(state, plan.layout.summary_shape)))

    def _checked_summary(
        self, plan: Plan, inputs: Inputs, arrays: Arrays, must_refuse: bool
    ) -> Summary:
        summary = self._summary(plan, inputs, arrays)
        if (must_refuse or plan.nan_policy == "raise") and is_suspect(SCALARS, plan, summary):
            self._refuse_faults(plan, arrays, must_refuse)
        return summary

    def _refuse_faults(self, plan: Plan, arrays: Arrays, must_refuse: bool) -> None:
        if (must_refuse or plan.nan_policy == "raise") and (fault := self.find_fault(plan, arrays)):
            raise fault.as_error()

    @np.errstate(all="ignore")
    def find_fault(self, plan: Plan, arrays: Arrays) -> Fault | None:
        """Search aligned arrays block by block, to avoid a float64 copy of the whole."""
        shape, groups = arrays["y_true"].shape, plan.layout.groups
        axis = int(np.argmax(shape))
        step = max(_SEARCHED_AT_ONCE * shape[axis] // prod(arrays["y_pred"].shape), 1)
        for start in range(0, shape[axis], step):
            block = self.load(cut_block(arrays, {axis: slice(start, start + step)}), np.float64)
            if fault := first_fault(np, plan.nan_policy, block, plan.statistics, groups):
                position = [i + start * (along == axis) for along, i in enumerate(fault.position)]
                return fault._replace(position=tuple(position))
        return None

    @np.errstate(all="ignore")
    def merge(self, statistics: tuple[Statistic, ...], a: Summary, b: Summary) -> Summary:
        return merge(np if a.size.high.ndim else SCALARS, statistics, a, b)

    def score_fields(
        self, plan: Plan, fields: Fields, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        summary = unpack(plan.statistics, list(self.stack(fields)))
        return self.scores(plan, summary, output_weights, is_float32_or_less)

    @np.errstate(all="ignore")
    def scores(
        self, plan: Plan, summary: Summary, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        if not (all([each.is_compiled for each in plan.definitions]) and has_kernels()):
            return self._finished(plan, summary, output_weights, is_float32_or_less)
        from xpmetrics._engines.host.states import packed

        # A summary may lack the last statistics, which only checked the data.
        plan = plan._replace(statistics=plan.statistics[: len(summary.states)])
        state = packed(pack(summary, np.zeros(high(summary.size).shape)), plan.layout)
        return self._state_scorer(plan, is_float32_or_less)(state, output_weights)

    def _state_scorer(self, plan: Plan, is_float32_or_less: bool) -> StateScorer:
        from xpmetrics._engines.host.states import scores_of, unpacked
        from xpmetrics._engines.kernels.scorers import scorer_for

        scorer = scorer_for(plan)

        def score(state: Array, weights: OutputWeights) -> list[Any]:
            if scorer:
                scores = scores_of(scorer, state, weights)
                return convert_scores(scores, self.deliver, is_float32_or_less)
            summary = unpack(plan.statistics, list(unpacked(state, plan.layout.summary_shape)))
            return self._finished(plan, summary, weights, is_float32_or_less)

        return score

    def _finished(
        self, plan: Plan, summary: Summary, output_weights: OutputWeights, is_float32_or_less: bool
    ) -> list[Any]:
        xp = np if high(summary.size).ndim else SCALARS
        scores = finish(xp, plan, summary, output_weights, _LIMITS)
        return convert_scores(scores, self.deliver, is_float32_or_less)

    def stack(self, fields: Fields) -> Array:
        """Return the fields of a caller's state as one NumPy array."""
        return np.array(fields, np.float64)

    def unstack(self, fields: Array) -> Fields:
        return [fields[i, ...] for i in range(len(fields))]

    def team(self) -> Team:
        return default_team()

    def keep(self, array: Array) -> Array:
        return np.asarray(array)

    def is_float32_or_less(self, array: Array) -> bool:
        return is_float32_or_less(array.dtype)

    def deliver(self, score: Array, is_float32_or_less: bool) -> Score:
        """Give a result its final type, which follows that of the inputs."""
        dtype = np.float32 if is_float32_or_less else np.float64
        return score.astype(dtype) if score.ndim else float(score)

    def as_number(self, array: Array, dtype: DType) -> Number:
        return exact_floats(array, dtype)

    def as_factor(self, array: Array, dtype: DType) -> Array:
        return array.astype(np.float64, copy=False)  # an invalid mask must not round to 0 or 1


HOST = HostEngine("numpy")

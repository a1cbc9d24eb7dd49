"""Hand host arrays to a kernel: as they lie if it can read that, or else a piece at a time."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from math import prod

import numpy as np

from xpmetrics._compiler.cpu.kernels import NO_MEMORY, Launch
from xpmetrics._compiler.cpu.scores import ScoreKernel
from xpmetrics._compiler.cpu.threads import Team
from xpmetrics._compiler.cpu.walks import Extent
from xpmetrics._compiler.programs import Form
from xpmetrics._definitions.plan import Inputs, Plan
from xpmetrics._engines.host.floats import can_upcast_to_float64
from xpmetrics._engines.host.joins import Join, join_for
from xpmetrics._engines.host.memory import address_of
from xpmetrics._engines.host.tables import (
    cut_block,
    is_shared,
    table_strides,
)
from xpmetrics._engines.kernels.engine import state_shape
from xpmetrics._engines.kernels.forms import can_compile, form_of, is_native
from xpmetrics._engines.kernels.outlines import sample_axes
from xpmetrics._inputs.names import GROUPS, LOW, MASK, MISSING, WEIGHT
from xpmetrics._statistics.pairs import Number, Pair, high
from xpmetrics._typing import Array, Arrays, DType, Shape

_FLOAT64 = np.dtype(np.float64)
# How many elements may be converted or copied at a time.
_COPIED_AT_ONCE = 2**18
# A slice with fewer values, in all or for each group and output, costs more than copying them.
_FEWEST_IN_A_SLICE, _FEWEST_IN_A_CELL = 2**12, 2**7


class KernelReader:
    """Merges aligned arrays of one set of shapes into a state of (groups, outputs, fields)."""

    def __init__(
        self,
        plan: Plan,
        inputs: Inputs,
        as_number: Callable[[Array, DType], Number],
        team: Callable[[], Team],
    ) -> None:
        self.plan = plan
        self._as_number, self._team = as_number, team
        layout, dtypes = plan.layout, {key: dtype for key, dtype, _ in inputs}
        shapes = {key: shape for key, _, shape in inputs} | layout.aligned_shapes
        self._is_upcast = can_upcast_to_float64(dtypes)
        self._shared = [key for key in dtypes if is_shared(key, shapes[key], layout.axes)]
        self._converted = [key for key in dtypes if not is_native(key, dtypes[key])]
        self.form = self._form({k: _FLOAT64 if k in self._converted else dtypes[k] for k in dtypes})
        self.is_possible = can_compile(plan, self.form)
        self._launches = lru_cache(maxsize=16)(self._launch)
        self._state_shape = state_shape(plan)
        self._by_strides: dict[tuple[Shape, ...], Launch | None] = {}
        self.samples = prod([layout.shape[i] for i in layout.axes])

    def empty_state(self) -> Array:
        """Return zeros. With groups there is one more, which takes the invalid codes."""
        return np.zeros(self._state_shape)

    def strides_of(self, arrays: Arrays) -> tuple[int, ...] | None:
        """Return three strides for each array, or None if a kernel cannot read them in place."""
        return None if self._converted else table_strides(arrays, self.plan.layout.axes)

    def launch_for(self, strides: tuple[int, ...], scorer: ScoreKernel | None = None) -> Launch:
        layout = self.plan.layout
        outputs = prod(layout.outputs)
        # The same launch then serves any batch whose length has as many bits.
        lengths = [2 ** layout.shape[0].bit_length(), *layout.shape[1:]]
        samples = prod([lengths[i] for i in layout.axes])
        return self._launches(self.form, samples, outputs, strides, scorer)

    def add(self, arrays: Arrays, state: Array) -> int:
        """Merge the samples into the state, and return how many of its sums suggest a fault."""
        layout = self.plan.layout
        key = tuple([array.strides for array in arrays.values()])
        if key not in self._by_strides:
            strides = self.strides_of(arrays)
            self._by_strides[key] = None if strides is None else self.launch_for(strides)
        if launch := self._by_strides[key]:
            return _run(launch, self.samples, state, map(address_of, arrays.values()))
        axes = sample_axes(arrays["y_true"], layout.axes)
        if (suspects := self._add_in_slices(arrays, state, axes)) is not None:
            return suspects
        return self._add_in_pieces(arrays, state.reshape(len(state), *layout.outputs, -1), axes)

    def _add_in_slices(self, arrays: Arrays, state: Array, axes: tuple[int, ...]) -> int | None:
        """Step along the outermost sample axis, if a kernel can read each slice where it lies.

        That suits (time, lead, lat, lon) by lead. Only an array that all slices share is copied.
        """
        outer, length = axes[0], arrays["y_true"].shape[axes[0]]
        samples, (groups, outputs, _) = self.samples // length, state.shape
        is_worthwhile = (
            samples * outputs >= _FEWEST_IN_A_SLICE and samples >= groups * _FEWEST_IN_A_CELL
        )
        if self._converted or not is_worthwhile:
            return None
        first = cut_block(arrays, {outer: slice(1)})
        steps = [a.strides[outer] if a.shape[outer] > 1 else 0 for a in arrays.values()]
        tables = {}
        for (key, array), step in zip(first.items(), steps, strict=True):
            join = self._join(key, array, first["y_true"].shape, axes)
            if join.copied > (0 if step else _COPIED_AT_ONCE):
                return None
            tables[key] = join.applied(array)
            if step and address_of(tables[key]) != address_of(array):  # NumPy made a copy after all
                return None
        launch, starts = self._launch_on(tables, self.form), list(map(address_of, tables.values()))
        suspects = 0
        for i in range(length):
            addresses = [start + i * step for start, step in zip(starts, steps, strict=True)]
            suspects = max(suspects, _run(launch, samples, state, addresses))
        return suspects

    def _join(self, key: str, array: Array, shape: Shape, axes: tuple[int, ...]) -> Join:
        return join_for(array.shape, array.strides, shape, axes, key in self._shared)

    def _add_in_pieces(self, arrays: Arrays, cells: Array, axes: tuple[int, ...]) -> int:
        """Cut the arrays until little has to be copied. `cells` is (groups, *outputs, fields)."""
        shape = arrays["y_true"].shape
        joins = {key: self._join(key, array, shape, axes) for key, array in arrays.items()}
        copied = [
            join.size if key in self._converted else join.copied for key, join in joins.items()
        ]
        if (pieces := -(-max(copied) // _COPIED_AT_ONCE)) <= 1 or prod(shape) == 1:
            state = np.ascontiguousarray(cells)
            tables = {key: join.applied(arrays[key]) for key, join in joins.items()}
            suspects = self._add_tables(tables, state.reshape(len(state), -1, state.shape[-1]))
            if state is not cells:
                cells[...] = state
            return suspects
        # Each piece of the samples is merged into all the outputs, so many outputs are cut first.
        outputs = [i for i in range(len(shape)) if i not in axes]
        has_many_outputs = prod([shape[i] for i in outputs]) > prod([shape[i] for i in axes])
        axis = next(i for i in (outputs if has_many_outputs else axes) if shape[i] > 1)
        step, suspects = -(-shape[axis] // pieces), 0
        for start in range(0, shape[axis], step):
            cut = slice(start, start + step)
            own = cells[(slice(None), *[cut if i == axis else slice(None) for i in outputs])]
            suspects = max(suspects, self._add_in_pieces(cut_block(arrays, {axis: cut}), own, axes))
        return suspects

    def _add_tables(self, joined: Arrays, state: Array) -> int:
        tables: Arrays = {}
        for key, array in joined.items():
            tables |= self._readable(key, array)
        # It depends on the values whether integers need two floats.
        form = self._form({key: table.dtype for key, table in tables.items()})
        addresses = map(address_of, tables.values())
        return _run(self._launch_on(tables, form), len(tables["y_true"]), state, addresses)

    def _launch_on(self, tables: Arrays, form: Form) -> Launch:
        steps = [pair for a in tables.values() for pair in zip(a.shape, a.strides, strict=True)]
        strides = tuple([step if length > 1 else 0 for length, step in steps])
        samples, outputs, _ = tables["y_true"].shape
        return self._launches(form, samples, outputs, strides, None)

    def _readable(self, key: str, array: Array) -> Arrays:
        if key not in self._converted:
            return {key: array}
        if key == GROUPS:  # a code that is no whole number is invalid, and NaN may be omitted
            codes = high(self._as_number(array, _FLOAT64))
            is_valid = (codes >= 0) & (codes < self.plan.layout.groups) & (codes == np.floor(codes))
            found = {key: np.where(is_valid, codes, -1).astype(np.int64)}
            return found | (
                {key + MISSING: np.isnan(codes)} if self.plan.nan_policy == "omit" else {}
            )
        number = self._as_number(array, _FLOAT64)
        if isinstance(number, Pair) and key not in (WEIGHT, MASK):
            return {key: number.high, key + LOW: number.low}
        return {key: high(number)}

    def _form(self, dtypes: dict[str, DType]) -> Form:
        return form_of(self.plan, dtypes, self._is_upcast, self._shared)

    def _launch(
        self,
        form: Form,
        samples: int,
        outputs: int,
        strides: tuple[int, ...],
        scorer: ScoreKernel | None,
    ) -> Launch:
        at = [given.key for given in form.inputs].index("y_true")
        is_adjacent = [step == form.inputs[at].dtype.itemsize for step in strides[3 * at :][:2]]
        extent = Extent(samples, outputs, self.plan.layout.groups + 1, *is_adjacent)
        return Launch(form, extent, strides, self._team, scorer)


def _run(launch: Launch, samples: int, state: Array, tables: Iterable[int]) -> int:
    address = address_of(state)
    status = launch.call(samples, address, address, 0, *tables)
    if status == NO_MEMORY:
        raise MemoryError("A kernel could not get its working memory.")
    if status < 0:
        raise ValueError("An array has no memory behind it, as when a tensor's storage is freed.")
    return status

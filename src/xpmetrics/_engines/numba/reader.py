"""Hand host arrays to a compiled kernel, in pieces and on several threads where that pays."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

import numba
import numpy as np

from xpmetrics._engines.host.batch import UnscreenedError
from xpmetrics._engines.host.floats import is_roomy, is_short_float
from xpmetrics._engines.host.replay import kernel as recorded_whole
from xpmetrics._engines.host.scalars import namespace_for
from xpmetrics._engines.host.tables import as_table, cut_block, sample_axes
from xpmetrics._engines.numba.kernels import Kernel, kernel_for, merge_states, plan_for
from xpmetrics._engines.numba.programs import Form, Input, unpack, width
from xpmetrics._engines.numba.threads import run_together
from xpmetrics._faults import is_suspect
from xpmetrics._inputs.names import GROUPS, LOW, MASK, WEIGHT, is_own
from xpmetrics._job import Job
from xpmetrics._statistics.pairs import Number, Pair
from xpmetrics._statistics.summary import Summary
from xpmetrics._typing import Array, Arrays, DType

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_NATIVE = {np.dtype(code) for code in "?bBhHiIfd"}
# As columns, these may need two floats.
_NATIVE_FACTORS = {*_NATIVE, np.dtype(np.int64), np.dtype(np.uint64)}
# A kernel spells out the arithmetic of each member.
_MOST_MEMBERS = 64
# Waking a thread takes about as long as this many operations on samples.
_WORK_PER_THREAD = 3 * 2**20
# How many elements all threads together may convert or copy at a time.
_COPIED_AT_ONCE = 2**19


class FusedReader:
    """Takes the place of a `BlockReader` or `GroupReader`, for arrays of one set of shapes."""

    def __init__(
        self,
        job: Job,
        dtypes: dict[str, DType],
        as_number: Callable[[Array, DType], Number],
        count_threads: Callable[[int], int],
    ) -> None:
        self.job = job
        self.as_number = as_number
        self.count_threads = count_threads
        self.keys = ("y_true", *[key for key in dtypes if key != "y_true"])
        self.roomy = self.is_in_range = is_roomy(dtypes)
        self.is_native = all([_is_native(key, dtype) for key, dtype in dtypes.items()])
        layout = job.layout
        self.size = prod(layout.shape) * (layout.members or 1)
        self.is_one_block = len(layout.outputs) <= 1 and not layout.groups
        self._state_shape = (layout.groups + 1, prod(layout.outputs), width(job.statistics))
        self._state_of = recorded_whole(self._read)
        self._native_kernel: Kernel | None = None
        self._shared: list[str] | None = None
        self.xp = namespace_for(layout)
        self._can_be_faulty = job.nan_policy == "raise" or any(
            [WEIGHT in dtypes, MASK in dtypes, *[s.domains for s in job.statistics]]
        )

        plan = None
        has_odd_codes = GROUPS in dtypes and not _is_native(GROUPS, dtypes[GROUPS])
        if layout.members <= _MOST_MEMBERS and not (has_odd_codes or numba.config.DISABLE_JIT):
            read_as = {k: d if _is_native(k, d) else _FLOAT64 for k, d in dtypes.items()}
            plan = plan_for(self._form(read_as))
        self.is_possible = plan is not None
        self._useful_threads = self.size * (plan.operations if plan else 0) // _WORK_PER_THREAD

    def summarize_one_block(self, arrays: Arrays) -> Summary:
        summary = self.summarize(arrays)
        if self._can_be_faulty and is_suspect(self.xp, self.job, summary):
            raise UnscreenedError
        return summary

    def summarize(self, arrays: Arrays) -> Summary:
        fields = self._state_of(*[arrays[key] for key in self.keys])
        return unpack(self.job.statistics, [fields[i] for i in range(self._state_shape[-1])])

    def _read(self, *values: Array) -> Array:
        """Return the fields of the summary, stacked."""
        arrays, state = dict(zip(self.keys, values, strict=True)), np.zeros(self._state_shape)
        if self._shared is None:
            axes = self.job.layout.axes
            own = filter(is_own, self.keys)
            self._shared = [key for key in own if all([arrays[key].shape[i] == 1 for i in axes])]
        threads = self.count_threads(self._useful_threads) if self._useful_threads > 1 else 1
        if threads == 1 and self.size <= _COPIED_AT_ONCE:
            self._add(arrays, state)
        else:
            self._add_in_pieces(arrays, state, threads)
        layout = self.job.layout
        if layout.groups:
            if state[-1, :, 0].any():  # an invalid code counts, which spoils every weight
                state[:, :, 2] = np.nan
            state = state[:-1]
        elif state.shape[1] == 1:
            return state.ravel()
        return state.transpose(2, 0, 1).reshape(-1, *layout.summary_shape)

    def _add_in_pieces(self, arrays: Arrays, state: Array, threads: int) -> None:
        layout = self.job.layout
        rounds = 1
        if not (self.is_native and self._gives_views(arrays)):
            rounds = -(-self.size // _COPIED_AT_ONCE)
        axis = self._axis_to_cut(arrays["y_true"], rounds * threads)
        length, splits_samples = layout.shape[axis], axis in layout.axes
        # This thread starts while the others wake, so its first piece is longer.
        head = length // self._useful_threads if threads > 1 and rounds == 1 else 0
        step = -(-(length - head) // (rounds * threads))
        pieces = list(pairwise([0, *range(head + step, length, step), length]))
        states = [state]
        for _ in pieces[1:threads]:
            states.append(np.zeros_like(state) if splits_samples else state)
        inner = state.shape[1] // length

        @np.errstate(all="ignore")
        def work(thread: int) -> None:
            for start, stop in pieces[thread::threads]:
                outputs = slice(None) if splits_samples else slice(start * inner, stop * inner)
                self._add(cut_block(arrays, {axis: slice(start, stop)}), states[thread][:, outputs])

        run_together(work, len(states))
        for other in states[1:] if splits_samples else ():
            merge_states(self.job.statistics, state, other)

    def _gives_views(self, arrays: Arrays) -> bool:
        """Tell whether the arrays become tables without a copy."""
        layout = self.job.layout
        count, rank = len(layout.axes), len(layout.shape)
        if count == 1 and rank <= 2:
            return True
        return layout.axes in (tuple(range(count)), tuple(range(rank - count, rank))) and all(
            [a.flags.c_contiguous and a.shape[:rank] == layout.shape for a in arrays.values()]
        )

    def _axis_to_cut(self, y_true: Array, pieces: int) -> int:
        shape, axes, outputs = self.job.layout[:3]
        if outputs and outputs[0] > prod(shape) // prod(outputs):
            return min(set(range(len(shape))) - set(axes))
        outermost = sample_axes(y_true, axes)[0]
        return outermost if shape[outermost] >= pieces else max(axes, key=shape.__getitem__)

    def _add(self, arrays: Arrays, state: Array) -> None:
        tables = self._tables(arrays)
        kernel = self._native_kernel
        if kernel is None:
            kernel = kernel_for(self._form({key: table.dtype for key, table in tables.items()}))
            if self.is_native:  # else it depends on the values whether integers need two floats
                self._native_kernel = kernel
        kernel.add(tuple(tables.values()), state)

    def _tables(self, arrays: Arrays) -> Arrays:
        """Give each array the axes (samples, outputs, members), and a dtype that Numba reads."""
        layout, tables = self.job.layout, {}
        has_outputs = len(layout.shape) == 2
        if layout.axes != (0,) or len(layout.shape) > 2:
            y_true = arrays["y_true"]
            has_outputs = y_true.size > prod([y_true.shape[i] for i in layout.axes])
            arrays = as_table(arrays, sample_axes(y_true, layout.axes))
        for key, array in arrays.items():
            array = array.reshape(len(array), array.shape[1] if has_outputs else 1, -1)
            if self.is_native or _is_native(key, array.dtype):
                tables[key] = array
                continue
            number = self.as_number(array, _FLOAT32 if is_short_float(array.dtype) else _FLOAT64)
            if isinstance(number, Pair) and key not in (WEIGHT, MASK):
                tables[key], tables[key + LOW] = number
            else:
                tables[key] = number.high if isinstance(number, Pair) else number
        return tables

    def _form(self, dtypes: dict[str, DType]) -> Form:
        members, shared = self.job.layout.members, self._shared or ()
        inputs = [
            Input(key, dtype, members if key.startswith("y_pred") else 0, key in shared)
            for key, dtype in dtypes.items()
        ]
        return Form(self.job.statistics, tuple(inputs), self.job.nan_policy == "omit", self.roomy)


def _is_native(key: str, dtype: DType) -> bool:
    if key == GROUPS and dtype.kind == "f":
        return False
    return dtype in (_NATIVE_FACTORS if key in (WEIGHT, MASK, GROUPS) else _NATIVE)

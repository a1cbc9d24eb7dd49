"""Hand host arrays to a compiled kernel as tables, converting a few samples at a time."""

import warnings
from collections.abc import Callable
from functools import cache
from math import prod

import numpy as np

from xpmetrics._compiler.cpu.instructions import is_bfloat16
from xpmetrics._compiler.cpu.kernels import kernel_for
from xpmetrics._compiler.cpu.schedule import Schedule
from xpmetrics._compiler.cpu.threads import Team
from xpmetrics._compiler.cpu.walks import walk_for
from xpmetrics._compiler.programs import Form, Input, trace_summarize
from xpmetrics._definitions.definition import Definition
from xpmetrics._definitions.faults import is_suspect
from xpmetrics._definitions.plan import Inputs, Plan
from xpmetrics._engines.host.batch import UnscreenedError
from xpmetrics._engines.host.floats import can_upcast_to_float64, is_short_float
from xpmetrics._engines.host.replay import kernel as recorded_whole
from xpmetrics._engines.host.scalars import namespace_for
from xpmetrics._engines.host.tables import as_table, cut_block, is_shared, is_view, sample_axes
from xpmetrics._inputs.names import GROUPS, LOW, MASK, WEIGHT
from xpmetrics._statistics.pairs import Number, Pair
from xpmetrics._statistics.summary import Summary, field_names, unpack
from xpmetrics._typing import Array, Arrays, DType

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_NATIVE = {np.dtype(code) for code in "?bBhHiIfd"}
# As columns, these may need two floats.
_NATIVE_FACTORS = {*_NATIVE, np.dtype(np.int64), np.dtype(np.uint64)}
# A kernel spells out the arithmetic of each member.
_MOST_MEMBERS = 64
# How many elements may be converted or copied at a time.
_COPIED_AT_ONCE = 2**19


class FusedReader:
    """Takes the place of a `BlockReader` or `GroupReader`, for arrays of one set of shapes."""

    def __init__(
        self,
        plan: Plan,
        inputs: Inputs,
        as_number: Callable[[Array, DType], Number],
        team: Callable[[], Team],
    ) -> None:
        self.plan = plan
        self.as_number = as_number
        self.team = team
        layout, dtypes = plan.layout, {key: dtype for key, dtype, _ in inputs}
        shapes = {key: shape for key, _, shape in inputs} | dict(layout.reshapes)
        self.keys = ("y_true", *[key for key in dtypes if key != "y_true"])
        self.is_upcast_to_float64 = self.is_in_range = can_upcast_to_float64(dtypes)
        self.is_one_block = len(layout.outputs) <= 1 and not layout.groups
        self.xp = namespace_for(layout)
        self._size = prod(layout.shape) * (layout.members or 1)
        self._shared = [key for key in dtypes if is_shared(key, shapes[key], layout.axes)]
        self._converted = [key for key in dtypes if not _is_native(key, dtypes[key])]
        self._names = field_names(plan.statistics)
        self._state_shape = (layout.groups + 1, prod(layout.outputs), len(self._names))
        self._state_of = recorded_whole(self._read)
        self._can_be_faulty = plan.nan_policy == "raise" or any(
            [WEIGHT in dtypes, MASK in dtypes, *[s.domains for s in plan.statistics]]
        )
        form = self._form({k: _FLOAT64 if k in self._converted else dtypes[k] for k in self.keys})
        self.is_possible = (
            layout.members <= _MOST_MEMBERS
            and GROUPS not in self._converted
            and _can_trace(form, plan.definitions)
        )
        if self.is_possible:
            self._schedule = _schedule_for(form)

    def summarize_one_block(self, arrays: Arrays) -> Summary:
        summary = self.summarize(arrays)
        if self._can_be_faulty and is_suspect(self.xp, self.plan, summary):
            raise UnscreenedError
        return summary

    def summarize(self, arrays: Arrays) -> Summary:
        fields = self._state_of(*[arrays[key] for key in self.keys])
        return unpack(self.plan.statistics, [fields[i] for i in range(len(self._names))])

    def absorb(self, fields: Array, arrays: Arrays) -> Array:
        """Return stacked fields with the samples merged in. The plan has no groups."""
        state = fields.reshape(len(fields), -1).T.copy()
        self._add_all({key: arrays[key] for key in self.keys}, state[None])
        return state.T.copy().reshape(fields.shape)

    def _read(self, *values: Array) -> Array:
        """Return the fields of the summary, stacked."""
        layout, state = self.plan.layout, np.zeros(self._state_shape)
        self._add_all(dict(zip(self.keys, values, strict=True)), state)
        if layout.groups:
            if state[-1, :, 0].any():  # an invalid code counts, which spoils every weight
                state[:, :, self._names.index("weight.high")] = np.nan
            state = state[:-1]
        elif state.shape[1] == 1:
            return state.ravel()
        return state.transpose(2, 0, 1).reshape(-1, *layout.summary_shape)

    def _add_all(self, arrays: Arrays, state: Array) -> None:
        layout = self.plan.layout
        if self._size <= _COPIED_AT_ONCE or (not self._converted and is_view(arrays, layout.axes)):
            self._add(arrays, state)
            return
        pieces = -(-self._size // _COPIED_AT_ONCE)
        axis = self._axis_to_cut(arrays["y_true"], pieces)
        length = layout.shape[axis]
        step, inner = -(-length // pieces), state.shape[1] // length
        for start in range(0, length, step):
            outputs = slice(start * inner, (start + step) * inner)
            own = state if axis in layout.axes else state[:, outputs]
            packed = np.ascontiguousarray(own)
            self._add(cut_block(arrays, {axis: slice(start, start + step)}), packed)
            own[...] = packed

    def _axis_to_cut(self, y_true: Array, pieces: int) -> int:
        shape, axes, outputs = self.plan.layout[:3]
        if outputs and outputs[0] > prod(shape) // prod(outputs):
            return min(set(range(len(shape))) - set(axes))
        outermost = sample_axes(y_true, axes)[0]
        return outermost if shape[outermost] >= pieces else max(axes, key=shape.__getitem__)

    def _add(self, arrays: Arrays, state: Array) -> None:
        tables, schedule = self._tables(arrays, state.shape[1] > 1), self._schedule
        if self._converted:  # it depends on the values whether integers need two floats
            dtypes = {key: table.dtype for key, table in tables.items()}
            schedule = _schedule_for(self._form(dtypes))
        kernel = kernel_for(schedule, walk_for(schedule, tables["y_true"]))
        kernel.add(tuple(tables.values()), state, self.team)

    def _tables(self, arrays: Arrays, has_outputs: bool) -> Arrays:
        """Give each array the axes (samples, outputs, members), and a dtype that a kernel reads."""
        layout, tables = self.plan.layout, {}
        if layout.axes != (0,) or len(layout.shape) > 2:
            arrays = as_table(arrays, sample_axes(arrays["y_true"], layout.axes))
        for key, array in arrays.items():
            array = array.reshape(len(array), array.shape[1] if has_outputs else 1, -1)
            if key not in self._converted:
                tables[key] = array
                continue
            number = self.as_number(array, _FLOAT32 if is_short_float(array.dtype) else _FLOAT64)
            if isinstance(number, Pair) and key not in (WEIGHT, MASK):
                tables[key], tables[key + LOW] = number
            else:
                tables[key] = number.high if isinstance(number, Pair) else number
        return tables

    def _form(self, dtypes: dict[str, DType]) -> Form:
        members = self.plan.layout.members
        inputs = [
            Input(key, dtype, members if key.startswith("y_pred") else 0, key in self._shared)
            for key, dtype in dtypes.items()
        ]
        return Form(
            self.plan.statistics,
            tuple(inputs),
            self.plan.nan_policy == "omit",
            self.is_upcast_to_float64,
        )


@cache
def _schedule_for(form: Form) -> Schedule:
    return Schedule(form, trace_summarize(form))


@cache
def _can_trace(form: Form, definitions: tuple[Definition, ...]) -> bool:
    try:
        _schedule_for(form)
    except Exception as error:  # from a user's term. A true fault comes up again unfused.
        names = " or ".join([each.name for each in definitions if not each.is_built_in])
        warnings.warn(f"{names} runs unfused, as its term cannot be traced: {error}", stacklevel=1)
        return False
    return True


def _is_native(key: str, dtype: DType) -> bool:
    if key == GROUPS:
        return dtype.kind != "f" and dtype in _NATIVE_FACTORS
    return is_bfloat16(dtype) or dtype in (_NATIVE_FACTORS if key in (WEIGHT, MASK) else _NATIVE)

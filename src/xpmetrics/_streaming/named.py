"""An accumulator of DataArrays or Datasets: one accumulator by position for each variable."""

from collections.abc import Callable, Hashable
from copy import copy, deepcopy
from functools import partial
from threading import RLock
from typing import Any

import numpy as np
import xarray as xr

from xpmetrics._calls.call import Call
from xpmetrics._calls.metric_lists import Metrics, as_partials, bind
from xpmetrics._calls.named.calls import (
    check_members,
    check_same_units,
    group_dimension,
    with_placed_options,
)
from xpmetrics._calls.named.coordinates import KnownCoordinates
from xpmetrics._calls.named.datasets import check_same_variables, joined, of_variable, variables_of
from xpmetrics._calls.named.dimensions import Dimensions
from xpmetrics._calls.named.results import Outputs, is_for_each_output, labelled
from xpmetrics._engines import torch_ranks
from xpmetrics._inputs.labels import check_units
from xpmetrics._inputs.layout import has_names
from xpmetrics._inputs.names import TRAIN_GROUPS, TRAINING
from xpmetrics._inputs.units import unit_of
from xpmetrics._streaming import named_checkpoint
from xpmetrics._streaming.named_checkpoint import Variable
from xpmetrics._typing import ArrayLike, Score

# A stream of DataArrays has the one variable None.
Variables = dict[Hashable, Variable]


class NamedStream:
    """`settings` are the keywords of `Accumulator`, which is passed as `by_position`."""

    def __init__(
        self, by_position: Callable[..., Any], metrics: Metrics, settings: dict[str, Any]
    ) -> None:
        axis, batch_axis = settings["axis"], settings["batch_axis"]
        samples = tuple(axis) if isinstance(axis, tuple | list) else (axis,)
        if not (all(map(has_names, samples)) and (batch_axis is None or has_names(batch_axis))):
            raise TypeError(
                f"axis is {axis!r} and batch_axis is {batch_axis!r}. Give all axes by name, or all "
                "by position."
            )
        self._by_position, self._lock = by_position, RLock()
        self.settings = deepcopy(settings)
        bindings = {key: (recipe, deepcopy(own)) for key, (recipe, own) in bind(metrics).items()}
        multioutput = self.settings["multioutput"]
        self._call = Call(bindings, {}, samples, multioutput, settings["member_axis"])
        self._samples = tuple(sorted(samples, key=lambda name: name != batch_axis))
        # The dimension along which each batch brings new outputs, if there is one.
        self._rows: tuple[Hashable, ...] = (
            () if batch_axis is None or batch_axis in samples else (batch_axis,)
        )
        self._variables: Variables = {}
        options = [multioutput, *[each for _, own in bindings.values() for each in own.values()]]
        if not any([isinstance(each, xr.DataArray | xr.Dataset) for each in options]):
            self._new_accumulator(None, Outputs((), (), xr.Coordinates()), None, is_trial=True)

    @property
    def metrics(self) -> dict[str, Any]:
        return as_partials(self._call.bindings)

    def __copy__(self) -> NamedStream:
        duplicate = NamedStream(self._by_position, self.metrics, self.settings)
        with self._lock:
            for name, each in self._variables.items():
                duplicate._variables[name] = each._replace(accumulator=copy(each.accumulator))
        return duplicate

    def reset(self) -> None:
        self._variables = {}

    def update(self, data: dict[str, ArrayLike]) -> None:
        call = self._call._replace(data=data)
        names = variables_of(data) or [None]
        with self._lock:
            if self._variables:
                check_same_variables("this batch", names, "the earlier ones", self._variables)
            # Updating copies keeps the variables and their rows in step if one update fails.
            must_copy = len(names) > 1 or bool(self._rows)
            self._variables = {
                name: self._updated(name, of_variable(call, name), must_copy) for name in names
            }

    def _updated(self, name: Hashable, call: Call, must_copy: bool) -> Variable:
        found = Dimensions.of(call.data, call.axis, call.member_axis)
        own = tuple([each for each in found.outputs if each not in self._rows])
        earlier = self._variables.get(name)
        if len(own) + len(self._rows) > len(found.outputs):
            raise ValueError(f"batch_axis is {self._rows[0]!r}. Name one of {found.names}.")
        if earlier and set(own) != set(earlier.outputs.names):
            raise ValueError(
                f"This batch has outputs along {own}, but earlier ones have them along "
                f"{earlier.outputs.names}. Give every batch the same dimensions."
            )
        check_same_units(call.bindings, call.data)
        unit = unit_of(call.data["y_true"]) or unit_of(call.data["y_pred"])
        if earlier and earlier.unit and unit:
            check_units("This batch and earlier samples", unit, earlier.unit)
        outputs = earlier.outputs if earlier else Outputs(own, (), xr.Coordinates())
        dimensions = self._dimensions(outputs, found.member)
        # An array that is bound to a metric fixes the order of its dimensions for every batch.
        for _, keywords in call.bindings.values():
            for keyword, bound in keywords.items():
                if isinstance(bound, xr.DataArray) and keyword not in (TRAINING, TRAIN_GROUPS):
                    dimensions.known.aligned(keyword, bound)
        try:
            data = dimensions.placed(call.data, stays_lazy=False)
        except ValueError as error:
            if earlier and not self._rows:
                error.add_note("If each batch brings new outputs, name their `batch_axis`.")
            raise
        if earlier:
            variable = earlier._replace(unit=earlier.unit or unit)
            accumulator = copy(earlier.accumulator) if must_copy else earlier.accumulator
        else:
            outputs = Outputs.of(dimensions, own).without_scalars()
            accumulator = self._new_accumulator(name, outputs, self.settings["window"])
            variable = Variable(outputs, unit, group_dimension(call, dimensions), (), accumulator)
        requests = accumulator._streams.default_stream.requests
        check_members(call.bindings, requests, dimensions)
        accumulator.update(**data)
        rows = variable.rows
        if self._rows and any(map(is_for_each_output, requests.values())):
            labels = dimensions.known.labels(self._rows[0])
            rows += (len(data["y_true"]) if labels is None else labels,)
        window = self.settings["window"] or len(rows)
        return variable._replace(accumulator=accumulator, rows=rows[-window:])

    def _dimensions(self, outputs: Outputs, member: Hashable | None) -> Dimensions:
        known = KnownCoordinates()
        sizes = dict(zip(outputs.names, outputs.shape, strict=False))
        known.add("an earlier batch", sizes, outputs.coordinates)
        names = (*self._rows, *self._samples, *outputs.names)
        return Dimensions(names, self._samples, member, known)

    def _new_accumulator(
        self, name: Hashable, outputs: Outputs, window: int | None, is_trial: bool = False
    ) -> Any:
        dimensions = self._dimensions(outputs, None)
        call = of_variable(self._call, name)
        call = call if is_trial else with_placed_options(call, dimensions)
        return self._by_position(
            as_partials(call.bindings),
            axis=dimensions.axis,
            batch_axis=0,
            multioutput=call.multioutput,
            nan_policy=self.settings["nan_policy"],
            num_groups=self.settings["num_groups"],
            window=window,
        )

    def compute(self, is_synced: bool, process_group: Any) -> dict[str, Score]:
        with self._lock:
            variables = self._variables
            if is_synced:
                variables = {}
                for stored in torch_ranks.gather(self.state_dict(), process_group):
                    variables = self._merged(variables, self._read(stored))
            scores = {name: self._scores(each) for name, each in variables.items()}
        if not scores:
            return {key: xr.DataArray(np.nan, name=key) for key in self._call.bindings}
        found: dict[str, Score] = scores[None] if None in scores else joined(scores)
        return found

    def _scores(self, variable: Variable) -> dict[str, Score]:
        outputs, rows = variable.outputs, variable.rows
        if rows and any([isinstance(each, int) for each in rows]):
            length = sum([each if isinstance(each, int) else len(each) for each in rows])
            outputs = Outputs((*self._rows, *outputs.names), (length, *outputs.shape), outputs[2])
        elif rows:
            outputs = outputs.with_dimension(
                self._rows[0], rows[0].append(list(rows[1:])), is_first=True
            )
        scores = variable.accumulator.compute(sync=False)
        requests = variable.accumulator._streams.default_stream.requests
        return labelled(scores, requests, outputs, variable.group)

    def merge(self, other: NamedStream | None) -> None:
        if other is None or (other._samples, other._rows) != (self._samples, self._rows):
            raise ValueError("other has other axes than this accumulator. Build both alike.")
        with self._lock:
            self._variables = self._merged(self._variables, other._variables)

    def _merged(self, ours: Variables, theirs: Variables) -> Variables:
        if ours and theirs:
            check_same_variables("this accumulator", ours, "the other", theirs)
        merged = dict(ours)
        for name, other in theirs.items():
            if (own := ours.get(name)) is None:
                blank = self._new_accumulator(name, other.outputs, None)
                own = other._replace(accumulator=blank, rows=())
            else:
                _check_same_outputs(own, other)
            accumulator = copy(own.accumulator).merge(other.accumulator)
            merged[name] = own._replace(accumulator=accumulator, rows=own.rows + other.rows)
        return merged

    def state_dict(self) -> dict[str, Any]:
        with self._lock:
            return named_checkpoint.write(self._described(), self._variables)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._variables = self._read(state_dict)

    def _read(self, state_dict: dict[str, Any]) -> Variables:
        new_accumulator = partial(self._new_accumulator, window=self.settings["window"])
        return named_checkpoint.read(state_dict, self._described(), new_accumulator)

    def _described(self) -> dict[str, Any]:
        window = self.settings["window"]
        return {"samples": list(self._samples), "rows": list(self._rows), "window": window}


def _check_same_outputs(ours: Variable, theirs: Variable) -> None:
    if ours.unit and theirs.unit:
        check_units("This accumulator and the other", ours.unit, theirs.unit)
    known, (names, shape, coordinates) = KnownCoordinates(), ours.outputs
    known.add("this accumulator", dict(zip(names, shape, strict=True)), coordinates)
    example = xr.DataArray(
        np.broadcast_to(0, theirs.outputs.shape), theirs.outputs.coordinates, theirs.outputs.names
    )
    if known.aligned("the other", example) is not example or example.dims != names:
        raise ValueError(
            f"The other accumulator has outputs along {example.dims} and this one along {names}, "
            "or their coordinates are in other orders. Give both their first batch in one order."
        )

"""Decide which axes hold samples, and how each argument lines up with them."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from xpmetrics._inputs.names import BASELINE, LOW, MISSING, SELECTORS, TRAINING, WEIGHT
from xpmetrics._inputs.options import STATIC_ADVICE
from xpmetrics._typing import Axis, Shape

# Stands for a length that is not known until a lazy graph runs. Two such lengths compare equal.
UNKNOWN = -1


def with_unknown(shape: Any) -> Shape:
    """Replace unknown lengths with UNKNOWN. The array API has None for them, and Dask has NaN."""
    return tuple([UNKNOWN if size is None or type(size) is float else size for size in shape])


class Layout(NamedTuple):
    """The shape of a call's data, and which of its axes hold samples and which hold outputs."""

    shape: Shape
    axes: tuple[int, ...]  # the sample axes, ascending
    outputs: Shape  # the shape of the other axes
    # The arrays that need axes of length 1 added or dropped to broadcast against `shape`.
    reshapes: tuple[tuple[str, Shape], ...]
    # The length of the extra last axis that y_pred has for an ensemble or interval, or 0.
    members: int = 0
    groups: int = 0  # how many, or 0 if the samples are not grouped
    # The weights, masks and groups whose shape fits only the leading axes.
    leading: tuple[str, ...] = ()
    # Those that fit the trailing axes too. They lie on the leading ones because `Demands.leading`
    # says so.
    ambiguous: tuple[str, ...] = ()

    @property
    def summary_shape(self) -> Shape:
        return (self.groups, *self.outputs) if self.groups else self.outputs

    @property
    def aligned_shapes(self) -> dict[str, Shape]:
        """The new shape of each array in `reshapes`, and of any low part that it gains later."""
        return {key + part: shape for key, shape in self.reshapes for part in ("", LOW)}

    @property
    def per_output(self) -> Shape:
        """The shape in which one value for each output broadcasts against the data."""
        return _collapsed(self.shape, self.axes)

    def pooled(self) -> Layout:
        """Return the same layout with every axis as a sample axis."""
        return self._replace(axes=tuple(range(len(self.shape))), outputs=())


class Demands(NamedTuple):
    """The rules that a call's metrics set for the shapes of its arguments."""

    # The most dimensions for which `axis` may be guessed, if there is a limit.
    auto_rank: int | None = None
    # The fewest and most members that y_pred may have on an extra last axis, if it has one.
    members: tuple[int, int | None] | None = None
    groups: int = 0
    # The weights, masks and groups that earlier batches showed to lie on the leading axes.
    leading: tuple[str, ...] = ()
    # Whether the scale of `y_train` is that of each sample's group, not one for each output.
    is_scaled_by_group: bool = False


def has_names(axis: object) -> bool:
    given = axis if isinstance(axis, tuple | list) else (axis,)
    return any([isinstance(each, str) and each != "auto" for each in given])


def check_axis(axis: object) -> Axis:
    """Return `axis` as "auto", None or a tuple of ints."""
    if axis is None or (isinstance(axis, str) and axis == "auto"):
        return None if axis is None else "auto"
    given: Any = axis if isinstance(axis, tuple | list) else (axis,)
    if not all([isinstance(i, int | np.integer) and not isinstance(i, bool) for i in given]):
        advice = STATIC_ADVICE
        if has_names(axis):
            advice = (
                "Names are for xarray's DataArrays and Datasets, in a metric, `evaluate`, "
                "`Accumulator`, `bootstrap` or `compare`."
            )
        raise TypeError(
            f"axis must be an int, a tuple of ints, None or 'auto', but is {axis!r}. {advice}"
        )
    return tuple([int(i) for i in given])


def resolve_layout(shapes: dict[str, Shape], axis: Axis, demands: Demands) -> Layout:
    _check_has_samples("y_true", shapes["y_true"])
    _check_has_samples("y_pred", shapes["y_pred"])
    members: Shape = ()
    if demands.members is None:
        shape = _common_shape(shapes["y_true"], shapes["y_pred"])
    else:
        _check_members(shapes["y_true"], shapes["y_pred"], *demands.members)
        shape, members = shapes["y_pred"][:-1], shapes["y_pred"][-1:]
    if isinstance(axis, tuple):
        axes = _explicit_axes(axis, len(shape))
    elif axis is None:
        axes = tuple(range(len(shape)))
    else:
        axes = _automatic_axes(shapes, shape, demands.auto_rank)

    reshapes, leading, ambiguous = [], [], []
    for key, found in shapes.items():
        name = key.partition(":")[0]
        if name in ("y_true", "y_pred"):
            aligned = shape + members if name == "y_pred" else shape
        elif name in SELECTORS:
            aligned = _align_with_samples(name, found, shape, axes)
            trailing = (1,) * (len(shape) - len(found)) + found
            if key == name and 1 < len(found) < len(shape) and trailing != aligned:
                if not _broadcasts(trailing, shape):
                    leading.append(name)
                elif name in demands.leading:
                    ambiguous.append(name)
                else:
                    raise ValueError(
                        f"{name} has shape {found}, which fits both the leading and the trailing "
                        f"axes of {shape}. Reshape it to {aligned} for the leading ones, or to "
                        f"{trailing} for the trailing ones."
                    )
        elif name == TRAINING and demands.is_scaled_by_group:
            aligned = found
        else:
            aligned = _align_with_outputs(name, found, shape, axes)
        if aligned != found:
            reshapes.append((key, aligned))
    layout = Layout(shape, axes, _without(shape, axes), tuple(reshapes), sum(members))
    return layout._replace(
        groups=demands.groups, leading=tuple(leading), ambiguous=tuple(ambiguous)
    )


def _without(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple([size for i, size in enumerate(shape) if i not in axes])


def _collapsed(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple([1 if i in axes else size for i, size in enumerate(shape)])


def _common_shape(true: Shape, predicted: Shape) -> Shape:
    if true == predicted or true == (*predicted, 1):
        return predicted
    if predicted == (*true, 1):
        return true
    raise ValueError(
        f"y_true has shape {true} but y_pred has shape {predicted}. They are never broadcast: "
        "give both one shape (a trailing axis of length 1 may differ)."
    )


def _check_members(true: Shape, predicted: Shape, fewest: int, most: int | None) -> None:
    shape, members = predicted[:-1], predicted[-1]
    fits = shape == true or (bool(shape) and (*shape, 1) == true)
    if not fits or members < fewest or (most is not None and members > most):
        wanted = f"{fewest}" if fewest == most else f"at least {fewest}"
        raise ValueError(
            f"y_true has shape {true} but y_pred has shape {predicted}. Give y_pred the shape of "
            f"y_true and a last axis of length {wanted}: the members of an ensemble, a quantile "
            "for each level, or the lower and upper ends of an interval. `stack(..., -1)` builds "
            "it, and `member_axis` names another axis."
        )


def _check_has_samples(name: str, shape: Shape) -> None:
    if not shape:
        raise ValueError(f"{name} is a single number. Give it a value for each sample.")
    for size in shape:
        if size == 0:
            raise ValueError(f"{name} is empty (shape {shape}). Pass at least one sample.")
        if size is None:
            raise ValueError(f"{name} has a length that is not known yet. Evaluate it first.")


def _automatic_axes(
    shapes: dict[str, Shape], shape: Shape, auto_rank: int | None
) -> tuple[int, ...]:
    rank = len(shape)
    if rank == 2 and auto_rank == 1 and shape[1] > 1:
        raise ValueError(
            f"axis must be given for data of shape {shape}, because libraries differ on where the "
            "vectors lie. Pass axis=1 to compare rows, axis=0 to compare columns, or axis=None."
        )
    if rank > 2:
        if auto_rank is not None:
            raise ValueError(
                f"axis must be given for data of shape {shape}, because pooled and per-channel "
                f"scores differ widely. Pass axis={tuple(range(rank - 1))} to score each channel "
                f"of the last axis, axis={tuple(range(1, rank))} to score each row, axis=0 to "
                "score each position, or axis=None to pool all values."
            )
        return tuple(range(rank))
    for key, found in shapes.items():
        selects = key in SELECTORS or key.endswith(MISSING)
        if selects and rank == 2 and shape[1] > 1 and found[:2] == shape:
            what = key if key in SELECTORS else f"the mask of {key.removesuffix(MISSING)}"
            raise ValueError(
                f"axis must be given, because {what} has the data's full shape {shape}. Pass "
                "axis=0 if the columns are outputs, or axis=None if the rows are padded sequences."
            )
    return (0,)


def _explicit_axes(given: tuple[int, ...], rank: int) -> tuple[int, ...]:
    axes = sorted({i % rank for i in given if -rank <= i < rank})
    if not axes or len(axes) != len(given):
        raise ValueError(
            f"axis={given} does not fit data with {rank} dimension(s). "
            f"Name one or more different axes between {-rank} and {rank - 1}."
        )
    return tuple(axes)


def _broadcasts(found: Shape, shape: Shape) -> bool:
    return len(found) == len(shape) and all(
        size == 1 or size == full for size, full in zip(found, shape, strict=True)
    )


def _align_with_samples(name: str, found: Shape, shape: Shape, axes: tuple[int, ...]) -> Shape:
    rank = len(shape)
    aligned = found[:-1] if found[rank:] == (1,) else found + (1,) * (rank - len(found))
    if not _broadcasts(aligned, shape):
        raise ValueError(
            f"{name} has shape {found}, which does not fit data of shape {shape}. It must match "
            "the leading sample axes, or have the data's rank and broadcast. "
            f"{_reshaping_advice(name, found, shape, axes)}"
        )
    if len(found) < rank and axes[: len(found)] != tuple(range(len(found))):
        raise ValueError(
            f"{name} has shape {found}, so it lines up with the leading axes of {shape}, but the "
            f"sample axes are {axes}. {_reshaping_advice(name, found, shape, axes)}"
        )
    return aligned


def _reshaping_advice(name: str, found: Shape, shape: Shape, axes: tuple[int, ...]) -> str:
    """Name every shape that fits the data and that adding axes of length 1 to `found` gives.

    There may be several, as for a (B, H, W) mask on (B, C, H, W) data in which B equals C.
    """
    rank, fitting = len(shape), []
    for places in combinations(range(rank), len(found)):
        candidate = tuple([found[places.index(i)] if i in places else 1 for i in range(rank)])
        # A weight that is the same for all the samples of an output would be refused next.
        has_effect = name != WEIGHT or any([candidate[i] != 1 for i in axes])
        if _broadcasts(candidate, shape) and has_effect and candidate not in fitting:
            fitting.append(candidate)
    if fitting:
        choice = ", whichever puts its axes where they belong" if len(fitting) > 1 else ""
        return f"Reshape it to {' or '.join(map(str, fitting))}{choice}."
    if name == WEIGHT and found == _without(shape, axes):
        return "To weigh the outputs' scores, pass it as `multioutput`."
    per_sample = tuple([size if i in axes else 1 for i, size in enumerate(shape)])
    return f"Give it a value for each sample, in the shape {per_sample}."


def _align_with_outputs(name: str, found: Shape, shape: Shape, axes: tuple[int, ...]) -> Shape:
    outputs = _without(shape, axes)
    if found in (outputs, _collapsed(shape, axes)) or (
        len(found) < 2 and all(size == 1 for size in found + outputs)
    ):
        return _collapsed(shape, axes)
    if name == TRAINING:
        raise ValueError(
            f"{name} has outputs of shape {found}, but y_true has {outputs}. "
            "Give it a series for each output."
        )
    if not found and name != BASELINE:
        return (1,) * len(shape)
    if _broadcasts(found, shape):
        return found
    if found == (*shape, 1) or (*found, 1) == shape:
        return shape
    if not found:
        raise ValueError(
            f"{name} is a single number, but the outputs have shape {outputs}. Give one value per "
            "output, such as `y_train.mean(0)`. The only number that serves all is a plain 0 "
            "(under `jax.jit`, as a static argument)."
        )
    raise ValueError(
        f"{name} has shape {found}. Give it the outputs' shape {outputs}, "
        f"or the rank of the data {shape} so that it broadcasts."
    )

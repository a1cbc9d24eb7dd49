"""How arrays lie in memory, without their values."""

from collections.abc import Iterable
from typing import NamedTuple

from xpmetrics._inputs.layout import Layout
from xpmetrics._typing import Array, DType, Shape


class Outline(NamedTuple):
    """An array's shape, strides and dtype, without its values."""

    shape: Shape
    strides: Shape  # in bytes
    dtype: DType  # NumPy's

    @classmethod
    def of(cls, array: Array) -> Outline:
        return cls(array.shape, array.strides, array.dtype)

    @classmethod
    def in_elements(cls, shape: Shape, strides: Iterable[int], dtype: DType) -> Outline:
        return cls(tuple(shape), tuple([step * dtype.itemsize for step in strides]), dtype)

    def reshaped(self, shape: Shape) -> Outline:
        """Add or drop axes of length 1."""
        steps = iter([step for n, step in zip(self.shape, self.strides, strict=True) if n != 1])
        return Outline(shape, tuple([0 if n == 1 else next(steps) for n in shape]), self.dtype)


type Outlines = dict[str, Outline]


def aligned(layout: Layout, outlines: Outlines) -> Outlines:
    """Give every outline the data's rank."""
    shapes = layout.aligned_shapes
    return {k: each.reshaped(shapes[k]) if k in shapes else each for k, each in outlines.items()}


def by_stride(array: Array, axes: Iterable[int]) -> list[int]:
    strides = array.strides
    return sorted(axes, key=lambda i: abs(strides[i]))


def sample_axes(y_true: Array, axes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the axes in the order of memory, outermost first."""
    return axes if len(axes) == 1 else tuple(reversed(by_stride(y_true, axes)))

"""Type aliases. The array API has no common array type to check against, hence `Any`."""

from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any
DType: TypeAlias = Any
Namespace: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

# The per-sample arguments of a call, by name.
Arrays: TypeAlias = dict[str, Array]

# An array of any library, or a list, Series or frame.
ArrayLike: TypeAlias = Any
# A float for host data, otherwise an array of the inputs' library.
Score: TypeAlias = Any
# The position of an axis, or the name of a dimension in xarray.
Dimension: TypeAlias = int | str
Axis: TypeAlias = Dimension | tuple[Any, ...] | None
Multioutput: TypeAlias = (
    Literal["uniform_average", "raw_values", "variance_weighted"] | ArrayLike | None
)
NanPolicy: TypeAlias = Literal["propagate", "omit", "omit_target", "raise"]

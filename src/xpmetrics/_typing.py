"""Type aliases. The array API has no common array type to check against, hence `Any`."""

from typing import Any, Literal

type Array = Any
type DType = Any
type Namespace = Any
type Shape = tuple[int, ...]

# The per-sample arguments of a call, by name.
type Arrays = dict[str, Array]

# An array of any library, or a list, Series or frame.
type ArrayLike = Any
# A float for host data, otherwise an array of the inputs' library.
type Score = Any
# The position of an axis, or the name of a dimension in xarray.
type Dimension = int | str
type Axis = Dimension | tuple[Any, ...] | None
type Multioutput = Literal["uniform_average", "raw_values", "variance_weighted"] | ArrayLike | None
type NanPolicy = Literal["propagate", "omit", "omit_target", "raise"]

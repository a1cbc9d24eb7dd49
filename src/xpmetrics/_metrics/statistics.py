"""The statistics that metrics share."""

from numbers import Real

from xpmetrics._statistics.batch import Batch
from xpmetrics._statistics.moments import Spread, SpreadOfDifference
from xpmetrics._statistics.pairs import rounded
from xpmetrics._statistics.sums import AbsoluteSum, SquaredSum, Sum
from xpmetrics._typing import Array, ArrayLike


def _error(batch: Batch) -> Array:
    return batch.difference("y_true", "y_pred")


ERROR = Sum("error", _error)
ABSOLUTE_ERROR = AbsoluteSum("absolute_error", _error)
SQUARED_ERROR = SquaredSum("squared_error", _error)
ERROR_SPREAD = SpreadOfDifference("error_spread", "y_true", "y_pred")

TARGET_SPREAD = Spread("target_spread", "y_true")
TARGET_ABOUT_ZERO = SquaredSum("target_about_zero", lambda batch: rounded(batch.columns["y_true"]))
TARGET_ABOUT_BASELINE = SquaredSum(
    "target_about_baseline", lambda batch: batch.difference("y_true", "baseline")
)

PREDICTION_SPREAD = Spread("prediction_spread", "y_pred")
PREDICTION_ABOUT_ZERO = SquaredSum(
    "prediction_about_zero", lambda batch: rounded(batch.columns["y_pred"])
)
PREDICTION_ABOUT_BASELINE = SquaredSum(
    "prediction_about_baseline", lambda batch: batch.difference("y_pred", "baseline")
)


def is_plain_zero(baseline: ArrayLike) -> bool:
    """Tell the one baseline that serves any outputs and needs no array."""
    is_host_number = isinstance(baseline, Real) or (
        type(baseline).__module__ == "numpy" and baseline.ndim == 0
    )
    return is_host_number and bool(baseline == 0)

"""Keys of the dict in which a call's per-sample arrays travel."""

from collections.abc import Iterator
from contextlib import contextmanager

# These say how much each sample counts. y_true, y_pred and a metric's own arrays are columns.
WEIGHT = "sample_weight"
MASK = "mask"
# The number of each sample's group.
GROUPS = "groups"
# These three line up with the data by one rule.
SELECTORS = (WEIGHT, MASK, GROUPS)

# The label of each row that the bootstrap draws together with others.
CLUSTERS = "clusters"
# The forecast that a skill score compares y_pred with.
REFERENCE = "y_reference"

BASELINE = "baseline"
# A training series, which travels as one scale for each output.
TRAINING = "y_train"
# The series that each training row belongs to, or "shared".
TRAIN_GROUPS = "train_groups"
# A metric with this keyword gets the length of y_pred's last axis, unless the caller gives it.
N_MEMBERS = "n_members"
# Weights of outputs are read with the rest, then taken out.
MULTIOUTPUT = "multioutput"

# Suffixes for arrays that accompany an argument and have its shape.
MISSING = ":missing"  # true where a `numpy.ma` mask hides the value
LOW = ":low"  # what rounding the values to floats left out
# 1 for each member of an ensemble that counts. It exists only where some may have been left out.
COUNTED_MEMBERS = "y_pred:counted"


def is_prediction(name: str) -> bool:
    return name in ("y_pred", "y_pred_a", "y_pred_b", REFERENCE)


@contextmanager
def renamed_in_errors(name: str) -> Iterator[None]:
    """Have errors call y_pred by the name that the caller passed it under."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = tuple([str(part).replace("y_pred", name) for part in error.args])
        raise


def is_own(key: str) -> bool:
    """Tell the arrays of a metric's own keywords, which may hold one value for each output."""
    return key.partition(":")[0] not in ("y_true", "y_pred", WEIGHT, MASK, GROUPS)

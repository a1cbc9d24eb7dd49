"""The keys of the dict that holds a call's arrays."""

from collections.abc import Iterator
from contextlib import contextmanager

# These two say how much each sample counts. The other numeric arrays, which are y_true, y_pred and
# those of a metric's own keywords, are called columns.
WEIGHT = "sample_weight"
MASK = "mask"
# The number of each sample's group.
GROUPS = "groups"
# These three follow the same rule for how their shapes line up with the data.
SELECTORS = (WEIGHT, MASK, GROUPS)

# The label of each row that the bootstrap draws together with others.
CLUSTERS = "clusters"
# The forecast that a skill score compares y_pred with.
REFERENCE = "y_reference"

BASELINE = "baseline"
# A training series. It is reduced to one scale for each output before the call is scored.
TRAINING = "y_train"
# The series that each training row belongs to, or "shared".
TRAIN_GROUPS = "train_groups"
# A metric with this keyword gets the length of y_pred's last axis, unless the caller gives it.
N_MEMBERS = "n_members"
# The weights of the outputs are read together with the other arrays, and then removed.
MULTIOUTPUT = "multioutput"

# Suffixes for arrays that accompany an argument and have its shape.
MISSING = ":missing"  # true where a `numpy.ma` mask hides the value
LOW = ":low"  # what rounding the values to floats left out
# 1 for each member of an ensemble that counts. The array exists only if members may be left out.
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
    """Tell whether a key belongs to one of a metric's own keywords, such as `baseline`.

    Unlike the data and its weights, such an array may hold one value for each output.
    """
    return key.partition(":")[0] not in ("y_true", "y_pred", *SELECTORS)

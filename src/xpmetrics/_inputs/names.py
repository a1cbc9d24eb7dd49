"""Keys of the dict in which a call's per-sample arrays travel."""

# These say how much each sample counts. y_true, y_pred and baseline are columns of values.
WEIGHT = "sample_weight"
MASK = "mask"

BASELINE = "baseline"
# Weights of outputs are read with the rest, then taken out.
MULTIOUTPUT = "multioutput"

# Suffixes for arrays that accompany an argument and have its shape.
MISSING = ":missing"  # true where a `numpy.ma` mask hides the value
LOW = ":low"  # what rounding the values to floats left out

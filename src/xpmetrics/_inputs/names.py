"""Keys of the dict in which a call's per-sample arrays travel."""

# These say how much each sample counts. Every other argument is a column of values.
WEIGHT = "sample_weight"
MASK = "mask"

# Suffixes for arrays that accompany an argument and have its shape.
MISSING = ":missing"  # true where a `numpy.ma` mask hides the value
LOW = ":low"  # what rounding the values to floats left out

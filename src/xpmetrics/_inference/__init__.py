"""Is a score real? Intervals, comparisons, the F test and leave-one-out R²."""

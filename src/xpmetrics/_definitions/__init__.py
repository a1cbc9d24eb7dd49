"""What a metric is, the plan of a call, and the step from a summary to scores."""

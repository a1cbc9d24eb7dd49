"""The work of `evaluate_frame`. Importing this loads Narwhals."""

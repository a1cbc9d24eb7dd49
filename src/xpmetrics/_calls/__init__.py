"""The ways to call metrics on whole arrays."""

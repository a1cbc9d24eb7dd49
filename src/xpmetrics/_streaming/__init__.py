"""Metrics over batches, devices and processes."""

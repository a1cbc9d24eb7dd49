"""Trace statistics into a graph of scalar operations, and compile that into kernels."""

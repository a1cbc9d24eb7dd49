"""Confidence intervals, comparisons of models, and tests of least-squares fits."""

"""Print Markdown tables of timings."""

import argparse
import os
import platform
from importlib.metadata import version

from benchmarks.adapters import adapters
from benchmarks.catalogue import catalogue, catalogue_cuda, forecasts, growth
from benchmarks.chart import chart
from benchmarks.cluster import cluster
from benchmarks.coverage import coverage, differences, false_positives, power, unlike_errors
from benchmarks.cuda import cuda
from benchmarks.footprint import footprint
from benchmarks.inference import comparing, fits, groups, plots, predictors, resampling
from benchmarks.labelled import frames, named_axes
from benchmarks.launches import launches
from benchmarks.one_shot import ranks, shapes, targets
from benchmarks.streams import long_stream, streams
from benchmarks.sweep import sweep
from benchmarks.training import training

TABLES = {
    table.__name__: table
    for table in (
        *(targets, training, chart, shapes, ranks, catalogue, sweep, growth, streams, adapters),
        *(named_axes, frames, groups, resampling, comparing, fits, predictors, plots, forecasts),
        *(coverage, false_positives, unlike_errors, power, differences),
        *(cuda, launches, catalogue_cuda, footprint, long_stream, cluster),
    )
}
PACKAGES = [
    "numpy",
    "scipy",
    "torch",
    "jax",
    "llvmlite",
    "scores",
    "xskillscore",
    "utilsforecast",
    "polars",
    "scikit-learn",
    "torcheval",
    "torchmetrics",
    "google-metrax",
    "statsmodels",
    "pingouin",
    "scoringrules",
]

# Dask's workers import this module too.
if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", choices=[*TABLES, []], help="default: all")
    chosen = parser.parse_args().tables
    print(f"{os.cpu_count()} cores, Python {platform.python_version()},", end=" ")
    print(", ".join(f"{package} {version(package)}" for package in PACKAGES))
    for name in chosen or TABLES:
        print(f"\n{TABLES[name].__doc__}\n")
        TABLES[name]()

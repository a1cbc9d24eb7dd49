"""Print Markdown tables of timings."""

import argparse
import os
import platform
from importlib.metadata import version

from benchmarks.cluster import cluster
from benchmarks.footprint import footprint
from benchmarks.one_shot import metrics, shapes, targets
from benchmarks.streams import long_stream, streams

TABLES = {
    table.__name__: table
    for table in (targets, shapes, metrics, streams, footprint, long_stream, cluster)
}
PACKAGES = ["numpy", "torch", "jax", "scikit-learn", "torcheval", "torchmetrics", "google-metrax"]

# Dask's workers import this module too.
if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("table", nargs="?", choices=TABLES, help="default: all")
    chosen = parser.parse_args().table
    print(f"{os.cpu_count()} cores, Python {platform.python_version()},", end=" ")
    print(", ".join(f"{package} {version(package)}" for package in PACKAGES))
    for name in [chosen] if chosen else TABLES:
        print(f"\n{TABLES[name].__doc__}\n")
        TABLES[name]()

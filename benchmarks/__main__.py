"""Run the benchmarks: `python -m benchmarks [SUITE ...]`. Run nothing else meanwhile."""

import os
import platform
import sys
import warnings
from importlib import import_module

from threadpoolctl import threadpool_info

SUITES = [
    "pca",
    "kmeans",
    "embeddings",
    "sparse",
    "mixture",
    "incomplete",
    "pairwise",
    "evaluate",
    "monthly",
    "reading",
    "stores",
    "formats",
    "scale",
    "cores",
    "memory",
    "spark",
    "surface",
    "particular",
    "peaks",
]

if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    warnings.simplefilter("ignore")
    if unknown := set(sys.argv[1:]) - set(SUITES):
        sys.exit(f"No such suite: {', '.join(unknown)}. Choose from {', '.join(SUITES)}.")
    suites = [import_module(f"benchmarks.{name}") for name in sys.argv[1:] or SUITES]
    blas = {pool.get("architecture") for pool in threadpool_info()} - {None}
    print(f"{os.cpu_count()} cores, {platform.machine()}, BLAS kernels: {', '.join(blas)}")
    for suite in suites:
        print(f"\n## {suite.__doc__}")
        suite.run()

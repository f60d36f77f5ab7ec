"""Each main kernel's share of what one thread of this machine can do"""

import time
import timeit
from functools import partial

import numpy as np
import pyarrow.parquet as pq

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import best_time
from dunsup.data.inputs import as_source
from dunsup.engine.blas import serial_blas
from dunsup.kernels.columns import column_sums, row_major
from dunsup.kernels.linear import centred_dot
from dunsup.kernels.nearest import nearest, nearest_sums
from dunsup.kernels.pairwise import Formula, KernelMetric, sums_by_label
from dunsup.kernels.scatter import centred_products
from dunsup.prepare.preparation import Preparation, Survey


def in_batches(work, rows):
    """The rows are far larger than the cache, and go through in batches as in a pass."""
    step = (1 << 20) // rows.shape[1]
    return lambda: [len(work(rows[first : first + step])) for first in range(0, len(rows), step)]


def kernels(random):
    """Each one's rows, work, bits, and the multiply-adds that a row needs."""
    rows, points = lakes.overlapping_rows(random, 2_000_000, 20, 16), random.normal(size=(256, 20))
    ones, weights, fifty = np.ones(20), np.ones(1 << 16), rows.reshape(-1, 50)
    long = random.standard_normal((100_000, 384), np.float32)
    mixture = du.GaussianMixture(8, covariance_type="full").fit(rows[:50_000])._model
    kernel_metric, labels = (
        KernelMetric(Formula.EUCLIDEAN, 0 * ones, ones),
        np.arange(256)[:, None] % 4,
    )
    return {
        "columns into rows, 20 columns": (np.asfortranarray(rows), row_major, 64, 0),
        "column moments, 20 columns": (rows, partial(column_sums, weights=weights), 64, 40),
        "nearest centre, 20 columns, k = 16": (
            rows,
            lambda x: nearest(x, points[:16], ones),
            32,
            320,
        ),
        "the same with Lloyd's sums": (
            rows,
            lambda x: nearest_sums(x, weights, points[:16], ones),
            32,
            400,
        ),
        "nearest centre, 384 columns, k = 256": (
            long,
            lambda x: nearest(x, long[:256].astype(float), np.ones(384)),
            32,
            384 * 256,
        ),
        "Gram matrix, 50 columns": (
            fifty,
            lambda x: centred_products(x, None, np.zeros(50)),
            64,
            50 * 51 / 2,
        ),
        "projection, 20 columns on 5": (rows, lambda x: centred_dot(x, ones, points[:5]), 64, 100),
        "Gaussian densities, 20 columns, k = 8": (rows, mixture.labels, 64, 8 * 230),
        "Euclidean pairs, 20 columns": (
            rows[:200_000],
            lambda x: sums_by_label(kernel_metric, x, points, labels, labels + 1.0, 4),
            64,
            256 * 20,
        ),
    }


def processor_time(work):
    """PyArrow reads ahead on other threads, even when told to use none."""
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=5))


def decoding():
    path = lakes.correlated(4_000_000, 50)
    peak = processor_time(partial(pq.read_table, path, use_threads=False))
    with (
        du.configure(threads=1),
        Preparation(as_source(path), du.PCA()).survey(Survey(cache=False)) as training,
    ):
        seconds = processor_time(partial(training.rows.reduce, lambda batch: None, ""))
    print(f"    {peak / seconds:4.0%} of PyArrow's decoding  Parquet into checked rows, 50 columns")


def run():
    random = np.random.default_rng(0)
    square, line = random.normal(size=(1500, 1500)), random.normal(size=40_000_000)
    with serial_blas():
        products = {
            8 * a.itemsize: 1500**3 / best_time(partial(np.dot, a, a))[0]
            for a in (square.astype(np.float32), square)
        }
        reading = line.nbytes / best_time(partial(np.dot, line, line))[0]
        print(
            f"BLAS reaches {2 * products[32] / 1e9:.0f} GFLOP/s in float32 and "
            f"{2 * products[64] / 1e9:.0f} in float64, and reads {reading / 1e9:.0f} GB/s"
        )
        for name, (rows, work, bits, count) in kernels(random).items():
            floors = {
                "arithmetic": len(rows) * count / products[bits],
                "memory": rows.nbytes / reading,
            }
            bound = max(floors, key=floors.get)
            print(
                f"    {floors[bound] / best_time(in_batches(work, rows))[0]:4.0%} of {bound:19} {name}"
            )
    decoding()

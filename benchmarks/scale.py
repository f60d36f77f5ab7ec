"""Past memory, and on clusters"""

import pickle
import time
from functools import partial

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import best_time, peak_memory, timed
from dunsup.engine.batch import Batch
from dunsup.engine.graphs import Blocks
from dunsup.engine.passes import Passes
from dunsup.engine.rows import Rows
from dunsup.pca.tsqr import scatter_alone

MODELS = {
    "PCA": "du.PCA(5)",
    "k-means": "du.KMeans(16)",
    "mixture": "du.GaussianMixture(8, covariance_type='full')",
}


def lake_for(name, rows):
    return lakes.elliptical(rows, 20, 8) if name == "mixture" else lakes.overlapping(rows, 20, 16)


def local_cluster(workers):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, memory_limit=f"{20 // workers}GB", **addresses
    )


def past_memory():
    for name, model in MODELS.items():
        found = []
        for rows in (10_000_000, 100_000_000):
            limit = "import os; os.environ['SLURM_MEM_PER_NODE'] = '1900'"
            warm = f"{model}.fit({lake_for(name, 4_000_000)!r}); began = time.perf_counter()"
            gigabytes, seconds = peak_memory(
                f"{limit}; {warm}; {model}.fit({lake_for(name, rows)!r})"
            )
            found.append(seconds / rows * 1e9)
        print(
            f"{name}, 100M x 20 in 2 GB: {seconds:.1f} s, peak {gigabytes:.2f} GB, {found[1]:.0f} ns a row, "
            f"{found[1] / found[0]:.2f} times that at 10M",
            flush=True,
        )


def workers_against_threads():
    seconds = {}

    def measure(where):
        for name, model in MODELS.items():
            fit = partial(eval(model, {"du": du}).fit, lake_for(name, 20_000_000))
            seconds[name, where] = best_time(fit, seconds_allowed=30)[0]

    measure("threads")
    for workers in (1, 2):
        with local_cluster(workers) as cluster, Client(cluster):
            measure(workers)
    for name in MODELS:
        one, two, threads = (seconds[name, where] for where in (1, 2, "threads"))
        print(
            f"{name}, 20M x 20: threads {threads:.2f} s; two workers {two:.2f} s, which is "
            f"{one / two:.2f}x one worker, and {two / threads:.2f} times the threads' time",
            flush=True,
        )


def tiny_block(part, block):
    yield Batch(np.random.default_rng(block).random((50, 20)), block=block, length=50)


def many_blocks():
    def fit(blocks):
        rows = da.ones((blocks * 50, 20), chunks=(50, 20)).map_blocks(
            lambda b: np.random.default_rng().random(b.shape)
        )
        began = time.perf_counter()
        du.PCA().fit(rows)
        return (time.perf_counter() - began) / blocks * 1e3

    def lake_pass(blocks):
        """Blocks that are plain values, as a lake's are, with next to nothing to read."""
        rows = Rows(Passes(Blocks([None] * blocks, [50] * blocks, True, True)), tiny_block)
        return timed(partial(rows.reduce, scatter_alone, ""))[0] / blocks * 1e3

    with local_cluster(2) as cluster, Client(cluster):
        fit(50)
        of_lakes = [lake_pass(blocks) for blocks in (1000, 10_000)]
        on_workers = [fit(blocks) for blocks in (1000, 10_000)]
        with dask.config.set(scheduler="threads"):
            on_threads = [fit(blocks) for blocks in (1000, 10_000)]
    print(
        "ms a block at 1,000 and 10,000 blocks: a Dask array on threads {:.2f}, {:.2f}, and on workers "
        "{:.2f}, {:.2f}; a lake on workers {:.2f}, {:.2f}".format(
            *on_threads, *on_workers, *of_lakes
        )
    )
    for blocks in (1000, 10_000):
        rows = f"da.random.default_rng(0).random(({blocks * 50}, 20), chunks=(50, 20))"
        print(
            f"the driver's peak at {blocks:,} blocks: {peak_memory(f'import dask.array as da; du.PCA().fit({rows})')[0]:.2f} GB"
        )
    summary = scatter_alone(Batch(np.random.default_rng(0).random((1000, 20))))
    print(f"a PCA summary of 20 columns: {len(pickle.dumps(summary)):,} bytes")


def run():
    past_memory()
    workers_against_threads()
    many_blocks()

"""k-means with many clusters, assignment included"""

from functools import partial

import numpy as np
import pyarrow as pa
from superkmeans import SuperKMeans

import dunsup as du
from benchmarks import lakes, texts
from benchmarks.faiss_peer import with_faiss
from benchmarks.harness import peak_memory, race
from benchmarks.kmeans import inertia_of


def with_superkmeans(rows, k):
    model = SuperKMeans(k, rows.shape[1], hierarchical=False, sampling_fraction=1.0)
    centers = model.train(rows)
    model.assign(rows, centers)
    return centers


PEERS = {"faiss": with_faiss, "superkmeans, flat on all rows": with_superkmeans}


def compare(name, rows, k, peers=slice(None)):
    race(
        f"{name}, {len(rows):,} x {rows.shape[1]}, k = {k:,}",
        lambda: du.KMeans(k).fit(rows).cluster_centers_,
        {title: partial(peer, rows, k) for title, peer in list(PEERS.items())[peers]},
        inertia_of(rows),
    )


def topical(random, n, d, topics=1000):
    """Unit rows about topics of very unequal sizes."""
    fixed = np.random.default_rng(0)
    hidden = fixed.normal(size=(topics, 48))[random.zipf(1.3, n) % topics] * 0.8 + random.normal(
        size=(n, 48)
    )
    rows = (hidden @ fixed.normal(size=(48, d))).astype(np.float32)
    rows += 3 * random.standard_normal((n, d), np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def on_two_workers():
    def make(random, n):
        vectors = pa.FixedSizeListArray.from_arrays(topical(random, n, 128).ravel(), 128)
        return pa.table({"vector": vectors})

    path = lakes.lake("topical-128", 3_000_000, make)
    fit = f"with local_cluster(2) as c, Client(c): du.KMeans(100_000).fit({path!r})"
    gigabytes, seconds = peak_memory(f"from benchmarks.scale import Client, local_cluster\n{fit}")
    print(
        f"3M x 128 from Parquet, k = 100,000, two workers: {seconds:.0f} s, driver and scheduler {gigabytes:.2f} GB"
    )


def run():
    compare("synthetic", topical(np.random.default_rng(1), 200_000, 384), 256)
    compare("synthetic", topical(np.random.default_rng(2), 150_000, 512, 300), 300)
    rows = texts.embeddings()
    compare("real", rows, 1024)
    compare("real", rows, 4096)
    compare("real", rows, 16_384, slice(1, None))  # faiss would take ten minutes
    on_two_workers()

"""Embeddings, wide PCA and start-up"""

import tempfile
from functools import partial

import numpy as np
import pandas as pd
import sklearn.decomposition

import dunsup as du
from benchmarks.harness import best_time, command, python, race, timed
from benchmarks.kmeans import inertia_of, with_faiss


def embeddings(random):
    topics = random.normal(size=(1000, 48)) * 0.8
    hidden = topics[random.zipf(1.3, 200_000) % 1000] + random.normal(size=(200_000, 48))
    rows = (hidden @ random.normal(size=(48, 384))).astype(np.float32) + 3 * random.standard_normal(
        (200_000, 384), np.float32
    )
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    peers = {"faiss": partial(with_faiss, rows, 256)}
    try:
        from superkmeans import SuperKMeans
    except ImportError:
        print("superkmeans is not installed.")
    else:

        def with_superkmeans():
            model = SuperKMeans(n_clusters=256, dimensionality=384)
            centers = model.train(rows)
            model.assign(rows, centers)
            return centers

        peers["superkmeans"] = with_superkmeans
    race(
        "embeddings, 200,000 x 384 float32, k = 256",
        lambda: du.KMeans(256).fit(rows).cluster_centers_,
        peers,
        inertia_of(rows),
    )


def wide_pca(random):
    rows = (
        random.normal(size=(50_000, 200))
        / np.arange(1, 201) ** 0.5
        @ random.normal(size=(200, 3000))
    )
    rows += random.normal(size=rows.shape)
    peers = {"scikit-learn": lambda: sklearn.decomposition.PCA(20, random_state=0).fit(rows)}
    race(
        "wide PCA, 50,000 x 3,000, 20 components",
        lambda: du.PCA(20).fit(rows),
        peers,
        lambda m: f"variance kept {m.explained_variance_.sum():.5f}",
    )


def start_up(random):
    unit, _ = best_time(partial(python, "-c", "import sklearn.cluster"))
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(random.normal(size=(100, 3))).add_prefix("c").to_parquet(
            path := f"{folder}/tiny.parquet"
        )
        fit = partial(command, "kmeans", path, "-k", "3")
        seconds = {
            "import dunsup": best_time(partial(python, "-c", "import dunsup"))[0],
            "dunsup --help": best_time(partial(command, "--help"))[0],
            "a warm dunsup kmeans on a tiny file": best_time(fit)[0],
            "the same, compiling": timed(partial(fit, NUMBA_CACHE_DIR=f"{folder}/cold"))[0],
        }
    for name, value in seconds.items():
        print(
            f"{name}: {value:.2f} s, {value / unit:.2f} times import sklearn.cluster ({unit:.2f} s)"
        )


def run():
    for part in (embeddings, wide_pca, start_up):
        part(np.random.default_rng(0))

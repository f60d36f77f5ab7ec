"""Embeddings, wide PCA, start-up, and each kernel's share of the machine"""

import tempfile
from functools import partial

import numpy as np
import pandas as pd
import sklearn.decomposition

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import best_time, command, python, race, timed
from benchmarks.kmeans import inertia_of, with_faiss
from dunsup.engine.resources import serial_blas
from dunsup.kernels.nearest import nearest
from dunsup.kernels.pairwise import Formula, Ruler, closest
from dunsup.kernels.scatter import centred_products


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


def shares_of_peak(random):
    """One thread. The peak is what BLAS reaches on large square matrices."""
    rows, points = lakes.overlapping_rows(random, 50_000, 20, 16), random.normal(size=(256, 20))
    ones, long = np.ones(20), random.standard_normal((8000, 384), np.float32)
    fifty, square = random.normal(size=(20_000, 50)), random.normal(size=(1500, 1500))
    mixture = du.GaussianMixture(8, covariance_type="full").fit(rows)._model
    with serial_blas():
        peak = {
            8 * a.itemsize: 1500**3 / best_time(partial(np.dot, a, a))[0]
            for a in (square.astype(np.float32), square)
        }
        kernels = {
            "nearest centre, 20 columns, k = 16": (
                32,
                50_000 * 20 * 16,
                partial(nearest, rows, points[:16], ones),
            ),
            "nearest centre, 384 columns, k = 256": (
                32,
                8000 * 384 * 256,
                partial(nearest, long, long[:256].astype(float), np.ones(384)),
            ),
            "Gram matrix, 50 columns": (
                64,
                20_000 * 50 * 51 / 2,
                partial(centred_products, fifty, None, np.zeros(50)),
            ),
            "Gaussian densities, 20 columns, k = 8": (
                64,
                50_000 * 8 * 230,
                partial(mixture.labels, rows),
            ),
            "Euclidean pairs, 20 columns": (
                64,
                50_000 * 256 * 20,
                partial(closest, Ruler(Formula.EUCLIDEAN, 0 * ones, ones), rows, points),
            ),
        }
        print(
            f"peak: {2 * peak[32] / 1e9:.0f} GFLOP/s in float32, {2 * peak[64] / 1e9:.0f} in float64"
        )
        for name, (bits, products, work) in kernels.items():
            print(f"    {products / best_time(work)[0] / peak[bits]:4.0%}  {name}")


def run():
    for part in (embeddings, wide_pca, start_up, shares_of_peak):
        part(np.random.default_rng(0))

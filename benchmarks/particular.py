"""Wide PCA and start-up"""

import tempfile
from functools import partial

import numpy as np
import pandas as pd
import sklearn.decomposition

import dunsup as du
from benchmarks.harness import best_time, command, python, race, timed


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
    for part in (wide_pca, start_up):
        part(np.random.default_rng(0))

"""k-means from Parquet, reading included"""

import numpy as np
import sklearn.cluster

import dunsup as du
from benchmarks import lakes
from benchmarks.faiss_peer import with_faiss
from benchmarks.harness import best_time, peak_memory, race
from dunsup.data.inputs import as_source
from dunsup.kernels.index import CenterIndex
from dunsup.kmeans.lloyd import Assign
from dunsup.prepare.preparation import Preparation, Survey


def inertia_of(rows):
    """Scores any tool's centres in float64, so that none is judged by its own rounding."""

    def quality(centers):
        centers, total = centers.astype(float), 0.0
        for part in np.array_split(rows, len(rows) * len(centers) // 10_000_000 + 1):
            part = part.astype(float)
            total += ((centers**2).sum(axis=1) - 2 * part @ centers.T).min(axis=1).sum() + (
                part**2
            ).sum()
        return f"inertia per row {total / len(rows):.7f}"

    return quality


def whole_fit(n, d, k, dtype):
    path = lakes.overlapping(n, d, k, dtype)
    peers = {
        "scikit-learn": lambda: (
            sklearn.cluster.KMeans(k, random_state=0).fit(lakes.read(path)).cluster_centers_
        ),
        "faiss": lambda: with_faiss(lakes.read(path, np.float32), k),
    }
    title = f"{n:,} x {d} {dtype}, k = {k}"
    race(
        title, lambda: du.KMeans(k).fit(path).cluster_centers_, peers, inertia_of(lakes.read(path))
    )


def one_pass(n, d, k, dtype):
    path = lakes.overlapping(n, d, k, dtype)
    rows = np.ascontiguousarray(lakes.read(path))

    def theirs(steps):
        model = sklearn.cluster.KMeans(
            k, init=rows[:k], n_init=1, max_iter=steps, tol=0, copy_x=False
        )
        seconds, model = best_time(lambda: model.fit(rows), 2)
        return seconds, model.n_iter_

    (short, few), (long, many) = theirs(1), theirs(21)
    with Preparation(as_source(path), du.KMeans()).survey(Survey()) as training:
        step = Assign(CenterIndex(rows[:k], np.ones(d)))
        seconds, _ = best_time(lambda: training.rows.reduce(step, ""))
    each = (long - short) / (many - few)
    print(
        f"    {each / seconds:7.2f}x  one cached pass: dunsup {seconds:.4f} s, scikit-learn {each:.4f} s"
    )


def run():
    for shape in [
        (4_000_000, 20, 16, "float64"),
        (4_000_000, 20, 16, "float32"),
        (4_000_000, 20, 50, "float64"),
        (3_000_000, 7, 5, "float64"),
        (2_000_000, 33, 50, "float32"),
    ]:
        whole_fit(*shape)
        one_pass(*shape)
    for cache in (0.25, 1):
        fit = f"du.KMeans(16).fit({lakes.overlapping(20_000_000, 20, 16)!r})"
        gigabytes, _ = peak_memory(f"du.configure(cache='{cache}GB'); {fit}")
        print(f"peak memory, 20,000,000 x 20, with a cache of {cache} GB: {gigabytes:.2f} GB")

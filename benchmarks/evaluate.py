"""Silhouettes and the choice of k"""

import numpy as np
import sklearn.cluster
import sklearn.metrics

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import race


def run():
    for d in (10, 100):
        rows = lakes.overlapping_rows(np.random.default_rng(0), 10_000, d, 8)
        model = du.KMeans(8).fit(rows)
        race(
            f"exact silhouette, 10,000 x {d}",
            lambda m=model, x=rows: du.silhouette(m, x).average,
            {
                "scikit-learn": lambda m=model, x=rows: sklearn.metrics.silhouette_score(
                    x, m.labels_
                )
            },
            "{:.6f}".format,
        )
    path = lakes.overlapping(4_000_000, 20, 16)
    peers = {
        f"one scikit-learn fit, k = {k}": lambda k=k: sklearn.cluster.KMeans(k, random_state=0).fit(
            lakes.read(path)
        )
        for k in (8, 16)
    }
    race("choose_k over 2 to 10, 4,000,000 x 20", lambda: du.choose_k(du.KMeans(), path), peers)

"""The surface's rows for what follows a fit, beside what a user of scikit-learn would write."""

from functools import partial

import numpy as np
from sklearn import cluster, decomposition, metrics, preprocessing

import dunsup as du
from benchmarks.matrix import time_row
from benchmarks.surface_estimators import method
from benchmarks.surface_functions import with_model


def their_refit(model, data):
    return cluster.KMeans(model.n_clusters, init=model.cluster_centers_).fit(data)


def their_drift(data, k):
    model = cluster.KMeans(k, random_state=0).fit(data)
    edges = np.quantile(data, np.linspace(0, 1, 11), axis=0).T

    def work(data):
        columns = zip(np.asarray(data).T, edges, strict=True)
        return np.bincount(model.predict(data)), [np.histogram(*each) for each in columns]

    return work


def their_outlier_score(data, k):
    model = cluster.KMeans(k, random_state=0).fit(data)
    usual = np.quantile(model.transform(data).min(axis=1), np.linspace(0, 1, 1000))
    return lambda data: usual.searchsorted(model.transform(data).min(axis=1)) / len(usual)


def their_compare(model, data):
    a, b = model.predict(data), model.predict(data)
    return metrics.adjusted_rand_score(a, b), metrics.cluster.contingency_matrix(a, b)


def their_stability(model, data):
    """Hennig's bootstrap, on as many rows and resamples."""
    random, rows, found = np.random.default_rng(0), np.asarray(data), []
    rows = rows[random.permutation(len(rows))[:3000]]
    for _ in range(20):
        drawn = random.choice(rows, len(rows))
        again = cluster.KMeans(model.n_clusters).fit_predict(drawn)
        both = metrics.cluster.contingency_matrix(model.predict(drawn), again)
        found.append((both / (both.sum(0) + both.sum(1)[:, None] - both)).max(axis=1))
    return found


def their_typical_rows(model, data):
    return np.asarray(data)[model.transform(data).argpartition(3, axis=0)[:3]]


def their_t2(data, count):
    model = decomposition.PCA(count, whiten=True).fit(data)
    return lambda data: np.square(model.transform(data)).sum(axis=1)


def on_all_rows(title, inputs, k, folder):
    ours, theirs = partial(with_model, du.KMeans, k), partial(with_model, cluster.KMeans, k)
    count = min(inputs["C"][0].shape[1], 5)
    rows = {
        "refit": (ours(du.refit), theirs(their_refit)),
        "drift": (ours(du.drift), partial(their_drift, k=k)),
        "outlier_score": (ours(du.KMeans.outlier_score), partial(their_outlier_score, k=k)),
        "compare": (ours(lambda m, data: du.compare(m, m, data)), theirs(their_compare)),
        "typical_rows": (ours(du.typical_rows), theirs(their_typical_rows)),
    }
    if k < 1000:
        rows["stability"] = ours(du.stability), theirs(their_stability)
        rows["hotelling_t2"] = method(du.PCA(count), "hotelling_t2"), partial(their_t2, count=count)
        rows["prepared"] = (
            method(du.PCA(count, scale=True), "prepared"),
            method(preprocessing.StandardScaler(), "transform"),
        )
    for name, (work, peer) in rows.items():
        time_row(f"{title} {name}", inputs, work, [peer])

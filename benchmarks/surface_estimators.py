"""The estimators' rows of the surface. A note gives our loss over the peer's: under 0 is better."""

from functools import partial

import fastcluster
import kmedoids
import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster
from scipy.spatial.distance import cdist, squareform
from sklearn import cluster, decomposition, metrics, mixture
from sklearn.base import clone

import dunsup as du
from benchmarks.kmeans import with_faiss
from benchmarks.matrix import is_wanted, time_row
from benchmarks.r import time_in_r


def method(model, name):
    """Gives a method to time, from a model that was fitted on the same input."""
    return lambda data: getattr(clone(model) if name == "fit" else clone(model).fit(data), name)


def always(work):
    return lambda data: work


def loss_note(ours, theirs):
    return lambda rows: f"loss {(ours(rows) - (other := theirs(rows))) / abs(other):+.2%}"


def beside_sklearn(title, inputs, ours, theirs, methods, loss):
    losses = (lambda rows, m=m: loss(clone(m).fit(rows), rows) for m in (ours, theirs))
    note = loss_note(*losses)
    for name in ["fit", *methods]:
        row = f"{title} {type(ours).__name__}.{name}"
        time_row(row, inputs, method(ours, name), [method(theirs, name)], name == "fit" and note)


def on_all_rows(title, inputs, k, folder):
    n, d = inputs["C"][0].shape
    ours = du.KMeans(k, n_init=1 if n == 500 else "auto")  # the restarts of scikit-learn
    theirs = cluster.KMeans(k, random_state=0)
    beside_sklearn(title, inputs, ours, theirs, ["predict", "transform"], lambda m, _: m.inertia_)

    def faiss_inertia(rows):
        return (metrics.pairwise_distances_argmin_min(rows, with_faiss(rows, k))[1] ** 2).sum()

    note = loss_note(lambda rows: ours.fit(rows).inertia_, faiss_inertia)
    faiss = [always(partial(with_faiss, k=k))]
    time_row(f"{title} KMeans.fit, beside faiss", inputs, method(ours, "fit"), faiss, note)
    if k == 1000:
        return
    pair = du.PCA(min(d, 5)), decomposition.PCA(min(d, 5))
    beside_sklearn(title, inputs, *pair, ["transform"], lambda m, _: -m.explained_variance_.sum())
    kind = {"covariance_type": "diag" if d > 100 else "full"}
    ours = du.GaussianMixture(k, init="kmeans" if n == 500 else "auto", **kind)  # one start
    theirs = mixture.GaussianMixture(k, random_state=0, **kind)
    beside_sklearn(title, inputs, ours, theirs, ["predict"], lambda m, rows: -m.score(rows))


def ward_by_rows(k, rows):
    return fcluster(fastcluster.linkage_vector(np.asarray(rows), "ward"), k, "maxclust")


def ward_by_matrix(k, rows):
    pairs = squareform(metrics.pairwise_distances(rows), checks=False)
    return fcluster(fastcluster.linkage(pairs, "ward", preserve_input=False), k, "maxclust")


def pam(k, rows):
    return kmedoids.fasterpam(metrics.pairwise_distances(rows), k, random_state=0)


def on_pairs(title, inputs, k, folder):
    rows = inputs["C"][0]

    def row(model, name, peers, note=None):
        time_row(f"{title} {type(model).__name__}.{name}", inputs, method(model, name), peers, note)

    def to(points, *functions):
        return [
            lambda data, f=f: partial(lambda y, x: f(np.asarray(x), y), np.asarray(data)[points])
            for f in functions
        ]

    tree, nearest = du.AgglomerativeClustering(k), metrics.pairwise_distances_argmin
    peers = [ward_by_matrix] + [ward_by_rows] * (rows.shape[1] < 100)
    row(tree, "fit", [always(partial(peer, k)) for peer in peers])
    row(tree, "predict", to(slice(None), nearest))
    medoids, first = du.KMedoids(k), slice(k)
    note = loss_note(lambda rows: medoids.fit(rows).inertia_, lambda rows: pam(k, rows).loss)
    row(medoids, "fit", [always(partial(pam, k))], note)
    row(medoids, "predict", to(first, nearest, lambda x, y: cdist(x, y).argmin(axis=1)))
    row(medoids, "transform", to(first, cdist, metrics.pairwise_distances))
    if k == 1000:
        return
    in_r = {
        du.DivisiveClustering(k): "diana(x)",
        du.FuzzyClustering(k, fuzziness=1.2): f"fanny(x, {k}, memb.exp = 1.2)",
    }
    for model, statement in in_r.items():
        if is_wanted(f"{title} {type(model).__name__}.fit"):
            row(model, "fit", [time_in_r(pd.DataFrame(rows), statement)[0]])
    divisive, fuzzy = in_r
    row(divisive, "predict", to(slice(None), nearest))
    shares = np.ones((len(rows), k))  # R cannot predict, so the peer is the formula's main product
    row(fuzzy, "predict", to(slice(None), lambda x, y: metrics.pairwise_distances(x, y) @ shares))

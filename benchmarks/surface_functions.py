"""The functions' rows of the surface, beside what a user of scikit-learn and pandas would write."""

import io
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn import cluster, decomposition, metrics

import dunsup as du
from benchmarks.matrix import time_row
from benchmarks.surface_estimators import always


def with_model(estimator, k, work, *arguments, **options):
    """Gives `work` for a k-means model that was fitted on the same input."""

    def prepare(data):
        model = estimator(k, random_state=0).fit(data)
        return lambda data: work(model, data, *arguments, **options)

    return prepare


def their_profile(model, data):
    groups = pd.DataFrame(data).groupby(model.predict(data))
    return pd.concat([groups.mean(), groups.median(), groups.std()], axis=1)


def their_write(model, data, path):
    gaps = model.transform(data)
    pd.DataFrame({"cluster": gaps.argmin(axis=1), "distance": gaps.min(axis=1)}).to_parquet(path)


def their_report(model, data, path):
    """The profile, and the same three pictures from a sample of the same size."""
    table, some = their_profile(model, data), pd.DataFrame(data).iloc[:4000]
    labels, plane = model.predict(some), decomposition.PCA(2).fit_transform(some)
    widths = np.sort(metrics.silhouette_samples(some, labels))
    pictures = [
        lambda axes: axes.figure.colorbar(axes.imshow(model.cluster_centers_[:40, :40])),
        lambda axes: axes.scatter(*plane.T, c=labels, s=4, rasterized=True),
        lambda axes: axes.fill_between(np.arange(len(widths)), widths),
    ]
    page = io.StringIO()
    for draw in pictures:
        draw((figure := Figure(layout="constrained")).subplots())
        figure.savefig(page, format="svg", dpi=130)
    with open(path, "w") as file:
        file.write(page.getvalue() + table.T.iloc[:200, :40].to_html())


def their_silhouette(model, data):
    return metrics.silhouette_score(data, model.predict(data))


def their_choice(data):
    models = (cluster.KMeans(k, random_state=0).fit(data) for k in range(2, 11))
    return [metrics.silhouette_score(data, model.labels_) for model in models]


def on_all_rows(title, inputs, k, folder):
    ours, theirs = partial(with_model, du.KMeans, k), partial(with_model, cluster.KMeans, k)
    written = ours(du.write, f"{folder}/out", overwrite=True)
    time_row(f"{title} write", inputs, written, [theirs(their_write, f"{folder}/out.parquet")])
    time_row(f"{title} profile", inputs, ours(du.profile), [theirs(their_profile)])
    page = f"{folder}/report.html"
    time_row(f"{title} report", inputs, ours(du.report, page), [theirs(their_report, page)])


def on_pairs(title, inputs, k, folder):
    peer = with_model(cluster.KMeans, k, their_silhouette)
    time_row(f"{title} silhouette", inputs, with_model(du.KMeans, k, du.silhouette), [peer])
    if k == 1000:
        return
    peers = [metrics.pairwise_distances] + [lambda x: cdist(x, x)] * (inputs["C"][0].shape[1] < 100)
    time_row(f"{title} distances", inputs, always(du.distances), list(map(always, peers)))
    choice = always(partial(du.choose_k, du.KMeans()))
    time_row(f"{title} choose_k", inputs, choice, [always(their_choice)])

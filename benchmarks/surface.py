"""The whole surface: each ratio is the fastest peer's time over ours"""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import dask.array as da
import dask.dataframe as dd
import fastcluster
import kmedoids
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn import cluster, decomposition, metrics, mixture, preprocessing

import dunsup as du
from benchmarks import lakes
from examples.flights_lake import read_flights

RANDOM = np.random.default_rng(5)
SHAPES = [(500, 7, 4), (400_000, 2, 2), (300_000, 7, 6), (20_000, 300, 6), (60_000, 7, 1000)]


def quick(work):
    first = timeit.timeit(work, number=1)
    return (
        first if first > 3 else min(timeit.repeat(work, number=1, repeat=1 if first > 0.3 else 5))
    )


def show(title, cells):
    ratios = (
        f"{name} {quick(peer) / quick(ours):.1f}" if peer else f"{name} {quick(ours):.2f} s"
        for name, (ours, peer) in cells.items()
    )
    print(f"{title:46}" + "  ".join(ratios), flush=True)


def interfaces(rows, folder):
    """Each input, with how a peer gets an array from it."""
    frame = pd.DataFrame(rows).add_prefix("c")
    frame.to_parquet(
        path := f"{folder}/{len(rows)}-{rows.shape[1]}.parquet",
        row_group_size=max(len(rows) // 4, 5000),
    )
    same, compute = (lambda data: data), (lambda data: data.compute())
    return {
        "C": (rows, same),
        "F": (np.asfortranarray(rows), same),
        "f32": (rows.astype(np.float32), same),
        "pandas": (frame, same),
        "dask.frame": (dd.read_parquet(path, split_row_groups=True), compute),
        "dask.array": (da.from_array(rows, chunks=(max(len(rows) // 4, 5000), -1)), compute),
        "path": (path, pd.read_parquet),
    }


def call(model, method, data, load=None):
    result = getattr(model, method)(load(data) if load else data)
    return result.compute() if hasattr(result, "compute") else result


def three_estimators(folder):
    for n, d, k in SHAPES:
        inputs = interfaces(lakes.overlapping_rows(RANDOM, n, d, k), folder)
        pairs = {
            "KMeans": (
                du.KMeans(k, n_init=1 if n == 500 else "auto"),
                cluster.KMeans(k, random_state=0),
                ["predict", "transform"],
            )
        }
        if k < 1000:
            kind = {"covariance_type": "diag" if d > 100 else "full"}
            pairs["PCA"] = du.PCA(min(d, 5)), decomposition.PCA(min(d, 5)), ["transform"]
            pairs["GaussianMixture"] = (
                du.GaussianMixture(k, **kind),
                mixture.GaussianMixture(k, random_state=0, **kind),
                ["predict"],
            )
        for name, (ours, theirs, methods) in pairs.items():
            for method in ["fit", *methods]:
                cells = {}
                for label, (data, load) in inputs.items():
                    peer = (
                        theirs
                        if method == "fit" or label != "f32"
                        else type(theirs)(**theirs.get_params()).fit(data)
                    )
                    cells[label] = (
                        partial(call, ours, method, data),
                        partial(call, peer, method, data, load),
                    )
                show(f"{n:,} x {d}, k = {k}: {name}.{method}", cells)


def small_methods(folder):
    for n, d in [(500, 7), (3000, 2), (3000, 300)]:
        rows = lakes.overlapping_rows(RANDOM, n, d, 4)
        model, medoids, tree = (
            du.KMeans(4).fit(rows),
            du.KMedoids(4).fit(rows),
            du.AgglomerativeClustering(4).fit(rows),
        )
        frame, path = pd.DataFrame(rows).add_prefix("c"), f"{folder}/out"
        theirs, centers = cluster.KMeans(4).fit(rows), rows[medoids.medoid_indices_]

        def their_choice(rows=rows):
            return [
                metrics.silhouette_score(rows, cluster.KMeans(k).fit_predict(rows))
                for k in range(2, 11)
            ]

        def their_profile(frame=frame, theirs=theirs):
            return frame.groupby(theirs.predict(frame.to_numpy())).agg(["mean", "median", "std"])

        def their_write(frame=frame, theirs=theirs, path=path):
            gaps = theirs.transform(frame.to_numpy())
            pd.DataFrame({"cluster": gaps.argmin(axis=1), "distance": gaps.min(axis=1)}).to_parquet(
                f"{path}.parquet"
            )

        show(
            f"{n:,} x {d}: fit",
            {
                "Ward": (
                    partial(tree.fit, rows),
                    lambda x=rows: (
                        fastcluster.linkage(x, "ward")
                        if x.shape[1] > 50
                        else fastcluster.linkage_vector(x, "ward")
                    ),
                ),
                "KMedoids": (
                    partial(medoids.fit, rows),
                    lambda x=rows: kmedoids.fasterpam(metrics.pairwise_distances(x), 4),
                ),
                "Divisive": (partial(du.DivisiveClustering(4).fit, rows), None),
                "Fuzzy": (partial(du.FuzzyClustering(4, fuzziness=1.2).fit, rows), None),
            },
        )
        show(
            f"{n:,} x {d}: apply",
            {
                "tree.predict": (
                    partial(tree.predict, rows),
                    partial(metrics.pairwise_distances_argmin, rows, rows),
                ),
                "medoids.transform": (
                    partial(medoids.transform, rows),
                    partial(cdist, rows, centers),
                ),
                "write": (partial(du.write, model, frame, path, overwrite=True), their_write),
            },
        )
        show(
            f"{n:,} x {d}: functions",
            {
                "distances": (
                    partial(du.distances, rows),
                    partial(metrics.pairwise_distances, rows),
                ),
                "silhouette": (
                    partial(du.silhouette, model, rows),
                    partial(metrics.silhouette_score, rows, model.labels_),
                ),
                "choose_k": (partial(du.choose_k, du.KMeans(), rows), their_choice),
                "profile": (partial(du.profile, model, frame), their_profile),
                "report": (partial(du.report, model, frame, f"{path}.html"), None),
            },
        )


def real_flights(folder):
    numbers, levels = ["dep_delay", "arr_delay", "air_time", "distance"], ["origin", "carrier"]
    flights = read_flights()[[*numbers, *levels, "hour"]]
    flights.to_parquet(path := f"{folder}/flights.parquet", row_group_size=60_000)
    options = {"missing": "drop", "one_hot": levels, "scale": True}

    def theirs(frame):
        frame = frame.dropna()
        rows = np.hstack(
            [preprocessing.scale(frame[numbers]), pd.get_dummies(frame[levels], dtype=float)]
        )
        return cluster.KMeans(6, random_state=0).fit(rows, sample_weight=frame["hour"])

    fit = partial(du.KMeans(6, **options).fit, sample_weight="hour")
    script = f"import pandas, sklearn.cluster as c; c.KMeans(6).fit(pandas.read_parquet({path!r}, columns={numbers}).dropna())"
    command = [
        "-m",
        "dunsup",
        "kmeans",
        path,
        "-k",
        "6",
        "--columns",
        ",".join(numbers),
        "--missing",
        "drop",
    ]
    show(
        "flights, with nulls, weights and one-hot",
        {
            "pandas": (partial(fit, flights), partial(theirs, flights)),
            "path": (partial(fit, path), lambda: theirs(pd.read_parquet(path))),
            "command": (partial(python, *command), partial(python, "-c", script)),
        },
    )


def python(*arguments, **environment):
    subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment
    )


def run():
    with tempfile.TemporaryDirectory() as folder:
        three_estimators(folder)
        small_methods(folder)
        real_flights(folder)

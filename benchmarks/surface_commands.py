"""The surface's rows for real flights, and for the command line."""

from functools import partial
from glob import glob

import numpy as np
import pandas as pd
from sklearn import cluster, decomposition, mixture, preprocessing

import dunsup as du
from benchmarks import lakes, matrix
from benchmarks.harness import command, python
from benchmarks.surface_estimators import always
from examples.flights_lake import read_flights

NUMBERS, LEVELS = ["dep_delay", "arr_delay", "air_time", "distance"], ["origin", "carrier"]


def prepared(frame):
    frame = frame.dropna()
    dummies = pd.get_dummies(frame[LEVELS], dtype=float)
    return np.hstack([preprocessing.scale(frame[NUMBERS]), dummies]), frame["hour"]


def flights(folder):
    inputs = matrix.frame_inputs(read_flights()[[*NUMBERS, *LEVELS, "hour"]], folder, "flights")

    def weighted_kmeans(frame):
        rows, weights = prepared(frame)
        return cluster.KMeans(6, random_state=0).fit(rows, sample_weight=weights)

    def unweighted(model):  # these peers take no weights
        return lambda frame: model.fit(prepared(frame)[0])

    options = {"missing": "drop", "one_hot": LEVELS, "scale": True}
    pairs = {
        du.KMeans(6, **options): weighted_kmeans,
        du.PCA(5, **options): unweighted(decomposition.PCA(5)),
        du.GaussianMixture(4, covariance_type="tied", **options): unweighted(
            mixture.GaussianMixture(4, covariance_type="tied", random_state=0)
        ),
    }
    print("\nflights, with nulls, weights and one-hot columns")
    matrix.print_heading(inputs)
    for model, peer in pairs.items():
        fit = always(partial(model.fit, sample_weight="hour"))
        matrix.time_row(f"flights: {type(model).__name__}.fit", inputs, fit, [always(peer)])


#: Each command's flags, and the script that does its job with the peers.
COMMANDS = {
    "pca": ("-k 2", "from sklearn.decomposition import PCA; PCA(2).fit(x)"),
    "kmeans": ("-k 6", "from sklearn.cluster import KMeans; KMeans(6, random_state=0).fit(x)"),
    "mixture": (
        "-k 6 --covariance-type full",
        "from sklearn.mixture import GaussianMixture as G; G(6, random_state=0).fit(x)",
    ),
    "hierarchical": (
        "-k 6",
        "from sklearn.cluster import AgglomerativeClustering as A; from sklearn.metrics import "
        "pairwise_distances_argmin as n; A(6).fit_predict(y := x[:3000])[n(x, y)]",
    ),
    "medoids": (
        "-k 6",
        "import kmedoids; from sklearn.metrics import pairwise_distances as d; "
        "d(x, x.iloc[kmedoids.fasterpam(d(x[:2000]), 6).medoids]).argmin(axis=1)",
    ),
}


def commands(folder):
    rows = lakes.overlapping_rows(np.random.default_rng(5), 500, 4, 6)
    pd.DataFrame(rows, columns=NUMBERS).to_parquet(f"{folder}/500.parquet")
    print("\ncommands, beside a script, from the start of Python")
    matrix.print_heading(["500", "flights"])
    for name, (flags, script) in COMMANDS.items():
        if not matrix.is_wanted(title := f"dunsup {name}"):
            continue
        ours, theirs = [], []
        for path in f"{folder}/500.parquet", *glob(f"{folder}/flights-*.parquet"):
            given = [path, *flags.split(), "--columns", ",".join(NUMBERS), "--missing", "drop"]
            load = f"import pandas; x = pandas.read_parquet({path!r}, columns={NUMBERS}).dropna()"
            command(name, *given)  # which may compile
            ours.append(matrix.seconds_of(partial(command, name, *given)))
            theirs.append(matrix.seconds_of(partial(python, "-c", f"{load}; {script}")))
        matrix.print_row(title, ours, theirs)

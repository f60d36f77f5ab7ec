"""The surface's rows for mixed, incomplete, grouped and sparse tables."""

import dask.array as da
import duckdb
import numpy as np
import pandas as pd
import prince
import scipy.sparse
from sklearn import cluster, decomposition
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.pipeline import make_pipeline
from stepmix.stepmix import StepMix

import dunsup as du
from benchmarks import lakes, matrix
from benchmarks.surface_estimators import always, method

NUMBERS, LEVELS = [f"x{j}" for j in range(6)], [f"t{j}" for j in range(4)]
PARTS = {
    "numbers": {"model": "gaussian_diag", "n_columns": 6},
    "levels": {"model": "categorical", "n_columns": 4},
}


def stepmix(measurement):
    return StepMix(4, measurement=measurement, random_state=0, progress_bar=0)


def coded(frame):
    return frame.assign(**{name: pd.factorize(frame[name])[0] for name in LEVELS}).to_numpy(float)


def their_classes(frame):
    model = stepmix(PARTS).fit(coded(frame))
    return lambda frame: model.predict(coded(frame))


def their_groups(frame):
    groups = frame.groupby("t2")
    return {key: cluster.KMeans(4, random_state=0).fit(own[NUMBERS]) for key, own in groups}


def their_group_labels(frame):
    models = their_groups(frame)
    return lambda frame: [models[key].predict(own[NUMBERS]) for key, own in frame.groupby("t2")]


def their_labels(frame):
    model = cluster.KMeans(4, random_state=0).fit(frame[NUMBERS])
    return lambda frame: model.predict(frame[NUMBERS])


def through_sql(data):
    model = du.KMeans(4, columns=NUMBERS).fit(data)

    def work(data):
        return duckdb.from_df(data).query("t", du.to_sql(model, "t")).fetchnumpy()

    return work


def mixed(n, folder):
    frame = lakes.mixed_rows(np.random.default_rng([5, n]), n)
    title, inputs = f"{n:,} mixed rows:", matrix.frame_inputs(frame, folder)
    pairs = [
        (du.FAMD(5), prince.FAMD(n_components=5), inputs),
        (du.MCA(5), prince.MCA(n_components=5), matrix.frame_inputs(frame[LEVELS], folder, "t")),
    ]
    for ours, theirs, own in pairs:
        for name in "fit", "transform":
            row = f"{title} {type(ours).__name__}.{name}"
            matrix.time_row(row, own, method(ours, name), [method(theirs, name)])
    classes, groups = du.LatentClass(4), du.PerGroup(du.KMeans(4, columns=NUMBERS), "t2")
    for model, name, peer in [
        (classes, "fit", always(lambda frame: stepmix(PARTS).fit(coded(frame)))),
        (classes, "predict", their_classes),
        (groups, "fit", always(their_groups)),
        (groups, "predict", their_group_labels),
    ]:
        row = f"{title} {type(model).__name__}.{name}"
        matrix.time_row(row, inputs, method(model, name), [peer])
    in_memory = {"pandas": inputs["pandas"]}
    matrix.time_row(f"{title} to_sql, run in DuckDB", in_memory, through_sql, [their_labels])
    holed = frame[NUMBERS].mask(np.random.default_rng(0).random((n, 6)) < 0.15)
    inputs = matrix.frame_inputs(holed, folder, "holed")
    for model, peer in [
        (du.PCA(3, missing="em"), make_pipeline(IterativeImputer(), decomposition.PCA(3))),
        (du.GaussianMixture(4, covariance_type="diag", missing="em"), stepmix("continuous_nan")),
    ]:
        row = f"{title} {type(model).__name__}.fit, with holes"
        matrix.time_row(row, inputs, method(model, "fit"), [always(peer.fit)])


def sparse(n, d):
    random = np.random.default_rng([5, n, d])
    columns = (random.zipf(1.3, (n, 25)) + random.integers(8, size=(n, 1)) * (d // 8)) % d
    entries = random.random(columns.size), (np.repeat(np.arange(n), 25), columns.ravel())
    rows = scipy.sparse.csr_matrix(entries, (n, d))
    lazy = da.from_array(rows, (max(n // 4, 5000), -1), asarray=False)
    given = {"csr": rows, "csc32": rows.tocsc().astype("f4"), "da": lazy}
    inputs = {kind: (data, matrix.computed) for kind, data in given.items()}
    for ours, theirs, scoring in [
        (du.PCA(10), decomposition.PCA(10, svd_solver="arpack"), "transform"),
        (du.KMeans(8), cluster.KMeans(8, random_state=0), "predict"),
    ]:
        for name in "fit", scoring:
            row = f"{n:,} x {d:,} sparse: {type(ours).__name__}.{name}"
            matrix.time_row(row, inputs, method(ours, name), [method(theirs, name)])


def run(folder):
    matrix.print_heading(["pandas", "dd", "path"])
    for n in 800, 50_000:
        mixed(n, folder)
    matrix.print_heading(["csr", "csc32", "da"])
    for shape in (800, 400), (150_000, 9000):
        sparse(*shape)

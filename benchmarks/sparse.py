"""Sparse rows, many levels, FAMD and MCA"""

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
import sklearn.cluster
import sklearn.decomposition

import dunsup as du
from benchmarks import lakes, texts
from benchmarks.harness import peak_memory, race


def kept(model):
    passes = f", {model.n_passes_} pass(es)" if hasattr(model, "n_passes_") else ""
    return f"variance kept {model.explained_variance_.sum():.7g}{passes}"


def arpack(matrix):
    return sklearn.decomposition.PCA(50, svd_solver="arpack").fit(matrix)


def text():
    matrix = texts.tf_idf()
    name = f"TF-IDF {matrix.shape[0]:,} x {matrix.shape[1]:,} with {matrix.nnz:,} entries"
    race(f"PCA of {name}", lambda: du.PCA(50).fit(matrix), {"ARPACK": lambda: arpack(matrix)}, kept)
    peers = {"scikit-learn": lambda: sklearn.cluster.KMeans(50, random_state=0).fit(matrix)}
    race(
        "k-means of it, k = 50",
        lambda: du.KMeans(50).fit(matrix),
        peers,
        lambda m: f"inertia {m.inertia_:,.0f}",
    )


def cells():
    import anndata
    import scanpy

    random = np.random.default_rng(0)
    rates = np.exp(random.normal(size=(30, 2000)) * 0.7 + random.normal(size=2000) * 0.8 - 3.1)
    counts = (random.poisson(rates[random.integers(30, size=10_000)]) for _ in range(30))
    matrix = scipy.sparse.vstack([scipy.sparse.csr_matrix(np.log1p(c), dtype="f4") for c in counts])

    def with_scanpy():
        import dask.array as da

        data = anndata.AnnData(da.from_array(matrix, (20_000, -1), asarray=False))
        scanpy.pp.pca(data, 50, svd_solver="covariance_eigh")  # the scores stay lazy
        return pd.Series({"explained_variance_": data.uns["pca"]["variance"]})

    peers = {
        "ARPACK": lambda: arpack(matrix),
        "scikit-learn's covariance_eigh": lambda: sklearn.decomposition.PCA(
            50, svd_solver="covariance_eigh"
        ).fit(matrix),
        "scanpy on Dask": with_scanpy,
    }
    race(
        f"PCA of 300,000 x 2,000, {matrix.nnz / 6e8:.0%} dense",
        lambda: du.PCA(50).fit(matrix),
        peers,
        kept,
    )


def flights():
    import prince

    numbers, categories = (
        ["dep_delay", "arr_delay", "air_time", "distance"],
        ["carrier", "origin", "dest"],
    )
    frame = lakes.flights()[numbers + categories].dropna()
    race(
        "FAMD of the flights",
        lambda: du.FAMD(5).fit(frame),
        {"prince": lambda: prince.FAMD(n_components=5).fit(frame)},
    )
    frame = frame[categories]
    race(
        "MCA of the flights",
        lambda: du.MCA(5).fit(frame),
        {"prince": lambda: prince.MCA(n_components=5).fit(frame)},
    )


def with_levels(random, n):
    frame = pd.DataFrame(lakes.overlapping_rows(random, n, 5, 8)).add_prefix("x")
    return frame.assign(user=pd.Series(random.integers(100_000, size=n)).map("user {}".format))


def spark_vectors(random, n):
    starts, columns = np.arange(n + 1, dtype=np.int32) * 20, random.zipf(1.2, 20 * n) % 2500
    lists = (columns + np.tile(np.arange(20) * 2500, n)).astype(np.int32), random.random(20 * n)
    fields = [
        np.zeros(n, np.int8),
        np.full(n, 50_000, np.int32),
        *(pa.ListArray.from_arrays(starts, v) for v in lists),
    ]
    return pa.table(
        {"v": pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])}
    )


def memory():
    path = lakes.lake("levels", 1_000_000, with_levels)
    for model in "PCA(10", "KMeans(8":
        gigabytes, seconds = peak_memory(f"du.{model}, one_hot='user').fit({path!r})")
        print(f"{model}) of 1M rows with 100,000 levels: {gigabytes:.2f} GB, {seconds:.1f} s")
        for rows in 1_000_000, 10_000_000:
            fit = f"du.{model}).fit({lakes.lake('spark-vectors', rows, spark_vectors)!r})"
            gigabytes, seconds = peak_memory(f"du.configure(cache='200MB'); {fit}")
            print(f"    of {rows:,} sparse vectors of 50,000: {gigabytes:.2f} GB, {seconds:.1f} s")


def run():
    for part in text, cells, flights, memory:
        part()

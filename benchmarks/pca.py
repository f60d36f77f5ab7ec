"""PCA from Parquet, reading included"""

import dask.dataframe as dd
import dask_ml.decomposition
import pyarrow.parquet as pq
import sklearn.decomposition

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import peak_memory, race


def compare(rows, d, dtype, others, files=None):
    path = lakes.correlated(rows, d, dtype, files)
    peers = {"scikit-learn": lambda: sklearn.decomposition.PCA(5).fit(lakes.read(path))}
    if others:
        peers["dask-ml"] = lambda: dask_ml.decomposition.PCA(5).fit(
            dd.read_parquet(path).to_dask_array(lengths=True)
        )
        peers["PyArrow, reading alone"] = lambda: pq.read_table(path).num_rows
    race(f"{rows:,} x {d} {dtype}", lambda: du.PCA(5).fit(path), peers, fifth_variance)


def fifth_variance(model):
    return (
        f"variance {model.explained_variance_[4]:.6g}"
        if hasattr(model, "components_")
        else "no fit"
    )


def run():
    compare(4_000_000, 50, "float64", others=True)
    for shape in [
        (4_000_000, 13, "float64"),
        (3_000_000, 37, "float32"),
        (750_000, 131, "float64"),
    ]:
        compare(*shape, others=False)
    compare(3_000_000, 64, "float64", others=False, files=11)
    for rows, d, files in [(4_000_000, 50, None), (40_000_000, 50, None), (3_000_000, 64, 11)]:
        gigabytes, _ = peak_memory(f"du.PCA(5).fit({lakes.correlated(rows, d, files=files)!r})")
        print(f"peak memory, {rows:,} x {d}: {gigabytes:.2f} GB")

"""The surface's rows for other libraries' tables. scikit-learn gets each through its own reader."""

from functools import partial
from pathlib import Path

import deltalake
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable
from sklearn import cluster, decomposition

import dunsup as du
from benchmarks import lakes, matrix
from benchmarks.surface_estimators import method


def inputs_of(rows, folder):
    """Each kind is a function that opens it, since a stream can be read only once."""
    table = pa.table(pd.DataFrame(rows).add_prefix("c"))
    (home := Path(folder, f"kinds-{len(rows)}")).mkdir()
    pq.write_table(table, file := str(home / "t.parquet"), 100_000)
    (polars := pl.from_arrow(table)).write_csv(csv := str(home / "t.csv"))
    deltalake.write_deltalake(delta := str(home / "delta"), table)
    catalog = SqlCatalog("c", uri=f"sqlite:///{home}/c.db", warehouse=f"file://{home}")
    catalog.create_namespace("n")
    (made := catalog.create_table("n.t", table.schema)).append(table)
    iceberg = made.metadata_location
    return {
        "polars": (lambda: polars, lambda frame: frame),
        "lazy": (partial(pl.scan_parquet, file), pl.LazyFrame.collect),
        "duckdb": (partial(duckdb.read_parquet, file), lambda relation: relation.df()),
        "arrow": (lambda: table, pa.Table.to_pandas),
        "dataset": (partial(ds.dataset, file), lambda dataset: dataset.to_table().to_pandas()),
        "stream": (partial(table.to_reader, 65_536), lambda reader: reader.read_pandas()),
        "csv": (lambda: csv, pl.read_csv),
        "delta": (lambda: delta, pl.read_delta),
        "iceberg": (lambda: iceberg, lambda at: StaticTable.from_metadata(at).scan().to_pandas()),
    }


def opened(prepare):
    def prepared(open_):
        work = prepare(open_())
        return lambda open_: work(open_())

    return prepared


def run(folder):
    for n, d in (800, 9), (600_000, 9):
        kinds = inputs_of(lakes.overlapping_rows(np.random.default_rng([5, n]), n, d, 5), folder)
        inputs = {
            kind: (open_, lambda open_, load=load: load(open_()))
            for kind, (open_, load) in kinds.items()
        }
        matrix.print_heading(inputs)
        for ours, theirs, scoring in [
            (du.PCA(4), decomposition.PCA(4), "transform"),
            (du.KMeans(5), cluster.KMeans(5, random_state=0), "predict"),
        ]:
            for name in "fit", scoring:
                row = f"{n:,} x {d}, other inputs: {type(ours).__name__}.{name}"
                matrix.time_row(row, inputs, opened(method(ours, name)), [method(theirs, name)])

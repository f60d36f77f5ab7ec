"""Delta, Iceberg, CSV folders and queries, on local disk"""

import json
import os
import uuid
import zlib
from pathlib import Path

import deltalake
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyroaring import BitMap64

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import peak_memory, race
from benchmarks.reading import made

ROWS, COLUMNS = 4_000_000, 20
DELETED_SHARE = 0.02


def deleted_rows(number):
    return np.flatnonzero(np.random.default_rng(number).random(lakes.FILE_ROWS) < DELETED_SHARE)


def source_files():
    return sorted(Path(lakes.overlapping(ROWS, COLUMNS, 16)).glob("*.parquet"))


def live_rows(_, folder):
    for number, path in enumerate(source_files()):
        live = np.setdiff1d(np.arange(lakes.FILE_ROWS), deleted_rows(number))
        pq.write_table(pq.read_table(path).take(live), folder / path.name)


def delta_with_vectors(_, folder):
    """deltalake writes no deletion vectors, so this writes their commit."""
    features = {"delta.enableDeletionVectors": "true"}
    deltalake.DeltaTable.create(folder, pq.read_schema(source_files()[0]), configuration=features)
    actions = []
    for number, path in enumerate(source_files()):
        os.link(path, folder / path.name)
        deleted = BitMap64(deleted_rows(number).tolist())
        vector, file = (
            bytes.fromhex("d1d33964") + deleted.serialize(),
            folder / f"{uuid.uuid4()}.bin",
        )
        file.write_bytes(b"\1" + len(vector).to_bytes(4) + vector + zlib.crc32(vector).to_bytes(4))
        place = {"storageType": "p", "pathOrInlineDv": file.resolve().as_uri(), "offset": 1}
        add = {
            "path": path.name,
            "size": path.stat().st_size,
            "partitionValues": {},
            "modificationTime": 0,
            "dataChange": True,
        }
        add["deletionVector"] = place | {"sizeInBytes": len(vector), "cardinality": len(deleted)}
        actions.append(json.dumps({"add": add}))
    (folder / f"_delta_log/{1:020}.json").write_text("\n".join(actions))


def iceberg(_, folder):
    catalog = SqlCatalog("c", uri=f"sqlite:///{folder}/c.db", warehouse=f"file://{folder}")
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", pq.read_schema(source_files()[0]))
    table.add_files(list(map(str, source_files())))


def csv_folder(random, folder):
    """2 GB, with six decimals."""
    for number in range(8):
        values = lakes.overlapping_rows(random, 1_330_000, COLUMNS, 16).round(6)
        table = pa.table(list(values.T), [f"c{j}" for j in range(COLUMNS)])
        pa.csv.write_csv(table, folder / f"part-{number}.csv")


def run():
    plain = lakes.overlapping(ROWS, COLUMNS, 16)
    live, delta = made("live-rows", live_rows), made("delta-vectors", delta_with_vectors)
    metadata = max(Path(made("iceberg", iceberg)).rglob("*.metadata.json"))
    for model in (du.PCA(5), du.KMeans(16)):
        for name, table, same in [
            ("Delta with deletion vectors", delta, live),
            ("Iceberg", metadata, plain),
        ]:
            race(
                f"{type(model).__name__}, {name}",
                lambda m=model, t=table: m.fit(t).n_samples_,
                {"the same rows as Parquet": lambda m=model, t=same: m.fit(t).n_samples_},
                "{:,} rows".format,
            )
    for name, query in {
        "a Polars LazyFrame": lambda: pl.scan_parquet(f"{plain}/*.parquet"),
        "a DuckDB relation": lambda: duckdb.read_parquet(f"{plain}/*.parquet"),
        "a pyarrow dataset": lambda: ds.dataset(plain),
    }.items():
        race(
            f"PCA of {name}",
            lambda q=query: du.PCA(5).fit(q()),
            {"the path": lambda: du.PCA(5).fit(plain)},
        )
    folder = made("csv", csv_folder)
    size = sum(path.stat().st_size for path in Path(folder).glob("*.csv"))
    race(
        f"k-means of {size / 1e9:.1f} GB of CSV, k = 16",
        lambda: du.KMeans(16).fit(folder),
        {
            "DuckDB, parsing it once": lambda: duckdb.sql(
                f"select sum(columns(*)) from '{folder}/*.csv'"
            ).fetchall()
        },
    )
    for name, job in {
        "that": f"du.KMeans(16).fit({folder!r})",
        "PCA of a LazyFrame of it": f"import polars; du.PCA().fit(polars.scan_csv('{folder}/*.csv'))",
        "PCA of a relation of it": f"import duckdb; du.PCA().fit(duckdb.read_csv('{folder}/*.csv'))",
    }.items():
        gigabytes, _ = peak_memory(f"du.configure(cache='0.5GB'); {job}")
        print(f"peak memory of {name}, with a cache of 0.5 GB: {gigabytes:.2f} GB")

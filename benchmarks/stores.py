"""An object store that takes 30 ms for each request"""

import io
import json
import time
from urllib.request import urlopen

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import s3fs

import dunsup as du
from benchmarks.harness import race
from benchmarks.reading import random_table
from benchmarks.store import slow_store
from dunsup.data.output import ParquetTarget


def upload(options, paths, rows, d, groups=1):
    random, store = np.random.default_rng(0), s3fs.S3FileSystem(**options)
    for path in paths:
        pq.write_table(
            random_table(random, rows * groups, d), file := io.BytesIO(), row_group_size=rows
        )
        store.pipe_file(path, file.getvalue(), chunksize=1 << 29)


def requests(options, work):
    """The method and key of each request that `work` makes."""
    urlopen(f"{options['endpoint_url']}/requests").close()
    work()
    with urlopen(f"{options['endpoint_url']}/requests") as answer:
        return json.load(answer)


def reading(options, name, files, rows, d, groups):
    upload(options, [f"b/{name}/part-{j}.parquet" for j in range(files)], rows, d, groups)
    data = du.Dataset(f"s3://b/{name}", storage_options=options)
    theirs = {
        "aws_endpoint_url": options["endpoint_url"],
        "aws_access_key_id": options["key"],
        "aws_secret_access_key": options["secret"],
        "aws_region": "us-east-1",
        "aws_allow_http": "true",
    }
    seconds = race(
        f"PCA of {files} files x {groups} row groups of {rows:,} x {d}",
        lambda: du.PCA(5).fit(data),
        {
            "Polars, reading alone": lambda: pl.read_parquet(
                f"s3://b/{name}/*.parquet", storage_options=theirs
            )
        },
    )
    count = len(requests(options, lambda: du.PCA(5).fit(data)))
    speed = files * groups * rows * d * 8 / seconds / 1e6
    print(f"    {count / (files * groups):.2f} requests a row group, {speed:,.0f} MB/s")


def pruning(options):
    upload(options, [f"b/keys/k={k}/part.parquet" for k in range(100)], 2000, 10)
    data = du.Dataset("s3://b/keys", filters=[("k", "==", 42)], storage_options=options)
    made = requests(options, lambda: du.PCA().fit(data))
    others = [key for _, key in made if key and "k=42/" not in key]
    print(f"1 partition of 100: {len(made)} requests, {len(others)} for the others' files")


def overwriting(options):
    table = random_table(np.random.default_rng(0), 200_000, 4)
    table = table.append_column("k", [np.arange(len(table)) // 1000])[:199_000]
    model, commit, times = du.KMeans(3, exclude="k").fit(table), ParquetTarget.commit, []

    def timed_commit(output, parts, beside):
        began = time.perf_counter()
        commit(output, parts, beside)
        times.append((time.perf_counter() - began, len(parts)))

    ParquetTarget.commit = timed_commit
    given = {"partition_by": "k", "overwrite": True, "storage_options": options}
    try:
        race("Overwriting", lambda: du.write(model, table, "s3://b/out", **given), {})
    finally:
        ParquetTarget.commit = commit
    print("    of which the commit takes {:.2f} s, for {} parts".format(*min(times[1:])))


def run():
    with slow_store() as endpoint:
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}
        reading(options, "small", 200, 2000, 10, 1)
        reading(options, "wide", 12, 30_000, 60, 4)
        reading(options, "middling", 90, 20_000, 23, 1)
        reading(options, "long", 6, 700_000, 20, 1)
        pruning(options)
        overwriting(options)

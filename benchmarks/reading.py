"""Awkward lakes"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import peak_memory, race


def random_table(random, rows, d):
    return pa.table({f"c{j}": random.normal(size=rows) for j in range(d)})


def made(name, write):
    folder = lakes.HOME / name
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write(np.random.default_rng(0), folder)
        (folder / "_SUCCESS").touch()
    return str(folder)


def small_files(random, folder):
    for number in range(10_000):
        pq.write_table(random_table(random, 200, 10), folder / f"part-{number}.parquet")


def one_group(random, folder):
    pq.write_table(
        random_table(random, 12_500_000, 20), folder / "all.parquet", row_group_size=12_500_000
    )


def run():
    path = made("small-files", small_files)
    race(
        "PCA of 10,000 files of 200 x 10",
        lambda: du.PCA().fit(path),
        {"PyArrow, reading alone": lambda: pq.read_table(path)},
    )
    path = made("one-row-group", one_group)
    print(
        f"peak memory, PCA of one 2 GB row group: {peak_memory(f'du.PCA().fit({path!r})')[0]:.2f} GB"
    )
    for rows in (4_000_000, 40_000_000):
        path = lakes.correlated(rows, 50)
        seconds = race(f"PCA of {rows:,} x 50", lambda p=path: du.PCA(5).fit(p), {})
        print(f"    {seconds / rows * 1e9:.0f} ns a row")

"""Seeded synthetic lakes, made once and kept in benchmarks/data (or $DUNSUP_BENCH_DATA)."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

HOME = Path(os.environ.get("DUNSUP_BENCH_DATA", Path(__file__).parent / "data"))
FILE_ROWS = 250_000
DISTINCT_FILES = 16


def lake(name, rows, make):
    """A folder of files from `make(random, rows)`. Past 4M rows, links repeat the first files."""
    folder = HOME / f"{name}-{rows}"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for number, start in enumerate(range(0, rows, FILE_ROWS)):
            path = folder / f"part-{number:04}.parquet"
            path.unlink(missing_ok=True)
            if number >= DISTINCT_FILES:
                os.link(folder / f"part-{number % DISTINCT_FILES:04}.parquet", path)
                continue
            part = make(np.random.default_rng([1, number]), min(FILE_ROWS, rows - start))
            frame = pd.DataFrame(part).add_prefix("c") if isinstance(part, np.ndarray) else part
            pq.write_table(pa.Table.from_pandas(frame, preserve_index=False), path)
        (folder / "_SUCCESS").touch()
    return str(folder)


def correlated(rows, d, dtype="float64"):
    mixing = np.random.default_rng(0).normal(size=(d, d))
    return lake(
        f"correlated-{d}-{dtype}", rows, lambda r, n: (r.normal(size=(n, d)) @ mixing).astype(dtype)
    )


def overlapping_rows(random, n, d, k, dtype="float64"):
    """Round clusters whose centres are about five standard deviations apart."""
    centers = np.random.default_rng(0).normal(size=(k, d)) * 3.6 / np.sqrt(d)
    return (random.normal(size=(n, d)) + centers[random.integers(k, size=n)]).astype(dtype)


def overlapping(rows, d, k, dtype="float64"):
    return lake(
        f"overlapping-{d}-{k}-{dtype}", rows, lambda r, n: overlapping_rows(r, n, d, k, dtype)
    )


def read(path, dtype=None):
    """How a user of an in-memory tool loads a lake."""
    return pd.read_parquet(path).to_numpy(dtype)

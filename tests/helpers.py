import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
REFERENCE = ROOT / "tests/reference"
ABC = ["a", "b", "c"]
DELAYS = ["dep_delay", "arr_delay", "air_time", "distance"]

needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared")
any_units = pytest.mark.filterwarnings("ignore:Columns? .* of the variance")
any_structure = pytest.mark.filterwarnings("ignore:.*(no stable tree|outliers have taken)")


def write_lake(frame, folder, files=1, **options):
    """Write a frame or an array as Parquet files, in order."""
    if isinstance(frame, np.ndarray):
        frame = pd.DataFrame(frame).add_prefix("c")
    table = pa.Table.from_pandas(frame, preserve_index=False)
    folder.mkdir(parents=True, exist_ok=True)
    for i in range(files):
        rows = slice(len(table) * i // files, len(table) * (i + 1) // files)
        pq.write_table(table[rows], folder / f"part-{i}.parquet", **options)
    return folder


def cases(kind):
    """R's reference cases of one kind, as test parameters."""
    manifest = json.loads((REFERENCE / "manifest.json").read_text())
    return [
        pytest.param(
            case, id=case["name"], marks=() if (REFERENCE / case["data"]).exists() else needs_shared
        )
        for case in manifest["cases"]
        if case["kind"] == kind
    ]


def reference_table(name):
    """A table of R's cases. Those that are not free to copy lie outside the project."""
    path = REFERENCE / name if (REFERENCE / name).exists() else SHARED / "reference" / name
    return pd.read_csv(path, index_col=0, keep_default_na=False, na_values=[""])


def load_case(case):
    """A case's input, and R's answer."""
    frame = reference_table(case["data"])
    for column, value in case.get("where", {}).items():
        frame = frame[frame[column] == value]
    answer = json.loads((REFERENCE / f"expected/{case['name']}.json").read_text())
    return frame.iloc[: case.get("first_rows")][case["columns"]], answer


def same_partition(left, right):
    pairs = set(zip(np.asarray(left).tolist(), np.asarray(right).tolist(), strict=True))
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def blobs(rng, n, d, k, apart=8.0):
    """Rows around k centres, and the centre that each came from."""
    truth = rng.integers(k, size=n)
    return rng.normal(size=(n, d)) + apart * rng.normal(size=(k, d))[truth], truth


def options_of(case):
    """The parameters that give a reference case's dissimilarities."""
    import dunsup as du

    metric = case["metric"].replace("maximum", "chebyshev")
    if metric == "gower":
        metric = du.Gower(
            dict(zip(case["columns"], case["types"], strict=True)), case.get("levels")
        )
    weights = dict(zip(case["columns"], case.get("weights", ()), strict=False))
    return {"metric": metric, "scale": case["scale"], "column_weights": weights or None}


def eventually(condition, seconds=30):
    """Whether the condition comes true in time."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(condition())


def certificates(folder):
    """Makes certificates as a user would, and returns the `tls` setting for them."""
    subprocess.run(
        [ROOT / "cluster_configs/make-certificates.sh", folder], check=True, capture_output=True
    )
    names = {"ca_file": "ca.pem", "cert": "cluster.pem", "key": "cluster.key"}
    return {key: str(folder / name) for key, name in names.items()}


def cluster_file(folder, shipped, **changes):
    """A shipped cluster file, with this machine's settings in place of the example's."""
    settings = yaml.safe_load((ROOT / "cluster_configs" / shipped).read_text()) | changes
    (folder / shipped).write_text(yaml.safe_dump(settings))
    return folder / shipped


def every_estimator(**options):
    import dunsup as du

    sampled = [du.AgglomerativeClustering, du.DivisiveClustering, du.KMedoids, du.FuzzyClustering]
    mixture = du.GaussianMixture(3, covariance_type="VVV", **options)
    return [
        du.PCA(2, **options),
        du.KMeans(3, **options),
        mixture,
        *(e(3, sample_size=200, **options) for e in sampled),
    ]


def without_notice(text):
    """Standard error, less the line that a cold start adds."""
    return "".join(line for line in text.splitlines(True) if "is compiling" not in line)


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def rows_of(data, keep=None):
    """Every row, as `write` would see it."""
    from dunsup.data.inputs import as_source
    from dunsup.data.source import Request

    source = as_source(data)
    blocks, opener = source.blocks(Request(tuple(keep or source.roles), 8, 64))
    return pa.concat_tables(table for part in blocks.parts for table in opener(part))


def ids_of(data, filters=None, **options):
    """The sorted `id` of the rows that pass."""
    import dunsup as du

    return sorted(rows_of(du.Dataset(data, filters=filters, **options), ["id"])["id"].to_pylist())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

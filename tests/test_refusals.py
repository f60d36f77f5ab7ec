"""Bad input, changing files and limits: one clear error, and nothing lost."""

import os
import re
import shutil
import subprocess
import sys

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dunsup as du
from tests.helpers import ABC, any_units, put, without_notice, write_lake

pytestmark = [any_units, pytest.mark.filterwarnings("ignore:.*(were dropped|is constant)")]


def test_bad_input_gets_one_clear_error(lake, cli, tmp_path):
    twice = pa.table([[1.0], [2.0]], names=["a", "a"])
    pq.write_table(twice, tmp_path / "twice.parquet")
    shutil.copytree(lake, cut := tmp_path / "cut")
    os.truncate(cut / "part-2.parquet", 900)
    (tmp_path / "bare").mkdir()
    for path, message in [
        (tmp_path / "nowhere", "No file or folder"),
        (tmp_path / "bare", "no Parquet files"),
        (tmp_path / "twice.parquet", "duplicate column names"),
        (cut, "part-2.parquet.*truncated"),
    ]:
        with pytest.raises((du.DataError, FileNotFoundError), match=message) as caught:
            du.PCA(columns=ABC).fit(path)
        done = cli("pca", path, "--columns", "a,b,c", "--out", tmp_path / "out")
        assert (done.returncode, done.stderr) == (1, f"Error: {caught.value}\n")
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"), [("rewrite", "changed while"), ("remove", "is gone")]
)
def test_a_file_that_changes_during_the_fit_is_noticed(rng, tmp_path, change, message):
    path = write_lake(rng.normal(size=(60_000, 2)), tmp_path, files=2)

    def meddling(graph, keys, **_):
        result = dask.get(graph, keys)
        put(path / "part-1.parquet", c0=[1.0], c1=[2.0]) if change == "rewrite" else (
            path / "part-1.parquet"
        ).unlink()
        return result

    with (
        dask.config.set(scheduler=meddling),
        du.configure(cache=0),
        pytest.raises(du.DataError, match=f"part-1.parquet {message}"),
    ):
        du.KMeans(3).fit(path)


def limited(limit, size, *arguments):
    script = f"import resource as r, dunsup.cli.main as m; r.setrlimit(r.{limit}, ({size}, {size})); m.main()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_a_full_disk_leaves_the_earlier_output_whole(rng, tmp_path, cli):
    path, out = write_lake(rng.normal(size=(200_000, 2)), tmp_path / "lake"), tmp_path / "out"
    cli("pca", path, "--where", "c0>3", "--out", out)
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    done = limited("RLIMIT_FSIZE", 1 << 20, "pca", path, "--out", out, "--overwrite")
    assert done.returncode == 1 and re.fullmatch("Error: .*\n", without_notice(done.stderr))
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mixture", "--columns", "x,name", "--one-hot", "name"], "over 5,000 distinct values"),
        (["kmeans", "--columns", "x", "-k", 5_000_000], "limited to 1,000,000"),
        (["medoids", "--columns", "x", "--sample-size", 60_000], "60,000 by 60,000"),
        (["pca", "--columns", "wide"], "features"),
    ],
)
def test_limits_are_refused_under_a_memory_cap(tmp_path, arguments, message):
    wide = pa.FixedSizeListArray.from_arrays(np.zeros(120_000 * 2), 120_000)
    columns = (
        {"wide": wide}
        if "wide" in arguments
        else {"x": np.arange(6e4), "name": np.arange(60_000).astype(str)}
    )
    put(tmp_path / "t.parquet", **columns)
    done = limited("RLIMIT_DATA", 2 << 30, arguments[0], tmp_path, *arguments[1:])
    assert done.returncode == 1 and message in done.stderr


def test_an_oversized_model_file_is_refused_before_it_is_unpacked(shops, tmp_path, monkeypatch):
    du.save(du.PCA(columns=ABC).fit(shops), tmp_path / "m")
    monkeypatch.setattr("dunsup.saving.archive.MOST_BYTES", 100)
    with pytest.raises(du.ModelFileError, match="limit"):
        du.load(tmp_path / "m")

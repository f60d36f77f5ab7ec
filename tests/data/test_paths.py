"""Paths as each system spells them. On Windows they have drives, backslashes and no letter case."""

import os
import subprocess
import sys

import dask.dataframe as dd
import deltalake
import pandas as pd
import pyarrow as pa
import pytest

import dunsup as du
from tests.helpers import ABC, ROOT, rows_of

SPELLINGS = {
    "native": str,
    "slashes": lambda path: path.as_posix(),
    "relative": os.path.relpath,
    "url": lambda path: path.as_uri(),
    "case": lambda path: os.path.normcase(path),
}


@pytest.fixture
def model(shops):
    return du.KMeans(3, columns=ABC).fit(shops)


@pytest.fixture(params=SPELLINGS)
def spelt(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return SPELLINGS[request.param]


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_a_lake_is_read_written_and_replaced(model, lake, tmp_path, spelt, format):
    out = tmp_path / "Out"
    for source in (spelt(lake), lake / "*.parquet"):
        options = {"keep": "id", "partition_by": "cluster", "overwrite": True, "format": format}
        du.write(model, source, spelt(out), **options)
    assert len(rows_of(spelt(out))) == 600
    assert len(rows_of(spelt(out / "cluster=2").replace("%3D", "="))) == 100
    assert len(rows_of(du.Dataset(spelt(out), filters=[("cluster", "=", 1)]))) == 200
    du.save(model, spelt(tmp_path / "model.dunsup"))
    assert du.load(tmp_path / "model.dunsup").inertia_ == model.inertia_


def test_no_spelling_lets_output_into_its_input(model, lake, spelt):
    for source in (lake, dd.read_parquet(lake), dd.from_map(pd.read_parquet, list(lake.iterdir()))):
        with pytest.raises(du.DataError, match="overlaps"):
            du.write(model, source, spelt(lake / "out"))


def test_a_delta_table_in_a_folder_with_spaces(shops, tmp_path):
    deltalake.write_deltalake(path := tmp_path / "my täble", pa.table(shops), partition_by="group")
    assert len(rows_of(path)) == len(rows_of(deltalake.DeltaTable(path))) == 600


def test_partition_values_come_back_or_are_refused(model, shops, tmp_path):
    values = ["Inc.", "Inc", 'a:b\\c*?"<>|', "NUL", "end "]
    frame = shops.assign(key=values * 120)
    du.write(model, frame, tmp_path / "out", keep="key", partition_by="key")
    assert set(rows_of(tmp_path / "out")["key"].to_pylist()) == set(values)


def test_partitions_that_differ_only_in_case_are_not_merged(model, shops, tmp_path, monkeypatch):
    monkeypatch.setattr("dunsup.data.parts.sys", type("Windows", (), {"platform": "win32"}))
    with pytest.raises(du.DataError, match="key=NY and key=ny"):
        du.write(
            model, shops.assign(key=["NY", "ny"] * 300), tmp_path, keep="key", partition_by="key"
        )


def test_a_command_prints_to_a_pipe_of_few_characters(shops, tmp_path):
    shops[ABC].rename(columns={"a": "価格"}).to_csv(path := tmp_path / "shops.csv", index=False)
    command = [sys.executable, "-m", "dunsup", "kmeans", path, "-k", "3", "--out", tmp_path / "out"]
    done = subprocess.run(
        command, capture_output=True, cwd=ROOT, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.returncode == 0 and rb"\u4fa1" in done.stdout

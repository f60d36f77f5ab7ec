import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dunsup as du
from tests.data.test_inputs import TABLES
from tests.helpers import ABC, contents, write_lake


@pytest.fixture
def model(shops):
    return du.KMeans(3, columns=ABC).fit(shops)


@pytest.mark.parametrize("kind", TABLES)
def test_identifiers_come_out_beside_their_rows(shops, lake, model, tmp_path, kind):
    data = TABLES[kind](shops, lake)
    written = du.write(model, data, tmp_path / "out")
    assert written == (600, 0, {0: 300, 1: 200, 2: 100})
    for table in (dask.compute(du.augment(model, data))[0], pd.read_parquet(tmp_path / "out")):
        assert list(table.columns) == ["id", "name", "group", "cluster", "cluster_distance"]
        assert table["id"].to_list() == shops["id"].to_list()
        assert table["name"].to_list() == shops["name"].to_list()
        assert_array_equal(table["cluster"], shops["group"])
        assert_allclose(table["cluster_distance"], model.transform(shops).min(axis=1))


def test_large_identifiers_survive_beside_nulls(shops, model, tmp_path):
    shops["id"] = shops["id"].astype("Int64").mask(shops.index == 3)
    table = du.augment(model, write_lake(shops, tmp_path, files=2), keep="id").compute()
    assert table["id"].tolist() == shops["id"].tolist()


@pytest.mark.parametrize("lazy", [False, True])
def test_a_repeated_index_keeps_its_rows(shops, model, tmp_path, lazy):
    frame = shops.set_axis(pd.Index(np.arange(600) % 7, name="day"))
    data = dd.from_pandas(frame, 4, sort=False) if lazy else frame
    table = dask.compute(du.augment(model, data, keep=["group"]))[0]
    assert table.index.equals(frame.index)
    assert_array_equal(table["cluster"], table["group"])
    du.write(model, data, tmp_path / "out")
    assert_array_equal(pd.read_parquet(tmp_path / "out")["day"], frame.index)


def test_arrays_can_be_augmented_and_written(shops, model, tmp_path):
    values = shops[ABC].to_numpy()
    for data in (values, da.from_array(values, chunks=250)):
        table = dask.compute(du.augment(model, data, keep="x1"))[0]
        assert_array_equal(table[["x1", "cluster"]], shops[["b", "group"]])
        assert_array_equal(table.index, shops.index)
        assert du.write(model, data, tmp_path / "out", overwrite=True).rows == 600


def test_a_clash_needs_a_prefix(shops, model):
    labelled = shops.assign(cluster=1)
    with pytest.raises(du.DataError, match="'cluster'.*prefix"):
        du.augment(model, labelled)
    assert du.augment(model, labelled, prefix="new_").columns[-2] == "new_cluster"


def test_scores_can_be_packed(shops, lake, tmp_path):
    pca = du.PCA(2, columns=ABC).fit(shops)
    du.write(pca, lake, tmp_path / "out", keep="id", vector="scores")
    for table in (
        pd.read_parquet(tmp_path / "out"),
        du.augment(pca, lake, vector="scores").compute(),
    ):
        assert_allclose(table["scores"].tolist(), pca.transform(shops))


def test_dropped_rows_are_written_and_counted(shops, tmp_path):
    shops.loc[:9, "a"] = np.nan
    for model in (du.PCA(columns=ABC, missing="drop"), du.KMeans(3, columns=ABC, missing="drop")):
        assert du.write(model.fit(shops), shops, tmp_path, overwrite=True)[:2] == (600, 10)


@pytest.mark.parametrize(
    "target", ["lake", "./lake/", ".", "lake/out", "link", "link/out", "x/../lake"]
)
@pytest.mark.parametrize(
    "reader", ["path", "link", "frame", "arrow_frame", "array", "delayed", "scores"]
)
def test_a_target_that_overlaps_the_input_is_refused(lake, model, monkeypatch, reader, target):
    monkeypatch.chdir(lake.parent)
    os.symlink(lake, "link")
    before = contents(lake)
    data = {
        "path": lambda: "lake",
        "link": lambda: "link",
        "frame": lambda: dd.read_parquet("lake").query("a > 0"),
        "arrow_frame": lambda: dd.read_parquet(str(lake), filesystem="arrow"),
        "array": lambda: dd.read_parquet(lake)[ABC].optimize().to_dask_array(),
        "delayed": lambda: dd.from_delayed(
            [dask.delayed(pd.read_parquet)(p) for p in lake.iterdir()]
        ),
        "scores": lambda: du.augment(model, lake, keep=ABC, prefix="old_"),
    }[reader]()
    with pytest.raises(du.DataError, match="overlaps the input"):
        du.write(model, data, target, overwrite=True)
    assert contents(lake) == before


def test_a_neighbour_of_the_input_is_allowed(lake, model):
    assert du.write(model, lake, f"{lake}-labels").rows == 600
    assert du.write(model, dd.read_parquet(lake), f"{lake}-more").rows == 600
    assert du.write(model, lake / "part-0.parquet", lake / "labels").rows == 150


def test_overwrite_removes_only_what_dunsup_wrote(shops, lake, model, tmp_path):
    out = tmp_path / "out"
    du.write(model, lake, out, partition_by="cluster")
    (out / "cluster=1/notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        du.write(model, lake, out)
    du.write(model, shops[:5], out, overwrite=True)
    assert sorted(path.name for path in out.iterdir() if path.is_dir()) == ["cluster=1"]
    assert (out / "cluster=1/notes.txt").read_text() == "mine"
    assert sum(pq.read_metadata(path).num_rows for path in out.rglob("*.parquet")) == 5


def test_someone_elses_table_is_never_touched(shops, lake, model):
    before = contents(lake)
    with pytest.raises(FileExistsError, match="did not write"):
        du.write(model, shops, lake, overwrite=True)
    assert contents(lake) == before


@pytest.mark.parametrize("fault", ["data", "empty", "move"])
def test_a_failed_write_leaves_the_earlier_output_whole(shops, model, tmp_path, monkeypatch, fault):
    out = tmp_path / "out"
    du.write(model, shops, out)
    before, moves, replace = contents(out), [], os.replace

    def failing(*paths):
        if moves.append(paths) or len(moves) == 2:
            raise OSError("the disk failed")
        replace(*paths)

    if fault == "move":
        monkeypatch.setattr(os, "replace", failing)
    frame = {"data": shops.assign(a=[1.0] * 599 + [np.inf]), "empty": shops[:0], "move": shops}[
        fault
    ]
    with pytest.raises((du.DataError, OSError)):
        du.write(model, dd.from_pandas(frame, 4), out, overwrite=True)
    assert contents(out) == before and len(list(out.iterdir())) == len(before)


def test_workers_write(shops, lake, model, tmp_path, client):
    assert du.write(model, dd.read_parquet(lake), tmp_path / "out").clusters[2] == 100
    assert pq.read_table(tmp_path / "out")["id"].equals(pa.chunked_array([shops["id"]]))
    assert_array_equal(du.augment(model, lake).compute()["cluster"], shops["group"])

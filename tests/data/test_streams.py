"""Queries, Arrow datasets and streams are lazy inputs."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dunsup as du
from dunsup.data import streams
from tests.helpers import ABC, rows_of

KINDS = {
    "polars": lambda lake: pl.scan_parquet(lake),
    "duckdb": lambda lake: duckdb.read_parquet(f"{lake}/*.parquet"),
    "dataset": lambda lake: ds.dataset(lake),
    "filtered": lambda lake: ds.dataset(lake).filter(ds.field("a") > -99),
    "scanner": lambda lake: ds.dataset(lake).scanner(),
    "in_memory": lambda lake: ds.dataset(ds.dataset(lake).to_table()),
    "stream": lambda lake: ds.dataset(lake).scanner(batch_size=7).to_reader(),
}


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_job(shops, lake, tmp_path, monkeypatch, request, kind, on_cluster):
    monkeypatch.setattr(streams, "_PIECE_BYTES", 5000)
    if on_cluster:
        request.getfixturevalue("client")
    data = KINDS[kind](lake)
    model = du.KMeans(3, columns=ABC).fit(data)
    assert_allclose(model.cluster_centers_, shops.groupby("group")[ABC].mean())
    assert_array_equal(model.predict(data).compute(), shops["group"])
    du.write(model, data, tmp_path / "out")
    kept = ["id", "name", "group"]
    assert pd.read_parquet(tmp_path / "out")[kept].values.tolist() == shops[kept].values.tolist()
    if kind in ("polars", "duckdb", "dataset"):
        with pytest.raises(du.DataError, match="overlaps the input"):
            du.write(model, data, lake / "out")


def test_a_query_is_run_once_for_a_fit():
    query = duckdb.sql("select random() as x, (random() * 9)::int as n from range(5000)")
    with du.configure(cache=0):
        model = du.KMedoids(2, sample_size=50, scale=True).fit(query)
    assert_allclose(model.transform(model.medoids_).diagonal(), 0, atol=1e-12)


def test_a_datasets_own_partitioning_and_format(shops, tmp_path):
    ds.write_dataset(
        pa.table(shops[[*ABC, "group"]]), tmp_path, format="ipc", partitioning=["group"]
    )
    data = ds.dataset(tmp_path, format="ipc", partitioning=["group"])
    model = du.KMeans(3).fit(data)
    table = du.augment(model, data).compute()
    assert model.feature_names_in_.tolist() == ABC and (table["group"] == table["cluster"]).all()


def test_types_survive_and_an_empty_query_has_no_rows():
    frame = pl.DataFrame(
        {
            "x": np.arange(3.0),
            "wide": pl.Series([2**100, 1, 2], dtype=pl.Int128),
            "c": pl.Series(list("aba"), dtype=pl.Enum(["b", "a"])),
        }
    )
    assert rows_of(frame.lazy()).to_pydict() == frame.to_dict(as_series=False)
    with pytest.raises(du.DataError, match="no rows"):
        du.PCA(columns="x").fit(frame.lazy().filter(pl.col("x") < 0))

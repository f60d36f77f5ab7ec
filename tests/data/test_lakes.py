import datetime
import decimal
import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dunsup as du
from tests.helpers import ABC, SHARED, any_units, needs_shared, put, rows_of

pytestmark = [any_units, pytest.mark.filterwarnings("ignore:.*(were dropped|is constant)")]
LAKES = SHARED / "lakes"
CASES = json.loads((LAKES / "manifest.json").read_text())["cases"] if LAKES.exists() else []


@needs_shared
@pytest.mark.parametrize("case", CASES or [None], ids=lambda case: case and case["name"])
def test_real_writers_lakes(case, tmp_path):
    path = LAKES / case["path"]
    pca = du.PCA(columns=case["columns"], missing="drop").fit(path)
    assert pca.n_samples_ == case["complete_rows"]
    assert_allclose(pca.mean_, case["mean"], rtol=1e-7)
    assert_allclose(pca.explained_variance_ @ pca.components_**2, case["variance"], rtol=1e-6)
    out = tmp_path / "out"
    assert du.write(pca, path, out)[:2] == (
        case["rows"],
        case["rows"] - case["complete_rows"],
    )
    assert len(du.augment(pca, path).compute()) == case["rows"]
    written = pd.read_parquet(out)
    assert (
        len(written)
        == len(pl.read_parquet(out))
        == len(duckdb.read_parquet(f"{out}/*.parquet").fetchnumpy()["PC1"])
    )
    for column, counts in (case.get("categories") or {}).items():
        assert written[column].value_counts().loc[lambda n: n > 0].to_dict() == counts
        model = du.PCA(columns=column, one_hot=column, missing="drop").fit(path)
        assert_allclose(model.mean_ * model.n_samples_, [counts[level] for level in sorted(counts)])
    if case["rows"] == 1200:
        clean = pd.read_parquet(LAKES / "clean.parquet").set_index("id").loc[written["id"]]
        expected = (
            clean[["dep_delay", "arr_delay", "air_time", "distance", "speed"]] - pca.mean_
        ) @ pca.components_[0]
        assert_allclose(written["PC1"], expected, atol=1e-3)
        assert written["id"].is_unique and written["time_hour"].notna().all()
        du.report(
            du.KMedoids(3, metric="gower", exclude="id").fit(path), path, tmp_path / "report.html"
        )


def test_partition_values_keep_their_meaning(tmp_path):
    for value, x in [
        ("007", 1.0),
        ("7", 2.0),
        ("a%2Fb%20c", 3.0),
        ("__HIVE_DEFAULT_PARTITION__", 4.0),
    ]:
        for month in ("02", "11"):
            put(tmp_path / f"code={value}/month={month}/000000_0", x=[x])
    assert set(rows_of(tmp_path)["code"].to_pylist()) == {"007", "7", "a/b c", None}
    for test, expected in [
        (("code", "==", "007"), {1}),
        (("code", "==", 7), {2}),
        (("code", "!=", "7"), {1, 3}),
        (("code", "in", ["a/b c", "z"]), {3}),
    ]:
        assert set(rows_of(du.Dataset(tmp_path, filters=[test]))["x"].to_pylist()) == expected
    assert (
        rows_of(du.Dataset(tmp_path, filters=[("month", "<=", 6)]))["month"].to_pylist()
        == ["02"] * 4
    )
    assert du.PCA().fit(tmp_path).feature_names_in_.tolist() == ["x"]
    assert du.PCA(columns=["x", "month"]).fit(tmp_path).mean_.tolist() == [2.5, 6.5]


def test_only_data_files_are_read_and_in_natural_order(tmp_path):
    lake = tmp_path / "_lake [new]"
    for name, x in [
        ("part.10.parquet", 3),
        ("part.2.parquet", 2),
        ("part.1", 1),
        ("_k=1/part.parquet", 0),
    ]:
        put(lake / name, x=[x])
    for name in [".hidden.parquet", "_temporary/0/a.parquet", "part.3.parquet.tmp", "_metadata"]:
        put(lake / name, x=[99])
    put(tmp_path / "elsewhere/a.parquet", x=[4])
    (lake / "z").symlink_to(tmp_path / "elsewhere")
    (lake / "zz.parquet").symlink_to(tmp_path / "elsewhere/a.parquet")
    (lake / "README").write_text("Notes"), (lake / "empty.parquet").touch()
    assert rows_of(lake)["x"].to_pylist() == [0, 1, 2, 3, 4, 4]
    (lake / "late.csv").write_text("x\n5\n")
    with pytest.raises(du.DataError, match="late.csv.*rows would be lost"):
        rows_of(lake)


def test_filters_and_columns_spare_what_they_rule_out(tmp_path):
    table = pa.table({"a": np.arange(300.0), "unused": np.arange(300.0)})
    pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=100)
    content, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group, column in [(0, 0), (0, 1), (1, 1), (2, 1)]:
        start = metadata.row_group(group).column(column).dictionary_page_offset
        content[start : start + 60] = b"\xff" * 60
    path.write_bytes(content)
    assert du.PCA(columns="a").fit(du.Dataset(path, filters=[("a", ">=", 150)])).n_samples_ == 150
    with pytest.raises(du.DataError, match="t.parquet.*damaged"):
        du.PCA(columns="a").fit(path)


def test_times_can_be_filtered_in_any_spelling(tmp_path):
    days = pd.date_range("2024-01-01", periods=5, tz="Asia/Tokyo")
    put(tmp_path / "t.parquet", when=days, day=days.date, x=range(5))
    for test in [
        ("when", ">=", "2024-01-04"),
        ("when", ">=", days[3]),
        ("day", ">=", "2024-01-04"),
        ("day", ">", datetime.date(2024, 1, 3)),
    ]:
        assert rows_of(du.Dataset(tmp_path, filters=[test]))["x"].to_pylist() == [3, 4]


def test_drift_is_reconciled_across_all_files(tmp_path):
    put(
        tmp_path / "k=1/a.parquet",
        x=pa.array([1, 2], pa.int8()),
        s=[{"u": 1}, None],
        v=[[1, 2], [3, 4]],
        t=pa.array(["a", "b"]).dictionary_encode(),
    )
    put(
        tmp_path / "k=2/b.parquet",
        t=["b", None],
        late=[7.0, 9],
        # Older releases of Arrow cannot read a null back in a list of fixed size.
        v=pa.array(
            [[0.5, 1], None], pa.list_(pa.float32(), 2 if pa.cpp_version_info.major >= 27 else -1)
        ),
        x=[decimal.Decimal("2.25"), None],
        s=[{"u": 2.5}] * 2,
    )
    put(
        tmp_path / "k=3/c.parquet",
        x=pa.array([0.5], pa.float16()),
        t=pa.nulls(1),
        v=pa.nulls(1),
        s=pa.nulls(1),
    )
    pca = du.PCA(missing="mean", one_hot="t").fit(tmp_path)
    means = {
        "x": 5.75 / 4,
        "s.u": 2,
        "v[0]": 1.5,
        "v[1]": 7 / 3,
        "t_a": 1 / 3,
        "t_b": 2 / 3,
        "late": 8,
    }
    assert dict(zip(pca.feature_names_, pca.mean_, strict=True)) == pytest.approx(means)
    with pytest.raises(du.DataError, match="a.parquet has no column 'late'"):
        du.PCA(columns="late").fit(tmp_path)
    put(tmp_path / "k=4/d.parquet", x=["text"], late=[1])
    with pytest.raises(du.DataError, match="'x' has types that do not agree.*d.parquet"):
        du.PCA(columns="x").fit(tmp_path)
    assert du.PCA(columns="late", missing="drop").fit(tmp_path).n_samples_ == 3


def test_a_ragged_list_is_an_error(tmp_path):
    put(tmp_path / "t.parquet", v=[[1.0, 2], [3.0, 4], [5.0, 6, 7]])
    with pytest.raises(du.DataError, match="'v' holds vectors of lengths 2 and 3"):
        du.PCA().fit(tmp_path)


@pytest.mark.parametrize("part", ["", "/data", "/data/*.parquet", "/.."])
@pytest.mark.parametrize(
    ("name", "mark"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", "data/.hoodie/hoodie.properties")],
)
def test_a_bare_iceberg_folder_and_hudi_are_refused(tmp_path, name, mark, part):
    put(tmp_path / "table/data/a.parquet", x=[1.0])
    (tmp_path / "table" / mark).parent.mkdir(), (tmp_path / "table" / mark).write_text("{}")
    with pytest.raises(du.DataError, match=f"{name} table.*Export"):
        rows_of(f"{tmp_path}/table{part}")


def test_partitioned_output_stays_text_and_in_its_folder(tmp_path):
    keys = [
        "../../escape",
        "a/b",
        "007",
        "7",
        "",
        None,
        "__HIVE_DEFAULT_PARTITION__",
        "é=1 %41",
        "..",
    ]
    frame = pd.DataFrame({"x": np.arange(9.0), "k": keys, "row": range(9)})
    du.write(du.PCA(columns="x").fit(frame), frame, out := tmp_path / "deep/out", partition_by="k")
    assert all(path.parent.parent == out for path in tmp_path.rglob("*.parquet"))
    assert rows_of(out).sort_by("row")["k"].to_pylist() == [key or None for key in keys]
    assert not (out / "k=").exists()  # Spark would reject the whole table
    by_duckdb = duckdb.sql(f"select k from read_parquet('{out}/*/*') order by row").fetchall()
    assert (
        [k for (k,) in by_duckdb][:4]
        == pl.read_parquet(out).sort("row")["k"].to_list()[:4]
        == keys[:4]
    )


def test_output_keeps_its_types(tmp_path):
    columns = {
        "u": pa.array([2**64 - 1, None], pa.uint64()),
        "money": [decimal.Decimal("1.10"), None],
        "when": pa.array([0, 1], pa.timestamp("ns", "Asia/Tokyo")),
        "day": [datetime.date(2024, 1, 2)] * 2,
        "tags": [["a"], []],
        "s": [{"f": True}, None],
        "raw": [b"\xff", None],
    }
    put(path := tmp_path / "in/t.parquet", x=[1.0, 2], **columns)
    du.write(model := du.KMeans(2, columns="x").fit(path), path, tmp_path / "out")
    assert (
        pq.read_table(tmp_path / "out")
        .select(list(columns))
        .equals(pq.read_table(path).select(list(columns)))
    )
    assert du.augment(model, path).compute()["u"][0] == 2**64 - 1


def test_a_monthly_job_replaces_only_its_partitions(shops, tmp_path):
    model, out = du.KMeans(3, columns=ABC).fit(shops), tmp_path / "out"
    du.write(model, shops, out, partition_by="group")
    du.write(
        model,
        shops.query("group == 1")[:5],
        out,
        partition_by="group",
        overwrite="partitions",
    )
    assert pd.Series(rows_of(out)["group"]).value_counts().to_dict() == {0: 300, 2: 100, 1: 5}
    with pytest.raises(du.DataError, match="not partitioned by"):
        du.write(model, shops, out, partition_by="cluster", overwrite="partitions")


def test_many_small_files_keep_their_order(tmp_path):
    for i in range(300):
        extra = {"y": [1.0, 2.0]} if i % 100 == 99 else {}
        put(tmp_path / f"day={i // 50}/{i}.parquet", x=[2.0 * i, 2.0 * i + 1], **extra)
    table = rows_of(tmp_path)
    assert_array_equal(table["x"], np.arange(600))
    assert_array_equal(table["day"], np.arange(600) // 100)
    assert table["y"].null_count == 594

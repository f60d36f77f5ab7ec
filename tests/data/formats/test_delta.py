"""Delta tables, row for row against deltalake's own reader."""

import base64
import datetime as dt
import json
import sys
import uuid
import zlib
from decimal import Decimal

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyroaring import BitMap64

import dunsup as du
from dunsup.data.formats import delta as delta_module
from tests.helpers import ABC, SHARED, contents, ids_of, needs_shared, rows_of

TO_Z85 = {digit: z85 for z85, digit in delta_module._FROM_Z85.items()}


def as_records(table):
    return sorted(pa.table(table).to_pylist(), key=lambda row: repr(sorted(row.items())))


def theirs(path, version=None, where="true"):
    table = deltalake.DeltaTable(path, version)
    return as_records(
        deltalake.QueryBuilder()
        .register("t", table)
        .execute(f"select * from t where {where}")
        .read_all()
    )


def commit(path, *actions):
    (log := path / "_delta_log").mkdir(parents=True, exist_ok=True)
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text(
        "\n".join(map(json.dumps, actions))
    )


def start(fields, features, **configuration):
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": features,
        "writerFeatures": features,
    }
    schema = json.dumps({"type": "struct", "fields": fields})
    metadata = {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema,
        "partitionColumns": [],
        "configuration": configuration,
    }
    return {"protocol": protocol}, {"metaData": metadata}


def field(name, type_, number=None):
    mapping = {
        "delta.columnMapping.id": number,
        "delta.columnMapping.physicalName": f"col-{number}",
    }
    return {"name": name, "type": type_, "nullable": True, "metadata": mapping if number else {}}


def add(path, table, deleted=None, inline=False, **options):
    """Writes a data file, with a deletion vector if rows are `deleted`, and gives its action."""
    path.mkdir(exist_ok=True)
    pq.write_table(table, file := path / f"{uuid.uuid4().hex}.parquet", **options)
    action = {
        "path": file.name,
        "size": file.stat().st_size,
        "partitionValues": {},
        "modificationTime": 0,
        "dataChange": True,
        "stats": json.dumps({"numRecords": len(table)}),
    }
    if deleted:
        vector, name = bytes.fromhex("d1d33964") + BitMap64(deleted).serialize(), uuid.uuid4()
        text = (
            base64.b85encode(vector if inline else name.bytes, pad=True).decode().translate(TO_Z85)
        )
        action["deletionVector"] = {
            "storageType": "i",
            "pathOrInlineDv": text,
            "sizeInBytes": len(vector),
            "cardinality": len(deleted),
        }
        if not inline:
            (path / "ab").mkdir(exist_ok=True)
            framed = b"\1" + len(vector).to_bytes(4) + vector + zlib.crc32(vector).to_bytes(4)
            (path / f"ab/deletion_vector_{name}.bin").write_bytes(framed)
            action["deletionVector"] |= {
                "storageType": "u",
                "pathOrInlineDv": f"ab{text}",
                "offset": 1,
            }
    return {"add": action}


@pytest.fixture
def delta(tmp_path):
    old = pa.table({"x": [100.0, 200], "k": ["007", "7"]})
    deltalake.write_deltalake(path := tmp_path / "tables/delta", old, partition_by=["k"])
    new = pa.table({"x": [1.0, 2, 3, 4, 5], "k": ["7", "7", "1", "a/b %20", None]})
    deltalake.write_deltalake(path, new, mode="overwrite")
    deltalake.DeltaTable(path).delete("x = 2")
    return path


def test_only_live_rows_count(delta):
    for spelling in (
        delta,
        f"{delta}/*/*.parquet",
        f"{delta}/**",
        delta.parent,
        f"{delta.parent}/*",
        deltalake.DeltaTable(delta),
    ):
        assert as_records(rows_of(spelling)) == theirs(delta)
    assert rows_of(delta / "k=7").to_pylist() == [{"x": 1, "k": "7"}]
    assert as_records(rows_of(du.Dataset(delta, filters=[("k", ">", "10")]))) == theirs(
        delta, None, "k > '10'"
    )


def test_earlier_versions(delta, cli):
    for version in range(3):
        expected = theirs(delta, version)
        assert as_records(rows_of(du.Dataset(delta, version=version))) == expected
        assert as_records(rows_of(deltalake.DeltaTable(delta, version))) == expected
    assert json.loads(cli("pca", delta, "--version", 0, "--json").stdout)["mean"] == [150]
    for data in (du.Dataset(delta, version=9), du.Dataset(next(delta.glob("k=1/*")), version=0)):
        with pytest.raises(du.DataError, match="version"):
            rows_of(data)


@pytest.mark.parametrize("part", ["", "/k=a", "/*/*.parquet", "/k=a/*"])
def test_a_compaction_while_the_folder_is_listed_loses_nothing(tmp_path, monkeypatch, part):
    for ids in ([0, 1, 2], [3, 4], [5, 6, 7]):
        deltalake.write_deltalake(
            tmp_path, pa.table({"id": ids, "k": ["a"] * len(ids)}), partition_by="k", mode="append"
        )
    open_table = delta_module.open_table
    monkeypatch.setattr(
        delta_module,
        "open_table",
        lambda *given: (open_table(*given).optimize.compact(), open_table(*given))[1],
    )
    assert ids_of(f"{tmp_path}{part}") == list(range(8))
    monkeypatch.undo()
    deltalake.write_deltalake(tmp_path, pa.table({"id": [8], "k": ["a"]}), mode="append")
    with pytest.raises(du.DataError, match="leaves out .*a live file"):
        ids_of(f"{tmp_path}/k=a/*.snappy.parquet")


@needs_shared
@pytest.mark.parametrize(
    "name", ["table-with-dv-small", "cdf-table-with-cdc-and-dvs", "table_with_partitioning_mapping"]
)
def test_real_tables_at_every_version(name):
    path = SHARED / "tables" / name
    for version in range(deltalake.DeltaTable(path).version() + 1):
        if expected := theirs(path, version):
            assert as_records(rows_of(du.Dataset(path, version=version))) == expected
    if "mapping" in name:
        assert rows_of(path / "newid=2")["newid"].to_pylist() == [2]


@given(st.sets(st.integers(0, 99)), st.booleans(), st.integers(0, 100), st.sampled_from([7, 100]))
def test_deleted_rows_stay_deleted_whatever_is_pruned(
    tmp_path_factory, deleted, inline, least, group
):
    path, ids = tmp_path_factory.mktemp("delta"), np.arange(100)
    files = [
        add(path, pa.table({"id": ids + 100 * j}), deleted, inline, row_group_size=group)
        for j in range(2)
    ]
    commit(path, *start([field("id", "long")], ["deletionVectors"]), *files)
    expected = sorted(row["id"] for row in theirs(path, None, f"id >= {least}"))
    assert (
        ids_of(path, [("id", ">=", least)])
        == expected
        == [i for i in range(least, 200) if i % 100 not in deleted]
    )


def test_the_whole_job_on_long_files_with_deleted_rows(tmp_path, rng, client):
    path, values = tmp_path / "t", rng.normal(size=250_000)
    deleted = set(np.flatnonzero(values > 1).tolist())
    table = pa.table({"id": np.arange(len(values)), "x": values})
    commit(
        path,
        *start([field("id", "long"), field("x", "double")], ["deletionVectors"]),
        add(path, table, deleted, row_group_size=120_000),
    )
    model, live = du.PCA(columns="x").fit(path), np.flatnonzero(values <= 1)
    assert model.mean_ == pytest.approx(values[live].mean())
    assert model.transform(path).compute().index.tolist() == live.tolist()
    du.write(model, path, tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == live.tolist()
    (vector := next(path.glob("ab/*"))).write_bytes(vector.read_bytes()[:-9] + bytes(9))
    with pytest.raises(du.DataError, match="deletion_vector.*is damaged"):
        model.fit(path)


def test_the_log_gives_the_columns_and_their_types(tmp_path):
    fields = [
        field("n", "long"),
        field("f", "double"),
        field("money", "decimal(12,2)"),
        field("added", "double"),
    ]
    old = pa.table(
        {
            "N": pa.array([1], pa.int16()),
            "f": pa.array([0.5], pa.float32()),
            "money": pa.array([3], pa.int32()),
            "_row-id-col-1": [99],
        }
    )
    new = pa.table(
        {
            "n": [2**40],
            "f": [1.5],
            "money": pa.array([Decimal("1.25")], pa.decimal128(12, 2)),
            "added": [7.0],
        }
    )
    commit(tmp_path, *start(fields, ["typeWidening"]), add(tmp_path, old), add(tmp_path, new))
    assert rows_of(tmp_path).sort_by("n").to_pydict() == {
        "n": [1, 2**40],
        "f": [0.5, 1.5],
        "money": [3, Decimal("1.25")],
        "added": [None, 7],
    }


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping_follows_renames_and_drops_at_any_depth(tmp_path, mode):
    inner = {
        "type": "struct",
        "fields": [field("v", "long", 5), field("u", "long", 4), field("new", "long", 7)],
    }
    fields = [
        field("b", "long", 1),
        field("a", "long", 2),
        field("s", inner, 3),
        field("again", "long", 9),
    ]

    def stored(number, type_=pa.int64()):  # noqa: B008
        return pa.field(
            f"col-{number}" if mode == "name" else f"any{number}",
            type_,
            metadata={"PARQUET:field_id": str(number)},
        )

    schema = pa.schema(
        [stored(1), stored(2), stored(3, pa.struct([stored(4), stored(6), stored(5)])), stored(8)]
    )
    table = pa.table([[1], [2], pa.array([(4, 6, 5)], schema.field(2).type), [8]], schema=schema)
    commit(
        tmp_path,
        *start(
            fields,
            ["columnMapping"],
            **{"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "9"},
        ),
        add(tmp_path, table),
    )
    expected = [{"b": 1, "a": 2, "s": {"v": 5, "u": 4, "new": None}, "again": None}]
    assert (
        rows_of(du.Dataset(tmp_path, filters=[("a", "==", 2)])).to_pylist()
        == expected
        == theirs(tmp_path)
    )


def test_delta_is_refused_when_it_cannot_be_honoured(delta, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "deltalake", None)
        with pytest.raises(du.DataError, match='Delta table.*"delta" extra'):
            rows_of(delta)
    commit(delta, start([], ["somethingNew"])[0])
    with pytest.raises(du.DataError, match="somethingNew"):
        rows_of(delta)


@pytest.mark.parametrize(
    "keys",
    [
        ["a/b %20", "é=1:2", None],
        [1, -2, None],
        [True, False, None],
        [dt.date(2024, 3, 1), dt.date(2024, 3, 2), None],
        [dt.datetime(2024, 3, 1, 12), dt.datetime(2024, 3, 1, 12, 0, 0, 5), None],
        list(
            pd.to_datetime(
                ["2024-03-01 12:00", "2024-03-02 00:00", "2024-03-03 00:00"]
            ).tz_localize("Asia/Tokyo")
        ),
    ],
    ids=lambda keys: str(keys[0]),
)
def test_written_partitions_read_back_and_are_replaced(tmp_path, keys):
    table = pa.table({"x": [1.0, 2, 9], "run": [0] * 3, "k": keys})
    model, given = (
        du.KMeans(2, columns="x").fit(table),
        {"keep": ["run", "k"], "partition_by": "k", "format": "delta"},
    )
    du.write(model, table, tmp_path, **given)
    du.write(
        model, table.set_column(1, "run", [[1] * 3])[1:], tmp_path, overwrite="partitions", **given
    )
    du.write(
        model, table.set_column(1, "run", [[2] * 3])[:1], tmp_path, overwrite="partitions", **given
    )
    assert deltalake.DeltaTable(tmp_path).version() == 2
    assert {row["k"]: row["run"] for row in theirs(tmp_path)} == dict(
        zip(keys, [2, 1, 1], strict=True)
    )
    assert (
        len(theirs(tmp_path)) == 3
        and len(rows_of(du.Dataset(tmp_path, filters=[("k", "==", keys[1])]))) == 1
    )


def test_a_write_is_one_commit_and_a_failure_is_none(shops, lake, tmp_path, client, cli):
    model, out = du.KMeans(3, columns=ABC).fit(shops), tmp_path / "out/rows"
    du.write(model, lake, out, format="delta")
    assert theirs(out) == as_records(pa.table(du.augment(model, shops)))
    before = contents(out)
    for work, error in [
        (lambda: du.write(model, lake, out, format="delta"), "not empty"),
        (lambda: du.write(model, lake, out, overwrite=True), "a table with a log"),
        (lambda: du.write(model, shops, lake, format="delta", overwrite=True), "no Delta table"),
        (
            lambda: du.write(
                model, lake, out, format="delta", overwrite=True, partition_by="group"
            ),
            "partitioned by",
        ),
        (
            lambda: du.write(
                model, shops.assign(a=[1.0] * 599 + [np.inf]), out, format="delta", overwrite=True
            ),
            "infinity",
        ),
    ]:
        with pytest.raises((FileExistsError, du.DataError), match=error):
            work()
    assert contents(out) == before
    assert (
        cli(
            "pca",
            lake,
            "--columns",
            "a,b",
            "--keep",
            "id",
            "--format",
            "delta",
            "--overwrite",
            "--out",
            out.parent,
        ).returncode
        == 0
    )
    assert (
        list(theirs(out)[0]) == ["id", "PC1", "PC2"]
        and len(theirs(out, 0)) == len(theirs(out, 1)) == 600
    )
    assert du.load(out.parent / "model.dunsup").n_components_ == 2

"""Iceberg tables, row for row against pyiceberg's own reader."""

import datetime as dt
import json
import shutil
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest, transforms
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import DoubleType, LongType
from pyroaring import BitMap64

import dunsup as du
from dunsup.data.inputs import as_source
from tests.helpers import ids_of, rows_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
ROWS = pa.table(
    {
        "id": pa.array(range(12), pa.int32()),
        "x": np.arange(12.0),
        "y": 100 + np.arange(12.0),
        "when": [dt.datetime(2024, 3, 1 + j // 3, j) for j in range(12)],
        "kind": list("abc") * 4,
        "s": [{"u": j, "v": -j} for j in range(12)],
    }
)


def new_table(folder, warehouse=None, **properties):
    catalog = SqlCatalog(
        "c", uri=f"sqlite:///{folder}/c.db", warehouse=warehouse or f"file://{folder}", **properties
    )
    catalog.create_namespace("n")
    return catalog.create_table("n.t", ROWS.schema)


@pytest.fixture
def table(tmp_path):
    return new_table(tmp_path)


def assert_same(data, scan):
    assert rows_of(data).sort_by("id").to_pylist() == scan.to_arrow().sort_by("id").to_pylist()


def test_columns_are_matched_by_field_id_in_every_snapshot(table):
    table.append(ROWS[:6])
    first = table.current_snapshot().snapshot_id
    for change in [
        lambda s: s.rename_column("x", "z").delete_column("kind").update_column("id", LongType()),
        lambda s: (
            s.rename_column("y", "x").rename_column("s.u", "w").add_column("kind", DoubleType())
        ),
        lambda s: s.rename_column("s.v", "u"),
    ]:
        change(table.update_schema()).commit()
    table.append(
        pa.Table.from_pylist(
            [{"id": 2**40, "z": 1.0, "x": 2.0, "kind": 3.0}], table.schema().as_arrow()
        )
    )
    table.delete("id == 2")
    for source in (table, table.metadata_location):
        assert_same(source, table.scan())
        assert_same(du.Dataset(source, version=first), table.scan(snapshot_id=first))
        assert (
            ids_of(source, [("x", ">", 103)])
            == ids_of(source, [("x", ">", 3)], version=first)
            == [4, 5]
        )
    assert rows_of(table).sort_by("id")["s"][1].as_py() == {"w": 1, "u": -1}
    with pytest.raises(du.DataError, match="no snapshot 7"):
        rows_of(du.Dataset(table, version=7))


@pytest.mark.parametrize(
    ("test", "expected", "files"),
    [
        (("when", ">=", "2024-03-04 10:00"), [10, 11], 2),
        (("when", "<", dt.date(2024, 3, 2)), [0, 1, 2], 3),
        (("when", "<", dt.date.max), list(range(12)), 12),
        (("when", ">", "2030-01-01"), [], 1),
        (("kind", "in", ["a", "z"]), [0, 3, 6, 9], 4),
        (("id", "==", 7.0), [7], 1),
        (("id", ">", 9.5), [10, 11], 2),
        (("id", "<", 2**40), list(range(12)), 12),
    ],
)
def test_filters_reach_hidden_partitions(table, test, expected, files):
    with table.update_spec() as spec:
        spec.add_field("when", transforms.DayTransform()).add_identity("kind")
        spec.add_field("id", transforms.BucketTransform(2))
    table.append(ROWS)
    assert ids_of(table, [test]) == expected
    assert len(as_source(du.Dataset(table, filters=[test])).locations()) == 1 + files


def delete(table, content, file_format, write):
    """Commits a delete file, which pyiceberg cannot do itself. `write` gets its path and the data's."""
    snapshot, data = table.current_snapshot(), next(iter(table.scan().plan_files())).file
    folder, number = table.location().removeprefix("file://"), snapshot.sequence_number
    write(
        path := Path(f"{folder}/data/deletes-{len(snapshot.manifests(table.io))}"), data.file_path
    )
    file = manifest.DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=file_format,
        partition=data.partition,
        record_count=2,
        file_size_in_bytes=path.stat().st_size,
    )

    class Writer(manifest.ManifestWriterV2):
        def content(self):
            return manifest.ManifestContent.DELETES

    with Writer(
        table.spec(),
        table.schema(),
        table.io.new_output(f"{path}.avro"),
        snapshot.snapshot_id,
        "null",
    ) as writer:
        writer.add_entry(
            manifest.ManifestEntry.from_args(
                status=manifest.ManifestEntryStatus.ADDED,
                snapshot_id=snapshot.snapshot_id,
                data_file=file,
            )
        )
    manifests = [*snapshot.manifests(table.io), writer.to_manifest_file()]
    output = table.io.new_output(snapshot.manifest_list)
    Path(snapshot.manifest_list.removeprefix("file://")).unlink()
    with manifest.write_manifest_list(
        2, output, snapshot.snapshot_id, None, number, "null"
    ) as listing:
        listing.add_manifests(manifests)


def position_deletes(path, data):
    pq.write_table(pa.table({"file_path": ["another", data, data], "pos": [0, 1, 7]}), path)


def vectors(path, data):
    content, blobs = b"PFA1", []
    for name, positions in [("another", [0]), (data, [2, 7])]:
        vector = bytes.fromhex("d1d33964") + BitMap64(positions).serialize()
        blob = len(vector).to_bytes(4) + vector + zlib.crc32(vector).to_bytes(4)
        known = {
            "type": "deletion-vector-v1",
            "fields": [],
            "snapshot-id": -1,
            "sequence-number": -1,
        }
        blobs.append(
            known
            | {
                "offset": len(content),
                "length": len(blob),
                "properties": {"referenced-data-file": name},
            }
        )
        content += blob
    footer = json.dumps({"blobs": blobs}).encode()
    path.write_bytes(
        content + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1"
    )


def test_deleted_rows_are_left_out_and_equality_deletes_refused(table, tmp_path, client):
    table.append(ROWS)
    kinds, formats = manifest.DataFileContent, manifest.FileFormat
    delete(table, kinds.POSITION_DELETES, formats.PARQUET, position_deletes)
    assert ids_of(table, [("id", "<", 9)]) == [0, 2, 3, 4, 5, 6, 8]
    delete(table, kinds.POSITION_DELETES, formats.PUFFIN, vectors)
    assert_same(table, table.scan())
    model = du.KMeans(2, columns=["x", "s.u"]).fit(table)
    du.write(model, table, tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == [0, 3, 4, 5, 6, 8, 9, 10, 11]
    with pytest.raises(du.DataError, match="overlaps the input"):
        du.write(model, table, f"{table.location()}/out")
    delete(table, kinds.EQUALITY_DELETES, formats.PARQUET, position_deletes)
    with pytest.raises(du.DataError, match="has equality deletes"):
        rows_of(table)


def test_old_files_get_the_defaults_of_new_fields(table):
    table.append(ROWS[:2])
    metadata = json.loads(
        (path := Path(table.metadata_location.removeprefix("file://"))).read_text()
    )
    fields = metadata["schemas"][0]["fields"]
    for number, parent in [(90, fields), (91, fields[-1]["type"]["fields"])]:
        parent.append(
            {
                "id": number,
                "name": "new",
                "type": "int",
                "required": False,
                "initial-default": number,
            }
        )
    path.write_text(json.dumps(metadata))
    assert rows_of(path, ["new", "s"]).to_pylist()[1] == {
        "new": 90,
        "s": {"u": 1, "v": -1, "new": 91},
    }


def test_imported_files_are_matched_by_the_name_mapping(table, tmp_path):
    pq.write_table(ROWS, path := tmp_path / "imported.parquet")
    table.add_files([str(path)])
    table.update_schema().rename_column("x", "z").commit()
    assert_same(table, table.scan())


def test_a_folder_is_read_only_if_it_says_which_snapshot_is_current(table, tmp_path, cli):
    table.append(ROWS[:3]), table.overwrite(ROWS[3:5])
    folder = shutil.move(table.location().removeprefix("file://"), tmp_path / "moved")
    with pytest.raises(du.DataError, match="Iceberg table.*which snapshot is current"):
        rows_of(folder)
    for number, path in enumerate(sorted(folder.glob("metadata/*.json")), 1):
        path.rename(last := path.with_name(f"v{number}.metadata.json"))
    (folder / "metadata/version-hint.text").write_text("2\n")  # one behind
    assert ids_of(folder) == ids_of(last) == [3, 4]
    assert json.loads(cli("pca", last, "--columns", "x", "--json").stdout)["mean"] == [3.5]


def test_keys_come_from_the_catalog_or_from_fsspec(bucket, tmp_path, monkeypatch):
    url, options = bucket
    keys = {
        "s3.endpoint": options["endpoint_url"],
        "s3.access-key-id": options["key"],
        "s3.secret-access-key": options["secret"],
        "s3.region": "us-east-1",
    }
    table = new_table(tmp_path, url, **keys, **{"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"})
    table.append(ROWS[:2])
    assert ids_of(table) == ids_of(table.metadata_location, storage_options=options) == [0, 1]
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    assert ids_of(table.metadata_location) == [0, 1]

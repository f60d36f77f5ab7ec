"""Only the files that a writer has committed count, and each of them once."""

import json
import shutil
import zipfile
from urllib.parse import quote

import pytest

import dunsup as du
from tests.helpers import ids_of, put


def stream(folder, logs, partitioned=False):
    """Spark's sink: `logs` has the ids in each log file, and every id has a data file."""
    (folder / "_spark_metadata").mkdir(parents=True)
    for number in range(6):
        put(
            folder / (f"k=a%3A{number % 2}/" * partitioned + f"part-{number}.snappy.parquet"),
            id=[number],
        )
    for name, numbers in logs.items():
        paths = [next(folder.rglob(f"part-{number}.*")) for number in numbers]
        lines = [
            {"path": f"file://{quote(str(p), '/=')}", "size": p.stat().st_size, "action": "add"}
            for p in paths
        ]
        (folder / "_spark_metadata" / name).write_text("\n".join(["v1", *map(json.dumps, lines)]))
    return folder


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize("place", ["out", "run=1"])
def test_a_streams_uncommitted_files_are_left_out(tmp_path, partitioned, place):
    logs = {"1": [1], "2.compact": [0, 1, 2], "3": [3], "4": [], ".5.tmp": [4]}
    folder = stream(tmp_path / "old place" / place, logs, partitioned)
    for spelling in (
        folder,
        folder.parent,
        f"{folder}/**/*.parquet",
        f"{folder.parent}/*/**/part-*",
    ):
        assert ids_of(spelling) == [0, 1, 2, 3]
    moved = shutil.move(folder, tmp_path / "moved")
    assert ids_of(moved) == [0, 1, 2, 3]
    if partitioned:
        assert ids_of(moved / "k=a%3A1") == ids_of(moved, [("k", "==", "a:1")]) == [1, 3]


def test_a_streams_losses_are_errors(tmp_path):
    with pytest.raises(du.DataError, match="lacks batch 1"):
        ids_of(stream(tmp_path / "a", {"0": [0], "2": [2]}))
    (stream(tmp_path / "b", {"0": [0, 1]}) / "part-1.snappy.parquet").unlink()
    with pytest.raises(du.DataError, match="part-1.snappy.parquet is gone"):
        ids_of(tmp_path / "b")


@pytest.mark.parametrize("spelling", ["", "/k=1", "/*/*.parquet", "/*"])
def test_databricks_commits_decide(tmp_path, spelling):
    folder = tmp_path / "k=1"
    names = {tid: f"part-00000-tid-{tid}-5c1b-7-1-c000.snappy.parquet" for tid in range(1, 7)}
    for tid, name in names.items():
        put(folder / name, id=[tid])
    put(folder / names[3].replace("-7-", "-8-"), id=[33])  # a task that was tried twice
    put(folder / "plain.parquet", id=[0])
    markers = {
        "_committed_1": {"added": [names[1]], "removed": []},
        "_started_2": None,  # a job that died
        "_started_3": None,
        "_committed_3": {"added": [names[3]], "removed": [names[1]]},
        "_committed_vacuum9": {"added": [], "removed": [names[5]]},
        "_started_6": None,
        "_committed_6": None,  # still being written
    }
    for name, content in markers.items():
        (folder / name).write_text(json.dumps(content) if content else "")
    assert ids_of(f"{tmp_path}{spelling}") == [0, 3, 4]


def test_each_url_of_a_list_is_read_from_its_own_store(tmp_path):
    for name, ids in [("a", [1]), ("b", [2, 3]), ("c", [4])]:
        put(tmp_path / "t.parquet", id=ids)
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.write(tmp_path / "t.parquet", "t.parquet")
    urls = [f"zip://t.parquet::{tmp_path}/{name}.zip" for name in "aba"]
    assert ids_of([*urls, tmp_path / "t.parquet"]) == [1, 2, 3, 4]

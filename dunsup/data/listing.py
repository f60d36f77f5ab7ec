"""Which files make up a table, and in which order. A table's log, where there is one, comes first."""

import errno
import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any

from dask.utils import natural_sort_key
from fsspec import AbstractFileSystem

from dunsup.data.commits import finish_commits, is_commit
from dunsup.data.dataset import Dataset, table_format
from dunsup.data.files import File, folder_keys, is_csv, is_hidden, table_root
from dunsup.data.footers import may_hold_rows
from dunsup.data.formats import delta, spark
from dunsup.data.formats.selection import selected
from dunsup.data.storage import (
    entries,
    in_parallel,
    is_local,
    is_object_store,
    is_web,
    locate,
    shown,
    store_errors,
    version_of,
)
from dunsup.errors import DataError, check_count

Details = dict[str, dict[str, Any]]
_HUDI_LOG, _ICEBERG_LOG = ".hoodie", "metadata"
#: Where a path shows that it belongs to a table with a log. The match starts at the table's end.
_LOGS = re.compile(
    rf"/({delta.DELTA_LOG}|{spark.STREAM_LOG}|\.hoodie)/|/metadata/[^/]*\.metadata\.json$"
)


@dataclass(frozen=True)
class Listing:
    """The files of a table."""

    files: list[File]
    folders: list[str] = field(default_factory=list)  # URLs where any new file would join the table
    markers: dict[str, list[str]] = field(default_factory=dict)  # Databricks's, by folder
    is_named: bool = False  # whether each file was named outright

    def as_csv(self) -> "Listing | None":
        """The CSV files, if the table is made of those. Notes in a .txt file are then left out."""
        files = [file for file in self.files if is_csv(file.path)]
        if not self.is_named and any(".txt" not in file.name[-8:].lower() for file in files):
            files = [file for file in files if ".txt" not in file.name[-8:].lower()]
        others = [file for file in self.files if not is_csv(file.path)]
        if not files or any(self.is_named or may_hold_rows(file) for file in others):
            return None
        return replace(self, files=files)

    def committed(self, files: Sequence[File]) -> list[bool]:
        """Which of these files are live. It reads markers, so it is best asked after pruning."""
        return spark.are_committed(files, self.markers)


def list_files(dataset: Dataset) -> Listing:
    """Expand files, folders and globs. Each is sorted naturally, and a list keeps its order."""
    if dataset.version is not None:
        check_count("version", dataset.version, -(1 << 63))
    if table_format(dataset.source) == "iceberg":
        files, folder = _iceberg(dataset.urls[0]).files_of_table(dataset.source, dataset)
        return Listing(_in_order(files), [folder])
    if table_format(dataset.source) == "delta":
        table: Any = dataset.source
        filesystem, root = delta.locate_table(table, dataset.storage_options)
        if dataset.version not in (None, table.version()):
            table = delta.open_table(filesystem, root, dataset.version)
        files = delta.delta_files(table, filesystem, root, root, False)
        return Listing(_in_order(files), [filesystem.unstrip_protocol(root)])
    if not dataset.urls:
        raise DataError("The list of paths is empty.")
    places = [locate(url, dataset.storage_options) for url in dataset.urls]
    named = in_parallel(_named_file, places, all(is_local(fs) for fs, _ in places))
    listings = [
        Listing([file], is_named=True) if file else _Lister(*place, dataset).listing(url)
        for url, place, file in zip(dataset.urls, places, named, strict=True)
    ]
    found = {(f.filesystem, f.path): f for listing in listings for f in listing.files}
    if dataset.version is not None and len({file.table for file in found.values()} - {None}) != 1:
        raise DataError(
            f"version= is for one Delta or Iceberg table with rows, and {dataset.description} is none."
        )
    folders = [folder for listing in listings for folder in listing.folders]
    markers = {folder: names for listing in listings for folder, names in listing.markers.items()}
    return Listing(list(found.values()), folders, markers, all(each.is_named for each in listings))


def _named_file(place: tuple[AbstractFileSystem, str]) -> File | None:
    """The file at a path, if it is one. It is wanted whether or not a table's log lists it."""
    filesystem, path = place
    # Asking a store about a folder takes two requests, and most have no dot in their name.
    is_unlikely = is_object_store(filesystem) and "." not in posixpath.basename(path)
    if path.endswith(".metadata.json") or (is_unlikely and not is_web(path)):
        return None
    return _as_file(filesystem, path)


def _as_file(filesystem: AbstractFileSystem, path: str) -> File | None:
    try:
        with store_errors(path):
            info = _followed(filesystem, filesystem.info(path))
    except OSError as error:
        if (
            isinstance(error, FileNotFoundError) or error.errno == errno.EINVAL
        ):  # a glob, on Windows
            return None
        raise
    if info["type"] == "directory" or info.get("mimetype") == "text/html":
        return None
    if info["size"] is None:
        raise DataError(f"The server does not say how long {shown(path)} is. Download it first.")
    name = shown(path)
    keys = folder_keys(name[len(table_root(posixpath.dirname(name))) :])
    return File(filesystem, path, info["size"], version_of(info), keys)


class _Lister:
    """Lists one folder or glob."""

    def __init__(self, filesystem: AbstractFileSystem, path: str, dataset: Dataset) -> None:
        self._filesystem, self._path, self._dataset = filesystem, path, dataset
        self._is_pattern = glob.has_magic(path) and not filesystem.exists(path)
        self._base = posixpath.dirname(re.split(r"[*?[]", path)[0]) if self._is_pattern else path
        self._root = table_root(self._base)
        self._entries: dict[str, Details] = {}

    def listing(self, url: str) -> Listing:
        """The live files. `url` is how the user spelt the path."""
        filesystem, path, base = self._filesystem, self._path, self._base
        if path.endswith(".metadata.json") and not self._is_pattern:
            files, folder = _iceberg(path).files_of_metadata(filesystem, path, self._dataset)
            return Listing(_in_order(files), [folder])
        above = self._up_to_root(base)
        self._look_into(above)
        for folder in above:
            if (logged := self._logged(folder)) is not None:
                return Listing(_in_order(logged), [filesystem.unstrip_protocol(folder)])
        if (
            not self._is_pattern
            and not self._entries[base]
            and (file := _as_file(filesystem, path))
        ):
            return Listing([file], is_named=True)
        folders, found = self._expand()
        if not found and not folders:
            raise FileNotFoundError(f"No file or folder at {shown(url)}.")
        if finish_commits(filesystem, filter(is_commit, self._seen(found))):
            return _Lister(filesystem, path, self._dataset).listing(url)
        tables = {name[: match.start()] for name in found if (match := _LOGS.search(name))}
        files = [
            File(filesystem, name, info["size"], version_of(info), self._keys(name))
            for name, info in found.items()
            if info["size"] and not is_hidden(name[len(base) :])
        ]
        for table in sorted(tables | set(self._entries) - set(above)):
            if (logged := self._logged(table)) is not None:
                files = [file for file in files if not file.path.startswith(f"{table}/")] + logged
        markers: dict[str, list[str]] = {}
        for folder, name in map(posixpath.split, self._seen(found)):
            if spark.is_marker(name):
                markers.setdefault(folder, []).append(name)
        return Listing(_in_order(files), list(map(filesystem.unstrip_protocol, folders)), markers)

    def _keys(self, path: str) -> dict[str, str | None]:
        return folder_keys(path[len(self._root) :])

    def _seen(self, found: Details) -> set[str]:
        """Every path that has been listed, hidden ones too."""
        return {f"{folder}/{n}" for folder, names in self._entries.items() for n in names} | set(
            found
        )

    def _up_to_root(self, folder: str) -> list[str]:
        """The folders that could be the table of which this one is a partition, innermost first."""
        folders = [folder]
        while folders[-1] != table_root(folder):
            folders.append(posixpath.dirname(folders[-1]))
        return folders + [posixpath.dirname(folders[-1])] * folders[-1].endswith("/data")

    def _look_into(self, folders: Sequence[str]) -> None:
        new = [folder for folder in dict.fromkeys(folders) if folder not in self._entries]
        found = in_parallel(partial(entries, self._filesystem), new, is_local(self._filesystem))
        self._entries.update(zip(new, found, strict=True))

    def _logged(self, folder: str) -> list[File] | None:
        """The wanted files of the table in this folder, or None if it has no log."""
        self._look_into([folder])
        filesystem, names, wanted = self._filesystem, self._entries[folder], self._path
        if _HUDI_LOG in names:
            raise DataError(
                f"{shown(folder)} is an Apache Hudi table, whose folder holds stale files beside the "
                "live ones. Export a snapshot to Parquet, or pass the list of its live data files."
            )
        if delta.DELTA_LOG in names:
            table = delta.open_table(filesystem, folder, self._dataset.version)
            files = delta.delta_files(table, filesystem, folder, wanted, self._is_pattern)
        elif spark.STREAM_LOG in names:
            files = selected(
                spark.streamed_files(filesystem, folder), folder, wanted, self._is_pattern
            )
        elif _ICEBERG_LOG in names:
            return self._iceberg_files(folder)
        else:
            return None
        outer = self._keys(f"{folder}/")
        return [replace(file, keys=outer | file.keys) for file in files] if outer else files

    def _iceberg_files(self, folder: str) -> list[File] | None:
        names = entries(self._filesystem, f"{folder}/{_ICEBERG_LOG}")
        if not any(name.endswith(".metadata.json") for name in names):
            return None
        if folder == self._path and "version-hint.text" in names:
            iceberg = _iceberg(folder)
            if current := iceberg.current_metadata(self._filesystem, folder, names):
                return list(iceberg.files_of_metadata(self._filesystem, current, self._dataset)[0])
        raise DataError(
            f"{shown(folder)} is an Apache Iceberg table, and {shown(self._path)} does not say which "
            "snapshot is current. Pass the pyiceberg Table from its catalog, or the path of its current "
            ".metadata.json file, with filters for a part of it. Exporting it to Parquet works too."
        )

    def _expand(self) -> tuple[list[str], Details]:
        """The folders that the path takes in, and all their files."""
        filesystem, path = self._filesystem, self._path
        if not self._is_pattern:
            own = {f"{path}/{n}": _followed(filesystem, i) for n, i in self._entries[path].items()}
            is_flat = all(info["type"] != "directory" for info in own.values())
            exists = own or filesystem.isdir(path)
            return [path] * bool(exists), own if is_flat else dict(_walk(filesystem, path))
        matches = filesystem.glob(path, detail=True)
        folders = [self._base] if matches and glob.has_magic(posixpath.dirname(path)) else []
        files: Details = {}
        for match, info in matches.items():
            if (target := _followed(filesystem, info))["type"] == "directory":
                folders.append(match)
                files.update(_walk(filesystem, match))
            else:
                files[match] = target
        # A glob passes over the logs and markers beside its files.
        parents = {
            posixpath.dirname(name) for name in files if not is_hidden(name[len(self._base) :])
        }
        self._look_into([above for parent in parents for above in self._up_to_root(parent)])
        return folders, files


def _iceberg(path: str) -> ModuleType:
    try:
        from dunsup.data.formats import iceberg
    except ImportError:
        raise DataError(
            f'To read the Iceberg table {shown(path)}, install dunsup with its "iceberg" extra.'
        ) from None
    return iceberg


def _followed(filesystem: AbstractFileSystem, info: dict[str, Any]) -> dict[str, Any]:
    """The details of a link's target, in place of the link's own."""
    if info.get("islink") and is_local(filesystem):
        return dict(filesystem.info(os.path.realpath(info["name"])))
    return info


def _walk(filesystem: AbstractFileSystem, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for path, info in filesystem.find(folder, detail=True).items():
        target = _followed(filesystem, info)
        if target["type"] == "directory":
            yield from _walk(filesystem, path) if info.get("islink") else ()
        else:
            yield path, target


def _in_order(files: list[File]) -> list[File]:
    """part.2 comes before part.10."""
    return sorted(files, key=lambda file: (natural_sort_key(file.path), file.path))

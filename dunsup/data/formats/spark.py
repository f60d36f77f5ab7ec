"""The logs that Spark's streaming sink and Databricks keep beside plain Parquet."""

import json
import posixpath
import re
from collections.abc import Collection, Sequence
from urllib.parse import unquote

from fsspec import AbstractFileSystem

from dunsup.data.files import File, folder_keys, table_root
from dunsup.data.storage import entries, in_parallel, is_local, shown
from dunsup.errors import DataError

STREAM_LOG = "_spark_metadata"
_BATCH = re.compile(r"(\d+)(\.compact)?")
_MARKER = re.compile(r"_(started|committed)_.+")
_TRANSACTION = re.compile(r"-tid-(\d+)-")


def streamed_files(filesystem: AbstractFileSystem, root: str) -> list[File]:
    """The files of the batches that a stream has committed to `root`."""
    log = f"{root}/{STREAM_LOG}"
    matches = filter(None, map(_BATCH.fullmatch, sorted(entries(filesystem, log))))
    batches = {int(match[1]): match[0] for match in matches}
    # A compacted batch repeats all those before it.
    first = max((n for n, name in batches.items() if name.endswith(".compact")), default=0)
    numbers = range(first, max(batches, default=-1) + 1)
    if lost := [number for number in numbers if number not in batches]:
        raise DataError(f"The stream's log {shown(log)} lacks batch {lost[0]}. Restore it.")
    paths = [f"{log}/{batches[number]}" for number in numbers]
    present, files = entries(filesystem, root), {}
    contents = in_parallel(filesystem.cat_file, paths, is_local(filesystem))
    for path, content in zip(paths, contents, strict=True):
        try:
            version, *lines = content.splitlines()
            if version != b"v1":
                raise ValueError(f"it starts with {version[:20]!r}")
            for entry in map(json.loads, filter(None, lines)):
                name = _relative(unquote(entry["path"]), present)
                files[name] = entry["size"] if entry.get("action", "add") == "add" else 0
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"Cannot read the stream's log {shown(path)}: {error}.") from None
    return [
        File(filesystem, f"{root}/{name}", size, None, folder_keys(name))
        for name, size in files.items()
        if size
    ]


def _relative(url: str, present: Collection[str]) -> str:
    """The log has absolute paths, and the folder may have been moved since."""
    names = url[len(table_root(posixpath.dirname(url))) + 1 :].split("/")
    first = next((j for j, name in enumerate(names) if name in present), 0)
    return "/".join(names[first:])


def is_marker(name: str) -> bool:
    """Whether this is a file with which Databricks opens or commits a write."""
    return bool(_MARKER.fullmatch(name))


def are_committed(files: Sequence[File], markers: dict[str, list[str]]) -> list[bool]:
    """Databricks's rule. `markers` has the names of the markers in each folder.

    A file counts unless a commit removed it, or its own write began and did not commit it. The
    markers of old writes are vacuumed, so a file with none counts.
    """
    folders = {posixpath.dirname(file.path): file.filesystem for file in files if markers}
    paths = [
        f"{folder}/{name}"
        for folder in folders
        for name in markers.get(folder, ())
        if name.startswith("_committed_")
    ]
    contents = in_parallel(
        lambda path: folders[posixpath.dirname(path)].cat_file(path),
        paths,
        all(map(is_local, folders.values())),
    )
    added, removed = set[str](), set[str]()
    for path, content in zip(paths, contents, strict=True):
        try:
            commit = json.loads(content or "{}")  # it is empty while it is being written
            for names, key in ((added, "added"), (removed, "removed")):
                names.update(f"{posixpath.dirname(path)}/{name}" for name in commit.get(key, ()))
        except (ValueError, TypeError, AttributeError):
            raise DataError(
                f"{shown(path)} is damaged, so it is not known which files are live. Restore it."
            ) from None
    known = {
        f"{folder}/{name.split('_', 2)[2]}"
        for folder in folders
        for name in markers.get(folder, ())
    }

    def is_live(path: str) -> bool:
        write = _TRANSACTION.search(posixpath.basename(path))
        is_marked = write and f"{posixpath.dirname(path)}/{write[1]}" in known
        return path not in removed and (path in added or not is_marked)

    return [not markers or is_live(file.path) for file in files]

"""Which files make up a table, in which order, and what their folders say about their rows."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem

from dunsup.data.formats import delta_roots, live_files
from dunsup.data.storage import is_local, locate, shown, version_of
from dunsup.errors import DataError

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_UNFINISHED = (".crc", ".tmp", ".inprogress", "._COPYING_", "$folder$", "~", ".part", ".filepart")


@dataclass(frozen=True)
class File:
    """One data file."""

    path: str
    version: tuple[int, str]
    keys: dict[str, str | None]  # the partition values of all its rows


@dataclass(frozen=True)
class Listing:
    """The files of a table."""

    filesystem: AbstractFileSystem
    files: list[File]
    folders: list[str]  # where any new file would join the table
    key_types: dict[str, Any]  # of the partition values, where a log states them


def table_root(folder: str) -> str:
    """`folder` without the `key=value` folders at its end."""
    return re.sub(r"(/[^/=]+=[^/]*)+$", "", folder)


def list_files(urls: list[str], options: dict[str, Any] | None) -> Listing:
    """Expand files, folders and globs. Each is sorted naturally, and a list keeps its order."""
    if not urls:
        raise DataError("The list of paths is empty.")
    located = [locate(url, options) for url in urls]
    filesystem = located[0][0]
    files: dict[str, File] = {}
    folders: list[str] = []
    key_types: dict[str, Any] = {}
    for url, (other, path) in zip(urls, located, strict=True):
        if type(other) is not type(filesystem):
            raise DataError(f"{shown(url)} and {shown(urls[0])} are on different file systems.")
        base, matched, everything = _expand(filesystem, path)
        if not everything and not matched:
            raise FileNotFoundError(f"No file or folder at {shown(url)}.")
        folders += matched
        is_file = base in everything
        root = table_root(posixpath.dirname(base) if is_file else base)
        keys = {
            name: _keys(name[len(root) :])
            for name in everything
            if not is_hidden(name[len(base) :]) and everything[name]["size"]
        }
        # A file that is named outright is wanted, whether or not a table's log lists it.
        roots = (
            ()
            if is_file
            else {root, *(table_root(posixpath.dirname(name)) for name in keys if base != path)}
        )
        for table in delta_roots(filesystem, roots, () if is_file else everything):
            live, types = live_files(filesystem, table, options)
            if lost := [name for name in live if name not in keys and table.startswith(path)]:
                raise DataError(
                    f"The Delta table lists {shown(lost[0])}, which is not in its folder."
                )
            keys = {
                n: live.get(n, own)
                for n, own in keys.items()
                if n in live or not n.startswith(f"{table}/")
            }
            key_types |= types
        for name in sorted(keys, key=_natural):
            files[name] = File(name, version_of(everything[name]), keys[name])
    return Listing(filesystem, list(files.values()), folders, key_types)


def _expand(filesystem: AbstractFileSystem, path: str) -> tuple[str, list[str], dict[str, Any]]:
    """The part of `path` before any wildcard, the folders that it takes in, and all their files."""
    is_pattern = glob.has_magic(path) and not filesystem.exists(path)
    base = posixpath.dirname(re.split(r"[*?[]", path)[0]) if is_pattern else path
    matches = filesystem.glob(path, detail=True) if is_pattern else _lookup(filesystem, path)
    folders = [base] if matches and glob.has_magic(posixpath.dirname(path)) else []
    files: dict[str, Any] = {}
    for match, info in matches.items():
        if (target := _followed(filesystem, info))["type"] == "directory":
            folders.append(match)
            files.update(_walk(filesystem, match))
        else:
            files[match] = target
    return base, folders, files


def _lookup(filesystem: AbstractFileSystem, path: str) -> dict[str, Any]:
    try:
        return {path: filesystem.info(path)}
    except FileNotFoundError:
        return {}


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


def is_hidden(relative: str) -> bool:
    """Spark's rule: a name that starts with "." or "_" is not data, unless it is a partition."""
    names = relative.split("/")
    return relative.endswith(_UNFINISHED) or any(
        name.startswith(".") or (name.startswith("_") and "=" not in name) for name in names
    )


def _natural(path: str) -> list[Any]:
    """Sorts part.2 before part.10."""
    pieces: list[Any] = re.split(r"([0-9]+)", path)
    pieces[1::2] = [(int(digits), digits) for digits in pieces[1::2]]
    return pieces


def _keys(relative: str) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in relative.split("/")[:-1] if "=" in name[1:])
    return {unquote(k): None if v == NULL_PARTITION else unquote(v) for k, v in pairs}

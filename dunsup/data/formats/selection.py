"""Which of a log's live files a partition's folder or a glob stands for."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache

from fsspec.utils import glob_translate

from dunsup.data.files import File
from dunsup.data.storage import shown
from dunsup.errors import DataError


def selected(
    files: Sequence[File],
    root: str,
    path: str,
    is_pattern: bool,
    folders_of: Callable[[File], Iterable[str]] | None = None,
) -> list[File]:
    """The files of the table at `root` that lie in `path`, or match it.

    A format that moves rows between files gives `folders_of`: the folders that could stand for a
    file's partition. A partition is then taken whole, wherever its files lie.
    """
    pattern = re.compile(glob_translate(path) if is_pattern else re.escape(path))

    @cache
    def is_within(place: str) -> bool:
        parent = posixpath.dirname(place)
        return bool(pattern.fullmatch(place)) or (parent != place and is_within(parent))

    if is_within(root):
        return list(files)
    if folders_of is None:
        return [file for file in files if is_within(file.path)]
    last = posixpath.basename(path)
    names = last if is_pattern and "=" not in last else "*"

    def is_chosen(file: File) -> bool:
        name = posixpath.basename(file.path)
        folders = (posixpath.dirname(file.path), *folders_of(file))
        return any(is_within(f"{folder}/{name}") for folder in folders)

    partitions = {tuple(file.keys.values()) for file in files if is_chosen(file)}
    chosen = [file for file in files if tuple(file.keys.values()) in partitions]
    for file in chosen:
        if not is_chosen(file) and not fnmatchcase(posixpath.basename(file.path), names):
            raise DataError(
                f"{shown(path)} leaves out {file.name}, a live file of the same Delta table, which "
                f"moves rows between files at any time. Pass {shown(root)} itself, with filters."
            )
    return chosen

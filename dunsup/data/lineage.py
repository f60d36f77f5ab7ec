"""Which files an input reads, so that `write` never replaces its own input."""

import gc
import glob
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from types import FrameType, FunctionType, ModuleType
from typing import Any

from fsspec.core import split_protocol

from dunsup.data.files import File, is_csv, is_hidden, table_root
from dunsup.data.storage import path_of, shown, with_slashes
from dunsup.errors import DataError

_DEAD_ENDS = ("distributed.", "asyncio.", "threading", "logging", "aiobotocore.")
_DATA_FILE = re.compile(r".*\.(parquet|parq|pq|orc|feather|arrow|jsonl?|npy|h5)", re.IGNORECASE)


def _spellings(url: str) -> set[str]:
    """The forms in which a location is compared: as written, and with its links followed."""
    protocol, path = split_protocol(shown(url))
    if protocol not in (None, "file", "local"):
        return {posixpath.normpath(path)}
    path = os.path.expanduser(path_of(f"file:{path}"))
    forms = os.path.abspath(path), os.path.realpath(path), os.path.normpath(path)
    return {with_slashes(os.path.normcase(form)) for form in forms}


def check_apart(target: str, inputs: Iterable[str]) -> None:
    """Refuse a target that is, holds or lies inside any of the input's files and folders."""
    ours = {spelling.rstrip("/") + "/" for spelling in _spellings(target)}
    for location in inputs:
        for theirs in (spelling.rstrip("/") + "/" for spelling in _spellings(location)):
            if any(theirs.startswith(each) or each.startswith(theirs) for each in ours):
                raise DataError(
                    f"The output {shown(target)} overlaps the input "
                    f"{shown(location).removeprefix('file://')}. Write to a folder outside the input."
                )


def _is_data_file(path: str) -> bool:
    return bool(_DATA_FILE.fullmatch(shown(path))) or is_csv(path)


def _names_data(text: str) -> bool:
    """Whether a text names a data file or a table. No store is asked: a text could name any host."""
    if "://" in text and not text.startswith("file://"):
        return True
    path = with_slashes(os.path.expanduser(path_of(text)))
    if "/" not in path.strip("/.") or not os.path.isdir(path):
        return os.path.isfile(path) or ("/" in path and _is_data_file(path))
    return any(
        name == "_delta_log" or (not is_hidden(name) and ("=" in name[1:] or _is_data_file(name)))
        for name in os.listdir(path)
    )


def data_named_in(texts: Iterable[str]) -> list[str]:
    """Those of some texts that name files or tables, and the tables that such files make up."""
    found = [with_slashes(text) for text in set(texts) if "\0" not in text and _names_data(text)]
    folders = Counter(table_root(os.path.dirname(path)) for path in found if _is_data_file(path))
    bases = [os.path.dirname(re.split(r"[*?[]", path)[0]) for path in found if glob.has_magic(path)]
    return [*found, *filter(None, bases), *(f for f, files in folders.items() if f and files > 1)]


def files_read_by(collection: Any) -> list[str]:
    """The files and tables that the first tasks of a Dask collection name.

    A graph does not declare its inputs, and one that has been through `delayed` or an array holds
    them only as arguments. A task that takes other tasks' rows is taken to work on those.
    """
    found = data_named_in(_texts(dict(collection.__dask_graph__())))
    for step in collection.expr.walk() if hasattr(collection, "columns") else ():
        if type(step).__name__.startswith("ReadParquet"):
            found += _texts(step.operand("path"))
    return found


def _texts(start: Any) -> Iterator[str]:
    from pyarrow.dataset import FileFragment

    seen, pending = {id(start)}, [start]
    while pending:
        value = pending.pop()
        if isinstance(value, str | PurePath):
            yield str(value)
        elif isinstance(value, FileFragment):
            yield value.path
        elif isinstance(value, File):
            yield str(value.origin or value.filesystem.unstrip_protocol(value.path))
        else:
            for child in _children(value):
                if id(child) not in seen:
                    seen.add(id(child))
                    pending.append(child)


def _children(value: Any) -> list[Any]:
    """What a value holds, but for rows of data and what would lead to the whole program."""
    from dask.task_spec import Task

    if isinstance(value, Task) and value.dependencies:
        # Tasks that were fused into it are a graph among its arguments.
        fused = [
            a
            for a in value.args
            if isinstance(a, dict) and any(isinstance(t, Task) for t in a.values())
        ]
        return fused + [
            a for a in value.args if isinstance(a, str | PurePath) and os.path.isfile(a)
        ]
    if isinstance(value, FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        paths = [item for item in named if isinstance(item, str | PurePath)]
        return [*paths, *(value.__closure__ or ()), *(value.__defaults__ or ())]
    kind = type(value)
    if isinstance(value, type | ModuleType | FrameType) or hasattr(kind, "shape"):
        return []
    return [] if str(kind.__module__).startswith(_DEAD_ENDS) else gc.get_referents(value)

"""A table's files, as every format describes them, and what their paths say."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem

from dunsup.data.storage import shown
from dunsup.kernels.jit import Array

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
#: The parts that dunsup writes for a Delta table are data only once its log lists them.
DELTA_PART_SUFFIX = ".dunsup-delta.parquet"
_UNFINISHED = (".crc", ".tmp", ".inprogress", "._COPYING_", "$folder$", "~", ".part", ".filepart")
_CSV = re.compile(r"\.(csv|tsv|txt)(\.(gz|bz2|xz|zip|zst))?$", re.IGNORECASE)
#: Keys of a field's metadata in a `TableSchema`. The first is Arrow's own.
FIELD_ID, STORED_NAMES = b"PARQUET:field_id", b"dunsup:stored_names"


@dataclass(frozen=True, eq=False)
class TableSchema:
    """The columns that a table's log declares. Whatever else its files store is ignored.

    A field, at any depth, is found in a file by its `FIELD_ID` if both have one, and otherwise by
    its `STORED_NAMES`, a JSON list that defaults to its own name.
    """

    schema: pa.Schema
    partition_columns: tuple[str, ...] = ()  # whose values are always the files' keys
    #: For the fields of structs, by their path: the value in files that lack them.
    nested_defaults: dict[tuple[str, ...], pa.Scalar] = field(default_factory=dict)


@dataclass(frozen=True)
class File:
    """One data file."""

    filesystem: AbstractFileSystem
    path: str
    size: int
    version: str | None  # None where the format promises that a file never changes
    keys: dict[str, str | None] = field(default_factory=dict)  # partition values of all its rows
    table: TableSchema | None = None
    defaults: dict[str, pa.Scalar] = field(default_factory=dict)  # of columns that it lacks
    deleted: Callable[[], Array] | None = None  # fetches the sorted positions of its deleted rows
    origin: Any = None  # for a temporary copy, what it stands for

    @property
    def name(self) -> str:
        """What messages call it."""
        return shown(self.path if self.origin is None else str(self.origin))


def is_csv(path: str) -> bool:
    """Whether a path or URL is named like a CSV file."""
    return bool(_CSV.search(shown(path)))


def is_hidden(relative: str) -> bool:
    """Spark's rule: a name that starts with "." or "_" is not data, unless it is a partition."""
    names = relative.split("/")
    return relative.endswith((*_UNFINISHED, DELTA_PART_SUFFIX)) or any(
        name.startswith(".") or (name.startswith("_") and "=" not in name) for name in names
    )


def table_root(folder: str) -> str:
    """`folder` without the `key=value` folders at its end."""
    return re.sub(r"(/[^/=]+=[^/]*)+$", "", folder)


def folder_keys(relative: str) -> dict[str, str | None]:
    """The `key=value` folders in a file's path."""
    pairs = (name.split("=", 1) for name in relative.split("/")[:-1] if "=" in name[1:])
    return {unquote(k): None if v == NULL_PARTITION else unquote(v) for k, v in pairs}

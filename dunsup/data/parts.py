"""Writing the tables of one block as Parquet files, split by their partition keys."""

import os
import posixpath
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dunsup.data.conversion import as_text, null_where
from dunsup.data.files import NULL_PARTITION
from dunsup.data.source import rows_by_key
from dunsup.data.storage import in_parallel, is_local, make_folder, store_errors
from dunsup.errors import DataError

_MOST_PARTITIONS = 10_000
_LONGEST_NAME = 255


class Part(NamedTuple):
    """One file that was written."""

    name: str  # its path in the output folder
    keys: tuple[str | None, ...]
    rows: int
    size: int


@dataclass(frozen=True)
class PartWriter:
    """Writes the tables of a block. Running it again replaces its parts."""

    filesystem: AbstractFileSystem
    folder: str  # which the driver has made, so that a worker can tell whether it shares it
    place: Callable[[str], str]  # from a part's name to where it is written
    suffix: str
    partition_by: tuple[str, ...]

    def __call__(self, table: pa.Table, block: int, number: int) -> list[Part]:
        """Write the table of this `number` in its block."""
        local = is_local(self.filesystem)
        if local and not os.path.isdir(self.folder):
            raise DataError(
                f"A worker cannot see the output folder {self.folder}. On a cluster, use a path "
                "that every worker shares, or an object store."
            )
        pieces = [
            (f"part-{block:05}-{number * _MOST_PARTITIONS + j:08}-{self.suffix}", *piece)
            for j, piece in enumerate(self._split(table) if len(table) else ())
        ]
        return in_parallel(lambda piece: self._write(*piece), pieces, local)

    def _write(self, name: str, keys: tuple[str | None, ...], rows: pa.Table) -> Part:
        name = "".join(map(folder_name, self.partition_by, keys)) + name
        path, filesystem = self.place(name), self.filesystem
        coded = [f.name for f in rows.schema if not pa.types.is_floating(f.type)]
        if posixpath.dirname(path) != self.folder:
            make_folder(filesystem, posixpath.dirname(path))
        with (
            store_errors(path),
            pa.OSFile(path, "w") if is_local(filesystem) else filesystem.open(path, "wb") as file,
        ):
            pq.write_table(rows, file, use_dictionary=coded)
            return Part(name, keys, len(rows), file.tell())

    def _split(self, table: pa.Table) -> Iterator[tuple[tuple[str | None, ...], pa.Table]]:
        if not self.partition_by:
            yield (), table
            return
        # Hive, Spark and Delta have no folder for empty text, and take it for null.
        keys = [as_text(table[name]) for name in self.partition_by]
        groups = rows_by_key([null_where(pc.equal(key, ""), key) for key in keys])
        if len(groups) > _MOST_PARTITIONS:
            raise DataError(
                f"partition_by={list(self.partition_by)} would make over {_MOST_PARTITIONS:,} "
                "folders. Partition by a column with fewer values."
            )
        rest = table.drop_columns(list(self.partition_by)).combine_chunks()
        yield from ((values, rest.take(rows)) for values, rows in groups)


def check_distinct_folders(filesystem: AbstractFileSystem, names: Iterable[str]) -> None:
    """Refuse parts whose folders differ only in case, where those would be one folder."""
    if is_local(filesystem) and sys.platform in ("win32", "darwin"):
        seen: dict[str, str] = {}
        for folder in sorted({str(up) for name in names for up in PurePosixPath(name).parents}):
            if (other := seen.setdefault(folder.lower(), folder)) != folder:
                raise DataError(
                    f"The partitions {other} and {folder} would share a folder on this system. "
                    "Give the column's values one letter case."
                )


def folder_name(key: str, value: str | None) -> str:
    """Escaped as Hive does, so that no value can add a level or leave the folder."""
    text = NULL_PARTITION if value is None else quote(value, safe="")
    if value == NULL_PARTITION:
        text = "%5F" + text[1:]
    if os.name == "nt" and text.endswith("."):  # which Windows would drop
        text = f"{text[:-1]}%2E"
    name = f"{quote(key, safe='')}={text}"
    if len(name) > _LONGEST_NAME:
        raise DataError(f"Column {key!r} has a value too long for a folder name: {text[:40]}...")
    return f"%2E{name[1:]}/" if name.startswith(".") else f"{name}/"

"""A folder of Parquet output: what may be replaced in it, and how, without ever losing data.

Parts are written into a hidden folder, and moved into place only when all are there. Their
names mark them as dunsup's own, and nothing without that mark is ever removed.
"""

import os
import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.core import split_protocol

from dunsup.data.listing import NULL_PARTITION, is_hidden
from dunsup.data.storage import is_local, locate, shown
from dunsup.engine.retries import with_retries
from dunsup.errors import DataError, check_choice

_OUR_PART = re.compile(r"part-\d+-\d+-[0-9a-f]{12}\.dunsup\.parquet")
_STAGING = re.compile(r"_dunsup-[0-9a-f]{12}")
_FILE_BYTES = 96 << 20
_MOST_PARTITIONS = 10_000


def _spellings(url: str) -> set[str]:
    """The forms in which a location is compared: as written, and with its links followed."""
    protocol, path = split_protocol(shown(url))
    if protocol not in (None, "file", "local"):
        return {posixpath.normpath(path)}
    path = os.path.expanduser(path)
    return {os.path.abspath(path), os.path.realpath(path), posixpath.normpath(path)}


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


@dataclass(frozen=True)
class PartWriter:
    """Writes the tables of a block into the staging folder. Running it again replaces its parts."""

    filesystem: AbstractFileSystem
    staging: str
    partition_by: tuple[str, ...]

    def __call__(self, tables: Iterable[pa.Table], block: int) -> list[tuple[str, str]]:
        """Returns each staged file with its place in the output folder."""
        moves: list[tuple[str, str]] = []
        for table in _gathered(tables):
            for folder, rows in self._split(table) if len(table) else ():
                name = f"part-{block:05}-{len(moves):04}-{self.staging[-12:]}.dunsup.parquet"
                coded = [f.name for f in rows.schema if not pa.types.is_floating(f.type)]
                staged = f"{self.staging}/{name}.tmp"
                local = is_local(self.filesystem)
                if local and not os.path.isdir(self.staging):
                    raise DataError(
                        f"A worker cannot see the output folder {posixpath.dirname(self.staging)}. On "
                        "a cluster, use a path that every worker shares, or an object store."
                    )
                with (
                    pa.OSFile(staged, "w") if local else self.filesystem.open(staged, "wb") as file
                ):
                    pq.write_table(rows, file, use_dictionary=coded)
                moves.append((staged, folder + name))
        return moves

    def _split(self, table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        if not self.partition_by:
            yield "", table
            return
        keys = [table[name].cast(pa.string()) for name in self.partition_by]
        names = [str(j) for j in range(len(keys))]
        numbered = pa.table([*keys, np.arange(len(table))], names=[*names, "row"])
        groups = numbered.group_by(names, use_threads=False).aggregate([("row", "list")])
        if len(groups) > _MOST_PARTITIONS:
            raise DataError(
                f"partition_by={list(self.partition_by)} would make over {_MOST_PARTITIONS:,} "
                "folders. Partition by a column with fewer values."
            )
        rest = table.drop_columns(list(self.partition_by)).combine_chunks()
        for *values, rows in zip(*(groups[name] for name in [*names, "row_list"]), strict=True):
            folders = map(_folder, self.partition_by, (value.as_py() for value in values))
            yield "".join(folders), rest.take(rows.values)


def _folder(key: str, value: str | None) -> str:
    """Escaped as Hive does, so that no value can add a level or leave the folder."""
    text = NULL_PARTITION if value is None else quote(value, safe="")
    if value == NULL_PARTITION:
        text = "%5F" + text[1:]
    name = f"{quote(key, safe='')}={text}"
    if len(name) > 255:
        raise DataError(f"Column {key!r} has a value too long for a folder name: {text[:40]}...")
    return f"%2E{name[1:]}/" if name.startswith(".") else f"{name}/"


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        size += table.nbytes
        if size > _FILE_BYTES:
            yield pa.concat_tables(waiting, promote_options="permissive")
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting, promote_options="permissive")


class OutputFolder:
    """The target of one `write`. Making one checks the target, and changes nothing."""

    def __init__(
        self,
        url: str,
        inputs: Iterable[str],
        overwrite: bool | str = False,
        partition_by: Sequence[str] = (),
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        check_choice("overwrite", overwrite, [False, True, "partitions"])
        if overwrite == "partitions" and not partition_by:
            raise ValueError("overwrite='partitions' needs partition_by.")
        check_apart(url, inputs)
        self._filesystem, self._path = filesystem, path = locate(url, storage_options)
        self._overwrite = overwrite
        self._existed = filesystem.exists(path)
        if self._existed and not filesystem.isdir(path):
            raise FileExistsError(f"{shown(url)} is a file, and the output is a folder.")
        present = [name[len(path) + 1 :] for name in filesystem.find(path)] if self._existed else []
        self._stale = {
            name.split("/")[0] for name in present if _STAGING.fullmatch(name.split("/")[0])
        }
        visible = [name for name in present if not is_hidden(name)]
        self._old = [name for name in visible if _OUR_PART.fullmatch(posixpath.basename(name))]
        if visible and not overwrite:
            raise FileExistsError(
                f"{shown(url)} is not empty. Pass overwrite=True to replace what dunsup wrote there."
            )
        for name in set(visible) - set(self._old):
            if filesystem.cat_file(f"{path}/{name}", 0, 4) == b"PAR1":
                raise FileExistsError(
                    f"{shown(url)} holds Parquet files that dunsup did not write, such as {name}. It "
                    "will not remove them, nor mix its rows with theirs. Choose another folder."
                )
        levels = [_folder(key, "")[:-1] for key in partition_by]
        for name in self._old if overwrite == "partitions" else ():
            if [level.partition("=")[0] + "=" for level in name.split("/")[:-1]] != levels:
                raise DataError(
                    f"{shown(url)} is not partitioned by {list(partition_by)} (it holds {name}). "
                    "Use the same partition_by, or overwrite=True to replace it all."
                )
        self.writer = PartWriter(
            filesystem, f"{path}/_dunsup-{uuid.uuid4().hex[:12]}", tuple(partition_by)
        )

    def begin(self) -> None:
        """Make the staging folder."""
        if is_local(self._filesystem):
            os.makedirs(self.writer.staging)

    def commit(self, moves: Sequence[tuple[str, str]]) -> None:
        """Move the new parts in, and only then remove the old ones."""
        filesystem, placed = self._filesystem, []
        try:
            for staged, name in moves:
                placed.append(name)
                if is_local(filesystem):
                    os.makedirs(posixpath.dirname(f"{self._path}/{name}"), exist_ok=True)
                    os.replace(staged, f"{self._path}/{name}")
                else:
                    with_retries(partial(filesystem.cp_file, staged, f"{self._path}/{name}"))
        except BaseException:
            self._remove(placed)
            raise
        written = set(map(posixpath.dirname, placed))
        everything = self._overwrite != "partitions"
        self._remove(
            [name for name in self._old if everything or posixpath.dirname(name) in written]
        )
        self._existed = True
        for name in self._stale if everything else ():  # another partition's job may be running
            self._filesystem.rm(f"{self._path}/{name}", recursive=True)

    def end(self) -> None:
        """Remove the staging folder, and the output folder too if it was made for nothing."""
        with suppress(OSError):
            self._filesystem.invalidate_cache()
            self._filesystem.rm(self.writer.staging, recursive=True)
        if not self._existed and is_local(self._filesystem):
            with suppress(OSError):
                os.rmdir(self._path)

    def _remove(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(f"{self._path}/{name}")
            while is_local(self._filesystem) and (name := posixpath.dirname(name)):
                with suppress(OSError):  # a folder that still holds something stays
                    os.rmdir(f"{self._path}/{name}")

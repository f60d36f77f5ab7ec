"""What planning needs from a Parquet file's footer."""

import posixpath
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from dunsup.data.listing import File
from dunsup.data.parquet import open_parquet
from dunsup.data.source import check_unique
from dunsup.data.storage import shown
from dunsup.engine.retries import with_retries
from dunsup.errors import DataError

_PARQUET = (".parquet", ".parq", ".pq")
_OTHER_DATA = (".csv", ".tsv", ".orc", ".avro", ".jsonl", ".feather", ".arrow", ".csv.gz")


@dataclass(frozen=True)
class RowGroup:
    """One row group, with the extremes of the filtered columns where the writer stored them."""

    number: int
    rows: int
    extremes: dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Layout:
    """A schema, kept once for all the files that share it."""

    schema: pa.Schema
    columns: frozenset[str]


@dataclass(frozen=True)
class Footer:
    """A file's columns and its row groups that have rows."""

    file: File
    layout: Layout
    row_groups: list[RowGroup]


class FooterReader:
    """Reads footers, and keeps a few bytes of each."""

    def __init__(self, filesystem: AbstractFileSystem, filtered: set[str]) -> None:
        self._filesystem = filesystem
        self._filtered = filtered
        self.layouts: list[Layout] = []

    def __call__(self, file: File) -> Footer | None:
        """The footer, or None for a file that is not Parquet and does not claim to be."""
        return with_retries(partial(self._read, file))

    def _read(self, file: File) -> Footer | None:
        name = posixpath.basename(file.path).lower()
        if not name.endswith(_PARQUET) and self._filesystem.cat_file(file.path, 0, 4) != b"PAR1":
            if name.endswith(_OTHER_DATA):
                raise DataError(
                    f"{shown(file.path)} holds data but is not Parquet, so its rows would be lost. "
                    "Move it, or name the files to read, as in 'folder/*.parquet'."
                )
            return None
        with open_parquet(self._filesystem, file) as parquet:
            metadata, layout = parquet.metadata, self._layout(parquet.schema_arrow, file)
        leaves = range(metadata.num_columns if self._filtered & layout.columns else 0)
        watched = [j for j in leaves if metadata.schema.column(j).path in self._filtered]
        groups = []
        for number in range(metadata.num_row_groups):
            group = metadata.row_group(number)
            chunks = [group.column(j) for j in watched]
            extremes = {
                chunk.path_in_schema: (chunk.statistics.min, chunk.statistics.max)
                for chunk in chunks
                if chunk.is_stats_set and chunk.statistics.has_min_max
            }
            if group.num_rows:
                groups.append(RowGroup(number, group.num_rows, extremes))
        return Footer(file, layout, groups)

    def _layout(self, schema: pa.Schema, file: File) -> Layout:
        for layout in self.layouts[-8:]:
            if layout.schema.equals(schema):
                return layout
        check_unique(schema.names, shown(file.path))
        self.layouts.append(layout := Layout(schema, frozenset(schema.names)))
        return layout

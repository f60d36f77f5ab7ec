"""Reading the blocks of a Parquet table, a batch at a time, straight into Arrow."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dunsup.data.filters import Filter, keep_rows
from dunsup.data.kinds import is_text
from dunsup.data.listing import File
from dunsup.data.source import even_cuts
from dunsup.data.storage import is_local, shown, version_of
from dunsup.errors import DataError, UnreadableError

#: A row group of up to this many bytes is decoded whole.
_WHOLE_BYTES = 128 << 20
#: A larger one is decoded this many bytes at a time.
_STREAMED_BYTES = 48 << 20
#: Columns this long are worth a call each.
_LONG_ROWS = 30_000


@dataclass(frozen=True)
class Piece:
    """Some row groups of one file."""

    file: File
    row_groups: tuple[int, ...]
    columns: frozenset[str]  # those that the file has
    most_rows: int  # in any one of the row groups
    start: int  # the position of its first row among those that pruning left


@contextmanager
def open_parquet(
    filesystem: AbstractFileSystem, file: File, coded: Sequence[str] = (), **options: Any
) -> Iterator[pq.ParquetFile]:
    """Open a file, to read `coded` text as dictionaries. Unlike Arrow's, these errors name it."""
    local = is_local(filesystem)
    try:
        with (
            pa.OSFile(file.path)
            if local
            else filesystem.open(file.path, cache_type="none") as handle
        ):
            if coded:
                metadata = pq.read_metadata(handle)
                options |= {
                    "metadata": metadata,
                    "read_dictionary": _with_dictionaries(metadata, coded),
                }
            yield pq.ParquetFile(handle, coerce_int96_timestamp_unit="us", **options)
    except (pa.ArrowException, OSError) as error:
        # The store's own errors have a number or a subclass, and Arrow's have neither.
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            error.filename = error.filename or shown(file.path)
            raise
        check_unchanged(filesystem, file)
        raise UnreadableError(
            f"Cannot read {shown(file.path)} as Parquet; it may be truncated or damaged. "
            f"Restore or remove it. ({str(error).strip()})"
        ) from None


def _with_dictionaries(metadata: pq.FileMetaData, names: Sequence[str]) -> list[str]:
    """Those of the columns that Arrow can read as dictionaries, which it cannot from DELTA pages."""
    leaves = [j for j in range(metadata.num_columns) if metadata.schema.column(j).path in names]
    chunks = (
        metadata.row_group(g).column(j) for g in range(metadata.num_row_groups) for j in leaves
    )
    spoilt = {c.path_in_schema for c in chunks if any(e.startswith("DELTA") for e in c.encodings)}
    return [name for name in names if name not in spoilt]


def check_unchanged(filesystem: AbstractFileSystem, file: File) -> None:
    """Refuse a file that is no longer the one that was planned for."""
    try:
        if is_local(filesystem):
            status = os.stat(file.path)
            info = {"size": status.st_size, "mtime": status.st_mtime}
        else:
            filesystem.invalidate_cache(file.path)
            info = filesystem.info(file.path)
    except FileNotFoundError:
        raise DataError(
            f"{shown(file.path)} is gone: it was removed after the job began, or this worker cannot "
            "see it. On a cluster, use a path that every worker shares, or an object store."
        ) from None
    if version_of(info) != file.version:
        raise DataError(
            f"{shown(file.path)} changed while it was in use. Run again once its writer has finished."
        )


@dataclass(frozen=True)
class ParquetReader:
    """Turns a block's pieces into tables that all have the same schema."""

    filesystem: AbstractFileSystem
    schema: pa.Schema  # the requested columns, then those that only the filter needs
    requested: int
    row_filter: Filter
    batch_rows: int
    row_bytes: int  # once decoded, roughly
    threads: bool
    numbered: bool = False  # whether to add a last column with each row's position

    def __call__(self, pieces: Sequence[Piece]) -> Iterator[pa.Table]:
        waiting: list[pa.RecordBatch] = []
        rows, start = 0, pieces[0].start if pieces else 0
        for piece in pieces:
            for batch in self._batches(piece):
                waiting.append(batch)
                rows += batch.num_rows
                if 2 * rows >= self.batch_rows:
                    yield self._finish(waiting, start)
                    waiting, rows, start = [], 0, start + rows
        if waiting or not pieces:
            yield self._finish(waiting, start)

    def _finish(self, batches: list[pa.RecordBatch], start: int) -> pa.Table:
        table = pa.Table.from_batches(batches, self.schema)
        wanted = list(range(self.requested))
        if self.numbered:
            wanted.append(table.num_columns)
            table = table.append_column(
                "\0position", pa.array(np.arange(start, start + len(table)))
            )
        table = keep_rows(table, self.row_filter)
        return table.select(wanted) if len(wanted) < table.num_columns else table

    def _batches(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        stored = [name for name in self.schema.names if name in piece.columns]
        coded = [
            name
            for name, type_ in zip(self.schema.names, self.schema.types, strict=True)
            if pa.types.is_dictionary(type_) and is_text(type_.value_type) and name in piece.columns
        ]
        whole = piece.most_rows * self.row_bytes <= _WHOLE_BYTES
        # A remote store wants few, large requests. Only a buffer bounds a huge row group.
        fetched = whole and not is_local(self.filesystem)
        buffer = 1 << 16 if is_local(self.filesystem) else (64 << 20) // max(len(stored), 16)
        check_unchanged(self.filesystem, piece.file)
        with open_parquet(
            self.filesystem,
            piece.file,
            coded,
            pre_buffer=fetched,
            buffer_size=0 if fetched else buffer,
        ) as file:
            for batch in self._decoded(file, piece, stored, whole):
                if not batch.schema.equals(self.schema):
                    batch = self._conform(batch, piece.file)
                *cuts, last = even_cuts(len(batch), self.batch_rows)
                yield from map(batch.__getitem__, cuts)
                # Callers hold this slice while more is decoded. A copy lets the rest go.
                batch = pa.concat_batches([batch[last]]) if cuts else batch
                yield batch
        if is_local(self.filesystem):  # an object is replaced whole, but a file can be overwritten
            check_unchanged(self.filesystem, piece.file)

    def _decoded(
        self, file: pq.ParquetFile, piece: Piece, stored: list[str], whole: bool
    ) -> Iterator[pa.RecordBatch]:
        if whole and stored and piece.most_rows >= _LONG_ROWS:
            # Column after column, the decoder's buffers stay in the CPU's cache, and are few.
            for group in piece.row_groups:
                sets = [stored] if self.threads else [[name] for name in stored]
                tables = (file.read_row_group(group, names, self.threads) for names in sets)
                yield from pa.table({n: t[n] for t in tables for n in t.column_names}).to_batches()
        else:
            rows = max(
                piece.most_rows if whole else _STREAMED_BYTES // self.row_bytes, self.batch_rows
            )
            yield from file.iter_batches(rows, piece.row_groups, stored, self.threads)

    def _conform(self, batch: pa.RecordBatch, file: File) -> pa.RecordBatch:
        present = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = []
        for name, type_ in zip(self.schema.names, self.schema.types, strict=True):
            if name in present:
                columns.append(_cast(present[name], type_, name, file))
            elif (value := file.keys.get(name)) is not None:
                one = _cast(pa.array([value]), type_, name, file)
                columns.append(one.take(pa.repeat(pa.scalar(0, pa.int8()), batch.num_rows)))
            else:
                columns.append(pa.nulls(batch.num_rows, type_))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


def _cast(values: pa.Array, type_: pa.DataType, name: str, file: File) -> pa.Array:
    if values.type == type_:
        return values
    try:
        if pa.types.is_dictionary(type_) and not pa.types.is_dictionary(values.type):
            values = values.cast(type_.value_type).dictionary_encode()
        return values.cast(type_)
    except pa.ArrowException as error:
        raise DataError(
            f"Column {name!r} is {values.type} in {shown(file.path)}, which does not convert to the "
            f"{type_} of other files ({error}). Rewrite the files with one type."
        ) from None

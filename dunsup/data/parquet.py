"""Reading the blocks of a Parquet table, a batch at a time, straight into Arrow."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dunsup.data.conversion import converted
from dunsup.data.downloads import Piece, ReadAhead
from dunsup.data.files import File
from dunsup.data.filters import Filter, passing
from dunsup.data.footers import check_unchanged, parquet_errors
from dunsup.data.kinds import is_text
from dunsup.data.source import even_cuts
from dunsup.data.storage import is_local, version_of
from dunsup.errors import DataError
from dunsup.kernels.jit import Array

#: A row group of up to this many bytes is decoded whole.
_WHOLE_BYTES = 128 << 20
#: Or this much more for each column: decoded piecemeal, it would hold that in pages meanwhile.
_COLUMN_BYTES, _MOST_COLUMNS = 2 << 20, 128
#: A larger one is decoded this many bytes at a time.
_STREAMED_BYTES = 48 << 20
#: Columns this long are worth decoding a few at a time. Each call holds the GIL for a moment.
_LONG_ROWS, _COLUMNS_PER_CALL = 30_000, 4


@dataclass(frozen=True)
class Block:
    """What one block of a lake is made of."""

    pieces: tuple[Piece, ...]
    start: int  # the position of its first row among those that pruning left
    downloads: ReadAhead | None = None  # shared with the other blocks of its task


@dataclass(frozen=True)
class ParquetReader:
    """Turns a block into tables that all have the same schema."""

    schema: pa.Schema  # the requested columns, then those that only the filter needs
    requested: int
    row_filter: Filter
    batch_rows: int
    row_bytes: int  # once decoded, roughly
    threads: bool
    numbered: bool = False  # whether to add a last column with each row's position

    def read_ahead(self, blocks: Sequence[Block]) -> list[Block]:
        """The blocks of one task, of which each is fetched while an earlier one is worked on."""
        downloads = ReadAhead([p for block in blocks for p in block.pieces], self.schema.names)
        return [replace(block, downloads=downloads) for block in blocks]

    def __call__(self, block: Block) -> Iterator[pa.Table]:
        downloads = block.downloads or ReadAhead(block.pieces, self.schema.names)
        waiting: list[pa.RecordBatch] = []
        deleted: list[Array] = []  # positions among the waiting rows
        rows, start = 0, block.start
        for piece in block.pieces:
            for batch, gone in self._batches(piece, downloads):
                waiting.append(batch)
                deleted += [gone + rows] if len(gone) else []
                rows += batch.num_rows
                del batch
                if 2 * rows >= self.batch_rows:
                    yield self._finish(waiting, deleted, start)
                    waiting, deleted, rows, start = [], [], 0, start + rows
        if waiting or not block.pieces:
            yield self._finish(waiting, deleted, start)

    def _finish(self, batches: list[pa.RecordBatch], deleted: list[Array], start: int) -> pa.Table:
        whole = pa.Table.from_batches(batches, self.schema)
        table = whole.select(range(self.requested)) if self.requested < len(self.schema) else whole
        if self.numbered:
            table = table.append_column("\0position", [np.arange(start, start + len(table))])
        kept = passing(whole, self.row_filter) if self.row_filter else None
        if deleted:
            live = np.ones(len(table), bool)
            live[np.concatenate(deleted)] = False
            kept = pa.array(live) if kept is None else pc.and_(kept, pa.array(live))
        return table if kept is None else table.filter(kept)

    def _batches(
        self, piece: Piece, downloads: ReadAhead
    ) -> Iterator[tuple[pa.RecordBatch, Array]]:
        """Each batch, with the positions in it of the rows that the table has deleted."""
        layout = piece.footer.layout
        stored = [layout.stored[name] for name in self.schema.names if name in layout.stored]
        is_plain = stored == self.schema.names and not layout.renamed
        with self._opened(piece, downloads, len(stored)) as (file, deleted):
            done = 0
            for batch in self._decoded(file, piece, stored):
                if not (is_plain and batch.schema.equals(self.schema)):
                    batch = self._conform(batch, piece)
                cuts = list(even_cuts(len(batch), self.batch_rows))
                for cut in cuts:
                    first, stop = deleted.searchsorted([done + cut.start, done + cut.stop])
                    gone = deleted[first:stop] - (done + cut.start)
                    if cut is not cuts[-1]:
                        yield batch[cut], gone
                done += len(batch)
                # Callers hold this slice while more is decoded. A copy lets the rest go, and
                # leaving deleted rows out makes one anyway.
                batch = batch[cuts[-1]]
                batch = batch if len(cuts) == 1 or len(gone) else pa.concat_batches([batch])
                yield batch, gone
                del batch

    @contextmanager
    def _opened(
        self, piece: Piece, downloads: ReadAhead, width: int
    ) -> Iterator[tuple[pq.ParquetFile, Array]]:
        """The file, and the positions of the deleted rows among the piece's."""
        file = piece.footer.file
        with parquet_errors(file):
            if is_local(file.filesystem):
                with _unchanged(file), pa.OSFile(file.path) as handle:
                    deleted = file.deleted and file.deleted()
                    yield self._parquet(handle, None, piece, 1 << 16), _among(piece, deleted)
                return
            with downloads.opened(piece) as (download, deleted):
                # Only a buffer bounds a huge row group, and a store wants its requests large.
                buffer = (64 << 20) // max(width, 16) if download.is_streamed else 0
                yield (
                    self._parquet(download, download.metadata, piece, buffer),
                    _among(piece, deleted),
                )

    def _parquet(
        self, handle: object, metadata: pq.FileMetaData | None, piece: Piece, buffer: int
    ) -> pq.ParquetFile:
        stored = piece.footer.layout.stored
        coded = [
            stored[name]
            for name, type_ in zip(self.schema.names, self.schema.types, strict=True)
            if pa.types.is_dictionary(type_) and is_text(type_.value_type) and name in stored
        ]
        if coded:
            metadata = metadata or pq.read_metadata(handle)
            coded = _with_dictionaries(metadata, piece, coded)
        return pq.ParquetFile(
            handle,
            metadata=metadata,
            read_dictionary=coded or None,
            buffer_size=buffer,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )

    def _decoded(
        self, file: pq.ParquetFile, piece: Piece, stored: list[str]
    ) -> Iterator[pa.RecordBatch]:
        numbers = [group.number for group in piece.row_groups]
        most_rows = max(group.rows for group in piece.row_groups)
        allowed = _WHOLE_BYTES + _COLUMN_BYTES * min(len(stored), _MOST_COLUMNS)
        whole = most_rows * self.row_bytes <= allowed
        if whole and stored and most_rows >= _LONG_ROWS:
            # A few columns at a time, the decoder's buffers stay in the CPU's cache, and are few.
            for number in numbers:
                step = len(stored) if self.threads else _COLUMNS_PER_CALL
                sets = [stored[j : j + step] for j in range(0, len(stored), step)]
                tables = (file.read_row_group(number, names, self.threads) for names in sets)
                columns = {
                    n: c for t in tables for n, c in zip(t.column_names, t.columns, strict=True)
                }
                yield from pa.table(columns).to_batches()
        else:
            rows = max(most_rows if whole else _STREAMED_BYTES // self.row_bytes, self.batch_rows)
            yield from file.iter_batches(rows, numbers, stored, self.threads)

    def _conform(self, batch: pa.RecordBatch, piece: Piece) -> pa.RecordBatch:
        file, layout = piece.footer.file, piece.footer.layout
        present = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = []
        for name, type_ in zip(self.schema.names, self.schema.types, strict=True):
            if name in layout.stored:
                values = present[layout.stored[name]]
                values = values.view(layout.renamed[name]) if name in layout.renamed else values
                lacking = [
                    (path[1:], value)
                    for path, value in (file.table.nested_defaults if file.table else {}).items()
                    if path[0] == name and not _has_field(values.type, path[1:])
                ]
                values = _cast(values, type_, name, file)
                for path, value in lacking:
                    values = _with_constant(values, path, value)
                columns.append(values)
            elif (value := file.defaults.get(name, file.keys.get(name))) is not None:
                one = _cast(pa.array([value]), type_, name, file)
                columns.append(one.take(pa.repeat(pa.scalar(0, pa.int8()), batch.num_rows)))
            else:
                columns.append(pa.nulls(batch.num_rows, type_))
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


@contextmanager
def _unchanged(file: File) -> Iterator[None]:
    """A local file can be overwritten in place, so it is checked after it is read too."""

    def check() -> None:
        status = os.stat(file.path)
        if file.version not in (
            None,
            version_of({"size": status.st_size, "mtime": status.st_mtime}),
        ):
            check_unchanged(file)

    check()
    yield
    check()


def _among(piece: Piece, positions: Array | None) -> Array:
    """Sorted positions in a file, as positions among the rows of a piece."""
    found, done = [np.empty(0, np.int64)], 0
    for _, first, rows in piece.row_groups if positions is not None else ():
        start, stop = positions.searchsorted([first, first + rows])  # type: ignore[union-attr]
        found.append(positions[start:stop] + (done - first))  # type: ignore[index]
        done += rows
    return np.concatenate(found)


def _with_dictionaries(metadata: pq.FileMetaData, piece: Piece, names: Sequence[str]) -> list[str]:
    """Those of the columns that Arrow can read as dictionaries, which it cannot from DELTA pages."""
    stored_columns = [
        j for j in range(metadata.num_columns) if metadata.schema.column(j).path in names
    ]
    chunks = (
        metadata.row_group(g.number).column(j) for g in piece.row_groups for j in stored_columns
    )
    spoilt = {c.path_in_schema for c in chunks if any(e.startswith("DELTA") for e in c.encodings)}
    return [name for name in names if name not in spoilt]


def _has_field(type_: pa.DataType, path: tuple[str, ...]) -> bool:
    if not path or not pa.types.is_struct(type_) or type_.get_field_index(path[0]) < 0:
        return not path
    return _has_field(type_.field(path[0]).type, path[1:])


def _with_constant(values: pa.Array, path: tuple[str, ...], value: pa.Scalar) -> pa.Array:
    """A struct with one value throughout the field at `path`."""
    if not path:
        return converted(pa.repeat(value, len(values)), values.type)
    fields = list(values.type)
    children = [
        _with_constant(child, path[1:], value) if field.name == path[0] else child
        for field, child in zip(fields, values.flatten(), strict=True)
    ]
    return pa.StructArray.from_arrays(children, fields=fields, mask=values.is_null())


def _cast(values: pa.Array, type_: pa.DataType, name: str, file: File) -> pa.Array:
    try:
        return converted(values, type_)
    except pa.ArrowException as error:
        raise DataError(
            f"Column {name!r} is {values.type} in {file.name}, which does not convert to the "
            f"{type_} of other files ({error}). Rewrite the files with one type."
        ) from None

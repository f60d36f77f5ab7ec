"""What planning needs from a Parquet file's footer, which is read once."""

import posixpath
import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dunsup.data.files import File, TableSchema, is_csv
from dunsup.data.filters import Filter, pruning_expression
from dunsup.data.layouts import Layout, layout_of
from dunsup.data.source import check_unique
from dunsup.data.storage import is_local, read_range, shown, store_errors, version_of
from dunsup.engine.retries import with_retries
from dunsup.errors import DataError, UnreadableError

_PARQUET = (".parquet", ".parq", ".pq")
_OTHER_DATA = (".orc", ".avro", ".jsonl", ".feather", ".arrow")
_MAGIC = b"PAR1"
#: Most footers are shorter than this, so one request brings them.
_FOOTER_GUESS = 64 << 10
#: A file of up to this size costs a store little more time than its footer does.
SMALL_FILE = 1 << 20


class RowGroup(NamedTuple):
    """One row group that has rows."""

    number: int
    first: int  # the position of its first row in the file
    rows: int


@dataclass(frozen=True)
class Footer:
    """A file's columns and row groups."""

    file: File
    layout: Layout
    row_groups: list[RowGroup]
    length: int  # in bytes, to the end of the file
    checksum: int
    tail: bytes | None  # the end of a remote file, from its footer or earlier, if it was kept

    def encoded(self) -> bytes:
        """The footer's own bytes."""
        if self.tail is not None:
            return self.tail[-self.length :]
        content = read_end(self.file, self.length)
        if zlib.crc32(content) != self.checksum:
            raise changed_error(self.file)
        return content


def read_end(file: File, length: int) -> bytes:
    """The last bytes of a file."""
    with parquet_errors(file):
        return read_range(file.filesystem, file.path, max(file.size - length, 0), file.size)


def parse_footer(footer: bytes) -> pq.ParquetFile:
    """A file that has only its footer."""
    return pq.ParquetFile(pa.BufferReader(_MAGIC + footer), coerce_int96_timestamp_unit="us")


def changed_error(file: File) -> DataError:
    """The error for a file that is no longer the one that was planned for."""
    return DataError(
        f"{file.name} changed while it was in use. Run again once its writer has finished."
    )


def check_unchanged(file: File) -> None:
    """Refuse a file that has changed or gone since it was listed."""
    try:
        with store_errors(file.path):
            file.filesystem.invalidate_cache(file.path)
            info = file.filesystem.info(file.path)
    except FileNotFoundError:
        raise DataError(
            f"{file.name} is gone: it was removed after it was listed, or this worker cannot "
            "see it. On a cluster, use a path that every worker shares, or an object store."
        ) from None
    if file.version not in (None, version_of(info)):
        raise changed_error(file)


@contextmanager
def parquet_errors(file: File) -> Iterator[None]:
    """Unlike Arrow's, these errors name the file."""
    try:
        yield
    except FileNotFoundError:
        check_unchanged(file)
        raise
    except (pa.ArrowException, OSError) as error:
        # The store's own errors have a number or a subclass, and Arrow's have neither.
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise
        check_unchanged(file)
        raise UnreadableError(
            f"Cannot read {file.name} as Parquet; it may be truncated or damaged. "
            f"Restore or remove it. ({str(error).strip()})"
        ) from None


class FooterReader:
    """Reads footers. Those of remote files stay, as far as `budget` bytes go.

    With `whole`, so do small files themselves, which then need no second request.
    """

    def __init__(self, budget: int, whole: bool) -> None:
        self._budget, self._whole = budget, whole
        self._lock = threading.Lock()
        self._layouts: list[tuple[pa.Schema, TableSchema | None, Layout]] = []

    def __call__(self, file: File) -> Footer | None:
        """The footer, or None for a file that is not Parquet and does not claim to be."""
        return with_retries(partial(self._read, file))

    def _read(self, file: File) -> Footer | None:
        is_remote = not is_local(file.filesystem)
        is_whole = is_remote and self._whole and file.size <= SMALL_FILE and self._take(file.size)
        wanted = min(SMALL_FILE if is_whole else _FOOTER_GUESS, file.size)
        tail = read_end(file, wanted)
        is_odd = len(tail) != wanted or not tail.endswith(_MAGIC)
        if (
            is_odd
            and file.version is None
            and (size := file.filesystem.size(file.path)) != file.size
        ):
            return self._read(replace(file, size=size))  # some writers log a wrong size
        if not tail.endswith(_MAGIC) and file.version is not None:
            if not may_hold_rows(file):
                return None
            if is_csv(file.path) or file.name.lower().endswith(_OTHER_DATA):
                raise DataError(
                    f"{file.name} holds data but is not Parquet, so its rows would be lost. "
                    "Move it, or name the files to read, as in 'folder/*.parquet'."
                )
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if len(tail) < length <= file.size and tail.endswith(_MAGIC):
            tail = read_end(file, length)
        footer = tail[-length:]
        with parquet_errors(file):
            parquet = parse_footer(footer)
            metadata, layout = parquet.metadata, self._layout(parquet, file)
        groups, first = [], 0
        for number in range(metadata.num_row_groups):
            if rows := metadata.row_group(number).num_rows:
                groups.append(RowGroup(number, first, rows))
            first += rows
        kept = tail if is_whole else footer if is_remote and self._take(length) else None
        return Footer(file, layout, groups, length, zlib.crc32(footer), kept)

    def _take(self, size: int) -> bool:
        with self._lock:
            self._budget -= size * (fits := size <= self._budget)
            return fits

    def _layout(self, parquet: pq.ParquetFile, file: File) -> Layout:
        schema = parquet.schema_arrow
        for other, table, layout in self._layouts[-8:]:
            # Field ids are metadata, and a column that was dropped and added again differs only in that.
            if table is file.table and other.equals(schema, check_metadata=table is not None):
                return layout
        check_unique(schema.names, file.name)
        self._layouts.append((schema, file.table, layout := layout_of(parquet, file.table)))
        return layout


def may_hold_rows(file: File) -> bool:
    """Whether a file is named as a table is, or starts as Parquet does."""
    name = posixpath.basename(shown(file.path)).lower()
    if name.endswith((*_PARQUET, *_OTHER_DATA)) or (is_csv(name) and ".txt" not in name):
        return True
    return read_range(file.filesystem, file.path, 0, len(_MAGIC)) == _MAGIC


def groups_that_may_pass(footer: Footer, row_filter: Filter) -> list[RowGroup]:
    """The row groups whose statistics do not rule them out."""
    from pyarrow.dataset import ParquetFileFormat

    if not any(c.column in footer.layout.stored for group in row_filter for c in group):
        return footer.row_groups
    encoded = with_retries(footer.encoded)
    fragment = ParquetFileFormat().make_fragment(pa.py_buffer(_MAGIC + encoded))
    schema, names = fragment.physical_schema, footer.layout.stored
    used = {c.column for group in row_filter for c in group if c.column in names}
    expression = pruning_expression(row_filter, {n: schema.field(names[n]) for n in used})
    if expression is None:
        return footer.row_groups
    kept = {group.id for group in fragment.subset(expression).row_groups}
    return [group for group in footer.row_groups if group.number in kept]


def stored_bytes(footer: Footer, group: RowGroup) -> dict[str, int]:
    """The uncompressed size of each of the table's columns in a row group."""
    chunks = parse_footer(with_retries(footer.encoded)).metadata.row_group(group.number)
    sizes = Counter[str]()
    for chunk in map(chunks.column, range(chunks.num_columns)):
        sizes[chunk.path_in_schema.partition(".")[0]] += chunk.total_uncompressed_size
    return {name: sizes[own.partition(".")[0]] for name, own in footer.layout.stored.items()}

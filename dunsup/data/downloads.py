"""Fetching from a store in few, large requests, ahead of the decoder."""

import io
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dunsup.data.footers import (
    SMALL_FILE,
    Footer,
    RowGroup,
    changed_error,
    check_unchanged,
    parquet_errors,
    parse_footer,
)
from dunsup.data.storage import in_parallel, is_local, read_range, request_pool

#: In the time of one request, a store sends about this much. So a shorter gap is fetched too.
_LONGEST_GAP = 1 << 20
#: Row groups are joined into one request up to this size. One connection gets only about 80 MB/s.
_JOINED_BYTES = 8 << 20
#: A single row group is split into requests of this size.
_LONGEST_REQUEST = 64 << 20
#: What one task may hold of fetched bytes. It admits Spark's row groups of 128 MB.
_WINDOW_BYTES = 144 << 20
#: Old writers understate a column's size, so Arrow reads up to this far past its end.
_PADDING = 100


@dataclass(frozen=True, eq=False)
class Piece:
    """Some row groups of one file."""

    footer: Footer
    row_groups: tuple[RowGroup, ...]


def _ranges(metadata: pq.FileMetaData, piece: Piece, names: Collection[str]) -> list[range]:
    """The requests that bring these stored columns of a piece."""
    paths = (metadata.schema.column(j).path for j in range(metadata.num_columns))
    prefixes = tuple(f"{name}." for name in names)
    leaves = [j for j, path in enumerate(paths) if path in names or path.startswith(prefixes)]
    ranges: list[range] = []
    for group in piece.row_groups:
        chunks, spans = metadata.row_group(group.number), []
        for chunk in map(chunks.column, leaves):
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)))
            spans.append(range(start, start + chunk.total_compressed_size + _PADDING))
        ranges += _joined(sorted(spans, key=lambda span: span.start), _LONGEST_REQUEST)
    ranges, size = _joined(ranges, _JOINED_BYTES), piece.footer.file.size
    if ranges and size - ranges[-1].stop <= SMALL_FILE // 8:  # the footer shows if it has changed
        ranges[-1] = range(ranges[-1].start, size)
    return ranges


def _joined(spans: Iterable[range], longest: int) -> list[range]:
    joined: list[range] = []
    for span in spans:
        last = joined[-1] if joined else None
        is_near = last and last.start <= span.start <= last.stop + _LONGEST_GAP
        if last and is_near and span.stop - last.start <= longest:
            joined[-1] = range(last.start, max(span.stop, last.stop))
        else:
            joined.append(span)
    return joined


class Download(io.RawIOBase):
    """A remote file of which a piece's columns are being fetched. The rest is read on demand."""

    def __init__(self, piece: Piece, columns: Sequence[str]) -> None:
        self._footer = footer = piece.footer
        self._file = file = footer.file
        self.metadata = parse_footer(footer.encoded()).metadata
        self._contents: list[Future[bytes]] = []
        self._check: Future[None] | None = None
        self._position, self._ranges = 0, []
        self._whole = footer.tail if len(footer.tail or b"") == file.size else None
        if self._whole is None:
            names = {footer.layout.stored[n] for n in columns if n in footer.layout.stored}
            self._ranges = sorted(_ranges(self.metadata, piece, names), key=lambda r: r.start)
        self.is_streamed = sum(map(len, self._ranges)) > _WINDOW_BYTES
        if self.is_streamed:
            self._ranges = []
        self.nbytes = sum(map(len, self._ranges))

    def start(self) -> None:
        """Send the requests."""
        file, pool = self._file, request_pool()
        self._contents = [
            pool.submit(read_range, file.filesystem, file.path, span.start, span.stop)
            for span in self._ranges
        ]
        if self._ranges and file.version is not None:
            self._check = pool.submit(self._check_unchanged, self._contents)

    def _check_unchanged(self, contents: list[Future[bytes]]) -> None:
        wait(contents)  # they were submitted first, so they never wait for this thread
        footer, last = self._footer, self._ranges[-1]
        if len(contents) > 1 or last.stop < self._file.size:
            check_unchanged(self._file)
        elif zlib.crc32(contents[0].result()[-footer.length :]) != footer.checksum:
            raise changed_error(self._file)

    def finish(self) -> None:
        """Refuse what was read, if the file has changed since it was listed."""
        if self._check is not None:
            self._check.result()
        elif self.is_streamed and self._file.version is not None:
            check_unchanged(self._file)
        self._contents, self._check = [], None

    def read_buffer(self, size: int) -> pa.Buffer:
        """What Arrow calls, to read without a copy."""
        start, file = self._position, self._file
        self._position = stop = min(start + size, file.size)
        if self._whole is not None:
            return pa.py_buffer(self._whole)[start:stop]
        at = bisect_right(self._ranges, start, key=lambda span: span.start) - 1
        if at < 0 or stop > self._ranges[at].stop:
            return pa.py_buffer(read_range(file.filesystem, file.path, start, stop))
        offset = self._ranges[at].start
        return pa.py_buffer(self._contents[at].result())[start - offset : stop - offset]

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._file.size if size < 0 else size))

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position


class ReadAhead:
    """The remote pieces of one task, fetched in order while the earlier ones are worked on."""

    def __init__(self, pieces: Iterable[Piece], columns: Sequence[str]) -> None:
        self._columns = columns
        self._unplanned = deque(p for p in pieces if not is_local(p.footer.file.filesystem))
        self._planned: deque[tuple[Piece, Download]] = deque()
        self._started: dict[Piece, tuple[Download, Future[Any] | None]] = {}

    def _plan(self, piece: Piece) -> tuple[Piece, Download]:
        with parquet_errors(piece.footer.file):
            return piece, Download(piece, self._columns)

    def take(self, piece: Piece) -> tuple[Download, Future[Any] | None]:
        """A piece's bytes, and its file's deleted rows. It is fetched anew if it was taken before."""
        if self._unplanned:
            has_footers = all(each.footer.tail is not None for each in self._unplanned)
            self._planned.extend(in_parallel(self._plan, self._unplanned, has_footers))
            self._unplanned.clear()
        if piece not in self._started and not (self._planned and self._planned[0][0] is piece):
            self._start(*self._plan(piece))
        while self._planned and (piece not in self._started or self._has_room()):
            self._start(*self._planned.popleft())
        return self._started.pop(piece)

    def _has_room(self) -> bool:
        held = sum(download.nbytes for download, _ in self._started.values())
        return held + self._planned[0][1].nbytes <= _WINDOW_BYTES

    def _start(self, piece: Piece, download: Download) -> None:
        deleted = piece.footer.file.deleted
        download.start()
        self._started[piece] = download, deleted and request_pool().submit(deleted)

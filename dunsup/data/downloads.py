"""Fetching from a store in few, large requests, ahead of the decoder."""

import io
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from operator import attrgetter

import pyarrow as pa
import pyarrow.parquet as pq

from dunsup.data.footers import (
    Footer,
    RowGroup,
    changed_error,
    check_unchanged,
    parquet_errors,
    parse_footer,
)
from dunsup.data.storage import in_parallel, is_local, read_range, request_pool
from dunsup.kernels.jit import Array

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
#: For this many pieces, the lists of deleted rows are fetched ahead. Each can take megabytes.
_DELETES_AHEAD = 8


@dataclass(frozen=True, eq=False)
class Piece:
    """Some row groups of one file."""

    footer: Footer
    row_groups: tuple[RowGroup, ...]


@dataclass(eq=False)
class _Request:
    """One range of a file, which is let go once the decoder has read all that it wants of it."""

    footer: Footer
    start: int
    stop: int
    unread: int
    content: Future[bytes] | None = None
    is_last: bool = False  # of its file, in this task
    is_first: bool = False


def _requests(metadata: pq.FileMetaData, piece: Piece, names: Collection[str]) -> list[_Request]:
    """Those that bring these stored columns of a piece, in the file's order."""
    paths = (metadata.schema.column(j).path for j in range(metadata.num_columns))
    prefixes = tuple(f"{name}." for name in names)
    stored_columns = [
        j for j, path in enumerate(paths) if path in names or path.startswith(prefixes)
    ]
    requests: list[_Request] = []
    for group in piece.row_groups:
        chunks = []
        for chunk in map(metadata.row_group(group.number).column, stored_columns):
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)))
            size = chunk.total_compressed_size
            chunks.append(_Request(piece.footer, start, start + size + _PADDING, size))
        requests += _joined(chunks, _LONGEST_REQUEST)
    requests, size = _joined(requests, _JOINED_BYTES), piece.footer.file.size
    if requests and size - requests[-1].stop <= _LONGEST_GAP // 8:
        requests[-1].stop = size  # the footer then shows whether the file has changed
    return requests


def _joined(requests: Iterable[_Request], longest: int) -> list[_Request]:
    joined: list[_Request] = []
    for request in sorted(requests, key=attrgetter("start")):
        last = joined[-1] if joined else None
        if (
            last
            and request.start <= last.stop + _LONGEST_GAP
            and request.stop - last.start <= longest
        ):
            last.stop, last.unread = max(last.stop, request.stop), last.unread + request.unread
        else:
            joined.append(request)
    return joined


def _check_unchanged(request: _Request, content: Future[bytes]) -> None:
    footer = request.footer
    wait([content])  # it was submitted first, so it never waits for this thread
    if content.exception() or not request.is_first or request.stop < footer.file.size:
        check_unchanged(footer.file)
    elif zlib.crc32(content.result()[-footer.length :]) != footer.checksum:
        raise changed_error(footer.file)


class Download(io.RawIOBase):
    """A piece of a remote file, as Arrow reads it. What was not asked for is fetched on demand."""

    def __init__(self, piece: Piece, metadata: pq.FileMetaData, columns: Sequence[str]) -> None:
        footer, self._file = piece.footer, piece.footer.file
        self.metadata, self._position = metadata, 0
        self._whole = footer.tail if len(footer.tail or b"") == self._file.size else None
        names = {footer.layout.stored[name] for name in columns if name in footer.layout.stored}
        self.requests = [] if self._whole else _requests(metadata, piece, names)
        self.is_streamed = sum(request.unread for request in self.requests) > _WINDOW_BYTES
        if self.is_streamed:
            self.requests = []
        self.source: ReadAhead | None = None  # while it is being read

    def read_buffer(self, size: int) -> pa.Buffer:
        """What Arrow calls, to read without a copy."""
        start, file = self._position, self._file
        self._position = stop = min(start + size, file.size)
        if self._whole is not None:
            return pa.py_buffer(self._whole)[start:stop]
        at = bisect_right(self.requests, start, key=attrgetter("start")) - 1
        request = self.requests[at] if at >= 0 else None
        if not (self.source and request and request.unread > 0 and stop <= request.stop):
            return pa.py_buffer(read_range(file.filesystem, file.path, start, stop))
        content = self.source.content(request, stop - start)
        return pa.py_buffer(content)[start - request.start : stop - request.start]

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
        self._pieces = [piece for piece in pieces if not is_local(piece.footer.file.filesystem)]
        self._downloads: dict[Piece, Download] = {}
        self._waiting: deque[_Request] = deque()
        self._held = 0
        self._checks: list[Future[None]] = []
        self._deleted: dict[int, Future[Array]] = {}

    def _plan(self, pieces: Sequence[Piece]) -> None:
        def parsed(footer: Footer) -> pq.FileMetaData:
            with parquet_errors(footer.file):
                return parse_footer(footer.encoded()).metadata

        footers = list({id(piece.footer): piece.footer for piece in pieces}.values())
        found = in_parallel(parsed, footers, all(footer.tail for footer in footers))
        metadata = dict(zip(map(id, footers), found, strict=True))
        self._downloads = {p: Download(p, metadata[id(p.footer)], self._columns) for p in pieces}
        self._waiting = deque(r for each in self._downloads.values() for r in each.requests)
        for _, group in groupby(self._waiting, key=lambda request: id(request.footer)):
            own = list(group)
            own[0].is_first = own[-1].is_last = True
        self._held, self._deleted = 0, {}

    @contextmanager
    def opened(self, piece: Piece) -> Iterator[tuple[Download, Array | None]]:
        """A piece's bytes, and its file's deleted rows. After the last, no file may have changed."""
        if piece not in self._downloads:  # it is the first, or a block is being tried again
            self._plan(self._pieces[self._pieces.index(piece) :])
        self._send_more()
        for footer in (each.footer for each in islice(self._downloads, _DELETES_AHEAD)):
            if footer.file.deleted and id(footer) not in self._deleted:
                self._deleted[id(footer)] = request_pool().submit(footer.file.deleted)
        download, deleted = self._downloads.pop(piece), self._deleted.get(id(piece.footer))
        download.source = self
        yield download, deleted.result() if deleted else None
        for request in download.requests:
            self._release(request)
        if not self._downloads or next(iter(self._downloads)).footer is not piece.footer:
            self._deleted.pop(id(piece.footer), None)
        if download.is_streamed and piece.footer.file.version is not None:
            check_unchanged(piece.footer.file)
        while self._checks and not self._downloads:
            self._checks.pop().result()

    def content(self, request: _Request, read: int) -> bytes:
        """The bytes of a request, of which so many are now being read."""
        while request.content is None:
            self._send(self._waiting.popleft())
        content = request.content.result()
        request.unread -= read
        if request.unread <= 0:
            self._release(request)
        return content

    def _release(self, request: _Request) -> None:
        if request.content is not None:
            self._held -= request.stop - request.start
            request.content, request.unread = None, 0
            self._send_more()

    def _send_more(self) -> None:
        waiting = self._waiting
        while waiting and self._held + waiting[0].stop - waiting[0].start <= _WINDOW_BYTES:
            self._send(waiting.popleft())

    def _send(self, request: _Request) -> None:
        file, pool = request.footer.file, request_pool()
        self._held += request.stop - request.start
        request.content = pool.submit(
            read_range, file.filesystem, file.path, request.start, request.stop
        )
        if request.is_last and file.version is not None:
            self._checks.append(pool.submit(_check_unchanged, request, request.content))

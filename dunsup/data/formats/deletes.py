"""Deleted rows, fetched one data file at a time, where that file is read."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dunsup.data.storage import read_range, shown, store_errors
from dunsup.errors import DataError
from dunsup.kernels.jit import Array

_VECTOR_MAGIC = bytes.fromhex("d1d33964")
#: Enough for the footer of a Puffin file of some hundreds of vectors.
_FOOTER_GUESS = 128 << 10


@contextmanager
def _errors(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, LookupError, pa.ArrowException) as error:
        cause = (
            "is missing"
            if isinstance(error, FileNotFoundError)
            else "is damaged, or is not as the format says"
        )
        raise DataError(
            f"{shown(path)}, which lists a table's deleted rows, {cause}. Restore it, or compact the table."
        ) from None


def decode_vector(content: bytes) -> Array:
    """The sorted positions in a deletion vector. Delta and Iceberg encode it alike."""
    from pyroaring import BitMap64

    if not content.startswith(_VECTOR_MAGIC):
        raise ValueError("not a deletion vector")
    return np.array(BitMap64.deserialize(content[4:]).to_array(), np.int64)


def _unframed(frame: bytes) -> Array:
    """In a file, a vector lies between its length and its checksum."""
    if zlib.crc32(content := frame[4:-4]) != int.from_bytes(frame[-4:], "big"):
        raise ValueError("wrong checksum")
    return decode_vector(content)


@dataclass(frozen=True)
class StoredVector:
    """A deletion vector at a known place in a file."""

    filesystem: AbstractFileSystem
    path: str
    offset: int
    size: int  # without its frame

    def __call__(self) -> Array:
        with _errors(self.path):
            stop = self.offset + self.size + 8
            return _unframed(read_range(self.filesystem, self.path, self.offset, stop))


@dataclass(frozen=True)
class PuffinVector:
    """The deletion vector of one data file, in an Iceberg Puffin file that may have many."""

    filesystem: AbstractFileSystem
    path: str
    size: int
    data_file: str

    def __call__(self) -> Array:
        with _errors(self.path):
            start = max(self.size - _FOOTER_GUESS, 0)
            tail = read_range(self.filesystem, self.path, start, self.size)

            def read(first: int, stop: int) -> bytes:
                if first >= start:
                    return tail[first - start : stop - start]
                return read_range(self.filesystem, self.path, first, stop)

            if not tail.endswith(b"PFA1"):
                raise ValueError("not a Puffin file")
            length = int.from_bytes(tail[-12:-8], "little")
            for blob in json.loads(read(self.size - 12 - length, self.size - 12))["blobs"]:
                if blob.get("properties", {}).get("referenced-data-file") == self.data_file:
                    return _unframed(read(blob["offset"], blob["offset"] + blob["length"]))
        return np.empty(0, np.int64)


@dataclass(frozen=True)
class PositionDeletes:
    """The rows of one data file in an Iceberg position delete file."""

    filesystem: AbstractFileSystem
    path: str
    size: int
    data_file: str

    def __call__(self) -> Array:
        with _errors(self.path), store_errors(self.path):
            content = pa.BufferReader(read_range(self.filesystem, self.path, 0, self.size))
            own = [("file_path", "==", self.data_file)]
            table = pq.read_table(
                content,
                columns=["pos"],
                filters=own,
                read_dictionary=["file_path"],
                use_threads=False,
            )
        return np.unique(table["pos"].to_numpy())


def union(lists: list[Callable[[], Array]]) -> Array:
    """The sorted positions that any of several lists has."""
    return lists[0]() if len(lists) == 1 else np.unique(np.concatenate([each() for each in lists]))

"""A temporary Parquet copy of rows that are slow to read, or can be read only once."""

import atexit
import os
import shutil
import tempfile
import uuid
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from dunsup.data.files import File
from dunsup.data.lake import LakeSource
from dunsup.data.parquet import Block, ParquetReader
from dunsup.data.source import Request
from dunsup.engine.graphs import Blocks
from dunsup.engine.scheduling import active_client


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not in a forked child
        shutil.rmtree(folder, ignore_errors=True)


class Spool:
    """A private folder in Dask's `temporary-directory`. It goes when nothing refers to it."""

    def __init__(self) -> None:
        import dask

        if parent := dask.config.get("temporary-directory", None):
            os.makedirs(parent, exist_ok=True)
        self.folder = os.path.abspath(tempfile.mkdtemp(prefix="dunsup-", dir=parent))
        weakref.finalize(self, _remove, self.folder, os.getpid())

    def put(self, table: pa.Table, original: File | str) -> File:
        """Store some rows of a file, or of what `original` describes."""
        path = f"{self.folder}/{uuid.uuid4().hex}.parquet"
        coded = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        try:  # it is read back from the page cache, so encoding it would only take time
            pq.write_table(
                table, path, compression="none", use_dictionary=coded, write_statistics=False
            )
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot keep a temporary copy of the rows in {self.folder} ({error}). "
                "Set Dask's temporary-directory, or TMPDIR, to a disk with more room.",
            ) from None
        name, keys = (
            (original.name, original.keys) if isinstance(original, File) else (original, {})
        )
        size = os.path.getsize(path)
        return File(LocalFileSystem(), path, size, None, keys, origin=_Origin(name, self))


@dataclass(frozen=True)
class _Origin:
    """Names what a copy stands for, and keeps the copy on disk."""

    name: str
    spool: Spool

    def __str__(self) -> str:
        return self.name


class SpooledSource(LakeSource):
    """A lake whose files are in a spool."""

    _spool: Spool

    def retain(self) -> None:
        atexit.register(id, self._spool)

    def blocks(self, request: Request) -> tuple[Blocks, ParquetReader]:
        blocks, reader = super().blocks(request)
        client = active_client()
        if client is not None and not all(client.run(os.path.isdir, self._spool.folder).values()):
            # One at a time, so that the driver holds one. The workers spill what they cannot hold.
            blocks = replace(blocks, parts=[_sent(client, block) for block in blocks.parts])
        return blocks, reader


def _sent(client: Any, block: Block) -> Any:
    """The future of a block that holds its files' bytes, for workers that cannot see the spool."""
    pieces = []
    for piece in block.pieces:
        file = replace(piece.footer.file, filesystem=MemoryFileSystem())
        footer = replace(piece.footer, file=file, tail=Path(file.path).read_bytes())
        pieces.append(replace(piece, footer=footer))
    return client.scatter(replace(block, pieces=tuple(pieces)), hash=False)

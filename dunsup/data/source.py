"""What every kind of input offers."""

import datetime as dt
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.dataset import Dataset
from dunsup.engine.graphs import Blocks
from dunsup.errors import DataError, listed, no_such_column
from dunsup.kernels.jit import Array

Role = Literal["data", "partition", "index"]
#: Some rows of the requested columns. An array has them in the requested order.
Chunk: TypeAlias = pa.Table | Array
Opener = Callable[[Any], Iterator[Chunk]]


@dataclass(frozen=True)
class Request:
    """Which columns to read. Sizes follow from the data alone, so any machine cuts it alike."""

    columns: tuple[str, ...]
    width: int  # the most floats that a row becomes on its way
    row_bytes: int  # as read, roughly
    categories: frozenset[str] = frozenset()  # columns that are best left as dictionaries
    summary_rows: int = 0  # the rows that a batch's summary is as large as

    @property
    def batch_rows(self) -> int:
        """About 8 MB of rows, but enough to outweigh the work per column, and the summary."""
        fits = (1 << 20) // self.width
        outweighing = min(16 * self.summary_rows, 8 * fits)
        return max(min(max(fits, min(4000, 16 * fits), 16), 100_000), outweighing)

    def block_rows(self, rows: int) -> int:
        """About 64 MB of rows. Less for a small input, so that it still runs in parallel."""
        least, most = ((size // 8) // self.width + 1 for size in (2 << 20, 64 << 20))
        # A block's summary can cost as much as `width` rows. A power of two shares out evenly.
        least = max(least, min(max(8 * self.width, 2 * self.summary_rows), self.batch_rows))
        blocks = 1 << min(4, (rows // least + 1).bit_length() - 1)
        return min(-(-rows // blocks) or 1, max(most, self.batch_rows))


class Source(ABC):
    """A table with named, typed columns, that can be cut into blocks."""

    lazy: bool
    #: False for arrays, whose columns are called x0, x1, ...
    named = True
    #: Whether an ordered category of numbers comes with its order. Parquet keeps only that of text.
    orders_numbers = True
    #: What a report calls it. It never holds a credential.
    description = "data in memory"
    roles: dict[str, Role]
    #: The column that holds a matrix's rows as vectors, and what that matrix calls its columns.
    matrix_column: str | None = None
    matrix_names: Sequence[str] = ()
    #: The entries in a row of that matrix, if it is sparse, and whether it may be made dense a batch at a time.
    matrix_entries = 0.0
    may_be_dense = True
    #: The labels of the rows, if they are in memory.
    index: Any = None
    dataset: Dataset | None = None
    #: Equal for two sources only if their columns are plain numbers of the same names and types.
    signature: Any = None

    @property
    def collection(self) -> Any:
        """The Dask collection that this is, if it is one."""
        return None

    @abstractmethod
    def type_of(self, column: str) -> pa.DataType:
        """The Arrow type of a column."""

    @abstractmethod
    def peek(self, column: str) -> pa.ChunkedArray:
        """Some of a column's first values, not all null if that can be helped."""

    @abstractmethod
    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        """The blocks, and the function that reads the chunks of one."""

    def find_column(self, name: str) -> str | None:
        """The column that a name stands for, if there is one."""
        return name if name in self.roles else None

    def require_column(self, name: str, where: str) -> str:
        """The same, for a name that must stand for one."""
        if (column := self.find_column(name)) is None:
            raise no_such_column(name, list(self.roles), where)
        return column

    def value_bytes(self, columns: Sequence[str]) -> list[float]:
        """The mean size of a value in each of these columns of text, bytes or lists, if that is known."""
        return [0.0] * len(columns)

    def is_numeric_text(self, column: str) -> bool:
        """Whether a text column stands for numbers, as the folders `month=01` to `month=12` do."""
        return False

    def why_missing(self, columns: Collection[str]) -> str:
        """A sentence on where these columns' missing values come from, if that is known."""
        return ""

    def why_text(self, column: str) -> str:
        """Sentences on why a column of numbers was read as text, if it was."""
        return ""

    def why_empty(self) -> str:
        """A sentence on why there may be no rows, if that is known."""
        is_filtered = self.dataset and self.dataset.filters
        return f" No row passes the filters of {self.description}." if is_filtered else ""

    def options_for(self, url: str) -> dict[str, Any] | None:
        """The input's storage options, if `url` is on the same kind of store."""
        return self.dataset.options_for(url) if self.dataset else None

    def retain(self) -> None:  # noqa: B027
        """Keep any temporary files until the process ends, for work that outlives this object."""

    def locations(self) -> Sequence[str]:
        """URLs of the files and folders that this input reads."""
        return ()


def label_name(label: Any) -> str:
    """The name of a column whose label may be a number, a time or a tuple."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.datetime64 | dt.datetime):
            return pd.Timestamp(value)
        return value.item() if isinstance(value, np.generic) else value

    if isinstance(label, str):
        return str(label)
    return str(tuple(map(plain, label)) if isinstance(label, tuple) else plain(label))


def check_unique(names: Sequence[str], where: str = "The data") -> None:
    """Refuse a table in which a name does not tell one column from another."""
    if len(set(names)) < len(names):
        twice = [repr(name) for name, count in Counter(names).items() if count > 1]
        raise DataError(f"{where} has duplicate column names: {listed(twice)}. Rename them.")


def even_cuts(rows: int, most: int) -> Iterator[slice]:
    """Cut `rows` rows into near-equal runs of at most `most`. No rows give one empty run."""
    count = max(1, -(-rows // most))
    return (slice(rows * i // count, rows * (i + 1) // count) for i in range(count))


def runs_of(lengths: Sequence[int], request: Request) -> list[slice]:
    """Join pieces of these lengths into blocks. No pieces give one empty block."""
    target, edges, rows = request.block_rows(sum(lengths)), [0], 0
    for number, length in enumerate(lengths):
        if rows and rows + length // 2 > target:
            edges.append(number)
            rows = 0
        rows += length
    return list(map(slice, edges, [*edges[1:], len(lengths)]))


def as_table(chunk: Chunk, columns: Sequence[str]) -> pa.Table:
    """A chunk as an Arrow table."""
    if isinstance(chunk, np.ndarray):
        return pa.table([np.ascontiguousarray(column) for column in chunk.T], names=list(columns))
    return chunk


def columns_of(chunk: Chunk, columns: Sequence[str], wanted: Sequence[str]) -> Chunk:
    """Some columns of a chunk that has `columns`."""
    if tuple(wanted) == tuple(columns):
        return chunk
    if not isinstance(chunk, np.ndarray):
        return chunk.select(wanted)
    number = {name: j for j, name in enumerate(columns)}
    return chunk.take(np.array([number[name] for name in wanted], np.intp), axis=1)


def rows_by_key(columns: Sequence[pa.ChunkedArray]) -> list[tuple[tuple[Any, ...], Array]]:
    """Each combination of the columns' values, with the numbers of the rows that have it."""
    names = [str(j) for j in range(len(columns))]
    numbered = pa.table([*columns, np.arange(len(columns[0]))], [*names, "row"])
    found = numbered.group_by(names, use_threads=False).aggregate([("row", "list")])
    members = found["row_list"].combine_chunks()
    keys = zip(*(found[name].to_pylist() for name in names), strict=True)
    rows = np.split(members.values.to_numpy(), members.offsets.to_numpy()[1:-1])
    return list(zip(keys, rows, strict=False))

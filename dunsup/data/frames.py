"""Arrow tables, pandas frames and Dask frames as sources."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.arrays import graph_of
from dunsup.data.lineage import files_read_by
from dunsup.data.source import Chunk, Opener, Request, Role, Source, check_unique, even_cuts
from dunsup.engine.passes import Blocks
from dunsup.errors import DataError

_PEEK_ROWS = 1000
#: For each requested name: the frame's own label for the column, or its level of the index.
Labels = dict[str, tuple[Role, Any]]


def _table_chunks(batch_rows: int, table: pa.Table) -> Iterator[Chunk]:
    return (table[rows] for rows in even_cuts(len(table), batch_rows))


class TableSource(Source):
    """An Arrow table in memory."""

    lazy = False

    def __init__(self, table: pa.Table, locations: Sequence[str] = ()) -> None:
        check_unique(table.column_names)
        self.table = table
        self.roles = dict.fromkeys(table.column_names, "data")
        self.roles.update(dict.fromkeys(stored_index(table.schema), "index"))
        self._locations = locations

    def type_of(self, column: str) -> pa.DataType:
        return self.table.schema.field(column).type

    def peek(self, column: str) -> pa.ChunkedArray:
        return self.table[column].drop_null()[:_PEEK_ROWS]

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        table, n = self.table.select(request.columns), len(self.table)
        parts = [table[rows] for rows in even_cuts(n, request.block_rows(n))]
        blocks = Blocks(parts, [len(part) for part in parts], True, False)
        return blocks, partial(_table_chunks, request.batch_rows)

    def locations(self) -> Sequence[str]:
        return self._locations


def stored_index(schema: pa.Schema) -> list[str]:
    """The columns in which pandas or Dask stored a frame's index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in stored if isinstance(name, str) and name in schema.names]


def _values(frame: pd.DataFrame, role: Role, label: Any) -> Any:
    return frame.index.get_level_values(label) if role == "index" else frame[label]


def _to_arrow(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub"
    if isinstance(values.dtype, pd.SparseDtype):
        values = np.asarray(values)
    try:
        return pa.array(values.to_numpy() if plain else values, from_pandas=not plain)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"Column {name!r} does not hold values of one type ({error}). Convert it with "
            "astype(), or leave it out with exclude=."
        ) from None


def _frame_chunks(labels: Labels, batch_rows: int, frame: pd.DataFrame) -> Iterator[Chunk]:
    if all(role == "data" for role, _ in labels.values()):
        wanted = [label for _, label in labels.values()]
        frame = frame if wanted == frame.columns.tolist() else frame[wanted]
        dtypes = set(frame.dtypes.tolist())
        # With few rows or many columns, one conversion is cheaper than one for each column.
        if dtypes in ({np.dtype("f4")}, {np.dtype("f8")}):
            for rows in even_cuts(len(frame), batch_rows):
                yield (frame.iloc[rows] if len(frame) > batch_rows else frame).to_numpy()
            return
    arrays = [_to_arrow(name, _values(frame, *label)) for name, label in labels.items()]
    yield from _table_chunks(batch_rows, pa.table(arrays, names=list(labels)))


class FrameSource(Source):
    """A pandas frame. An index that says more than the row's position counts as a column."""

    lazy = False

    def __init__(self, frame: Any, layout: pd.DataFrame | None = None) -> None:
        layout = frame if layout is None else layout
        self.frame = frame
        columns = layout.columns.tolist()
        check_unique([str(label) for label in columns])
        self._dtypes = dict(zip(map(str, columns), layout.dtypes.tolist(), strict=True))
        self._labels: Labels = {}
        index = layout.index
        if not isinstance(index, pd.RangeIndex) or index.name is not None:
            for level, label in enumerate(index.names):
                unnamed = "index" if index.nlevels == 1 else f"level_{level}"
                name = unnamed if label is None else str(label)
                if name not in self._dtypes:
                    self._labels[name] = ("index", level)
                    self._dtypes[name] = index[:0].get_level_values(level).dtype
        self._labels.update({str(label): ("data", label) for label in columns})
        self.roles = {name: role for name, (role, _) in self._labels.items()}
        self.layout = layout
        if all(isinstance(t, np.dtype) and t.kind in "fiub" for t in self._dtypes.values()):
            self.signature = self.roles, list(self._dtypes.items())

    def type_of(self, column: str) -> pa.DataType:
        dtype = self._dtypes[column]
        if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
            return pa.from_numpy_dtype(dtype)
        if dtype == np.dtype(object):
            return self.peek(column).type
        empty = _to_arrow(column, _values(self.layout[:0], *self._labels[column]))
        return empty.type

    def peek(self, column: str) -> pa.ChunkedArray:
        return pa.chunked_array(
            [_to_arrow(column, _first_values(self.frame, self._labels[column]))]
        )

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        n = len(self.frame)
        cuts = list(even_cuts(n, request.block_rows(n)))
        parts = [self.frame.iloc[rows] for rows in cuts] if len(cuts) > 1 else [self.frame]
        return Blocks(parts, [len(part) for part in parts], True, False), self.opener(request)

    def opener(self, request: Request) -> Opener:
        """The function that reads the chunks of one block."""
        labels = {name: self._labels[name] for name in request.columns}
        return partial(_frame_chunks, labels, request.batch_rows)

    def labels(self, columns: Sequence[str]) -> list[Any]:
        """The frame's own labels for these columns, leaving out the index."""
        return [label for role, label in map(self._labels.__getitem__, columns) if role == "data"]


def _first_values(frame: pd.DataFrame, label: tuple[Role, Any]) -> pd.Series:
    values = pd.Series(_values(frame, *label))
    head = values.iloc[:_PEEK_ROWS].dropna()
    return head if len(head) else values.dropna().iloc[:_PEEK_ROWS]


class DaskFrameSource(FrameSource):
    """A Dask frame. Its partitions are the blocks."""

    lazy = True
    description = "a Dask DataFrame"

    def __init__(self, frame: Any) -> None:
        from dask.dataframe.utils import make_meta

        super().__init__(frame, make_meta(frame))
        self._peeked: dict[str, pa.ChunkedArray] = {}

    def peek(self, column: str) -> pa.ChunkedArray:
        if column not in self._peeked:
            for partition in range(self.frame.npartitions):
                part = self.frame.partitions[partition].to_delayed()[0]
                values = part.pipe(_first_values, self._labels[column]).compute()
                if len(values):
                    break
            self._peeked[column] = pa.chunked_array([_to_arrow(column, values)])
        return self._peeked[column]

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        # The projection can merge partitions, so they are counted only after it.
        labels = self.labels(request.columns)
        is_all = labels == self.layout.columns.tolist()
        graph, parts = graph_of(self.frame if is_all else self.frame[labels])
        return Blocks(parts, [None] * len(parts), False, True, graph), self.opener(request)

    def locations(self) -> Sequence[str]:
        return files_read_by(self.frame)

"""Arrow tables, pandas frames and Dask frames as sources."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.conversion import computable, converted, from_pandas, native
from dunsup.data.graphs import graph_of, shuffles_in
from dunsup.data.kinds import is_text, kind_of
from dunsup.data.lineage import files_read_by
from dunsup.data.promotion import common_type
from dunsup.data.source import (
    Chunk,
    Opener,
    Request,
    Role,
    Source,
    check_unique,
    even_cuts,
    label_name,
)
from dunsup.engine.graphs import Blocks
from dunsup.kernels.jit import Array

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
        if not all(map(pa.types.is_primitive, table.schema.types)):
            columns = list(map(computable, table.columns))
            table = pa.table(columns, table.column_names, metadata=table.schema.metadata)
        self.table = table
        self.roles = dict.fromkeys(table.column_names, "data")
        self.roles.update(dict.fromkeys(stored_index(table.schema), "index"))
        self._locations = locations

    def type_of(self, column: str) -> pa.DataType:
        return self.table.schema.field(column).type

    def peek(self, column: str) -> pa.ChunkedArray:
        return self.table[column].drop_null()[:_PEEK_ROWS]

    def value_bytes(self, columns: Sequence[str]) -> list[float]:
        return [self.table[name].nbytes / max(len(self.table), 1) for name in columns]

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


def _column(frame: pd.DataFrame, label: tuple[Role, Any], type_: pa.DataType | None) -> Any:
    """Python objects are given the `type_` of the whole column, whatever these rows hold."""
    values = from_pandas(_values(frame, *label))
    return converted(values, type_) if type_ is not None and is_text(type_) else values


def _frame_chunks(
    labels: Labels, objects: dict[str, pa.DataType], batch_rows: int, frame: pd.DataFrame
) -> Iterator[Chunk]:
    if all(role == "data" for role, _ in labels.values()):
        wanted = [label for _, label in labels.values()]
        frame = frame if wanted == frame.columns.tolist() else frame[wanted]
        dtypes = set(frame.dtypes.tolist())
        # With few rows or many columns, one conversion is cheaper than one for each column.
        if dtypes in ({np.dtype("f4")}, {np.dtype("f8")}):
            for rows in even_cuts(len(frame), batch_rows):
                yield (frame.iloc[rows] if len(frame) > batch_rows else frame).to_numpy()
            return
    arrays = [_column(frame, label, objects.get(name)) for name, label in labels.items()]
    yield from _table_chunks(batch_rows, pa.table(arrays, names=list(labels)))


def _type_in(frame: pd.DataFrame, label: tuple[Role, Any]) -> pa.DataType:
    return from_pandas(_values(frame, *label)).type


class FrameSource(Source):
    """A pandas frame. An index that says more than the row's position counts as a column."""

    lazy = False

    def __init__(self, frame: Any, with_index: bool | None = None) -> None:
        """`with_index` settles whether an index that has no name counts."""
        layout = self._layout(frame)
        self.frame = frame
        columns = layout.columns.tolist()
        check_unique(names := list(map(label_name, columns)))
        self._dtypes = dict(zip(names, layout.dtypes.tolist(), strict=True))
        self._objects: dict[str, pa.DataType] = {}  # the types of columns of Python objects
        self._labels: Labels = {}
        index = layout.index
        if with_index is None:
            with_index = not isinstance(index, pd.RangeIndex)
        if with_index or index.names != [None]:
            for level, label in enumerate(index.names):
                unnamed = "index" if index.nlevels == 1 else f"level_{level}"
                name = unnamed if label is None else label_name(label)
                if name not in self._dtypes:
                    self._labels[name] = ("index", level)
                    self._dtypes[name] = index[:0].get_level_values(level).dtype
        self._labels.update({n: ("data", label) for n, label in zip(names, columns, strict=True)})
        self.roles = {name: role for name, (role, _) in self._labels.items()}
        self.layout, self.index = layout, None if self.lazy else index
        if all(isinstance(t, np.dtype) and t.kind in "fiub" for t in self._dtypes.values()):
            self.signature = self.roles, list(self._dtypes.items())

    def _layout(self, frame: Any) -> pd.DataFrame:
        return frame

    def type_of(self, column: str) -> pa.DataType:
        dtype = self._dtypes[column]
        if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
            return pa.from_numpy_dtype(native(dtype))
        if dtype != np.dtype(object):
            return _type_in(self.layout[:0], self._labels[column])
        if column not in self._objects:
            # Text takes in whatever follows it, and vectors are too costly to convert twice.
            type_ = self.peek(column).type
            if not is_text(type_) and kind_of(type_) != "vector":
                type_ = common_type(self._types_of_parts(column)) or pa.string()
            self._objects[column] = type_
        return self._objects[column]

    def _types_of_parts(self, column: str) -> Sequence[pa.DataType]:
        return [_type_in(self.frame, self._labels[column])]

    def why_text(self, column: str) -> str:
        if self._dtypes[column] != np.dtype(object) or not is_text(self.type_of(column)):
            return ""
        first = self._first_values(column)
        if not len(first) or isinstance(first.iloc[0], str):
            return ""
        return (
            f"Column {column!r} does not hold values of one type that can be a feature: it starts with "
            f"{first.iloc[0]!r}. Convert it with astype(), or leave it out with exclude=."
        )

    def _first_values(self, column: str) -> pd.Series:
        return _first_values(self.frame, self._labels[column])

    def peek(self, column: str) -> pa.ChunkedArray:
        return pa.chunked_array([from_pandas(self._first_values(column))])

    def value_bytes(self, columns: Sequence[str]) -> list[float]:
        if self.lazy or len(self.frame) < _PEEK_ROWS:
            return super().value_bytes(columns)
        return [(values := self.peek(name)).nbytes / max(len(values), 1) for name in columns]

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        n = len(self.frame)
        cuts = list(even_cuts(n, request.block_rows(n)))
        parts = [self.frame.iloc[rows] for rows in cuts] if len(cuts) > 1 else [self.frame]
        return Blocks(parts, [len(part) for part in parts], True, False), self.opener(request)

    def opener(self, request: Request) -> Opener:
        """The function that reads the chunks of one block."""
        labels = {name: self._labels[name] for name in request.columns}
        objects = {n: self.type_of(n) for n in labels if self._dtypes[n] == np.dtype(object)}
        return partial(_frame_chunks, labels, objects, request.batch_rows)

    def column(self, name: str) -> Any:
        """One column of a frame in memory, in Arrow."""
        return _column(self.frame, self._labels[name], self.type_of(name))

    def rows_at(self, positions: Array, columns: Sequence[str]) -> pd.DataFrame:
        """Some rows of a frame in memory, under their own index."""
        frame = self.frame[self.labels(columns)]
        swapped = {
            c: native(t)
            for c, t in frame.dtypes.items()
            if isinstance(t, np.dtype) and not t.isnative
        }
        return (frame.astype(swapped) if swapped else frame).iloc[
            positions
        ]  # pandas cannot take those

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

    def __init__(self, frame: Any, with_index: bool | None = None) -> None:
        super().__init__(frame, with_index)
        self._peeked: dict[str, pd.Series] = {}

    def _layout(self, frame: Any) -> pd.DataFrame:
        from dask.dataframe.utils import make_meta

        return make_meta(frame)

    @property
    def collection(self) -> Any:
        return self.frame

    def _types_of_parts(self, column: str) -> Sequence[pa.DataType]:
        import dask

        parts = self.frame[self.labels([column])].to_delayed()
        return list(dask.compute(*(part.pipe(_type_in, self._labels[column]) for part in parts)))

    def _first_values(self, column: str) -> pd.Series:
        if column not in self._peeked:
            for partition in range(self.frame.npartitions):
                part = self.frame.partitions[partition].to_delayed()[0]
                values = part.pipe(_first_values, self._labels[column]).compute()
                if len(values):
                    break
            self._peeked[column] = values
        return self._peeked[column]

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        # The projection can merge partitions, so they are counted only after it.
        labels = self.labels(request.columns)
        is_all = labels == self.layout.columns.tolist()
        graph, parts = graph_of(self.frame if is_all else self.frame[labels])
        blocks = Blocks(
            parts, [None] * len(parts), False, True, graph, ordered=not shuffles_in(graph)
        )
        return blocks, self.opener(request)

    def locations(self) -> Sequence[str]:
        return files_read_by(self.frame)

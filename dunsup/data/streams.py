"""Queries and streams as sources. Each is run once, since a second run may give other rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from dunsup.data.conversion import computable, converted, from_polars, storable_type
from dunsup.data.dataset import Dataset
from dunsup.data.lineage import data_named_in
from dunsup.data.listing import Listing
from dunsup.data.source import check_unique
from dunsup.data.spool import Spool, SpooledSource
from dunsup.engine.resources import thread_count
from dunsup.engine.threads import pool
from dunsup.errors import DataError

#: The bytes of one file of the spool.
_PIECE_BYTES = 16 << 20


class StreamSource(SpooledSource):
    """The rows of some Arrow batches."""

    def __init__(
        self, batches: Iterable[Any], schema: pa.Schema, name: str, plan: str = ""
    ) -> None:
        check_unique(schema.names, name)
        self._spool, self._plan = Spool(), plan
        # Other threads write, while this one reads: a database's cursor may serve no other.
        threads, files = thread_count(), []
        for table in _pieces(batches, schema):
            files.append(pool(threads, "spool").submit(self._spool.put, _storable(table), name))
            if len(files) > threads:
                files[-1 - threads].result()
        super().__init__(Dataset(self._spool.folder), Listing([file.result() for file in files]))
        self.dataset, self.description = None, name

    def locations(self) -> Sequence[str]:
        """As far as the query's text shows them."""
        named = data_named_in(re.findall(r"[^\s'\"\[\](),]+", self._plan))
        return named + data_named_in(
            path.rpartition("/")[0] for path in named if "other sources" in self._plan
        )


def _pieces(batches: Iterable[Any], schema: pa.Schema) -> Iterator[pa.Table]:
    """At least one table, and none much larger than a piece."""
    waiting, size = [schema.empty_table()], 0
    for table in map(pa.table, batches):
        rows = max(1, len(table) * _PIECE_BYTES // max(table.nbytes, 1))
        for start in range(0, len(table), rows):
            if size >= _PIECE_BYTES:
                yield pa.concat_tables(waiting, promote_options="permissive")
                waiting, size = [], 0
            waiting.append(table.slice(start, rows))
            size += waiting[-1].nbytes
    yield pa.concat_tables(waiting, promote_options="permissive")


def _storable(table: pa.Table) -> pa.Table:
    columns = [converted(c, storable_type(c.type)) for c in map(computable, table.columns)]
    return pa.table(columns, table.column_names, metadata=table.schema.metadata)


def lazy_frame_source(frame: Any) -> StreamSource:
    """A Polars `LazyFrame`, through its streaming engine."""
    import polars

    plain = from_polars(frame)
    schema = polars.DataFrame(schema=plain.collect_schema()).to_arrow().schema
    batches = (batch.to_arrow() for batch in plain.collect_batches())
    return StreamSource(batches, schema, "a Polars LazyFrame", frame.explain(optimized=False))


# A stream can be read once, and a job wants it twice: to fit, and to score.
_read_streams: WeakKeyDictionary[Any, StreamSource] = WeakKeyDictionary()


def stream_source(data: Any) -> StreamSource:
    """A DuckDB relation, or anything else that offers an Arrow stream."""
    is_reader = isinstance(data, pa.RecordBatchReader)
    if is_reader and data in _read_streams:
        return _read_streams[data]
    name, plan = "an Arrow stream", ""
    if hasattr(data, "sql_query"):
        name = "a DuckDB relation"
        with suppress(Exception):  # not every relation can be put into SQL
            plan = data.sql_query()
        if hasattr(data, "to_arrow_reader"):  # its own batches have a million rows, however wide
            data = data.to_arrow_reader(max(2048, _PIECE_BYTES // (16 * len(data.columns))))
    try:
        reader = data if is_reader else pa.RecordBatchReader.from_stream(data)
    except pa.ArrowException as error:
        raise DataError(f"Cannot read this {type(data).__name__} as a table: {error}") from None
    source = StreamSource(reader, reader.schema, name, plan)
    if is_reader:
        _read_streams[data] = source
    return source

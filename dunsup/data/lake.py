"""A table of Parquet files as a source, planned from its folders and then from its footers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby

import pyarrow as pa

from dunsup.data.dataset import Dataset
from dunsup.data.downloads import Piece
from dunsup.data.files import File
from dunsup.data.filters import Comparison, Filter, condition_on, filtered_columns, parse_filters
from dunsup.data.footers import Footer, FooterReader, RowGroup, groups_that_may_pass, stored_bytes
from dunsup.data.frames import stored_index
from dunsup.data.kinds import is_text
from dunsup.data.listing import Listing
from dunsup.data.parquet import Block, ParquetReader
from dunsup.data.partitions import PartitionKey
from dunsup.data.promotion import common_type
from dunsup.data.select import match_columns
from dunsup.data.source import Request, Source, runs_of
from dunsup.data.storage import in_parallel, is_local
from dunsup.engine.graphs import Blocks
from dunsup.engine.resources import thread_count
from dunsup.engine.scheduling import active_client
from dunsup.errors import DataError, listed

#: A lake of this many blocks can fill many cores, which then wait for the Python between batches.
#: Larger batches halve that, and cost up to 15% on wide rows, which no longer stay in the CPU's cache.
_MANY_BLOCKS, _LARGER_BATCHES = 64, 6

#: Bytes of footers and small files that stay from planning. On a cluster they travel in the
#: graph, which Dask calls large at 10 MB.
_KEPT_BYTES, _KEPT_ON_CLUSTER = 128 << 20, 6 << 20
#: When no folder passes the filter, this many files still tell the columns.
_SOME_FILES = 8
#: Fewer rows fit in memory even with 10 kB in each, so their size is not worth a look.
_MANY_ROWS = 10_000


class LakeSource(Source):
    """The files of a `Dataset`, reconciled into one table."""

    lazy = True
    orders_numbers = False

    def __init__(self, dataset: Dataset, listing: Listing) -> None:
        self.dataset, self.description, self._listing = dataset, dataset.description, listing
        on_cluster = active_client() is not None
        self._read = FooterReader(_KEPT_ON_CLUSTER if on_cluster else _KEPT_BYTES, not on_cluster)
        self._footers: dict[int, list[Footer]] = {}  # by the number of the listed file
        self._types: dict[str, dict[pa.DataType, Footer]] = {}
        self._stored: set[str] = set()  # the columns that some file holds itself
        self._keys = _partition_keys(listing.files)
        self._is_narrowed = False
        self.roles = dict.fromkeys(self._keys, "partition")
        comparisons = parse_filters(dataset.filters)
        files = self._read_candidates(comparisons)
        if not any(self._footers.values()):
            raise DataError(
                f"There are no Parquet files, and no CSV files with rows, at {dataset.description}."
            )
        self._filter: Filter = tuple(
            tuple(
                self._keys[c.column].condition(c)
                if self._is_key(c.column)
                else condition_on(self, c)
                for c in group
            )
            for group in comparisons
        )
        self._groups = list(self._prune(files))
        # Conditions on folder names are settled by now, unless they are part of an "or".
        if len(self._filter) == 1:
            rest = tuple(c for c in self._filter[0] if not self._is_key(c.column))
            self._filter = (rest,) if rest else ()
        if dataset.columns is not None:
            self.roles = {name: self.roles[name] for name in match_columns(self, dataset.columns)}
            self._is_narrowed = True

    def _is_key(self, column: str) -> bool:
        """Whether a column's values come from the folders alone."""
        return column in self._keys and column not in self._stored

    def _read_candidates(self, comparisons: list[list[Comparison]]) -> list[int]:
        """Read the footers of the files that their folders do not rule out, and give their numbers."""
        files: list[int] = []
        with suppress(DataError):  # the files may hold the key too, which settles its type
            files = self._candidates(comparisons, may_be_stored=lambda key: True)
        self._read_footers(files or range(min(_SOME_FILES, len(self._listing.files))))
        for name in self._keys.keys() & self._stored:
            self._keys[name] = PartitionKey(name, self._keys[name].texts, self.type_of(name))
        files = self._candidates(comparisons, self._stored.__contains__)
        self._read_footers(files)
        return files

    def _candidates(
        self, comparisons: list[list[Comparison]], may_be_stored: Callable[[str], bool]
    ) -> list[int]:
        files, passing = self._listing.files, set[int]()
        for group in comparisons or [[]]:
            numbers: Sequence[int] = range(len(files))
            for comparison in (c for c in group if c.column in self._keys):
                name, key = comparison.column, self._keys[comparison.column]
                try:
                    kept = key.kept(comparison)
                except pa.ArrowException:  # the folders do not spell the type that the files store
                    continue
                unknown = may_be_stored(name)
                numbers = [
                    j
                    for j in numbers
                    if (files[j].keys[name] in kept if name in files[j].keys else unknown)
                ]
            passing.update(numbers)
        return sorted(passing)

    def _read_footers(self, numbers: Sequence[int]) -> None:
        numbers = [j for j in numbers if j not in self._footers]
        files = [self._with_nulls(self._listing.files[j]) for j in numbers]
        found = self._footers_of(files)
        self._footers.update(zip(numbers, found, strict=True))
        roles = {name: role for name, role in self.roles.items() if name not in self._keys}
        for footer in {id(each.layout): each for footers in found for each in footers}.values():
            schema = footer.layout.schema
            self._stored.update(footer.layout.stored)
            for name, type_ in zip(schema.names, schema.types, strict=True):
                self._types.setdefault(name, {}).setdefault(type_, footer)
                roles.setdefault(name, "data")
            roles.update(dict.fromkeys(stored_index(schema), "index"))
        self.roles = roles | dict.fromkeys(self._keys, "partition")

    def _footers_of(self, files: list[File]) -> list[list[Footer]]:
        """For each listed file, the footers of the live Parquet files that hold its rows."""
        live = self._listing.committed(files)
        footers = in_parallel(
            lambda pair: pair[1] and self._read(pair[0]),
            list(zip(files, live, strict=True)),
            all(is_local(file.filesystem) for file in files),
        )
        return [[footer] if footer else [] for footer in footers]

    def _with_nulls(self, file: File) -> File:
        """The file, with None for each spelling of a missing key."""
        nulls = [name for name, value in file.keys.items() if value in self._keys[name].nulls]
        return replace(file, keys=file.keys | dict.fromkeys(nulls)) if nulls else file

    def _prune(self, files: list[int]) -> Iterator[tuple[Footer, RowGroup]]:
        footers = [footer for j in files for footer in self._footers[j]]
        waits = self._filter and any(
            footer.tail is None and not is_local(footer.file.filesystem) for footer in footers
        )
        kept = in_parallel(
            partial(groups_that_may_pass, row_filter=self._filter), footers, not waits
        )
        for footer, groups in zip(footers, kept, strict=True):
            yield from ((footer, group) for group in groups)

    def find_column(self, name: str) -> str | None:
        # A column may be in none of the files that passed the filter, and is then missing in them.
        if name not in self.roles and not self._is_narrowed:
            self._read_footers(range(len(self._listing.files)))
        return super().find_column(name)

    def type_of(self, column: str) -> pa.DataType:
        if column not in self._types:
            return self._keys[column].type
        found = self._types[column]
        if len(found) == 1 and pa.types.is_primitive(only := next(iter(found))):
            return only
        return common_type(found) or pa.string()

    def why_text(self, column: str) -> str:
        found = self._types.get(column, {})
        if len(found) < 2 or common_type(found) is not None:
            return ""
        places = [f"{type_} in {footer.file.name}" for type_, footer in found.items()]
        return (
            f"Column {column!r} has types that do not agree: {listed(places)}. Rewrite the "
            "files with one type, or leave the column out."
        )

    def is_numeric_text(self, column: str) -> bool:
        return column not in self._types and self._keys[column].is_numeric_text

    def tables_with(self, column: str) -> Iterator[tuple[File, pa.Table]]:
        """One column, in small tables, from the files that have it."""
        read = self._reader(Request((column,), 512, 1 << 16), threads=False)
        having = (pair for pair in self._groups if column in pair[0].layout.stored)
        for pair in having if column in self._stored else self._groups:
            yield from ((pair[0].file, table) for table in read(_block([pair], 0)))

    def peek(self, column: str) -> pa.ChunkedArray:
        found = (table[column].drop_null() for _, table in self.tables_with(column))
        return next(filter(len, found), pa.chunked_array([], self.type_of(column)))

    def value_bytes(self, columns: Sequence[str]) -> list[float]:
        if sum(group.rows for _, group in self._groups) < _MANY_ROWS:
            return super().value_bytes(columns)
        # A footer's sizes are before a dictionary is expanded, and the first rows may be unusual.
        footer, group = middle = self._groups[len(self._groups) // 2]
        stored = stored_bytes(footer, group)
        first = next(
            self._reader(Request(tuple(columns), 4096, 1 << 18), False)(_block([middle], 0))
        )
        return [
            max(stored.get(name, 0) / group.rows, first[name].nbytes / max(len(first), 1))
            for name in columns
        ]

    def blocks(self, request: Request) -> tuple[Blocks, ParquetReader]:
        runs = [self._groups[run] for run in runs_of([g.rows for _, g in self._groups], request)]
        counts = [sum(group.rows for _, group in run) for run in runs]
        parts = list(map(_block, runs, accumulate(counts, initial=0)))
        # With too few blocks to keep the threads busy, Arrow can at least decode the columns side by side.
        reader = self._reader(request, threads=len(runs) <= 3 * (thread_count() // 2))
        if len(runs) >= _MANY_BLOCKS:
            larger = _LARGER_BATCHES * replace(request, summary_rows=0).batch_rows
            reader = replace(reader, batch_rows=max(larger, reader.batch_rows))
        files = [footer.file for footer, _ in self._groups]
        exact = not self._filter and not any(file.deleted for file in files)
        is_remote = not all(is_local(file.filesystem) for file in files)
        ahead = reader.read_ahead if is_remote else None
        return Blocks(parts, counts, exact, True, read_ahead=ahead), reader

    def _reader(self, request: Request, threads: bool) -> ParquetReader:
        fields = []
        for name in dict.fromkeys([*request.columns, *filtered_columns(self._filter)]):
            type_ = self.type_of(name)
            if name in request.categories and is_text(type_):
                type_ = pa.dictionary(pa.int32(), pa.string())
            fields.append((name, type_))
        return ParquetReader(
            pa.schema(fields),
            len(request.columns),
            self._filter,
            request.batch_rows,
            request.row_bytes,
            threads,
        )

    def why_missing(self, columns: Collection[str]) -> str:
        for footer, _ in self._groups:
            for column in columns:
                if column not in (*footer.layout.stored, *footer.file.keys, *footer.file.defaults):
                    return f" {footer.file.name} has no column {column!r}."
        return ""

    def locations(self) -> Sequence[str]:
        files = (file.filesystem.unstrip_protocol(file.path) for file in self._listing.files)
        return [*self._listing.folders, *files]


def _partition_keys(files: Sequence[File]) -> dict[str, PartitionKey]:
    values: dict[str, set[str | None]] = {}
    declared: dict[str, pa.DataType] = {}
    for file in files:
        for name, value in file.keys.items():
            values.setdefault(name, set()).add(value)
    for table in {file.table for file in files if file.table}:
        declared |= {name: table.schema.field(name).type for name in table.partition_columns}
    return {name: PartitionKey(name, found, declared.get(name)) for name, found in values.items()}


def _block(run: Sequence[tuple[Footer, RowGroup]], start: int) -> Block:
    pieces = []
    for _, pairs in groupby(run, key=lambda pair: id(pair[0])):
        (footer, *_), groups = zip(*pairs, strict=True)
        pieces.append(Piece(footer, groups))
    return Block(tuple(pieces), start)

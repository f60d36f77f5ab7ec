"""A Parquet table as a source, planned from its footers."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, groupby

import pyarrow as pa

from dunsup.data.dataset import Dataset
from dunsup.data.drift import are_numbers, common_type, partition_type
from dunsup.data.filters import Condition, filtered_columns, parse_filters
from dunsup.data.footers import Footer, FooterReader, RowGroup
from dunsup.data.frames import stored_index
from dunsup.data.kinds import is_text
from dunsup.data.listing import Listing
from dunsup.data.parquet import ParquetReader, Piece
from dunsup.data.select import match_columns
from dunsup.data.source import Request, Source
from dunsup.data.storage import is_local, shown
from dunsup.engine.passes import Blocks
from dunsup.engine.resources import thread_count
from dunsup.errors import DataError, listed

_REMOTE_THREADS = 16


class LakeSource(Source):
    """The files of a `Dataset`, reconciled into one table."""

    lazy = True

    def __init__(self, dataset: Dataset, listing: Listing) -> None:
        self._listing = listing
        self._keys: dict[str, set[str]] = {}
        for file in listing.files:
            for key, value in file.keys.items():
                self._keys.setdefault(key, set()).update([] if value is None else [value])
        self._footers = self._read_footers(dataset)
        self._types: dict[str, dict[pa.DataType, Footer]] = {}
        self.roles = {}
        for footer in {id(f.layout): f for f in self._footers}.values():
            schema = footer.layout.schema
            for name, type_ in zip(schema.names, schema.types, strict=True):
                self._types.setdefault(name, {}).setdefault(type_, footer)
                self.roles.setdefault(name, "data")
            self.roles.update(dict.fromkeys(stored_index(schema), "index"))
        self.roles.update(dict.fromkeys(self._keys, "partition"))
        self._filter = parse_filters(dataset.filters, self)
        self._groups = list(self._prune())
        # Conditions on folder names are settled by pruning, unless they are part of an "or".
        if len(self._filter) == 1:
            rest = tuple(c for c in self._filter[0] if c.column in self._types)
            self._filter = (rest,) if rest else ()
        self.description = dataset.description
        self.dataset = dataset
        if dataset.columns is not None:
            self.roles = {name: self.roles[name] for name in match_columns(self, dataset.columns)}

    def _read_footers(self, dataset: Dataset) -> list[Footer]:
        filesystem, files = self._listing.filesystem, self._listing.files
        read = FooterReader(filesystem, set(_texts(dataset.filters or ())))
        if is_local(filesystem):  # parsing holds the GIL, so threads would only contend
            footers = list(map(read, files))
        else:
            with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
                footers = list(pool.map(read, files))
        if not any(footers):
            raise DataError(f"There are no Parquet files at {listed(map(shown, dataset.urls))}.")
        return [footer for footer in footers if footer]

    def _prune(self) -> Iterator[tuple[Footer, RowGroup]]:
        verdicts: dict[tuple[int, str | None], bool] = {}

        def may_pass(condition: Condition, footer: Footer, group: RowGroup) -> bool:
            name = condition.column
            if name in footer.layout.columns:
                return name not in group.extremes or condition.may_pass(*group.extremes[name])
            case = (id(condition), footer.file.keys.get(name))
            if case not in verdicts:
                verdicts[case] = condition.passes(pa.array([case[1]], pa.string()))[0].as_py()
            return verdicts[case]

        for footer in self._footers:
            for group in footer.row_groups:
                if any(
                    all(may_pass(c, footer, group) for c in way) for way in self._filter or [()]
                ):
                    yield footer, group

    def type_of(self, column: str) -> pa.DataType:
        if column not in self._types:
            return self._listing.key_types.get(column) or partition_type(self._keys[column])
        found = self._types[column]
        if len(found) == 1 and pa.types.is_primitive(only := next(iter(found))):
            return only
        if (common := common_type(found)) is None:
            places = [f"{type_} in {shown(footer.file.path)}" for type_, footer in found.items()]
            raise DataError(
                f"Column {column!r} has types that do not agree: {listed(places)}. Rewrite the "
                "files with one type, or leave the column out."
            )
        return common

    def is_numeric_text(self, column: str) -> bool:
        from_folders = column not in self._types and is_text(self.type_of(column))
        return from_folders and are_numbers(self._keys[column])

    def peek(self, column: str) -> pa.ChunkedArray:
        read = self._reader(Request((column,), 512, 1 << 16), threads=False)
        having = (pair for pair in self._groups if column in pair[0].layout.columns)
        for pair in having if column in self._types else self._groups:
            for table in read(_pieces([pair], 0)):
                if len(values := table[column].drop_null()):
                    return values
        return pa.chunked_array([], self.type_of(column))

    def blocks(self, request: Request) -> tuple[Blocks, ParquetReader]:
        target = request.block_rows(sum(group.rows for _, group in self._groups))
        runs: list[list[tuple[Footer, RowGroup]]] = [[]]
        counts = [0]
        for footer, group in self._groups:
            if counts[-1] and counts[-1] + group.rows // 2 > target:
                runs.append([])
                counts.append(0)
            runs[-1].append((footer, group))
            counts[-1] += group.rows
        parts = list(map(_pieces, runs, accumulate(counts, initial=0)))
        blocks = Blocks(parts, counts, not self._filter, True)
        # With too few blocks to keep the threads busy, Arrow can at least decode the columns side by side.
        return blocks, self._reader(request, threads=len(runs) <= 3 * (thread_count() // 2))

    def _reader(self, request: Request, threads: bool) -> ParquetReader:
        fields = []
        for name in dict.fromkeys([*request.columns, *filtered_columns(self._filter)]):
            type_ = self.type_of(name)
            if name in request.categories and is_text(type_):
                type_ = pa.dictionary(pa.int32(), pa.string())
            fields.append((name, type_))
        filesystem, wanted = self._listing.filesystem, len(request.columns)
        return ParquetReader(
            filesystem,
            pa.schema(fields),
            wanted,
            self._filter,
            request.batch_rows,
            request.row_bytes,
            threads,
        )

    def why_missing(self, columns: Collection[str]) -> str:
        for footer, _ in self._groups:
            for column in columns:
                if column not in footer.layout.columns and column not in footer.file.keys:
                    return f" {shown(footer.file.path)} has no column {column!r}."
        return ""

    def locations(self) -> Sequence[str]:
        paths = [*self._listing.folders, *(file.path for file in self._listing.files)]
        return [self._listing.filesystem.unstrip_protocol(path) for path in paths]


def _texts(filters: Sequence[object]) -> Iterator[str]:
    """The column names in filters that have not been checked yet."""
    for entry in filters:
        if isinstance(entry, list | tuple) and entry:
            yield from [entry[0]] if isinstance(entry[0], str) else _texts(entry)


def _pieces(run: Sequence[tuple[Footer, RowGroup]], start: int) -> tuple[Piece, ...]:
    pieces = []
    for _, pairs in groupby(run, key=lambda pair: pair[0].file.path):
        (footer, *_), groups = zip(*pairs, strict=True)
        numbers, counts = tuple(g.number for g in groups), [g.rows for g in groups]
        pieces.append(Piece(footer.file, numbers, footer.layout.columns, max(counts), start))
        start += sum(counts)
    return tuple(pieces)

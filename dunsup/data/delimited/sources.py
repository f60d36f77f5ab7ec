"""CSV as a source: one file in memory, or any number through a temporary Parquet copy."""

from collections.abc import Iterator

import pyarrow as pa

from dunsup.data.conversion import converted
from dunsup.data.dataset import Dataset
from dunsup.data.delimited.columns import why_text
from dunsup.data.delimited.parsing import CsvParser
from dunsup.data.files import File
from dunsup.data.filters import condition_on, parse_filters, passing
from dunsup.data.footers import Footer
from dunsup.data.frames import TableSource
from dunsup.data.listing import Listing
from dunsup.data.select import match_columns
from dunsup.data.source import Source
from dunsup.data.spool import Spool, SpooledSource
from dunsup.errors import DataError


def _in_any_case(source: Source, name: str) -> str | None:
    """A header may come in capitals one month, and not the next."""
    found = [column for column in source.roles if column.lower() == name.lower()]
    return name if name in found else found[0] if len(found) == 1 else None


class CsvSource(TableSource):
    """The table in one CSV file."""

    def __init__(self, dataset: Dataset, file: File) -> None:
        self._parser, self._name = CsvParser(dataset, lambda table, _: table), file.name
        (tables,) = self._parser([file])
        if not any(tables):
            raise DataError(
                f"{file.name} has a header and no rows." if tables else f"{file.name} is empty."
            )
        columns = {
            name: pa.chunked_array(
                [
                    c
                    for table in tables
                    for c in converted(table[name], self._parser.type_of(name)).chunks
                ]
            )
            for name in tables[0].column_names
            if not self._parser.is_padding(name)
        }
        super().__init__(pa.table(columns), [file.filesystem.unstrip_protocol(file.path)])
        self._unfiltered = self.table
        self.dataset, self.description = dataset, dataset.description
        if groups := parse_filters(dataset.filters):
            row_filter = tuple(
                tuple(condition_on(self, each) for each in group) for group in groups
            )
            self.table = self.table.filter(passing(self.table, row_filter))
        if dataset.columns is not None:
            self.roles = {name: self.roles[name] for name in match_columns(self, dataset.columns)}

    def find_column(self, name: str) -> str | None:
        return _in_any_case(self, name)

    def is_numeric_text(self, column: str) -> bool:
        return self._parser.is_numeric_text(column)

    def why_text(self, column: str) -> str:
        return why_text(column, [(self._name, self._unfiltered[column])])


class CsvLakeSource(SpooledSource):
    """CSV files of any size. Those that the filter's folders leave are parsed once."""

    def __init__(self, dataset: Dataset, listing: Listing) -> None:
        self._spool = Spool()
        self._parser = CsvParser(dataset, self._spool.put)
        super().__init__(dataset, listing)
        self.roles = {n: role for n, role in self.roles.items() if not self._parser.is_padding(n)}

    def _footers_of(self, files: list[File]) -> list[list[Footer]]:
        live = self._listing.committed(files)
        copies = iter(
            self._parser([file for file, is_live in zip(files, live, strict=True) if is_live])
        )
        return [
            list(filter(None, map(self._read, next(copies)))) if is_live else [] for is_live in live
        ]

    def find_column(self, name: str) -> str | None:
        return _in_any_case(self, name) or super().find_column(name)

    def is_numeric_text(self, column: str) -> bool:
        return self._parser.is_numeric_text(column) or super().is_numeric_text(column)

    def why_text(self, column: str) -> str:
        def pieces() -> Iterator[tuple[str, pa.ChunkedArray]]:
            for file, table in self.tables_with(column):
                yield file.name, table[column]

        return why_text(column, pieces()) if column in self._stored else ""

"""Parsing CSV files on all threads, into typed tables that agree with each other."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.dataset import Dataset
from dunsup.data.delimited.blocks import TextBlock, parse_block, text_blocks
from dunsup.data.delimited.columns import typed_column
from dunsup.data.files import File
from dunsup.data.kinds import is_text, kind_of
from dunsup.data.promotion import common_type
from dunsup.engine.threads import stream_in_threads
from dunsup.errors import DataError

Stored = TypeVar("Stored")
_TOTAL = re.compile(r"\W*(grand |sub)?(totals?|sum)\b.*", re.IGNORECASE)


@dataclass(frozen=True)
class _Parsed(Generic[Stored]):
    """What is left of one block."""

    file: File
    stored: Stored
    schema: pa.Schema
    rows: int
    words: frozenset[str]  # the columns that have other values than numbers
    sums: dict[str, float]
    last: dict[str, Any]  # its last row


class CsvParser(Generic[Stored]):
    """Parses files, and gives each block's table to `store`, which may put it on disk."""

    def __init__(self, dataset: Dataset, store: Callable[[pa.Table, File], Stored]) -> None:
        self._dataset, self._store = dataset, store
        self._names: dict[str, str] = {}  # the first spelling of each, by its lower case
        self._text: set[str] = set()
        self._types: dict[str, set[pa.DataType]] = {}
        self._words: set[str] = set()
        self._numbers: dict[str, pa.DataType] = {}  # as the latest block had them

    def __call__(self, files: Sequence[File]) -> list[list[Stored]]:
        """What was stored for each file."""
        parsed = self._parse(files)
        # A block of numbers has lost its spelling, so it is parsed again if another block has words.
        self._text = {name for name in self._types if is_text(self.type_of(name))}
        self._numbers.clear()
        again = [
            j
            for j, blocks in enumerate(parsed)
            if any(
                field.name in self._text and field.type not in (pa.string(), pa.null())
                for block in blocks
                for field in block.schema
            )
        ]
        for j, blocks in zip(again, self._parse([files[j] for j in again]), strict=True):
            parsed[j] = blocks
        for blocks in parsed:
            _check_no_total([block for block in blocks if block.rows])
        return [[block.stored for block in blocks] for blocks in parsed]

    def type_of(self, column: str) -> pa.DataType:
        """The type that holds a column's values in all the files so far."""
        return common_type(self._types[column]) or pa.string()

    def is_numeric_text(self, column: str) -> bool:
        """Whether a column is text only because its numbers are in quotes."""
        return column in self._types and column not in self._words and is_text(self.type_of(column))

    def is_padding(self, column: str) -> bool:
        """Whether a column is only what a delimiter at the end of each line leaves."""
        return column.startswith("Unnamed: ") and self._types.get(column) == {pa.null()}

    def _parse(self, files: Sequence[File]) -> list[list[_Parsed[Stored]]]:
        found: dict[int, list[_Parsed[Stored]]] = {id(file): [] for file in files}
        parsed: list[_Parsed[Stored]] = []
        stream_in_threads(self._block, self._blocks(files), parsed.append)
        for block in parsed:
            found[id(block.file)].append(block)
            self._words |= block.words
            for field in block.schema:
                self._types.setdefault(field.name, set()).add(field.type)
        return list(found.values())

    def _blocks(self, files: Sequence[File]) -> Iterator[tuple[TextBlock, list[str]]]:
        for file in files:
            for block in text_blocks(file, self._dataset):
                names = block.dialect.names
                if len({name.lower() for name in names}) == len(names):
                    names = [self._names.setdefault(name.lower(), name) for name in names]
                yield block, names

    def _block(self, job: tuple[TextBlock, list[str]]) -> _Parsed[Stored]:
        (block, names), columns, words = job, {}, set()
        own_names = zip(block.dialect.names, names, strict=True)
        numbers = {own: type_ for own, name in own_names if (type_ := self._numbers.get(name))}
        table = parse_block(block, self._dataset, numbers)
        for name, own, text in zip(names, table.column_names, table.columns, strict=True):
            values, is_numeric = typed_column(text, own, block.dialect)
            if values.type in (pa.int64(), pa.float64()) and name not in self._text:
                self._numbers[name] = values.type
            else:
                self._numbers.pop(name, None)
            columns[name] = text if name in self._text else values
            words.update([] if is_numeric else [name])
        table = pa.table(columns)
        sums = {
            name: pc.sum(values.cast(pa.float64(), safe=False)).as_py() or 0.0
            for name, values in columns.items()
            if kind_of(values.type) == "number"
        }
        last = {
            n: v[-1].as_py()
            for n, v in columns.items()
            if len(v) and (n in sums or is_text(v.type))
        }
        stored = self._store(table, block.file)
        return _Parsed(block.file, stored, table.schema, len(table), frozenset(words), sums, last)


def _check_no_total(blocks: Sequence[_Parsed[Any]]) -> None:
    """A spreadsheet's last row of totals would pass for one enormous row of data."""
    last = blocks[-1].last if blocks else {}
    is_labelled = any(isinstance(value, str) and _TOTAL.fullmatch(value) for value in last.values())
    is_sum = [
        math.isclose(value, sum(b.sums.get(name, 0) for b in blocks) - float(value), rel_tol=1e-3)
        for name, value in last.items()
        if value and not isinstance(value, str)
    ]
    is_long = sum(block.rows for block in blocks) > 5
    if (is_labelled and any(is_sum)) or (is_long and len(is_sum) > 1 and all(is_sum)):
        raise DataError(
            f"The last row of {blocks[-1].file.name} holds the totals of the rows above it. Remove it."
        )

"""From a CSV file to blocks of whole lines, and from a block to columns of text."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice, takewhile
from typing import NamedTuple

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dunsup.data.conversion import null_where
from dunsup.data.dataset import Dataset
from dunsup.data.delimited.dialect import HEAD_CHARACTERS, Dialect, dialect_of, records
from dunsup.data.files import File
from dunsup.data.kinds import is_text
from dunsup.data.storage import shown, store_errors
from dunsup.errors import DataError
from dunsup.kernels.text import has_padded_cell

MISSING = ["", " ", "NA", " NA", "N/A", "n/a", "#N/A", "NULL"]
#: Enough rows for a fast row group, and little to hold for each thread.
BLOCK_CHARACTERS = 16 << 20
#: Text is decoded and parsed in pieces that stay in the CPU's cache.
_READ_CHARACTERS, _PARSED_BYTES = 1 << 18, 1 << 20


class TextBlock(NamedTuple):
    """Whole lines of one file."""

    file: File
    dialect: Dialect
    number: int
    text: bytes
    end: int  # of its last whole line

    @property
    def content(self) -> bytes:
        """Its lines."""
        return self.text[: self.end]


def text_blocks(file: File, dataset: Dataset) -> Iterator[TextBlock]:
    """The lines after a file's header. A file with a header alone gives one empty block."""
    texts = _texts(file, dataset.encoding)
    text = "".join(islice(texts, HEAD_CHARACTERS // _READ_CHARACTERS)).removeprefix("\ufeff")
    if (dialect := dialect_of(text, dataset, file.name)) is None:
        return
    pieces = ["".join(text.split("\n", dialect.skipped)[dialect.skipped :]).encode()]
    for number in count():
        more = [text.encode() for text in islice(texts, BLOCK_CHARACTERS // _READ_CHARACTERS)]
        content = b"".join(pieces + more)
        end = _last_row_end(content) if more else len(content)
        if end or not (more or number):
            yield TextBlock(file, dialect, number, content, end)
        if not more:
            return
        pieces = [content[end:]]


def _texts(file: File, encoding: str) -> Iterator[str]:
    compression = fsspec.utils.infer_compression(shown(file.path))
    try:
        with (
            store_errors(file.path),
            file.filesystem.open(file.path, compression=compression) as raw,
        ):
            stream = io.TextIOWrapper(raw, encoding)
            yield from iter(lambda: stream.read(_READ_CHARACTERS), "")
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{file.name} is not {encoding} text ({error}). Name its encoding, as in "
            "encoding='cp1252' or encoding='utf-16'."
        ) from None
    except EOFError:
        raise DataError(f"{file.name} is cut short. Restore or remove it.") from None


def _last_row_end(content: bytes) -> int:
    """The position after the last line feed that is outside quotes."""
    end = last = content.rfind(b"\n") + 1
    quotes = content.count(b'"', 0, end) if b'"' in content else 0
    while quotes % 2 and end:
        earlier = content.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - content.count(b'"', earlier, end), earlier
    return end or last  # a quote that is open throughout is an inch mark


def parse_block(block: TextBlock, dataset: Dataset, numbers: dict[str, pa.DataType]) -> pa.Table:
    """The block's rows, less the blank ones, as text with null where it is missing.

    Columns that have held `numbers` so far are parsed straight to those, if that loses nothing.
    """
    dialect, has_quotes = block.dialect, b'"' in block.text
    numbers = {name: type_ for name, type_ in numbers.items() if name not in dialect.quoted}
    if numbers and not dialect.is_spaced and not re.match(rb"0[0-9xX]", block.text):
        with suppress(pa.ArrowInvalid):
            if not has_padded_cell(np.frombuffer(block.text, np.uint8), ord(dialect.delimiter)):
                table = _parsed(pa.py_buffer(block.text)[: block.end], dialect, has_quotes, numbers)
                if not all(map(_has_blank, table.columns)):
                    return _tidied(table, block, has_quotes)
    content, delimiter = block.content, dialect.delimiter
    if dialect.is_spaced and has_quotes:  # Arrow takes a quote for text unless it opens its cell
        opening = rb'("[^"]*")|(?<=%s) +(?=")' % re.escape(delimiter.encode())
        content = re.sub(opening, rb"\1", content)
    try:
        table = _parsed(content, dialect, has_quotes, {})
        is_clean = not all(map(_has_blank, table.columns))
    except pa.ArrowInvalid:
        is_clean = False
    if not is_clean:
        try:
            table = _parsed(_without_blank_lines(content, delimiter), dialect, has_quotes, {})
        except pa.ArrowInvalid as error:
            raise _ragged(block, dataset, str(error)) from None
    return _tidied(table, block, has_quotes)


def _tidied(table: pa.Table, block: TextBlock, has_quotes: bool) -> pa.Table:
    dialect, columns = block.dialect, []
    for name, column in zip(dialect.names, table.columns, strict=True):
        if is_text(column.type) and has_quotes:
            _check_no_swallowed_rows(column, dialect, f"column {name!r} of {block.file.name}")
            column = without(column, [""])
        if is_text(column.type) and dialect.is_spaced:
            column = without(pc.utf8_ltrim(column, " "), MISSING)
        columns.append(column)
    return pa.table(columns, dialect.names)


def _has_blank(column: pa.ChunkedArray) -> bool:
    if column.null_count or not is_text(column.type):
        return bool(column.null_count)
    return bool(pc.min(pc.binary_length(pc.ascii_ltrim_whitespace(column))).as_py() == 0)


def without(column: pa.ChunkedArray, words: list[str]) -> pa.ChunkedArray:
    """Text with null in place of these words."""
    return null_where(pc.is_in(column, pa.array(words)), column)


def _parsed(
    content: bytes | pa.Buffer, dialect: Dialect, has_quotes: bool, numbers: dict[str, pa.DataType]
) -> pa.Table:
    types = {name: numbers.get(name, pa.string()) for name in dialect.names}
    if not len(content):
        return pa.schema(types).empty_table()
    # Arrow refuses a row that is longer than a piece, so the careful way takes the block whole.
    piece = max(_PARSED_BYTES, len(types) << 13) if numbers else len(content) + 1
    return csv.read_csv(
        pa.BufferReader(content),
        csv.ReadOptions(use_threads=False, block_size=piece, column_names=dialect.names),
        csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=has_quotes),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            decimal_point=dialect.decimal,
            null_values=MISSING,
            strings_can_be_null=True,
            quoted_strings_can_be_null=not dialect.has_bare_numbers,  # "NA" is Namibia
        ),
    )


def _without_blank_lines(content: bytes, delimiter: str) -> bytes:
    """A blank line inside a quoted value stays."""
    blank = re.compile(rb'^(?:[ \t%s]|"")*(?:\n|\Z)' % re.escape(delimiter.encode()), re.MULTILINE)
    pieces, start, quotes = [], 0, 0
    for match in blank.finditer(content):
        quotes += content.count(b'"', start, match.start())
        pieces.append(content[start : match.end() if quotes % 2 else match.start()])
        start = match.end()
    return b"".join([*pieces, content[start:]])


def _ragged(block: TextBlock, dataset: Dataset, otherwise: str) -> DataError:
    dialect, name, width = block.dialect, block.file.name, len(block.dialect.names)
    for line, cells in records(block.content.decode(), dialect.delimiter):
        if len(cells) != width:
            earlier = takewhile(lambda b: b.number < block.number, text_blocks(block.file, dataset))
            line += dialect.skipped + sum(each.content.count(b"\n") for each in earlier)
            return DataError(
                f"Line {line:,} of {name} has {len(cells)} value(s), and the table has {width} column(s): "
                f"{dialect.delimiter.join(cells)[:60]!r}. Correct or remove the line, or check delimiter= "
                "and decimal=."
            )
    return DataError(
        f"Cannot read {name} as CSV, perhaps for a stray double quote: {otherwise[:200]}"
    )


def _check_no_swallowed_rows(column: pa.ChunkedArray, dialect: Dialect, where: str) -> None:
    """After a stray quote, whole rows become one value: it has a row's delimiters on each line."""
    delimiter, gaps = dialect.delimiter, len(dialect.names) - 1
    broken = column.filter(pc.match_substring(column, "\n"))
    suspects = broken.filter(pc.greater_equal(pc.count_substring(broken, delimiter), max(gaps, 1)))
    for value in [*suspects[:1].to_pylist(), *suspects[-1:].to_pylist()]:
        is_unclosed = value.endswith("\n") and value == column[-1].as_py()
        lines = value.count("\n") - is_unclosed
        if (gaps > 1 or is_unclosed) and value.count(delimiter) == gaps * lines:
            raise DataError(f"A stray double quote in {where} swallows rows: {value[:60]!r}.")

"""From a CSV file to blocks of whole lines, and from a block to columns of text."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dunsup.data.dataset import Dataset
from dunsup.data.delimited.dialect import Dialect, dialect_of, records
from dunsup.data.files import File
from dunsup.data.storage import shown, store_errors
from dunsup.errors import DataError

MISSING = ["", " ", "NA", " NA", "N/A", "n/a", "#N/A", "NULL"]
#: Enough rows for a fast row group, and little to hold for each thread.
BLOCK_CHARACTERS = 16 << 20


class TextBlock(NamedTuple):
    """Whole lines of one file."""

    file: File
    dialect: Dialect
    number: int
    content: bytes


def text_blocks(file: File, dataset: Dataset) -> Iterator[TextBlock]:
    """The lines after a file's header. A file with a header alone gives one empty block."""
    texts = _texts(file, dataset.encoding)
    text = next(texts, "").removeprefix("\ufeff")
    if (dialect := dialect_of(text, dataset, file.name)) is None:
        return
    content, number = "".join(text.split("\n", dialect.skipped)[dialect.skipped :]).encode(), 0
    for text in texts:
        end = _last_row_end(content)
        yield TextBlock(file, dialect, number, content[:end])
        content, number = content[end:] + text.encode(), number + 1
    yield TextBlock(file, dialect, number, content)


def _texts(file: File, encoding: str) -> Iterator[str]:
    compression = fsspec.utils.infer_compression(shown(file.path))
    try:
        with (
            store_errors(file.path),
            file.filesystem.open(file.path, compression=compression) as raw,
        ):
            stream = io.TextIOWrapper(raw, encoding)
            yield from iter(lambda: stream.read(BLOCK_CHARACTERS), "")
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


def text_columns(block: TextBlock, dataset: Dataset) -> pa.Table:
    """The block's rows, less the blank ones. Every column is text, with null where it is missing."""
    dialect, content = block.dialect, block.content
    delimiter, has_quotes = dialect.delimiter, b'"' in content
    if dialect.is_spaced and has_quotes:  # Arrow takes a quote for text unless it opens its cell
        opening = rb'("[^"]*")|(?<=%s) +(?=")' % re.escape(delimiter.encode())
        content = re.sub(opening, rb"\1", content)
    try:
        table = _parsed(content, dialect, has_quotes)
        is_clean = not all(map(_has_blank, table.columns))
    except pa.ArrowInvalid:
        is_clean = False
    if not is_clean:
        try:
            table = _parsed(_without_blank_lines(content, delimiter), dialect, has_quotes)
        except pa.ArrowInvalid as error:
            raise _ragged(block, dataset, str(error)) from None
    for name in dialect.names if has_quotes else ():
        _check_no_swallowed_rows(table[name], dialect, f"column {name!r} of {block.file.name}")
    columns = table.columns
    if dialect.is_spaced:
        columns = [without(pc.utf8_ltrim(column, " "), MISSING) for column in columns]
    elif dialect.has_bare_numbers and b'""' in content:
        columns = [without(column, [""]) for column in columns]
    return pa.table(columns, dialect.names)


def _has_blank(column: pa.ChunkedArray) -> bool:
    return bool(
        column.null_count
        or pc.min(pc.binary_length(column)).as_py() == 0
        or pc.any(pc.ascii_is_space(column)).as_py()
    )


def without(column: pa.ChunkedArray, words: list[str]) -> pa.ChunkedArray:
    """Text with null in place of these words."""
    return pc.if_else(pc.is_in(column, pa.array(words)), None, column)


def _parsed(content: bytes, dialect: Dialect, has_quotes: bool) -> pa.Table:
    types = dict.fromkeys(dialect.names, pa.string())
    if not content or content.isspace():
        return pa.schema(types).empty_table()
    return csv.read_csv(
        pa.BufferReader(content),
        csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=dialect.names),
        csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=has_quotes),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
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
            earlier = islice(text_blocks(block.file, dataset), block.number)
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

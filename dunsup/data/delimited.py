"""From CSV text to a table, by one DuckDB call that is left nothing to guess but number types.

Left to itself, DuckDB skips rows whose width is unusual, reads a ragged file as one column,
takes # for a comment and ' for a quote, and picks an order for 01/02/2024.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.dataset import Dataset
from dunsup.data.kinds import is_text
from dunsup.data.source import check_unique
from dunsup.errors import DataError

_MISSING = ["", " ", "NA", " NA", "N/A", "#N/A", "NULL"]
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_TOTAL = re.compile(r"\W*(grand |sub)?(totals?|sum)\b.*", re.IGNORECASE)
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_HEAD = 60


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The records that are not blank, each with the number of its last line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    with suppress(csv.Error):
        yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _layout(text: str, delimiter: str) -> tuple[list[tuple[int, list[str]]], int, int]:
    """The first records, their usual width, and how many have it."""
    head = list(islice(_records(text[: 1 << 22], delimiter), _HEAD))
    counts = Counter(len(cells) for _, cells in reversed(head))
    return head, *(counts.most_common(1) or [(0, 0)])[0]


def _first_row(head: list[tuple[int, list[str]]], width: int) -> int:
    """Which record starts the table. Titles may come before it, if it is plainly a header."""
    for number, (_, cells) in enumerate(head[:20]):
        filled = [cell for cell in cells if cell.strip()]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        if len(cells) == width and (2 * len(filled) > width or (width == 2 and cells[1])):
            return number if 2 * numbers < len(filled) else 0
        if 2 * numbers > len(filled) or len(cells) == width - 1 > 2:
            break
    return 0


def parse_csv(text: str, dataset: Dataset, name: str) -> pa.Table:
    """The table in a CSV file's text, whose lines end in a line feed."""
    choices = (
        [dataset.delimiter.replace("\\t", "\t")]
        if dataset.delimiter
        else "\t;|,".replace(dataset.decimal, "")
    )
    if hint := re.match(r"sep=(.)\n", text):  # Excel's own marker
        choices, text = hint[1], text[5:]
    layouts = {delimiter: _layout(text, delimiter) for delimiter in choices}
    delimiter = max(layouts, key=lambda each: (layouts[each][1] > 1) * layouts[each][2])
    head, width, _ = layouts[delimiter]
    if not head:
        raise DataError(f"{name} is empty.")
    names = [f"x{j}" for j in range(width)]
    skipped = 0
    if dataset.header is not False:
        skipped, names = head[_first_row(head, width)]
        if len(names) != width and not any(
            any(cells[len(names) :]) for _, cells in head if len(names) < width
        ):
            names = (names + [""] * width)[: max(width, len(names))]
        names = _checked_names(names, dataset.header, name)
    blank = re.compile(rf'^(?:[ \t{re.escape(delimiter)}]|"")*(?:\n|\Z)', re.MULTILINE)
    body = text.split("\n", skipped)[-1] if text.count("\n") >= skipped else ""
    body = blank.sub("", body) if '"' not in body else "".join(_outside_quotes(body, blank))
    if not body:
        raise DataError(f"{name} has a header and no rows.")
    ragged = partial(_ragged, text, delimiter, skipped, len(names), name)
    try:
        table = _read(body, delimiter, dataset.decimal)
    except duckdb.Error as error:
        raise ragged(str(error).splitlines()[0]) from None
    if table.num_columns != len(names):
        raise ragged("its rows are not as wide as its header")
    _check_no_total(table, name)
    columns = {}
    for own, column in zip(names, table.columns, strict=True):
        _check_no_swallowed_rows(column, delimiter, width, f"column {own!r} of {name}")
        if column.null_count < len(column) or not own.startswith("Unnamed: "):
            columns[own] = _typed(column)
    return pa.table(columns)


def _read(body: str, delimiter: str, decimal: str) -> pa.Table:
    with duckdb.connect(config=_OFFLINE) as database:  # type: ignore[arg-type]
        return database.read_csv(
            io.BytesIO(body.encode()),
            sample_size=-1,  # or a late 2.6 among whole numbers would become 3
            header=False,
            skiprows=0,
            sep=delimiter,
            quotechar='"',
            escapechar='"',
            comment="",
            decimal=decimal,
            na_values=_MISSING,
            auto_type_candidates=["BIGINT", "HUGEINT", "DOUBLE"],
        ).to_arrow_table()


def _outside_quotes(body: str, blank: re.Pattern[str]) -> Iterator[str]:
    """The text without its blank lines, but for those inside a quoted value."""
    start = quotes = 0
    for match in blank.finditer(body):
        quotes += body.count('"', start, match.start())
        yield body[start : match.end() if quotes % 2 else match.start()]
        start = match.end()
    yield body[start:]


def _checked_names(cells: list[str], header: bool | None, name: str) -> list[str]:
    names = [cell.strip() or f"Unnamed: {j}" for j, cell in enumerate(cells)]
    if header is None and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells):
        raise DataError(
            f"The first row of {name} has numbers ({', '.join(cells[:5])}), so it may be data or names. "
            "Pass header=False if it is data, or header=True."
        )
    check_unique(names, name)
    return names


def _check_no_total(table: pa.Table, name: str) -> None:
    """A spreadsheet's last row of totals would pass for one enormous row of data."""
    is_labelled = any(
        is_text(c.type) and _TOTAL.fullmatch(c[-1].as_py() or "") for c in table.columns
    )
    numbers = [c.cast(pa.float64(), safe=False) for c in table.columns if not is_text(c.type)]
    pairs = [(c[-1].as_py(), pc.sum(c[:-1]).as_py() or 0) for c in numbers if c[-1].as_py()]
    sums = [math.isclose(last, rest, rel_tol=1e-3) for last, rest in pairs]
    if (is_labelled and any(sums)) or (len(table) > 5 and len(sums) > 1 and all(sums)):
        raise DataError(f"The last row of {name} holds the totals of the rows above it. Remove it.")


def _ragged(
    text: str, delimiter: str, skipped: int, width: int, name: str, otherwise: str
) -> DataError:
    for line, cells in _records(text, delimiter):
        if line > skipped and len(cells) != width:
            return DataError(
                f"Line {line:,} of {name} has {len(cells)} value(s), and the table has {width} column(s): "
                f"{delimiter.join(cells)[:60]!r}. Correct or remove the line, or check delimiter= and decimal=."
            )
    return DataError(f"Cannot read {name} as CSV, perhaps for a stray double quote: {otherwise}")


def _check_no_swallowed_rows(
    column: pa.ChunkedArray, delimiter: str, width: int, where: str
) -> None:
    """Between two stray quotes, whole rows become one value: it has a row's delimiters on each line."""
    if width <= 2 or not is_text(column.type):
        return
    broken = column.filter(pc.match_substring(column, "\n"))
    suspects = broken.filter(pc.greater_equal(pc.count_substring(broken, delimiter), width - 1))
    for value in suspects[:1].to_pylist():
        if value.count(delimiter) == (width - 1) * value.count("\n"):
            raise DataError(f"A stray double quote in {where} swallows rows: {value[:60]!r}.")


def _typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text that is plainly booleans, or ISO dates and times, as those."""
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column))])
    if not is_text(column.type):
        return column
    for type_ in (pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            column[:100].cast(type_)  # a failure over the whole column is slow
            return column.cast(type_)
    return column

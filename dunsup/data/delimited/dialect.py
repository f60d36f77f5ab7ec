"""How a CSV file is laid out, from its first records.

Parsers that guess for themselves skip rows whose width is unusual, read a ragged file as one
column, and take # for a comment and ' for a quote. So the parser is told all of this.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from dunsup.data.dataset import Dataset
from dunsup.data.source import check_unique
from dunsup.errors import DataError

#: The start of a file in which its dialect is looked for.
HEAD_CHARACTERS = 1 << 21
_HEAD_RECORDS, _QUOTING_RECORDS = 60, 1000
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")
Record = tuple[int, list[str]]


@dataclass(frozen=True)
class Dialect:
    """What the parser is told about one file."""

    delimiter: str
    decimal: str
    names: list[str]
    skipped: int  # the lines before the first row
    is_spaced: bool  # whether a space follows each delimiter
    quoted: frozenset[str]  # the columns whose numbers are in quotes
    has_bare_numbers: bool  # if so, quotes mean text


def records(text: str, delimiter: str) -> Iterator[Record]:
    """The records that are not blank, each with the number of its last line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != " ")
    with suppress(csv.Error):
        yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _layout(text: str, delimiter: str) -> tuple[list[Record], int, int]:
    """The first records, their usual width, and how many have it."""
    head = list(islice(records(text, delimiter), _HEAD_RECORDS))
    counts = Counter(len(cells) for _, cells in reversed(head))
    return head, *(counts.most_common(1) or [(0, 0)])[0]


def _first_row(head: list[Record], width: int) -> int:
    """Which record starts the table. Titles may come before it, if it is plainly a header."""
    for number, (_, cells) in enumerate(head[:20]):
        filled = [cell for cell in cells if cell.strip()]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        if len(cells) == width and (2 * len(filled) > width or (width == 2 and cells[1])):
            return number if 2 * numbers < len(filled) else 0
        if 2 * numbers > len(filled) or len(cells) == width - 1 > 2:
            break
    return 0


def dialect_of(start: str, dataset: Dataset, name: str) -> Dialect | None:
    """The dialect of the file whose text starts so, or None if it is blank."""
    lines = start[:HEAD_CHARACTERS].split("\n", 2 * _QUOTING_RECORDS)[: 2 * _QUOTING_RECORDS]
    choices = (
        [dataset.delimiter.replace("\\t", "\t")]
        if dataset.delimiter
        else list("\t;|,".replace(dataset.decimal, ""))
    )
    skipped = 0
    if hint := re.fullmatch(r"sep=(.)", lines[0]):  # Excel's own marker
        choices, lines[0], skipped = [hint[1]], "", 1
    if len(choices[0].encode()) != 1:
        raise DataError(f"The delimiter must be one plain character, not {choices[0]!r}.")
    text = "\n".join(lines[: 4 * _HEAD_RECORDS])
    layouts = {delimiter: _layout(text, delimiter) for delimiter in choices}
    delimiter = max(layouts, key=lambda each: (layouts[each][1] > 1) * layouts[each][2])
    head, width, _ = layouts[delimiter]
    if not head:
        return None
    names = [f"x{j}" for j in range(width)]
    if dataset.header is not False:
        skipped, names = head[_first_row(head, width)]
        if len(names) != width and not any(
            any(cells[len(names) :]) for _, cells in head if len(names) < width
        ):
            names = (names + [""] * width)[: max(width, len(names))]
        names = _checked_names(names, dataset.header, name)
    body = "\n".join(lines[skipped:])
    unquoted = re.sub(r'"[^"]*"', "q", body)
    is_spaced = delimiter != " " and 2 * unquoted.count(f"{delimiter} ") > unquoted.count(delimiter)
    quoted, has_bare_numbers = _quoting(body, delimiter, names)
    return Dialect(delimiter, dataset.decimal, names, skipped, is_spaced, quoted, has_bare_numbers)


def _quoting(body: str, delimiter: str, names: list[str]) -> tuple[frozenset[str], bool]:
    """The columns with numbers in quotes, and whether any number has none."""
    if '"' not in body:
        return frozenset(), True
    quoted, has_bare_numbers = set[str](), False
    # Python's reader drops quotes without a trace, so a mark goes in behind them.
    marked = re.sub(r'"(?=[-+.\d])', '"\x01', body)
    for _, cells in islice(records(marked, delimiter), _QUOTING_RECORDS):
        quoted.update(name for name, cell in zip(names, cells, strict=False) if cell[:1] == "\x01")
        has_bare_numbers = has_bare_numbers or any(map(_NUMBER.fullmatch, cells))
    return frozenset(quoted), has_bare_numbers


def _checked_names(cells: list[str], header: bool | None, name: str) -> list[str]:
    names = [cell.strip() or f"Unnamed: {j}" for j, cell in enumerate(cells)]
    if header is None and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= len(cells):
        raise DataError(
            f"The first row of {name} has numbers ({', '.join(cells[:5])}), so it may be data or names. "
            "Pass header=False if it is data, or header=True."
        )
    check_unique(names, name)
    return names

"""The type of a column of CSV text. Nothing is guessed at a loss: codes stay text."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.delimited.blocks import MISSING, without
from dunsup.data.delimited.dialect import Dialect
from dunsup.data.kinds import NUMBER_LIKE, is_text

_PLAIN_NUMBER = r"^\s*[-+]?([1-9]\d*|0)?(\.\d*)?([eE][-+]?\d+)?\s*$"
_INTEGER = r"^[-+]?[0-9]+$"
#: Spellings that a number would not get back, as those of the codes 1.10 and 12E3.
_CODE = r"\.[0-9]+0$|[eE][0-9]"
_OTHER_TYPES = (pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
#: A cast that fails is slow over a whole column, so this many values go first.
_TRIAL_ROWS = 100


def typed_column(
    text: pa.ChunkedArray, name: str, dialect: Dialect
) -> tuple[pa.ChunkedArray, bool]:
    """The column in its type, and whether all its values are numbers, be it text or not."""
    if text.null_count == len(text):
        return pa.chunked_array([pa.nulls(len(text))]), True
    if not is_text(text.type):
        return text, True
    numbers = _as_numbers(text, dialect.decimal)
    if numbers is None and _may_be_numbers(text):
        words = [spelt for word in MISSING for spelt in (word, word.lower())]
        numbers = _as_numbers(without(pc.utf8_trim_whitespace(text), words), dialect.decimal)
    if numbers is None:
        other = _cast(text, _OTHER_TYPES)
        return text if other is None else other, False
    is_code = name in dialect.quoted and (
        dialect.has_bare_numbers or pc.any(pc.match_substring_regex(text, _CODE)).as_py()
    )
    return text if is_code and _cast(text, [pa.float64()]) is not None else numbers, True


def _may_be_numbers(text: pa.ChunkedArray) -> bool:
    first = text[:_TRIAL_ROWS].drop_null()
    return not len(first) or bool(pc.any(pc.match_substring_regex(first, NUMBER_LIKE)).as_py())


def _cast(text: pa.ChunkedArray, types: Iterable[pa.DataType]) -> pa.ChunkedArray | None:
    """The column in the first of these types that holds it."""
    for type_ in types:
        with suppress(pa.ArrowInvalid):
            text[:_TRIAL_ROWS].cast(type_)
            return text.cast(type_)
    return None


def _as_numbers(text: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray | None:
    if decimal != ".":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, decimal, ".")
    numbers = _cast(text, [pa.int64(), pa.float64()])
    if numbers is None or any(map(_has_leading_zero, text.chunks)):
        return None
    if pa.types.is_floating(numbers.type) and all(
        pc.all(pc.match_substring_regex(some, _INTEGER), min_count=0).as_py()
        for some in (text[:_TRIAL_ROWS], text)
    ):
        exact = _cast(text, [pa.decimal128(38, 0)])  # identifiers, which floats would round
        return None if exact is None else _cast(exact, [pa.int64(), exact.type])
    return numbers


def _has_leading_zero(text: pa.StringArray) -> bool:
    """Whether a number is spelt like 007 or 0x1F. A regular expression would take longer than parsing."""
    _, offsets, content = text.buffers()
    if content is None or not content.size:
        return False
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    characters = np.frombuffer(content, np.uint8)
    zeros = np.flatnonzero(characters.take(starts[:-1], mode="clip") == ord("0"))
    second = characters[starts[zeros[starts[zeros + 1] - starts[zeros] > 1]] + 1]
    return bool((((second | 32) != ord("e")) & (second != ord("."))).any())


def why_text(column: str, pieces: Iterable[tuple[str, pa.ChunkedArray]]) -> str:
    """Why a column that is mostly numbers is text. `pieces` are its values, with their file's name."""
    rows: dict[str, int] = {}
    for name, values in pieces:
        if not is_text(values.type):
            return ""
        share = pc.mean(pc.match_substring_regex(values, NUMBER_LIKE)).as_py()
        if not rows and share is not None and share <= 0.5:
            return ""
        row = pc.index(pc.match_substring_regex(values, _PLAIN_NUMBER), False).as_py()
        if row >= 0:
            value = values[row].as_py()
            fix = "Correct it in the file, or leave the cell empty if it is missing."
            if re.fullmatch(r"\s*-?[\d.]*,\d+\s*", value):
                fix = "If the comma is a decimal mark, pass decimal=','. Remove any marks between thousands."
            return (
                f"Column {column!r} is mostly numbers, and was read as text because of {value!r} in "
                f"data row {rows.get(name, 0) + row + 1:,} of {name}. {fix}"
            )
        rows[name] = rows.get(name, 0) + len(values)
    return ""

"""The type of a `key=value` column, and which of its folders a comparison keeps."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data import ticks
from dunsup.data.filters import Comparison, Condition, typed
from dunsup.data.kinds import is_text, value_type
from dunsup.errors import DataError

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DIGITS = re.compile(r"-?[0-9]{1,38}")
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[iI]nf(inity)?)")
#: How DuckDB, Iceberg and pandas have spelt a missing key. Beside words, these are words too.
_NULLS = {"", "NULL", "null", "None", "nan", "NaN", "NaT", "<NA>"}


def _number(text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return Decimal(text)


def _boolean(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))


def _moment(text: str) -> pd.Timestamp:
    if not (ticks.is_moment(text) or re.fullmatch(r"[0-9]{8}", text)):
        raise ValueError(text)
    moment = pd.Timestamp(text)
    return moment.tz_convert(None) if moment.tz else moment


_PARSERS: dict[str, Callable[[str], Any]] = {
    "numbers": _number,
    "booleans": _boolean,
    "dates": _moment,
}


def _misfit(kind: str, texts: Iterable[str]) -> str | None:
    """The first text that is not of this kind."""
    for text in texts:
        try:
            _PARSERS[kind](text)
        except ValueError:
            return text
    return None


def _kind_of(texts: Collection[str]) -> str | None:
    """What all these texts are, or None if they are only text."""
    return next((kind for kind in _PARSERS if texts and _misfit(kind, texts) is None), None)


class PartitionKey:
    """One partition column, typed once from all its folders unless a type is `declared`.

    The column holds integers if every folder's value would be written back the same way, and else
    the folders' own text. It is compared by what that text stands for.
    """

    def __init__(
        self, name: str, values: Collection[str | None], declared: pa.DataType | None = None
    ) -> None:
        self.name, self._declared = name, declared
        texts = sorted(value for value in values if value is not None)
        self._kind = None if declared else _kind_of([t for t in texts if t not in _NULLS])
        self.nulls = _NULLS if self._kind else set()
        self.texts = [text for text in texts if text not in self.nulls]
        is_integer = all(map(_INTEGER.fullmatch, self.texts))
        self.type = declared or (pa.int64() if is_integer else pa.string())
        #: Whether it is text that stands for as many distinct numbers, unlike 007 beside 7.
        self.is_numeric_text = (
            self._kind == "numbers"
            and not is_integer
            and len(set(map(Decimal, self.texts))) == len(self.texts)
        )

    def kept(self, comparison: Comparison) -> set[str]:
        """The values of the folders whose rows pass."""
        if not self.texts:
            return set()
        values = self._values(kind := self._compared_as(comparison))
        if kind is None and not self._declared:  # so that 7 finds the folder k=7 among words
            comparison = comparison._replace(values=list(map(str, comparison.values)))
        passes = typed(comparison, values.type).passes(values).to_pylist()
        return {text for text, is_kept in zip(self.texts, passes, strict=True) if is_kept}

    def condition(self, comparison: Comparison) -> Condition:
        """The same, as a condition on the column."""
        values = pa.array(sorted(self.kept(comparison)), pa.string())
        return Condition(self.name, "in", values.cast(self.type))

    def _values(self, kind: str | None) -> pa.Array:
        texts = pa.array(self.texts, pa.string())
        if self._declared:
            return _as_declared(texts, value_type(self._declared))
        if kind is None:
            return texts
        parsed = list(map(_PARSERS[kind], self.texts))
        if kind == "numbers" and not all(map(_DIGITS.fullmatch, self.texts)):
            return pa.array(list(map(float, parsed)))
        return pa.array(parsed)

    def _compared_as(self, comparison: Comparison) -> str | None:
        """The kind in which folders and values are compared, where None is as text."""
        values = comparison.values
        if self._declared or not values:
            return None
        if all(isinstance(value, str) for value in values):
            wanted = self._meant_by_text(comparison)
        elif all(map(ticks.is_moment, values)):
            wanted = "dates"
        elif all(isinstance(value, bool | np.bool_) for value in values):
            wanted = "numbers" if self._kind == "numbers" else "booleans"
        else:
            is_code = all(isinstance(value, str | int | np.integer) for value in values)
            wanted = self._kind or (None if is_code and not comparison.is_ordering else "numbers")
        if wanted and (misfit := _misfit(wanted, self.texts)) is not None:
            raise DataError(
                f"The filter on {self.name!r} compares with {wanted}, and the folder "
                f"{self.name}={misfit} does not hold one. Rename or move that folder, or list the "
                'folders to keep, as text, with "in".'
            )
        return wanted

    def _meant_by_text(self, comparison: Comparison) -> str | None:
        """Values from the command line are all text, and `month<=6` is still about numbers."""
        given = _kind_of(comparison.values)
        if given == "dates" and self._kind == "numbers":
            return given
        if self._kind is None:  # among other folders, numbers have no order that is plainly meant
            has_numbers = any(map(_NUMBER.fullmatch, self.texts))
            return given if given == "numbers" and comparison.is_ordering and has_numbers else None
        if _misfit(self._kind, comparison.values) is not None:
            return self._kind if self.type == pa.int64() else None
        are_codes = self._kind == "numbers" and not (
            self.type == pa.int64() or (self.is_numeric_text and all(map(_is_plain, self.texts)))
        )
        return None if are_codes and not comparison.is_ordering else self._kind


def _is_plain(text: str) -> bool:
    """Whether a number has no other reading, as the version 1.10 has."""
    return bool(_DIGITS.fullmatch(text)) or repr(float(text)) == text


def _as_declared(texts: pa.Array, type_: pa.DataType) -> pa.Array:
    """Raises Arrow's error where the folders do not spell values of this type."""
    if pa.types.is_timestamp(type_):
        with suppress(ValueError):
            steps = [int(ticks.position(text, type_)) for text in texts.to_pylist()]
            return ticks.as_array(steps, type_)
    return texts if is_text(type_) else texts.cast(type_)

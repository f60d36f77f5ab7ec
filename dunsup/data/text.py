"""A CSV file that fits in memory, as a source."""

import io
import re

import fsspec
import pyarrow.compute as pc

from dunsup.data.dataset import Dataset
from dunsup.data.delimited import parse_csv
from dunsup.data.filters import keep_rows, parse_filters
from dunsup.data.frames import TableSource
from dunsup.data.kinds import NUMBER_LIKE, is_text
from dunsup.data.select import match_columns
from dunsup.data.storage import locate, shown
from dunsup.engine.resources import require_memory
from dunsup.errors import DataError

_PLAIN_NUMBER = r"^\s*[-+]?([1-9]\d*|0)?(\.\d*)?([eE][-+]?\d+)?\s*$"


class CsvSource(TableSource):
    """The table in one CSV file."""

    def __init__(self, dataset: Dataset) -> None:
        filesystem, path = locate(url := dataset.urls[0], dataset.storage_options)
        if not filesystem.isfile(path):
            raise FileNotFoundError(f"No file at {shown(url)}. CSV is read one file at a time.")
        require_memory(
            6 * filesystem.size(path),
            f"Reading {shown(url)}",
            "Convert it to Parquet, which streams.",
        )
        with filesystem.open(path, compression=fsspec.utils.infer_compression(path)) as file:
            content = file.read()
        try:
            text = (
                io.TextIOWrapper(io.BytesIO(content), dataset.encoding)
                .read()
                .removeprefix("\ufeff")
            )
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"{shown(url)} is not {dataset.encoding} text ({error}). Name its encoding, as in "
                "encoding='cp1252' or encoding='utf-16'."
            ) from None
        super().__init__(parse_csv(text, dataset, shown(url)), [filesystem.unstrip_protocol(path)])
        self.description = dataset.description
        self.table = keep_rows(self.table, parse_filters(dataset.filters, self))
        self.dataset = dataset
        if dataset.columns is not None:
            self.roles = {name: self.roles[name] for name in match_columns(self, dataset.columns)}

    def why_text(self, column: str) -> str:
        values = self.table[column].drop_null()
        if (
            not is_text(values.type)
            or not pc.mean(pc.match_substring_regex(values, NUMBER_LIKE)).as_py() > 0.5
        ):
            return ""
        odd = values.filter(pc.invert(pc.match_substring_regex(values, _PLAIN_NUMBER)))
        value = (odd if len(odd) else values)[0].as_py()
        fix = "Correct it in the file, or leave the cell empty if it is missing."
        if re.fullmatch(r"\s*-?[\d.]*,\d+\s*", value):
            fix = "If the comma is a decimal mark, pass decimal=','. Remove any marks between thousands."
        row = pc.index(self.table[column], value).as_py() + 1
        return f"Column {column!r} is mostly numbers, and was read as text because of {value!r} in data row {row:,}. {fix}"

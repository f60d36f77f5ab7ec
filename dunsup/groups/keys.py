"""The group that each row is in."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from dunsup.data.encode import as_levels, comparable
from dunsup.data.source import rows_by_key
from dunsup.kernels.jit import Array


def grouped(table: pa.Table, by: Sequence[str]) -> Iterator[tuple[Any, Array]]:
    """Each group's value, which is a tuple for several columns, and its row numbers."""
    for key, rows in rows_by_key([as_levels(comparable(table[name])) for name in by]):
        yield key if len(by) > 1 else key[0], rows

"""Counting the groups, and gathering their rows a gigabyte at a time."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dunsup.data.source import Request, Source, as_table
from dunsup.engine.resources import cache_budget, require_memory
from dunsup.engine.rows import Rows
from dunsup.errors import DataError, listed
from dunsup.groups.keys import grouped
from dunsup.prepare.weights import RawBatch, Weights

MOST_GROUPS = 100_000
#: The bytes of rows that one pass gathers, unless the cache budget is less.
_ROUND_BYTES = 1 << 30


def _count(by: Sequence[str], batch: RawBatch) -> Counter[Any]:
    counts = Counter(
        {key: len(rows) for key, rows in grouped(as_table(batch.chunk, batch.columns), by)}
    )
    if len(counts) > MOST_GROUPS // 4 and len(counts) > len(batch.chunk) // 2:
        raise DataError(
            f"{listed(map(repr, by))} has a value of its own in most rows, so it makes no groups."
        )
    return counts


def counted(source: Source, by: Sequence[str]) -> Counter[Any]:
    """The rows of each group."""
    rows = Rows(
        *Weights(source, None).open(Request(tuple(by), len(by), 8 * len(by), frozenset(by)))
    )
    return Counter(rows.reduce(partial(_count, by), "Counting groups"))


def gather(
    by: Sequence[str], numbers: dict[Any, int], batch: RawBatch
) -> list[tuple[pa.Table, Any, Any]]:
    """The rows of the numbered groups, with each one's number and weight."""
    table, owners = as_table(batch.chunk, batch.columns), np.full(batch.length, -1, np.int32)
    for key, rows in grouped(table, by):
        owners[rows] = numbers.get(key, -1)
    is_wanted = owners >= 0
    return [
        (
            table.filter(is_wanted),
            owners[is_wanted],
            None if batch.weights is None else batch.weights[is_wanted],
        )
    ]


def in_rounds(counts: Counter[Any], row_bytes: int) -> list[list[Any]]:
    """The groups that each pass gathers."""
    budget, used, rounds = (
        min(_ROUND_BYTES, max(cache_budget(None), 1 << 26)),
        0,
        list[list[Any]]([[]]),
    )
    for key in sorted(
        counts, key=lambda key: [(v is None, v) for v in (key if isinstance(key, tuple) else [key])]
    ):
        size = counts[key] * row_bytes
        require_memory(
            3 * size, f"Gathering the group {key!r}", "Fit it apart, from a Dataset with a filter."
        )
        if used and used + size > budget:
            used, rounds = 0, [*rounds, []]
        rounds[-1].append(key)
        used += size
    return rounds

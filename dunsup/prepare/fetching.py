"""Particular rows, with the values and types that the input has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.frames import FrameSource
from dunsup.data.source import Request, Source, as_table
from dunsup.engine.batch import Digest
from dunsup.engine.passes import Rows
from dunsup.errors import DataError
from dunsup.kernels.jit import Array
from dunsup.prepare.weights import WeightedChunks, Weights


@dataclass(frozen=True)
class _Fetcher:
    """Picks the rows at `places`, which are (m, 2) blocks and offsets in input order."""

    chunks: WeightedChunks
    places: Array
    columns: list[str]

    def __call__(self, part: Any, block: int) -> Iterator[Digest]:
        offsets = self.places[self.places[:, 0] == block, 1]
        for chunk, _, start in self.chunks(part):
            rows = offsets[(offsets >= start) & (offsets < start + len(chunk))] - start
            picked = chunk.take(rows, axis=0) if isinstance(chunk, np.ndarray) else chunk.take(rows)
            table = as_table(picked, self.chunks.columns).select(self.columns)
            plain = [
                c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c
                for c in table.columns
            ]
            yield Digest(len(chunk), [pa.table(plain, names=self.columns)] if len(rows) else [])


def fetch_rows(
    source: Source,
    rows: Rows,
    chunks: WeightedChunks,
    places: Array,
    columns: list[str],
    values: Array | None = None,
) -> pd.DataFrame:
    """The rows under a pandas frame's own index, or else under their positions.

    It takes a pass, unless their `values` are at hand.
    """
    positions = rows.positions(places)
    if isinstance(source, FrameSource) and not source.lazy:
        return source.frame[source.labels(columns)].iloc[positions]
    if values is not None or not columns:
        return pd.DataFrame(values, positions, columns, copy=False)
    pieces = rows.digest(_Fetcher(chunks, places, columns), "Fetching rows")
    return pa.concat_tables(pieces, promote_options="permissive").to_pandas().set_axis(positions)


def column_at(source: Source, column: str, positions: Array) -> Array:
    """One column's values at these sorted positions in the whole input."""
    rows, chunks = Weights(source, None).open(Request((column,), 4, 32))
    if not rows.blocks.exact:
        rows.digest(chunks.count, "Counting rows")
    if positions[-1] >= sum(rows.lengths):
        raise DataError("The data has fewer rows than the model was fitted on.")
    blocks = np.searchsorted(rows.starts, positions, "right") - 1
    places = np.column_stack([blocks, positions - rows.starts[blocks]])
    pieces = rows.digest(_Fetcher(chunks, places, [column]), "Fetching rows")
    return np.array(pa.concat_tables(pieces)[0].to_pylist(), object)

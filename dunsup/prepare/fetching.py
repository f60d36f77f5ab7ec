"""Particular rows, with the values and types that the input has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.frames import FrameSource
from dunsup.data.kinds import value_type
from dunsup.data.source import Request, Source, as_table, label_name
from dunsup.engine.rows import Rows
from dunsup.errors import DataError
from dunsup.kernels.jit import Array
from dunsup.prepare.binding import Binding, bind
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.weights import RawBatch, Weights, count_rows


def _picked(batch: RawBatch, rows: Array) -> pa.Table:
    chunk, columns = batch.chunk, batch.columns
    chunk = chunk.take(rows, axis=0) if isinstance(chunk, np.ndarray) else chunk.take(rows)
    plain = [column.cast(value_type(column.type)) for column in as_table(chunk, columns).columns]
    return pa.table(plain, names=list(columns))


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


def _hashes(cleaned: Array) -> Array:
    """(n,) the same for rows of equal values."""
    values = np.where(np.isnan(cleaned), np.nan, cleaned).astype(float)
    return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()


def _occurrence(hashes: Array) -> Array:
    """(n,) how many times each hash has come before."""
    return pd.Series(hashes).groupby(hashes).cumcount().to_numpy()


@dataclass(frozen=True)
class _AtPositions:
    """Picks the rows at sorted `positions`."""

    positions: Array
    starts: Array  # of the blocks

    def __call__(self, batch: RawBatch) -> list[pa.Table]:
        start = self.starts[batch.block] + batch.start
        first, stop = self.positions.searchsorted([start, start + batch.length])
        return [_picked(batch, self.positions[first:stop] - start)] if stop > first else []


@dataclass(frozen=True)
class _Matches:
    """Rows by their hash, with no more of each than `most`."""

    table: pa.Table
    hashes: Array
    most: pd.Series

    def merge(self, other: Self) -> "_Matches":
        hashes = np.append(self.hashes, other.hashes)
        usable_rows = _occurrence(hashes) < self.most[hashes].to_numpy()
        return _Matches(
            _joined([self.table, other.table]).filter(usable_rows), hashes[usable_rows], self.most
        )


@dataclass(frozen=True)
class _WithValues:
    """Picks the rows whose cleaned values have the hashes that `most` counts."""

    binding: Binding
    most: pd.Series

    def __call__(self, batch: RawBatch) -> _Matches | None:
        values, usable_rows, _ = self.binding.clean(batch.chunk, batch.usable)
        hashes = _hashes(values)
        rows = np.flatnonzero(np.isin(hashes, self.most.index))
        rows = rows[_occurrence(hashes[rows]) < self.most[hashes[rows]].to_numpy()]
        table = _picked(batch, rows if usable_rows is None else usable_rows[rows])
        return _Matches(table, hashes[rows], self.most) if len(rows) else None


def fetch_rows(raw: Rows, binding: Binding, positions: Array, cleaned: Array) -> pa.Table:
    """The rows whose cleaned values are `cleaned`, which were at these sorted positions.

    They are looked for there first. If the input has moved them, as a shuffle does, they are found
    by their values.
    """
    wanted = _hashes(cleaned)
    if raw.passes.blocks.ordered:
        pieces = raw.reduce(_AtPositions(positions, raw.passes.starts), "Fetching rows")
        if pieces and np.array_equal(_hashes(binding.clean(_joined(pieces)).values), wanted):
            return _joined(pieces)
    found = raw.reduce(_WithValues(binding, pd.Series(wanted).value_counts()), "Fetching rows")
    if found is None or len(found.hashes) < len(wanted):
        raise DataError(
            "The data no longer has the rows that the model was fitted on. If it is a Dask collection "
            "that gives other rows at each compute, persist() it first."
        )
    order = np.empty(len(wanted), np.intp)
    order[wanted.argsort(kind="stable")] = found.hashes.argsort(kind="stable")
    return found.table.take(order)


def column_of(
    source: Source, column: str, recipe: Recipe, sample: pd.DataFrame, positions: Array
) -> Array:
    """One column's values in the rows of a model's `sample`, which were at these sorted positions."""
    has_features = len(sample.columns) and set(map(label_name, sample.columns)) <= set(source.roles)
    binding = bind(recipe, source, "the model", [column]) if has_features else None
    request = binding.encoder.request(recipe.width) if binding else Request((column,), 4, 32)
    passes, reader = Weights(source, None).open(request)
    if passes.blocks.ordered:
        count_rows(passes, reader)
    raw = Rows(passes, reader)
    if binding:
        fitted = FrameSource(sample)
        own = bind(recipe, fitted, "the model")
        parts = fitted.opener(own.encoder.request())(sample)
        cleaned = np.concatenate([own.clean(chunk).values for chunk in parts])
        table = fetch_rows(raw, binding, positions, cleaned)
    elif not passes.blocks.ordered or positions[-1] >= sum(passes.lengths):
        raise DataError(
            "The data has fewer rows than the model was fitted on, or has been shuffled. Pass it with "
            "the model's features, by which its rows can be found."
        )
    else:
        table = _joined(raw.reduce(_AtPositions(positions, passes.starts), "Fetching rows"))
    return np.array(table[column].to_pylist(), object)
